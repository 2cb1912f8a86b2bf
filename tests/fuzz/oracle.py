"""Runs the evaluator over a traced graph, and follows how far a right kernel may be from each value."""

import numpy as np

from tests.fuzz import algorithm_slack, scalar_slack, sum_slack
from tests.fuzz.slack import Known, after_rounding, known, unknown
from tests.fuzz.user_kernels import meaning_of
from zyxf.graph import array_ops, complex_ops, control, dtypes, opaque
from zyxf.graph import primitives as prim
from zyxf.graph.attention import ATTENTION_GRADIENTS
from zyxf.graph.calls import Call
from zyxf.graph.convolution import CONVOLUTION
from zyxf.graph.evaluator import evaluate_primitive
from zyxf.graph.fourier import FOURIER
from zyxf.graph.libraries import DELEGABLE
from zyxf.graph.scalar_ops import ADD
from zyxf.graph.simplify import is_elementwise
from zyxf.graph.user_kernels import USER_KERNEL


def expected_outputs(graph, arguments, has_tf32):
    with np.errstate(all="ignore"):
        return _Oracle(has_tf32).run(graph, [Known(argument) for argument in arguments])


class _Oracle:
    def __init__(self, has_tf32):
        self.has_tf32 = has_tf32

    def run(self, graph, arguments):
        found = dict(zip(graph.inputs, arguments, strict=True))
        for node in graph.nodes:
            operands = [found[operand] for operand in node.operands]
            if node.primitive.is_collective:
                found[node.result] = _alone(operands[0], node.result.type.shape)
            elif node.primitive.several_results:
                found.update(zip(node.results, self._nested(node.primitive, operands, node.params)))
            else:
                found[node.result] = self._plain(node.primitive, operands, node.params)
            for value in graph.last_uses[node]:
                del found[value]
        return [found[output] for output in graph.outputs]

    def _plain(self, primitive, operands, params):
        (value,) = evaluate_primitive(primitive, [x.value for x in operands], params)
        if not operands or not value.size:
            return Known(value)
        if is_elementwise(primitive) or isinstance(primitive, complex_ops.Part | complex_ops.Complex):
            return scalar_slack.elementwise(primitive, operands, params, value)
        if primitive in (array_ops.MATMUL, CONVOLUTION):
            return sum_slack.product(primitive, operands, params, value, self.has_tf32)
        if primitive is FOURIER:
            return algorithm_slack.fourier(operands, params["axis"], value)
        if primitive in array_ops.SORTS:
            return unknown(value, np.any([x.radius.any(-1, keepdims=True) for x in operands], 0))
        if primitive is array_ops.SCATTER and any(index.slack is not None for index in operands[2:]):
            return unknown(value)
        if primitive is array_ops.SEGMENT_SUM:
            zeros, rows = map(Known, primitive.as_scatter(*(x.value for x in operands)))
            params = {"op": ADD, "axes": (0,), "unique": False}
            return sum_slack.combined(array_ops.SCATTER, [zeros, operands[1], rows], params, value)
        if params.get("op") is not None:
            return sum_slack.combined(primitive, operands, params, value)
        return _moved(primitive, operands, params, value)

    def _nested(self, primitive, operands, params):
        if primitive is control.SCAN:
            return self._scan(operands, **params)
        if primitive is control.WHILE:
            return self._while(operands, **params)
        if primitive is control.COND:
            results = self.run(params["branches"][int(operands[0].value)], operands[1:])
            return results if operands[0].slack is None else [unknown(y.value) for y in results]
        if primitive is opaque.BARRIER:
            return operands
        if primitive is USER_KERNEL:
            meaning = meaning_of(params["signature"], params["mapped"], [x.value for x in operands])
            # No sum is regrouped across a launch.
            return _stored(self.run(meaning, _stored(operands)))
        if isinstance(primitive, Call):
            results = self.run(params["body"], operands)
            if primitive is DELEGABLE:
                return algorithm_slack.factorisation(params["algorithm"], operands, results)
            if primitive is not ATTENTION_GRADIENTS:
                return results
            extra = sum_slack.fused_attention_gradients([x.value for x in operands], params, self.has_tf32)
            return [
                known(y.value, after_rounding(y.value, y.radius + more)) for y, more in zip(results, extra)
            ]
        values = evaluate_primitive(primitive, [x.value for x in operands], params)
        return [unknown(value, any(x.slack is not None for x in operands)) for value in values]

    def _scan(self, operands, body, length, reverse, constants, carries):
        fixed, carry, sequences = control.sections(operands, constants, carries)
        shapes = [((length, *row.shape), dtypes.storage(row.dtype)) for row in body.output_types[carries:]]
        stacks = [(np.empty(shape, dtype), np.empty(shape)) for shape, dtype in shapes]
        for step in reversed(range(length)) if reverse else range(length):
            rows = [known(x.value[step, ...], 0.0 if x.slack is None else x.slack[step]) for x in sequences]
            carry, rows = control.sections(self.run(body, fixed + carry + rows), carries)
            for (values, slacks), row in zip(stacks, rows):
                values[step], slacks[step] = row.value, row.radius
        return carry + [known(*stack) for stack in stacks]

    def _while(self, operands, condition, body, constants, names):
        fixed, carry = control.sections(operands, constants)
        while (going := self.run(condition, fixed + carry)[0]).slack is None and going.value.any():
            lanes = going.value.T
            carry = [
                known(
                    np.where(lanes, new.value.T, old.value.T).T, np.where(lanes, new.radius.T, old.radius.T).T
                )
                for new, old in zip(self.run(body, fixed + carry), carry)
            ]
        return carry if going.slack is None else [unknown(x.value) for x in carry]


def _stored(values):
    return [Known(x.value, x.slack) for x in values]


def _alone(x, shape):
    """A collective in a job of one process, which lowering takes for a reshape."""
    return _moved(prim.RESHAPE, [x], {"shape": shape}, x.value.reshape(shape))


def _moved(primitive, operands, params, value):
    """Slack moves with the elements."""
    count = {array_ops.GATHER: 1, array_ops.SCATTER: 2}.get(primitive, len(operands))
    data, indices = operands[:count], operands[count:]

    def move(arrays):
        return np.asarray(primitive.evaluate(*arrays, *(index.value for index in indices), **params))

    is_product = primitive in prim.VIEWS and data[0].mass is not None
    mass = move([np.asarray(data[0].mass)]) if is_product else None
    slack = np.zeros(()) if all(x.slack is None for x in data) else move([x.radius for x in data])
    for index in indices:
        if index.slack is not None:
            slack = (np.broadcast_to(slack, value.shape).T + index.slack.T).T
    return known(value, slack, mass)
