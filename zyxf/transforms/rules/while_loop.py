"""How transforms pass through a while loop."""

from collections.abc import Sequence
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.tracing import Closed, replay, trace_body
from zyxf.graph.control import WHILE, WhileParams
from zyxf.graph.dims import Dim
from zyxf.graph.lists import presence, sections, selected, spread
from zyxf.graph.nodes import Graph, Node, Value, dependents, remove_dead_nodes
from zyxf.transforms.interpreters.batching import MaybeBatched, batch_graph
from zyxf.transforms.interpreters.define import define_rules
from zyxf.transforms.interpreters.jvp import Dual, Tangent, jvp_graph, or_zeros
from zyxf.transforms.interpreters.partial_eval import (
    LinearTrace,
    merge,
    partial_eval_graph,
)
from zyxf.transforms.rules.bodies import Flags, apply_while, arguments_of, fixed_point, joined, rewired
from zyxf.transforms.rules.inactive_elements import guarded, may_check


def _jvp(node: Node, primals: list[Array], tangents: list[Tangent]) -> list[Dual]:
    params = WHILE.params(node)
    condition, body, count, names = params["condition"], params["body"], params["constants"], params["names"]
    fixed, start = sections(presence(tangents), count)
    carried = fixed_point(start, lambda flags: jvp_graph(body, joined(fixed, flags), flags).nonzero_outputs)
    nonzero = joined(fixed, carried)

    def paired(items: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        constants, carries, constant_tangents, carry_tangents = sections(
            items, count, len(carried), sum(fixed)
        )
        return constants + constant_tangents, carries + carry_tangents

    joint = jvp_graph(body, nonzero, carried).closed
    step = rewired(joint, joined(*paired(arguments_of(joint))), joint.graph.outputs)
    unused = [Value(type) for type in selected(condition.input_types, nonzero)]
    test = rewired(Closed(condition, ()), joined(*paired([*condition.inputs, *unused])), condition.outputs)
    changes = [or_zeros(t, x._type) for x, t, flag in zip(primals, tangents, nonzero) if flag]
    results = apply_while(test, step, *paired(primals + changes), [*names, *selected(names, carried)])
    return list(map(Dual, results, spread(results[len(carried) :], carried)))


def _partial_eval(trace: LinearTrace, operands: Sequence[Array], params: WhileParams) -> list[Array]:
    """With no bound on its steps nothing can be stacked, so the linear part runs the whole loop again."""
    condition, body, count = params["condition"], params["body"], params["constants"]
    fixed, start = sections([trace.owns(operand) for operand in operands], count)
    carried = fixed_point(
        start, lambda flags: partial_eval_graph(body, joined(fixed, flags), flags).unknown_outputs
    )
    unknown = joined(fixed, carried)
    is_known = [not flag for flag in unknown]
    if condition.outputs[0] in dependents(condition, selected(condition.inputs, unknown), effects=False):
        return trace.record_whole(WHILE, operands, params)

    test, step = (
        partial_eval_graph(condition, unknown).known,
        partial_eval_graph(body, unknown, carried).known,
    )
    constants, carries = sections(selected(operands, is_known), fixed.count(False))
    test = rewired(test, arguments_of(test), test.graph.outputs[:1])
    step = rewired(step, arguments_of(step), step.graph.outputs[: len(carries)])
    known = apply_while(test, step, constants, carries, selected(params["names"], is_known[count:]))
    quiet = {"condition": _without_reports(condition), "body": _without_reports(body)}
    return merge(carried, known, selected(trace.record_whole(WHILE, operands, {**params, **quiet}), carried))


def _without_reports(graph: Graph) -> Graph:
    """`graph` without effects that give no result, such as prints, which the known part has made already."""
    return remove_dead_nodes(
        Graph(graph.inputs, tuple(node for node in graph.nodes if node.results), graph.outputs)
    )


def _transpose(node: Node, operands: list[Any], cotangents: list[Tangent]) -> list[Tangent]:
    reached = selected(list(zip(WHILE.params(node)["names"], node.results)), presence(cotangents))
    carries = ", ".join(f"{name} ({result.type})" for name, result in reached)
    raise ValueError(
        f"Reverse-mode differentiation cannot go through {carries} of the while_loop, or the fori_loop with "
        f"traced bounds, at {node.source}: its number of steps is not known in advance. Use scan, a "
        "fori_loop with Python bounds, forward mode (jvp, jacfwd), or a custom_vjp."
    )


def _checked_while_going(condition: Graph, body: Graph) -> Graph:
    """`body`, whose bounds checks pass for a batch element that has stopped."""

    def step(*arguments: Array) -> list[Array]:
        return replay(guarded(body), [*replay(_without_reports(condition), arguments), *arguments])

    return trace_body(step, body.input_types, "vmap").graph


def _batch(node: Node, operands: list[MaybeBatched], size: Dim) -> list[MaybeBatched]:
    params = WHILE.params(node)
    condition, body, count = params["condition"], params["body"], params["constants"]
    fixed, start = sections([operand.batched for operand in operands], count)
    is_per_element = condition.output_types[0].ndim > 0

    def test(carried: Flags, is_forced: bool = is_per_element) -> Any:
        return batch_graph(condition, joined(fixed, carried), size, (is_forced,))

    def step(carried: Flags) -> Any:
        return batch_graph(body, joined(fixed, carried), size, carried)

    # Elements that stop at different steps differ in every carry.
    varying = fixed_point(
        start, lambda flags: [test(flags, False).batched_outputs[0] or b for b in step(flags).batched_outputs]
    )
    # If an inner vmap has batched the condition, its axes lead every carry, so all get the new axis.
    carried = tuple(is_per_element or flag for flag in varying)
    if not is_per_element and test(carried).batched_outputs[0] and may_check(body):
        body = _checked_while_going(condition, body)
    arrays = [x.stacked(size) if flag else x.array for x, flag in zip(operands, joined(fixed, carried))]
    results = apply_while(
        test(carried).closed, step(carried).closed, arrays[:count], arrays[count:], params["names"]
    )
    return [
        MaybeBatched(ops.reshape(ops.slice_axis(x, 0, 0, 1), x.shape[1:]))
        if is_stacked and not varies and size != 0
        else MaybeBatched(x, is_stacked)
        for x, is_stacked, varies in zip(results, carried, varying)
    ]


define_rules(WHILE, jvp=_jvp, partial_eval=_partial_eval, transpose=_transpose, batch=_batch)
