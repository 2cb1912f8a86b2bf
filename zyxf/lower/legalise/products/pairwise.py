"""Reductions over all pairs of some points, such as forces, distances and kernel matrices.

Their terms come from arrays far smaller than they are, so computing them again costs less than storing them.
The coordinates get a reduction each, in one kernel, so that they share the work on a pair.
"""

import functools
from collections.abc import Sequence

from zyxf.graph import dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import Dim, estimate
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Value
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.graph.simplify import is_elementwise
from zyxf.graph.types import without_axes
from zyxf.lower.analysis import access
from zyxf.lower.analysis.access import Element
from zyxf.lower.analysis.matmul_shapes import is_reduction
from zyxf.lower.analysis.primitives import COPY
from zyxf.lower.analysis.remat_cost import cost_of, is_inlinable
from zyxf.lower.fusion import POINTS, RECOMPUTED
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Index
from zyxf.lower.rewrite.inlining import TargetedInliner
from zyxf.lower.rewrite.outer_products import matmul_terms

_MOST_COORDINATES = 8
# Fewer pairs stay in a cache, and take about as long as one more launch.
_LEAST_PAIRS, _GPU_PAIRS_PER_UNIT = 2**17, 2**13
# There are at least this many pairs for each element of an array that they come from.
_EXPANSION = 32
# A cheaper term is computed again anyway, and a dearer one is worth its memory.
_LEAST_COST, _MOST_COST = 5, 400
_MOST_ELEMENTS = 600


def multiply_pairs(graph: TargetedInliner, a: Value, b: Value, dtype: DType) -> Value | None:
    """The matmul, if it weights a few columns by a function of pairs, as `kernel(x, y) @ v` does."""
    (m, k), n = a.type.shape[-2:], b.type.shape[-1]
    is_thin = (_is_short(m) or _is_short(n)) and not _is_short(k)
    if not (is_thin or is_reduction(m, k, n)):
        return None
    total = reduce_pairs(graph, matmul_terms(graph, a, b, dtype), scalar.ADD, (a.type.ndim - 1,))
    return None if total is None else graph.cast(total, dtype)


def _is_short(dim: Dim) -> bool:
    return dims.is_fixed_within(dim, _MOST_COORDINATES)


def reduce_pairs(graph: TargetedInliner, x: Value, op: ScalarOp, axes: tuple[int, ...]) -> Value | None:
    """The reduction, if it is over pairs, or over the coordinates of each pair."""
    shape, target = x.type.shape, graph.target
    short = [axis for axis, dim in enumerate(shape) if dim != 1 and _is_short(dim)]
    summed = [axis for axis in axes if shape[axis] != 1]
    coordinate = max(summed if set(summed) <= set(short) else short, default=None)
    long = [axis for axis, dim in enumerate(shape) if dim != 1 and axis != coordinate]
    least = max(_LEAST_PAIRS, _GPU_PAIRS_PER_UNIT * target.compute_units * target.is_gpu)
    count = estimate(dims.product(shape[axis] for axis in long))
    if op is scalar.MUL or not summed or len(long) < 2 or count < least:
        return None
    pairs = _Pairs(graph, x, long, coordinate)
    if not pairs.explore():
        return None
    if summed == [coordinate]:
        # Written out, the sum has one order, and so the same bits wherever it is computed again.
        pieces = (graph.sliced(x, summed[0], at, 1) for at in range(len(pairs.terms)))
        return graph.reshape(
            functools.reduce(functools.partial(graph.emit, op), pieces), without_axes(shape, axes)
        )
    totals = _totals(graph, pairs, op, axes) if _LEAST_COST <= pairs.cost() <= _MOST_COST else None
    if totals is None:
        return None
    result_shape = without_axes(shape, axes)
    if coordinate is None or coordinate in axes:
        return graph.reshape(totals[0], result_shape)
    axis = coordinate - sum(other < coordinate for other in axes)
    piece_shape = (*result_shape[:axis], 1, *result_shape[axis + 1 :])
    return graph.emit(prim.CONCATENATE, *(graph.reshape(total, piece_shape) for total in totals), axis=axis)


