"""Finds the matrix product, or the product of smaller sums, in a sum of broadcast factors.

Both multiply factors that the user did not, whose product can leave the range of floats where no term does.
A matrix product then sums the terms as they were written, and smaller sums are taken in float64.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from zyxf.graph import dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import Dim, Shape, estimate
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Value
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.graph.types import inverse_permutation, without_axes
from zyxf.lower.analysis.primitives import CHECKED_SUM
from zyxf.lower.legalise.products.matmul import legalise_matmul
from zyxf.lower.rewrite.inlining import TargetedInliner

_MOST_STEPS = 32
# A smaller product is no slower as a reduction, which fuses with more.
_LEAST_EXTENT = 8
_LEAST_WORK = 2**18
# float64 has the range for a sum of products of this many float32.
_MOST_WIDE_FACTORS = 6


class _Factor(NamedTuple):
    value: Value
    # For each of its axes, the axis of the terms that it runs along, or None if its size is 1.
    places: tuple[int | None, ...]
    divides: bool = False

    @property
    def axes(self) -> frozenset[int]:
        return frozenset(place for place in self.places if place is not None)


def as_matmul(graph: TargetedInliner, terms: Value, summed: tuple[int, ...]) -> Value | None:
    """The sum of `terms` along some axes as a matmul at full precision, if it is one."""
    shape, dtype = terms.type.shape, terms.type.dtype
    if estimate(terms.type.size) < _LEAST_WORK or not dtypes.is_float(dtype):
        return None

    def size(axes: Iterable[int]) -> Dim:
        return dims.product(shape[axis] for axis in axes)

    everything = _Factor(terms, tuple(None if dim == 1 else axis for axis, dim in enumerate(shape)))
    factors = sorted(_factors(graph, everything), key=lambda factor: -estimate(size(factor.axes)))
    # The side that has the last axis of the result goes on the right, where that axis stays contiguous.
    one = factors[0].axes
    other = next((factor.axes for factor in factors if not factor.axes <= one), one)
    left, right = sorted((one, other), key=lambda axes: max(axes - (one & other), default=-1))
    depth = sorted(everything.axes & set(summed))
    batch, rows, columns = sorted((left & right) - {*depth}), sorted(left - right), sorted(right - left)
    if (
        left | right != everything.axes
        or not (left & right).issuperset(depth)
        or not all(factor.axes <= left or factor.axes <= right for factor in factors)
        or min(estimate(size(axes)) for axes in (rows, depth, columns)) < _LEAST_EXTENT
    ):
        return None

    # What fits on one side stays as it was written: a quotient's parts can be far larger than it is.
    factors = _factors(graph, everything, sides=(left, right))
    smaller, larger = sorted((left, right), key=lambda axes: estimate(size(axes)))
    sides = {smaller: [f for f in factors if f.axes <= smaller]}
    sides[larger] = [f for f in factors if not f.axes <= smaller]
    regrouped = [side for side, members in sides.items() if len(members) > 1 or members[0].divides]
    wide = dtypes.arithmetic(dtype) if regrouped else dtype
    # Lifted, the tiny numbers of a softmax do not underflow, which would be right but slow.
    lift = 2.0 ** (np.finfo(dtypes.arithmetic(dtype)).maxexp // 3)

    def matrix(side: frozenset[int], *groups: list[int]) -> Value:
        order = [axis for group in groups for axis in group]
        parts = _arranged(graph, sides[side], order, tuple(shape[axis] for axis in order), wide)
        combined = _normal_product(graph, parts, lift) if side in regrouped else parts[0][1]
        return graph.reshape(combined, tuple(map(size, groups)))

    a, b = matrix(left, batch, rows, depth), matrix(right, batch, depth, columns)
    sums, kept = legalise_matmul(graph, a, b, dtype=wide, precision="highest"), [*batch, *rows, *columns]
    unfolded = graph.reshape(sums, tuple(shape[axis] for axis in kept))
    quick = graph.reshape(
        graph.transpose(unfolded, map(kept.index, sorted(kept))), without_axes(shape, summed)
    )
    if not regrouped:
        return quick
    lowered = graph.emit(scalar.MUL, quick, graph.full(lift ** -len(regrouped), wide))
    return graph.cast(graph.emit(CHECKED_SUM, terms, lowered, axes=summed), dtype)


def as_product_of_sums(graph: TargetedInliner, terms: Value, summed: tuple[int, ...]) -> Value | None:
    """The sum, if its axes fall into sets that no factor joins, as in the norm of an outer product."""
    shape, dtype = terms.type.shape, terms.type.dtype
    has_wider = dtypes.is_float(dtype) and dtype != dtypes.FLOAT64 and graph.target.has_float64
    if len(summed) < 2 or estimate(terms.type.size) < _LEAST_WORK or not has_wider:
        return None
    everything = _Factor(terms, tuple(None if dim == 1 else axis for axis, dim in enumerate(shape)))
    parts: dict[frozenset[int], list[_Factor]] = {}
    factors = _factors(graph, everything)
    for factor in factors:
        own = factor.axes.intersection(summed)
        joined = [axes for axes in parts if axes & own or axes == own]
        members = [member for axes in joined for member in parts.pop(axes)]
        parts[own.union(*joined)] = [*members, factor]
    outside = parts.pop(frozenset(), [])
    sizes = [estimate(dims.product(shape[axis] for axis in axes)) for axes in parts]
    if (
        len(parts) < 2
        or len(factors) > _MOST_WIDE_FACTORS
        or min(sizes) < _LEAST_EXTENT
        or frozenset().union(*parts) != everything.axes & {*summed}
    ):
        return None
    wide = dtypes.FLOAT64
    for axes, members in parts.items():
        order = sorted(frozenset().union(*(member.axes for member in members)))
        part = _multiplied(graph, members, order, tuple(shape[axis] for axis in order), wide)
        total = graph.reduce(part, op=scalar.ADD, axes=tuple(map(order.index, sorted(axes))))
        outside.append(_Factor(total, tuple(axis for axis in order if axis not in axes)))
    kept = [axis for axis in range(len(shape)) if axis not in summed]
    return graph.cast(_multiplied(graph, outside, kept, without_axes(shape, summed), wide), dtype)


def _factors(graph: TargetedInliner, product: _Factor, sides: Sequence[frozenset[int]] = ()) -> list[_Factor]:
    """Arithmetic whose axes lie within one of the `sides` is not taken apart."""
    found, pending = [], [product]
    for _ in range(_MOST_STEPS):
        if pending:
            factor = pending.pop()
            parts = _parts(graph, factor)
            if len(parts) > 1 and any(factor.axes <= side for side in sides):
                parts = []
            found += [] if parts else [factor]
            pending += parts
    return found + pending


def _parts(graph: TargetedInliner, factor: _Factor) -> list[_Factor]:
    node, places = graph.producers.get(factor.value), factor.places
    if node is None or not node.operands:
        return []
    x, y = node.operands[0], node.operands[-1]
    if node.primitive in (scalar.MUL, scalar.DIV) and not factor.divides:
        return [_Factor(x, places), _Factor(y, places, divides=node.primitive is scalar.DIV)]
    if node.primitive is prim.BROADCAST:
        inner = [
            None if dim == 1 else places[axis]
            for axis, dim in zip(prim.BROADCAST.params(node)["axes"], x.type.shape)
        ]
    elif node.primitive is prim.TRANSPOSE:
        inner = [places[axis] for axis in inverse_permutation(prim.TRANSPOSE.params(node)["permutation"])]
    elif node.primitive is prim.RESHAPE and _squeezed(x.type.shape) == _squeezed(node.result.type.shape):
        remaining = (place for place in places if place is not None)
        inner = [None if dim == 1 else next(remaining) for dim in x.type.shape]
    else:
        return []
    return [_Factor(x, tuple(inner), factor.divides)]


def _squeezed(shape: Shape) -> Shape:
    return tuple(dim for dim in shape if dim != 1)


def _arranged(
    graph: TargetedInliner, factors: Sequence[_Factor], order: list[int], shape: Shape, dtype: DType
) -> list[tuple[ScalarOp, Value]]:
    """Each factor's op, and the factor with the axes of the terms in this `order`. Divisors come last."""
    arranged = []
    for value, places, divides in sorted(factors, key=lambda factor: factor.divides):
        spread = graph.arranged(value, [None if p is None else order.index(p) for p in places], shape)
        arranged.append((scalar.DIV if divides else scalar.MUL, graph.cast(spread, dtype)))
    return arranged


def _multiplied(
    graph: TargetedInliner, factors: Sequence[_Factor], order: list[int], shape: Shape, dtype: DType
) -> Value:
    total = graph.full(1, dtype, shape)
    for op, factor in _arranged(graph, factors, order, shape, dtype):
        total = graph.emit(op, total, factor)
    return total


def _normal_product(graph: TargetedInliner, factors: Sequence[tuple[ScalarOp, Value]], lift: float) -> Value:
    """`lift` times the factors. It is NaN where a step underflows, so that no sum with it is finite."""
    dtype = factors[0][1].type.dtype
    zero, tiny, nan = (graph.full(number, dtype) for number in (0, np.finfo(dtype).tiny, np.nan))
    total = graph.full(lift, dtype)
    for number, (op, factor) in enumerate(factors):
        is_nonzero = graph.emit(scalar.AND, *(graph.emit(scalar.NE, x, zero) for x in (total, factor)))
        total = graph.emit(op, total, factor)
        if number or op is scalar.DIV:
            is_tiny = graph.emit(scalar.LT, graph.emit(scalar.ABS, total), tiny)
            total = graph.emit(scalar.SELECT, graph.emit(scalar.AND, is_tiny, is_nonzero), nan, total)
    return total
