"""An associative scan's derivative is a linear recurrence, and so is an associative scan too.

Each total is a function of the one before it and of an element. The backward pass needs only those.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.prefix_scan import Combine, prefix_scan
from zyxf.core.tracing import apply, is_within_body, reapply, replay, trace_body
from zyxf.graph import dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.associative import ASSOCIATIVE_SCAN, AssociativeScanParams
from zyxf.graph.builder import GraphBuilder
from zyxf.graph.calls import TransposableParams
from zyxf.graph.dims import Dim
from zyxf.graph.lists import presence, present, selected, spread
from zyxf.graph.nodes import Graph, Node, Value
from zyxf.graph.patterns.matching import MATCH_TANGENT
from zyxf.graph.simplify import is_elementwise
from zyxf.graph.types import broadcast_shapes
from zyxf.transforms.interpreters.batching import MaybeBatched
from zyxf.transforms.interpreters.define import define_rules
from zyxf.transforms.interpreters.jvp import Dual, Tangent, jvp_flat
from zyxf.transforms.interpreters.partial_eval import inline_body
from zyxf.transforms.rules.composites import jvp_of_body

# A shorter tree is a few kernels anyway.
_LEAST_LENGTH = 64
_MOST_NODES, _MOST_ARRAYS = 400, 32
# The recurrence carries a slope for each pair of these.
_MOST_DIFFERENTIATED = 4
_HOLOMORPHIC = frozenset({scalar.ADD, scalar.SUB, scalar.MUL, scalar.DIV, scalar.NEG, scalar.SELECT})
# At a kink, the derivative depends on how the elements are grouped.
_KINKED = frozenset({scalar.MAX, scalar.MIN, scalar.ABS, scalar.STOP_GRADIENT})

# Entry (i, j) is the slope of total i in the j-th of some arrays, unless that is zero.
Slopes = dict[tuple[int, int], Array]


def scan_by_elements(
    combine: Combine, arrays: Sequence[Array], axis: int, reverse: bool
) -> list[Array] | None:
    """Within a program, the running totals as one node. None unless `combine` works element by element."""
    length, count = arrays[0].shape[axis], len(arrays)
    is_long = isinstance(length, int) and length >= _LEAST_LENGTH
    shape = broadcast_shapes(*(x.shape for x in arrays)) if len({x.ndim for x in arrays}) == 1 else None
    if not (is_within_body() and is_long and count <= _MOST_ARRAYS) or shape is None or 0 in shape:
        return None
    arrays = [ops.cast(x, x.dtype) for x in arrays]
    # Five is no length that a function could mistake for a broadcast.
    types = [x._type.with_shape((*x.shape[:axis], 5, *x.shape[axis + 1 :])) for x in arrays]
    graph, captures = trace_body(lambda *xs: combine(xs[:count], xs[count:]), types * 2, "associative_scan")
    alike = all(x.shape == y.shape and x.dtype == y.dtype for x, y in zip(types, graph.output_types))
    if captures or not alike or (of_elements := _on_scalars(graph)) is None:
        return None
    totals = _scan(of_elements, [ops.broadcast_to(x, shape) for x in arrays], axis, reverse)
    return [ops.slice(total, [0] * x.ndim, x.shape, [1] * x.ndim) for total, x in zip(totals, arrays)]


def _on_scalars(graph: Graph) -> Graph | None:
    builder, inputs = GraphBuilder(), [Value(type.with_shape(())) for type in graph.input_types]
    values = dict(zip(graph.inputs, inputs))
    for node in graph.nodes:
        operands = [values[operand] for operand in node.operands]
        is_constant = node.primitive is prim.CONSTANT and not node.result.type.shape
        if node.primitive is prim.BROADCAST and node.operands[0].type.ndim in (0, node.result.type.ndim):
            values[node.result] = operands[0]
        elif (is_constant or is_elementwise(node.primitive)) and len(graph.nodes) <= _MOST_NODES:
            builder.source = node.source
            values[node.result] = builder.emit(node.primitive, *operands, **node.params)
        else:
            return None
    return builder.finish(inputs, [values[output] for output in graph.outputs])


def _combined(combine: Graph, left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
    return [ops.broadcast_to(total, left[0].shape) for total in replay(combine, [*left, *right])]


def _scan(combine: Graph, arrays: Sequence[Array], axis: int, reverse: bool) -> list[Array]:
    def tree(*arrays: Array) -> list[Array]:
        flipped = (axis,) * reverse
        totals = prefix_scan(
            functools.partial(_combined, combine), [ops.flip(x, flipped) for x in arrays], axis
        )
        return [ops.flip(total, flipped) for total in totals]

    body = trace_body(tree, [x._type for x in arrays], "associative_scan").graph
    return apply(
        ASSOCIATIVE_SCAN,
        arrays,
        AssociativeScanParams(body=body, combine=combine, axis=axis, reverse=reverse),
    )


def _batch(node: Node, operands: list[MaybeBatched], size: Dim) -> list[MaybeBatched]:
    params = ASSOCIATIVE_SCAN.params(node)
    totals = _scan(
        params["combine"], [x.stacked(size) for x in operands], params["axis"] + 1, params["reverse"]
    )
    return [MaybeBatched(total, True) for total in totals]


def _has_one_derivative(combine: Graph) -> bool:
    def is_smooth(node: Node) -> bool:
        kinds = {dtypes.kind(value.type.dtype) for value in (*node.operands, node.result)}
        if "c" in kinds:
            return (
                not node.operands
                or node.primitive in _HOLOMORPHIC
                or (node.primitive is prim.CAST and "f" not in kinds)
            )
        compares = isinstance(node.primitive, scalar.ScalarOp) and node.primitive.compares
        return "f" not in kinds or not (compares or node.primitive in _KINKED)

    inexact = [type.dtype for type in combine.output_types if dtypes.is_inexact(type.dtype)]
    return (
        len(inexact) <= _MOST_DIFFERENTIATED and len(set(inexact)) == 1 and all(map(is_smooth, combine.nodes))
    )


class _Derivative:
    """Of the totals in the elements that are `varied`."""

    def __init__(
        self, node: Node, elements: Sequence[Array], totals: Sequence[Array], varied: Sequence[bool]
    ) -> None:
        params = ASSOCIATIVE_SCAN.params(node)
        self.axis, self.reverse, self.shape = params["axis"], params["reverse"], elements[0].shape
        self.length, count = self.shape[self.axis], len(elements)
        arguments = [*(self._shifted(total, self.reverse) for total in totals), *elements]

        def slopes(number: int) -> list[tuple[int, Array]]:
            x = arguments[number]
            duals = [
                Dual(y, ops.full(x.shape, 1, x.dtype) if n == number else None)
                for n, y in enumerate(arguments)
            ]
            results = jvp_flat(lambda *xs: _combined(params["combine"], xs[:count], xs[count:]), duals, "jvp")
            return [(i, dual.tangent) for i, dual in enumerate(results) if dual.tangent is not None]

        inexact = [j for j, x in enumerate(elements) if dtypes.is_inexact(x.dtype)]
        self.in_totals: Slopes = {(i, j): slope for j in inexact for i, slope in slopes(j)}
        later = {(i, j): slope for j in inexact if varied[j] for i, slope in slopes(count + j)}
        # The first total is the first element.
        self.is_first = ops.eq(ops.iota(self.shape, self.axis), self.length - 1 if self.reverse else 0)
        self.in_elements, self.varied = later, [j for j in inexact if varied[j]]

    def _shifted(self, x: Array, backwards: bool) -> Array:
        """Each place gets its neighbour's element. The one with no neighbour keeps its own."""
        end = ops.slice_axis(x, self.axis, (self.length - 1) * backwards, 1)
        rest = ops.slice_axis(x, self.axis, int(backwards), self.length - 1)
        return ops.concatenate([rest, end] if backwards else [end, rest], self.axis)

    def _from_elements(
        self, slopes: Slopes, changes: dict[int, Array], first: dict[int, Array]
    ) -> dict[int, Array]:
        later = _applied(slopes, changes)
        return {
            i: ops.select(self.is_first, first.get(i, 0), later.get(i, ops.zeros(x._type)))
            for i, x in (first | later).items()
        }

    def forward(self, tangents: dict[int, Array]) -> dict[int, Array]:
        drives = self._from_elements(self.in_elements, tangents, tangents)
        return _recurrence(self.in_totals, drives, self.axis, self.reverse)

    def backward(self, cotangents: dict[int, Array]) -> dict[int, Array]:
        starts = [int(self.reverse and axis == self.axis) for axis in range(len(self.shape))]

        def following(slope: Array) -> Array:
            rest = ops.slice_axis(slope, self.axis, int(not self.reverse), self.length - 1)
            return ops.pad(rest, 0, starts, self.shape, [1] * len(starts))

        slopes = {(j, i): following(slope) for (i, j), slope in self.in_totals.items()}
        adjoints = _recurrence(slopes, cotangents, self.axis, not self.reverse)
        transposed = {(j, i): slope for (i, j), slope in self.in_elements.items()}
        return self._from_elements(
            transposed, adjoints, {j: adjoints[j] for j in self.varied if j in adjoints}
        )


