"""Turns scatters into ones of integers, which a GPU's atomics apply in any order."""

from collections.abc import Sequence

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import estimate
from zyxf.graph.nodes import Value
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.lower.analysis.primitives import has_atomic
from zyxf.lower.legalise.indexing.counting import batches_of
from zyxf.lower.legalise.indexing.fixed_point import binned_sum, fixed_point_sum
from zyxf.lower.rewrite.inlining import Inliner

# Filling a table of this many integers for each update costs less than sorting the updates.
_TABLE_RATIO = 16
# The same for the two tables of a fixed-point sum. Larger ones leave the cache, and then sorting is faster.
_FIXED_POINT_RATIO, _MOST_FIXED_POINTS = 4, 2**22
# Tables for this many places fit in local memory, where two passes are cheap.
_MOST_LOCAL_POINTS = 6000
# Rows of this many floats share the cost of a sort, and are then summed with no atomics.
_LEAST_SORTED_ROW = 16


def by_atomics(
    graph: Inliner,
    x: Value,
    updates: Value,
    indices: Sequence[Value],
    op: ScalarOp | None,
    axes: tuple[int, ...],
) -> Value | None:
    """The scatter by way of one of integers, whose result no order of its updates can change."""
    dtype = x.type.dtype

    def scatter(op: ScalarOp, table: Value, numbers: Value) -> Value:
        return graph.emit(array_ops.SCATTER, table, numbers, *indices, op=op, axes=axes, unique=False)

    if op is None:
        return _last_updates(graph, x, updates, indices, axes)
    if has_atomic(op, dtype):
        return scatter(op, x, updates)
    if estimate(x.type.size) > _TABLE_RATIO * estimate(updates.type.size):
        return None
    if dtypes.kind(dtype) in "biu" and dtype.itemsize < 4 and has_atomic(op, dtypes.INT32):
        return graph.cast(scatter(op, *(graph.cast(each, dtypes.INT32) for each in (x, updates))), dtype)
    if op in (scalar.MAX, scalar.MIN) and dtypes.arithmetic(dtype) == dtypes.FLOAT32:
        best = scatter(op, *(_as_ordered_integers(graph, each, op) for each in (x, updates)))
        return graph.cast(graph.emit(prim.BITCAST, _mirrored(graph, best), dtype=dtypes.FLOAT32), dtype)
    step = graph.uniform(updates)
    if op is scalar.ADD and step is not None and dims.provably_lt(indices[0].type.size, 2**31):
        wide, ones = dtypes.arithmetic(dtype), graph.full(1, dtypes.INT32, updates.type.shape)
        counts = scatter(op, graph.full(0, dtypes.INT32, x.type.shape), ones)
        added = graph.with_number(scalar.MUL, graph.cast(counts, wide), step.astype(wide))
        total = graph.cast(graph.emit(op, graph.cast(x, wide), added), dtype)
        return graph.emit(scalar.SELECT, graph.with_number(scalar.EQ, counts, 0), x, total)
    size = estimate(updates.type.size)
    is_narrow = size < _LEAST_SORTED_ROW * estimate(indices[0].type.size)
    # The batches take turns in the cache.
    batches = batches_of(graph, x.type.shape, indices, axes)
    is_dense = estimate(x.type.size) <= min(_FIXED_POINT_RATIO * size, _MOST_FIXED_POINTS * estimate(batches))
    if op is scalar.ADD and dtypes.arithmetic(dtype) == dtypes.FLOAT32 and is_narrow and is_dense:
        is_global = batches == 1 and estimate(x.type.size) > _MOST_LOCAL_POINTS
        binned = binned_sum(graph, x, updates, indices, axes) if is_global else None
        return binned or fixed_point_sum(graph, x, updates, indices, axes, indices[0].type.size // batches)
    return None


def _mirrored(graph: Inliner, bits: Value) -> Value:
    """Turns a float32's bits into an int32 in the same order, and back."""
    negative = graph.with_number(scalar.XOR, bits, 2**31 - 1)
    return graph.emit(scalar.SELECT, graph.with_number(scalar.LT, bits, 0), negative, bits)


def _as_ordered_integers(graph: Inliner, x: Value, op: ScalarOp) -> Value:
    """NaN becomes the integer that `op` prefers to all others, which turns back into a NaN."""
    ordered = _mirrored(graph, graph.emit(prim.BITCAST, graph.cast(x, dtypes.FLOAT32), dtype=dtypes.INT32))
    winner = graph.full(dtypes.extremes(dtypes.INT32)[op is scalar.MAX], dtypes.INT32)
    return graph.emit(scalar.SELECT, graph.emit(scalar.NE, x, x), winner, ordered)


def _last_updates(
    graph: Inliner, x: Value, updates: Value, indices: Sequence[Value], axes: tuple[int, ...]
) -> Value | None:
    """A scatter that sets: each place first learns the number of its last update, which alone is made."""
    (first, *others), sizes = indices, tuple(x.type.shape[axis] for axis in axes)
    count, leading = first.type.size, tuple(range(len(axes)))
    is_dense = estimate(dims.product(sizes)) <= _TABLE_RATIO * estimate(count)
    if not (is_dense and dims.provably_lt(count, 2**31) and dims.provably_lt(sizes[0], 2**31)):
        return None
    numbers, none = graph.reshape(graph.iota((count,), 0), first.type.shape), graph.full(-1, dtypes.INT32)
    table = graph.broadcast_to(none, sizes)
    table = graph.emit(array_ops.SCATTER, table, numbers, *indices, op=scalar.MAX, axes=leading, unique=False)
    lasts = graph.emit(array_ops.GATHER, table, *indices, axes=leading, unique=False)
    first = graph.emit(
        scalar.SELECT, graph.emit(scalar.EQ, lasts, numbers), graph.cast(first, dtypes.INT32), none
    )
    return graph.emit(array_ops.SCATTER, x, updates, first, *others, op=None, axes=axes, unique=True)
