"""Scatters in which each place looks at all the updates that could land there, because they are few."""

import itertools
from collections.abc import Sequence
from typing import Any

from zyxf.graph import dims, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import estimate
from zyxf.graph.nodes import Value
from zyxf.graph.scalar_ops import ScalarOp, identity_of
from zyxf.graph.types import other_axes
from zyxf.lower.legalise.indexing.counting import counted_axes
from zyxf.lower.rewrite.inlining import TargetedInliner

# On a GPU, each place of a row this short may look at this many updates, if there are many rows.
_SHORT_ROW, _FEW_UPDATES, _MANY_ROWS = 32, 8, 1024
# A reduction for each of this many places costs less than sorting that many updates.
_FEW_PLACES, _MANY_UPDATES = 16, 2**16
_CHUNK = 4096


def as_selection(
    graph: TargetedInliner,
    x: Value,
    updates: Value,
    indices: Sequence[Value],
    op: ScalarOp | None,
    axes: Sequence[int],
) -> Value | None:
    """One update in each row of a constant, as in a cross-entropy's gradient, or a few in each short row."""
    shape, index_shape = x.type.shape, indices[0].type.shape
    places: list[int | None] = [None] * len(index_shape)
    chosen = []
    for axis, index in zip(axes, indices):
        match counted_axes(graph, index):
            case [counted] if places[counted] is None and index_shape[counted] == shape[axis]:
                places[counted] = axis
            case _:
                chosen.append((axis, index))
    free = [axis for axis, place in enumerate(places) if place is None]
    count, length = dims.product(index_shape[a] for a in free), dims.product(shape[a] for a, _ in chosen)
    has_short_rows = dims.is_fixed_within(count, _FEW_UPDATES) and dims.is_fixed_within(length, _SHORT_ROW)
    has_many_rows = graph.target.is_gpu and estimate(indices[0].type.size // count) >= _MANY_ROWS
    if not ((count == 1 and graph.uniform(x) is not None) or (has_short_rows and has_many_rows)):
        return None
    wide = dtypes.arithmetic(x.type.dtype) if count != 1 and op else x.type.dtype
    result, updates = graph.cast(x, wide), graph.cast(updates, wide)

    def spread(array: Value, at: Sequence[int], places: Sequence[int | None]) -> Value:
        for axis, position in zip(free, at):
            array = graph.sliced(array, axis, position, 1)
        return graph.arranged(array, places, shape)

    for at in itertools.product(*(range(dims.fixed(index_shape[axis])) for axis in free)):
        is_hit = graph.full(True, dtypes.BOOL)
        for axis, index in chosen:
            is_hit = graph.emit(scalar.AND, is_hit, _matches(graph, spread(index, at, places), axis))
        update = spread(updates, at, [*places, *other_axes(len(shape), tuple(axes))])
        result = graph.emit(scalar.SELECT, is_hit, graph.emit(op, result, update) if op else update, result)
    return graph.cast(result, x.type.dtype)


def _matches(graph: TargetedInliner, index: Value, axis: int) -> Value:
    """Where `index` is its own position along `axis`."""
    shape = index.type.shape
    is_short = index.type.dtype.itemsize < 4 or index.type.dtype == dtypes.INT32
    dtype = dtypes.INT32 if is_short and dims.provably_lt(shape[axis], 2**31) else dtypes.INT64
    return graph.emit(scalar.EQ, graph.iota(shape, axis, dtype), graph.cast(index, dtype))


def as_reductions(
    graph: TargetedInliner,
    x: Value,
    updates: Value,
    indices: Sequence[Value],
    op: ScalarOp,
    axes: Sequence[int],
) -> Value | None:
    """Many updates of a few places. Each place reduces a chunk of them while that is in the cache."""
    is_few = len(axes) == x.type.ndim and dims.is_fixed_within(x.type.size, _FEW_PLACES)
    if not (is_few and estimate(updates.type.size) >= _MANY_UPDATES):
        return None
    wide, last = dtypes.arithmetic(x.type.dtype), x.type.ndim + 1
    shape = (dims.ceil_div(updates.type.size, _CHUNK), *x.type.shape, _CHUNK)

    def spread(array: Value, fill: Any) -> Value:
        chunks = graph.chunked(graph.reshape(array, (updates.type.size,)), 0, _CHUNK, fill)
        return graph.spread(chunks, shape, *range(1, last))

    neutral = identity_of(op, wide)
    terms = spread(graph.cast(updates, wide), neutral)
    for axis, index in zip(axes, indices):
        is_hit = _matches(graph, spread(index, 0), axis + 1)
        terms = graph.emit(scalar.SELECT, is_hit, terms, graph.full(neutral, wide))
    totals = graph.reduce(graph.reduce(terms, op=op, axes=(last,)), op=op, axes=(0,))
    return graph.cast(graph.emit(op, graph.cast(x, wide), totals), x.type.dtype)
