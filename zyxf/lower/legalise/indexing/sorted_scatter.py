"""Scatters that sort their updates by place, and total those of each place in a fixed order."""

import math
from collections.abc import Sequence

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import Dim, estimate
from zyxf.graph.nodes import Value
from zyxf.graph.scalar_ops import ScalarOp, identity_of
from zyxf.lower.analysis import splitting
from zyxf.lower.analysis.primitives import RUN_TOTALS
from zyxf.lower.legalise.sorting import sorted_with_keys
from zyxf.lower.rewrite.inlining import TargetedInliner

_NESTED_CHUNK = 64
# Rows of this many elements pay for a table that says where each one's update is.
_LEAST_GATHERED_ROW = 16
_MOST_PLACES_EACH = 4


def by_sorting(
    graph: TargetedInliner,
    x: Value,
    updates: Value,
    indices: Sequence[Value],
    op: ScalarOp | None,
    axes: tuple[int, ...],
) -> Value:
    sizes = tuple(x.type.shape[axis] for axis in axes)
    count, leading, shape = indices[0].type.size, tuple(range(len(axes))), x.type.shape
    has_rows = axes == leading and estimate(dims.product(shape[len(axes) :])) >= _LEAST_GATHERED_ROW
    is_counted = dims.provably_lt(0, count) and dims.provably_lt(count, 2**31)
    if not (graph.target.is_gpu and has_rows and is_counted and graph.uniform(x) is not None):
        updates, indices, _ = _merged(graph, updates, indices, sizes, op, False)
        return graph.emit(array_ops.SCATTER, x, updates, *indices, op=op, axes=axes, unique=True)
    # Each row fetches its own update. So an embedding's gradient is written once, or fuses with its user.
    # With about as many places as updates, most are alone, and are fetched from where they are.
    is_sparse = estimate(count) <= estimate(dims.product(sizes)) <= _MOST_PLACES_EACH * estimate(count)
    skips_lone = op is not None and is_sparse and dims.provably_lt(count, 2**30)
    updates, indices, numbers = _merged(graph, updates, indices, sizes, op, skips_lone)
    table = graph.full(-1, dtypes.INT32, sizes)
    table = graph.emit(array_ops.SCATTER, table, numbers, *indices, op=None, axes=axes, unique=True)
    fetched = graph.emit(array_ops.GATHER, updates, table, axes=(0,), unique=False)
    is_missed = graph.spread(graph.with_number(scalar.LT, table, 0), shape, *range(len(axes), len(shape)))
    return graph.emit(scalar.SELECT, is_missed, x, fetched if op is None else graph.emit(op, x, fetched))