def _applied(slopes: Slopes, changes: dict[int, Array]) -> dict[int, Array]:
    totals: dict[int, Array] = {}
    for (i, j), slope in slopes.items():
        if j in changes:
            term = ops.mul(slope, changes[j])
            totals[i] = ops.add(totals[i], term) if i in totals else term
    return totals


def _recurrence(slopes: Slopes, drives: dict[int, Array], axis: int, reverse: bool) -> dict[int, Array]:
    """Each state is the slopes times the one before it, plus the drives. Zero states are left out."""
    if not drives:
        return {}
    pairs, nodes = set(slopes), sorted({n for pair in slopes for n in pair})
    for middle in nodes:
        pairs |= {(i, j) for i, j in itertools.product(nodes, nodes) if {(i, middle), (middle, j)} <= pairs}
    states = sorted({*drives, *(i for i, j in pairs if j in drives)})
    entries = sorted((i, j) for i, j in pairs if j in states)
    zeros = ops.zeros(next(iter(drives.values()))._type)
    arrays = [*(slopes.get(pair, zeros) for pair in entries), *(drives.get(i, zeros) for i in states)]

    def compose(*both: Array) -> list[Array]:
        earlier, later = (
            dict[Any, Array](zip([*entries, *states], side)) for side in (both, both[len(arrays) :])
        )
        matrix = {pair: later[pair] for pair in entries}
        columns = {
            j: _applied(matrix, {m: earlier[m, j] for m in states if (m, j) in earlier}) for j in states
        }
        carried = _applied(matrix, {i: earlier[i] for i in states})
        products = (columns[j].get(i, ops.zeros(both[0]._type)) for i, j in entries)
        return [*products, *(ops.add(carried[i], later[i]) if i in carried else later[i] for i in states)]

    arrays = [ops.cast(x, x.dtype) for x in arrays]
    combine = trace_body(compose, [x._type.with_shape(()) for x in arrays] * 2, "jvp").graph
    return dict(zip(states, _scan(combine, arrays, axis, reverse)[len(entries) :]))