class _Pairs:
    """The terms at each position along the `coordinate` axis, with a variable for each of the `long` axes."""

    def __init__(self, graph: TargetedInliner, x: Value, long: Sequence[int], coordinate: int | None) -> None:
        self.graph, self.shape, self.coordinate = graph, x.type.shape, coordinate
        self.variables = indices = {axis: ix.of(ix.counter("point", self.shape[axis])) for axis in long}
        self.terms = [
            Element(
                x,
                tuple(
                    indices.get(axis, ix.constant(at * (axis == coordinate))) for axis in range(x.type.ndim)
                ),
            )
            for at in range(1 if coordinate is None else dims.fixed(x.type.shape[coordinate]))
        ]
        # What each element is made from, after all of those. An element of a small array has None.
        self.sources: dict[Element, list[Element] | None] = {}

    def explore(self) -> bool:
        """Whether the terms are a few elementwise steps on small arrays."""
        pending, small = (
            [*self.terms],
            estimate(dims.product(self.shape[axis] for axis in self.variables)) // _EXPANSION,
        )
        for _ in range(3 * _MOST_ELEMENTS):
            if not pending:
                return True
            element = pending[-1]
            # Where a 16-bit float is rounded depends on its users, so a copy of it might differ.
            if dtypes.is_narrow_float(element.value.type.dtype):
                return False
            sources = None
            if estimate(element.value.type.size) <= small:
                if self._places(element) is None:
                    return False
            elif (sources := self._made_from(element)) is None:
                return False
            if missing := [source for source in sources or () if source not in self.sources]:
                pending += missing
                continue
            self.sources[pending.pop()] = sources
        return False

    def cost(self) -> int:
        """That of the arithmetic on pairs. A one-hot mask has none, and is better left to fuse as it is."""
        total, varying = 0, dict[Element, set[Index]]()
        for element, sources in self.sources.items():
            if element.value.type.dtype == dtypes.BOOL:
                varying[element] = set()
            elif sources is None:
                varying[element] = {index for index in element.indices if index.terms}
            else:
                varying[element], node = (
                    {index for source in sources for index in varying[source]},
                    self.graph.producers[element.value],
                )
                is_pairwise = is_elementwise(node.primitive) and len(varying[element]) == len(self.variables)
                total += cost_of(node) * is_pairwise
        return total

    def _made_from(self, element: Element) -> list[Element] | None:
        node = self.graph.producers.get(element.value)
        if node is None or node.primitive is COPY:
            return None
        if is_elementwise(node.primitive):
            return [Element(operand, element.indices) for operand in node.operands]
        if not access.moves_elements(node):
            return None
        first = next((each for each in access.sources(node, element.indices) if each.mask != ix.NEVER), None)
        return [first] if first is not None and not first.mask else None

    def _places(self, element: Element) -> list[int | None] | None:
        """For each axis of a small array, the pairs' axis that it runs along, or None if it is fixed."""
        places: list[int | None] = []
        for index, dim in zip(element.indices, element.value.type.shape):
            place = next((axis for axis, variable in self.variables.items() if variable == index), None)
            if index.terms and (place is None or place in places or dim != self.shape[place]):
                return None
            places.append(place)
        return places

    def are_apart(self, row: int, columns: Sequence[int]) -> bool:
        """Whether they run along different arrays. If not, the layout of those decides how to reduce."""
        points = (self._places(element) or () for element, sources in self.sources.items() if sources is None)
        return not any(row in places and any(axis in places for axis in columns) for places in points)

    def rebuild(self, order: Sequence[int]) -> list[Value]:
        """The terms as new values, with the long axes in this order."""
        built: dict[Element, Value] = {}
        for element, sources in self.sources.items():
            if sources is None:
                built[element] = self._spread(element, order)
                continue
            node, operands = self.graph.producers[element.value], [built[source] for source in sources]
            is_view = access.moves_elements(node)
            built[element] = (
                operands[0] if is_view else self.graph.emit(node.primitive, *operands, **node.params)
            )
        return [built[term] for term in self.terms]

    def _spread(self, element: Element, order: Sequence[int]) -> Value:
        graph, x, places = self.graph, element.value, self._places(element)
        assert places is not None
        node = graph.producers.get(x)
        for axis, (index, place) in enumerate(zip(element.indices, places)):
            x = x if place is not None else graph.sliced(x, axis, index.constant, 1)
        if any(place is not None for place in places) and graph.uniform(x) is None:
            if x is not element.value and not graph.target.is_gpu:
                # A CPU's vectors need each coordinate to lie by itself.
                graph.place(x := graph.emit(COPY, x), POINTS)
            elif node is not None and node.operands and is_inlinable(node.primitive):
                graph.place(element.value, POINTS)
        shape = tuple(self.shape[axis] for axis in order)
        return graph.arranged(x, [None if place is None else order.index(place) for place in places], shape)


def _totals(graph: TargetedInliner, pairs: _Pairs, op: ScalarOp, axes: tuple[int, ...]) -> list[Value] | None:
    """One for each coordinate that is kept, or one in all."""
    kept = [axis for axis in pairs.variables if axis not in axes]
    rows, columns = kept, [axis for axis in pairs.variables if axis in axes]
    if not (rows and pairs.are_apart(rows[-1], columns)):
        # A total of all pairs is first taken for each point.
        rows, columns = [*rows, columns[0]], columns[1:]
    if not (columns and pairs.are_apart(rows[-1], columns)):
        return None
    # A GPU's work-item keeps a few points in registers, and all read the same other point at a time.
    order = [*columns, *rows] if graph.target.is_gpu else [*rows, *columns]
    terms = pairs.rebuild(order)
    if pairs.coordinate in axes:
        terms = [functools.reduce(functools.partial(graph.emit, op), terms)]
    totals = []
    for term in terms:
        graph.place(term, RECOMPUTED)
        total = graph.reduce(term, op=op, axes=tuple(map(order.index, columns)))
        totals.append(total if rows is kept else graph.reduce(total, op=op, axes=(len(kept),)))
    return totals
