"""Finds some places of a row's sorted order without sorting the row."""

import math

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import estimate
from zyxf.graph.nodes import Value
from zyxf.lower.analysis.splitting import power_of_two
from zyxf.lower.legalise.sorting import as_rows, digit_of, histograms, legalise_argsort, legalise_sort
from zyxf.lower.rewrite.inlining import Inliner, TargetedInliner

# A CPU keeps up to this many keys in order by insertion.
_MOST_INSERTED = 64
# A CPU's chunk is a few vectors, and cutting a shorter row saves less than its kernels cost.
_CPU_LEAST_CHUNK, _CPU_LEAST_LENGTH = 32, 4096
# One group sorts a row of this length about as fast as the kernels that would shorten it are launched.
_GPU_SHORT_ROW = 1024
_GPU_MANY_ELEMENTS = 2**20
# Each rank costs a pass over the row, so more are read off a sort.
_CPU_MOST_RANKS, _GPU_MOST_RANKS = 12, 4
_CPU_SHORT_ROW, _GPU_LEAST_SELECTED = 16, 4096
_RANK_CHUNK = 1024
_UNROLLED = 8
# Wider digits save a pass, where the row is far longer than their table.
_LONG_ROW = 2**15


def legalise_partial_argsort(graph: TargetedInliner, keys: Value, *, start: int, count: int) -> Value:
    shape, length = keys.type.shape, dims.fixed(keys.type.shape[-1])
    rows, wanted = as_rows(graph, keys), min(start + count, length - start)
    if not _can_select(graph, rows, wanted):
        return graph.sliced(legalise_argsort(graph, keys), len(shape) - 1, start, count)
    if wanted == start + count:
        order = graph.sliced(_least(graph, rows, wanted), 1, start, count)
    else:
        # The last places are the first of the opposite order, in which later positions win ties.
        opposite = _least(graph, graph.emit(prim.FLIP, graph.emit(scalar.NOT, rows), axes=(1,)), wanted)
        positions = graph.emit(scalar.SUB, graph.full(length - 1, dtypes.INT32), opposite)
        order = graph.sliced(graph.emit(prim.FLIP, positions, axes=(1,)), 1, 0, count)
    return graph.reshape(order, (*shape[:-1], count))


def _can_select(graph: TargetedInliner, keys: Value, count: int) -> bool:
    is_inserted = not graph.target.is_gpu and count <= _MOST_INSERTED and 2 * count <= keys.type.shape[1]
    return count == 1 or is_inserted or _chunk(graph, keys, count) is not None


