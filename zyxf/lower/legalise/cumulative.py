"""Cumulative ops: short ones as steps that fuse, counts from packed bits, and long ones in chunks."""

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import estimate
from zyxf.graph.nodes import Value
from zyxf.graph.scalar_ops import ScalarOp, identity_of
from zyxf.graph.types import without_axes
from zyxf.lower.analysis import splitting
from zyxf.lower.analysis.primitives import POPCOUNT
from zyxf.lower.rewrite.inlining import TargetedInliner
from zyxf.lower.rewrite.short_cumulative import is_short, unrolled_cumulative

# Along a short axis each element reads its whole line. So its steps must be near, or the array small.
_NEAR, _CACHED = 16, 2**17
_WORD_BITS = 32
# Fewer bools are not worth the kernel that packs them. Nor are any on a CPU, whose driver counts bits slowly.
_LEAST_PACKED, _LEAST_PACKED_ROW = 2**16, 256


def legalise_cumulative(graph: TargetedInliner, x: Value, op: ScalarOp, axis: int) -> Value:
    shape, cast = x.type.shape, graph.made_by(x, prim.CAST)
    is_cached = estimate(dims.product(shape[axis + 1 :])) <= _NEAR or estimate(x.type.size) <= _CACHED
    if is_short(shape[axis]) and is_cached:
        return unrolled_cumulative(graph, x, op, axis)
    is_count = op is scalar.ADD and dtypes.is_integer(x.type.dtype) and axis == len(shape) - 1
    is_long = estimate(x.type.size) >= _LEAST_PACKED and estimate(shape[axis]) >= _LEAST_PACKED_ROW
    if graph.target.is_gpu and is_count and is_long and cast and cast.operands[0].type.dtype == dtypes.BOOL:
        return _running_count(graph, cast.operands[0], x.type.dtype)
    return _in_chunks(graph, x, op, axis)


def _running_count(graph: TargetedInliner, mask: Value, dtype: dtypes.DType) -> Value:
    """Only the counts of words of 32 bools are scanned and stored. The rest fuses with the count's user."""
    shape, last = mask.type.shape, mask.type.ndim - 1
    bools = graph.cast(graph.chunked(mask, last, _WORD_BITS, False), dtypes.UINT32)
    chunks = bools.type.shape
    places = graph.iota(chunks, last + 1, dtypes.UINT32)
    words = graph.reduce(graph.emit(scalar.SHIFT_LEFT, bools, places), op=scalar.OR, axes=(last + 1,))
    ends = _in_chunks(graph, graph.cast(graph.emit(POPCOUNT, words), dtype), scalar.ADD, last)
    later = graph.spread(graph.with_number(scalar.SHIFT_RIGHT, words, 1), chunks, last + 1)
    later = graph.cast(graph.emit(POPCOUNT, graph.emit(scalar.SHIFT_RIGHT, later, places)), dtype)
    counts = graph.emit(scalar.SUB, graph.spread(ends, chunks, last + 1), later)
    return graph.sliced(
        graph.reshape(counts, (*shape[:last], chunks[last] * _WORD_BITS)), last, 0, shape[last]
    )


def _in_chunks(graph: TargetedInliner, x: Value, op: ScalarOp, axis: int) -> Value:
    """A long axis is scanned in chunks, each of which then takes in the total of those before it."""
    shape, dtype = x.type.shape, x.type.dtype
    chunk = splitting.cumulative_chunk(shape, axis, graph.target)
    if chunk is None:
        return graph.emit(array_ops.CUMULATIVE, x, op=op, axis=axis)
    wide = splitting.running_dtype(op, dtype, graph.target)
    identity = identity_of(op, wide)
    chunks = graph.chunked(graph.cast(x, wide), axis, chunk, identity)
    count = chunks.type.shape[axis]
    within = graph.emit(array_ops.CUMULATIVE, chunks, op=op, axis=axis + 1)
    totals = graph.reshape(
        graph.sliced(within, axis + 1, chunk - 1, 1), without_axes(within.type.shape, (axis + 1,))
    )
    earlier = graph.sliced(graph.padded(totals, axis, 1, count + 1, identity), axis, 0, count)
    offsets = graph.spread(_in_chunks(graph, earlier, op, axis), within.type.shape, axis + 1)
    joined = graph.reshape(
        graph.emit(op, offsets, within), (*shape[:axis], count * chunk, *shape[axis + 1 :])
    )
    return graph.cast(graph.sliced(joined, axis, 0, shape[axis]), dtype)