def _jvp(node: Node, primals: list[Array], tangents: list[Tangent]) -> list[Dual]:
    if not _has_one_derivative(ASSOCIATIVE_SCAN.params(node)["combine"]):
        return jvp_of_body(node, primals, tangents)
    totals, count, varied = reapply(node, primals), len(primals), presence(tangents)
    numbers, reached = selected(range(count), varied), list[int]()

    def forward(*operands: Array) -> list[Array]:
        derivative = _Derivative(node, operands[:count], operands[count : 2 * count], varied)
        changes = derivative.forward(dict(zip(numbers, operands[2 * count :])))
        reached.extend(changes)
        return list(changes.values())

    def backward(residuals: Sequence[Array], cotangents: Sequence[Tangent]) -> list[Tangent]:
        derivative = _Derivative(node, residuals[:count], residuals[count:], varied)
        parts = derivative.backward({i: x for i, x in zip(reached, cotangents) if x is not None})
        return [parts.get(j) for j in numbers]

    operands = [*primals, *totals, *present(tangents)]
    body = trace_body(forward, [operand._type for operand in operands], "jvp").graph
    changes = apply(
        MATCH_TANGENT, operands, TransposableParams(body=body, backward=backward, residuals=2 * count)
    )
    return list(map(Dual, totals, spread(changes, [i in reached for i in range(count)])))


define_rules(ASSOCIATIVE_SCAN, jvp=_jvp, partial_eval=inline_body, batch=_batch)