def _chunk(graph: TargetedInliner, keys: Value, count: int) -> int | None:
    """A length of chunks whose minima, with the `count` best chunks, are at most half as many as the keys."""
    length = dims.fixed(keys.type.shape[1])
    chunk = power_of_two(math.isqrt(length // count // 2) + 1)
    if graph.target.is_gpu:
        is_many = estimate(keys.type.size) >= _GPU_MANY_ELEMENTS and length >= _GPU_SHORT_ROW // 8
        pays = length > _GPU_SHORT_ROW or is_many
    elif count <= _MOST_INSERTED:
        chunk, pays = max(chunk, _CPU_LEAST_CHUNK), length >= _CPU_LEAST_LENGTH
    else:
        pays = True
    return chunk if pays and 2 * (length // chunk + count * chunk) <= length else None


def _least(graph: TargetedInliner, keys: Value, count: int) -> Value:
    """The first `count` places of each row's order."""
    if count == 1:
        return _first_least(graph, keys)
    if not _can_select(graph, keys, count):
        return graph.sliced(legalise_argsort(graph, keys), 1, 0, count)
    chunk = _chunk(graph, keys, count)
    if chunk is None:
        return graph.emit(array_ops.PARTIAL_ARGSORT, keys, start=0, count=count)
    # They all lie in the `count` chunks with the least minima. Those are kept in order, for the ties.
    chunks = graph.chunked(keys, 1, chunk, dtypes.extremes(keys.type.dtype)[1])
    best = _least(graph, graph.reduce(chunks, op=scalar.MIN, axes=(2,)), count)
    best = legalise_sort(graph, graph.cast(best, dtypes.UINT32), best)
    candidates = graph.reshape(graph.take_along(chunks, best), (keys.type.shape[0], count * chunk))
    picked = _least(graph, candidates, count)
    homes = graph.take_along(best, graph.with_number(scalar.SHIFT_RIGHT, picked, chunk.bit_length() - 1))
    return _position(graph, homes, chunk, graph.with_number(scalar.AND, picked, chunk - 1))


def _position(graph: Inliner, number: Value, chunk: int, within: Value) -> Value:
    return graph.emit(scalar.ADD, graph.with_number(scalar.MUL, number, chunk), within)


def _first_least(graph: TargetedInliner, keys: Value) -> Value:
    shape = keys.type.shape
    if dims.is_fixed_within(shape[1], _UNROLLED):
        return _first_least_in_turn(graph, keys)
    is_least = graph.emit(
        scalar.EQ, keys, graph.spread(graph.reduce(keys, op=scalar.MIN, axes=(1,)), shape, 1)
    )
    positions = graph.emit(scalar.SELECT, is_least, graph.iota(shape, 1), graph.full(shape[1], dtypes.INT32))
    return graph.reshape(graph.reduce(positions, op=scalar.MIN, axes=(1,)), (shape[0], 1))


def _first_least_in_turn(graph: Inliner, keys: Value) -> Value:
    """A short row needs no second pass to find where its minimum is."""
    least = graph.sliced(keys, 1, 0, 1)
    position = graph.full(0, dtypes.INT32, least.type.shape)
    for column in range(1, dims.fixed(keys.type.shape[1])):
        key = graph.sliced(keys, 1, column, 1)
        is_less = graph.emit(scalar.LT, key, least)
        position = graph.emit(scalar.SELECT, is_less, graph.full(column, dtypes.INT32), position)
        least = graph.emit(scalar.MIN, key, least)
    return position


def legalise_order_statistics(graph: TargetedInliner, keys: Value, ranks: Value) -> Value:
    length, count, is_gpu = keys.type.shape[-1], ranks.type.shape[-1], graph.target.is_gpu
    if is_gpu:
        is_large = estimate(keys.type.size) >= _RANK_CHUNK * graph.target.compute_units
        pays = is_large and estimate(length) >= _GPU_LEAST_SELECTED and estimate(count) <= _GPU_MOST_RANKS
    else:
        pays = estimate(length) > _CPU_SHORT_ROW and estimate(count) <= _CPU_MOST_RANKS
    if not graph.knobs.choose("selects", pays, [False, True]):
        return graph.take_along(legalise_argsort(graph, keys), ranks)
    last = graph.number(length - 1, dtypes.INT32)
    ranks = graph.emit(scalar.MIN, graph.with_number(scalar.MAX, ranks, 0), last)
    if not is_gpu:
        return graph.emit(array_ops.ORDER_STATISTICS, keys, ranks)
    return graph.reshape(_radix_select(graph, as_rows(graph, keys), as_rows(graph, ranks)), ranks.type.shape)


def _radix_select(graph: TargetedInliner, keys: Value, ranks: Value) -> Value:
    """Histograms settle each wanted key a digit at a time, from the top. Then the ties are counted off."""
    dtype, (rows, count) = keys.type.dtype, ranks.type.shape
    chunks = graph.chunked(keys, 1, _RANK_CHUNK, dtypes.extremes(dtype)[1])
    # The ranks of a row take each chunk together, so it is read from memory once.
    shape = (rows, chunks.type.shape[1], count, _RANK_CHUNK)
    candidates = graph.spread(chunks, shape, 2)
    width, settled = 11 if estimate(keys.type.shape[1]) >= _LONG_ROW else 8, 8 * dtype.itemsize
    prefix: Value | None = None
    while settled:
        bits = min(width, settled)
        shift, size = settled - bits, 2**bits
        if prefix is None:
            counts = histograms(graph, digit_of(graph, keys, shift, bits), size, (0,))
            digit, ranks = _locate(graph, graph.spread(counts, (rows, count, size), 1), ranks)
            prefix = graph.cast(digit, dtype)
        else:
            high = graph.with_number(scalar.SHIFT_RIGHT, candidates, settled)
            is_left = graph.emit(scalar.EQ, high, graph.spread(prefix, shape, 1, 3))
            digits = digit_of(graph, candidates, shift, bits)
            bins = graph.emit(scalar.SELECT, is_left, digits, graph.full(size, dtypes.UINT32))
            digit, ranks = _locate(graph, histograms(graph, bins, size, (0, 2)), ranks)
            prefix = graph.with_number(scalar.SHIFT_LEFT, prefix, bits)
            prefix = graph.emit(scalar.OR, prefix, graph.cast(digit, dtype))
        settled = shift
    assert prefix is not None

    def ties(among: Value, *new_axes: int) -> Value:
        wanted = graph.spread(prefix, among.type.shape, *new_axes)
        return graph.cast(graph.emit(scalar.EQ, among, wanted), dtypes.INT32)

    in_chunks = graph.reduce(ties(candidates, 1, 3), op=scalar.ADD, axes=(3,))
    home, ranks = _locate(graph, graph.transpose(in_chunks, (0, 2, 1)), ranks)
    within, _ = _locate(graph, ties(graph.take_along(chunks, home), 2), ranks)
    return _position(graph, home, _RANK_CHUNK, within)


def _locate(graph: TargetedInliner, counts: Value, ranks: Value) -> tuple[Value, Value]:
    """For bins of these `counts` [rows, ranks, bins]: the bin that each rank is in, and its rank there."""
    ends = graph.cumulative(counts, op=scalar.ADD, axis=2)
    is_before = graph.emit(scalar.LE, ends, graph.spread(ranks, counts.type.shape, 2))
    bins = graph.reduce(graph.cast(is_before, dtypes.INT32), op=scalar.ADD, axes=(2,))
    passed = graph.emit(scalar.SELECT, is_before, ends, graph.full(0, dtypes.INT32))
    return bins, graph.emit(scalar.SUB, ranks, graph.reduce(passed, op=scalar.MAX, axes=(2,)))