def _merged(
    graph: TargetedInliner,
    updates: Value,
    indices: Sequence[Value],
    sizes: Sequence[Dim],
    op: ScalarOp | None,
    skips_lone: bool,
) -> tuple[Value, tuple[Value, ...], Value]:
    """Sort the updates by place, and leave one for each place. The others move out of range.

    It also gives the number of each one's row. If it `skips_lone` updates, all the updates follow the rows.
    """
    count, rest = indices[0].type.size, updates.type.shape[indices[0].type.ndim :]
    key_dtype = dtypes.UINT32 if dims.provably_lt(dims.product(sizes), 2**31) else dtypes.UINT64

    def number(dim: Dim) -> Value:
        return graph.number(dim, key_dtype)

    nowhere, places, inside = number(dims.product(sizes)), number(0), graph.full(True, dtypes.BOOL)
    for index, size in zip(indices, sizes):
        # A negative index wraps around to a huge one, so one comparison covers both ends.
        unsigned = graph.cast(
            graph.reshape(index, (count,)), max(key_dtype, dtypes.unsigned(index.type.dtype))
        )
        inside = graph.emit(
            scalar.AND,
            inside,
            graph.emit(scalar.LT, unsigned, graph.cast(number(size), unsigned.type.dtype)),
        )
        places = graph.emit(
            scalar.ADD, graph.emit(scalar.MUL, places, number(size)), graph.cast(unsigned, key_dtype)
        )
    places = graph.emit(scalar.SELECT, inside, places, nowhere)
    flat = graph.reshape(updates, (count, dims.product(rest)))
    if flat.type.shape[1] == 1:
        # Numbers travel with their keys, which costs less than fetching them from all over memory.
        keys, column = sorted_with_keys(graph, places, graph.reshape(flat, (count,)), dims.product(sizes))
        flat, order = graph.reshape(column, (count, 1)), None
    else:
        keys, order = sorted_with_keys(graph, places, graph.iota((count,), 0), dims.product(sizes))
    # With no op the last update of a run wins; otherwise the first gets the run's total.
    beyond = dtypes.extremes(key_dtype)[1]
    before, after = (graph.sliced(graph.padded(keys, 0, 1, count + 2, beyond), 0, at, count) for at in (0, 2))
    neighbours = after if op is None else before
    remaining = graph.emit(scalar.SELECT, graph.emit(scalar.NE, keys, neighbours), keys, nowhere)
    merged = []
    for size in reversed(sizes[1:]):
        merged.append(graph.emit(scalar.REM, remaining, number(size)))
        remaining = graph.emit(scalar.DIV, remaining, number(size))
    totals = (
        _picked(graph, flat, order) if op is None else _run_totals(graph, keys, flat, op, order, skips_lone)
    )
    numbers = graph.iota((count,), 0)
    if skips_lone:
        own = graph.emit(scalar.ADD, order or numbers, graph.number(count, dtypes.INT32))
        numbers = graph.emit(scalar.SELECT, graph.emit(scalar.NE, keys, after), own, numbers)
        totals = graph.emit(prim.CONCATENATE, totals, flat, axis=0)
    return graph.reshape(totals, (totals.type.shape[0], *rest)), (remaining, *reversed(merged)), numbers


def _picked(graph: TargetedInliner, rows: Value, order: Value | None) -> Value:
    return rows if order is None else graph.emit(array_ops.GATHER, rows, order, axes=(0,), unique=False)


def _run_totals(
    graph: TargetedInliner,
    keys: Value,
    rows: Value,
    op: ScalarOp,
    order: Value | None = None,
    skips_lone: bool = False,
) -> Value:
    """`order` gives each key's row. A GPU waits for each load in turn, so there short chunks are nested."""
    count = estimate(keys.type.size)
    is_nested = graph.target.is_gpu and count > _NESTED_CHUNK**2
    chunk = _NESTED_CHUNK if is_nested else splitting.power_of_two(math.isqrt(count))
    identity = identity_of(op, rows.type.dtype)
    key_chunks = graph.chunked(keys, 0, chunk, 0)
    firsts = graph.reshape(graph.sliced(key_chunks, 1, 0, 1), key_chunks.type.shape[:1])
    in_first_run = graph.emit(scalar.EQ, key_chunks, graph.spread(firsts, key_chunks.type.shape, 1))
    if order is None:
        row_chunks = graph.chunked(rows, 0, chunk, identity)
    else:
        # In place of a row that does not count, the first is read, which stays in the cache.
        numbers = graph.chunked(order, 0, chunk, -1)
        in_first_run = graph.emit(scalar.AND, in_first_run, graph.with_number(scalar.NE, numbers, -1))
        row_chunks = _picked(
            graph, rows, graph.emit(scalar.SELECT, in_first_run, numbers, graph.full(0, dtypes.INT32))
        )
    in_first_run = graph.spread(in_first_run, row_chunks.type.shape, 2)
    counted = graph.emit(scalar.SELECT, in_first_run, row_chunks, graph.full(identity, rows.type.dtype))
    partials = graph.emit(array_ops.REDUCE, counted, op=op, axes=(1,))
    if is_nested:
        partials = _run_totals(graph, firsts, partials, op)
    return graph.emit(
        RUN_TOTALS,
        keys,
        _picked(graph, rows, order),
        partials,
        op=op,
        chunk=chunk,
        is_nested=is_nested,
        skips_lone=skips_lone,
    )
