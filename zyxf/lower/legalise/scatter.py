"""Scatters that may name a place more than once, done so that their bits never vary."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import Dim, estimate
from zyxf.graph.nodes import Value
from zyxf.graph.scalar_ops import ScalarOp, identity_of
from zyxf.graph.types import other_axes
from zyxf.lower.analysis import splitting
from zyxf.lower.analysis.primitives import RUN_TOTALS, has_atomic
from zyxf.lower.analysis.remat_cost import cost_of, is_inlinable
from zyxf.lower.fusion import PLACES
from zyxf.lower.legalise.sorting import legalise_argsort
from zyxf.lower.legalise.window_updates import as_elementwise
from zyxf.lower.rewrite.inlining import Inliner, TargetedInliner

# Up to this many updates, a GPU applies them in order rather than sort them.
_SERIAL_UPDATES = 64
# Up to this many terms may be added in turn in float32.
_CHAIN = 256
_DENSE_RATIO = 4
_SPARSE_STRIDE, _SPARSE_ELEMENTS = 64, 2**17
# Filling a table of this many integers for each update costs less than sorting the updates.
_TABLE_RATIO = 16
# A CPU stores the indices of more updates than this, if they cost more than this many steps.
_MANY_UPDATES, _CHEAP_INDEX = 4096, 12


def legalise_scatter(
    graph: TargetedInliner,
    x: Value,
    updates: Value,
    *indices: Value,
    op: ScalarOp | None,
    axes: tuple[int, ...],
    unique: bool,
) -> Value:
    """A scatter that is not unique applies its updates in order. A large one may first be made unique."""
    dtype = x.type.dtype
    if selection := _as_selection(graph, x, updates, indices, op, axes):
        return selection
    if elementwise := as_elementwise(graph, x, updates, indices, op, axes):
        return elementwise
    if unique or _name_distinct_places(graph, indices):
        return graph.emit(array_ops.SCATTER, x, updates, *indices, op=op, axes=axes, unique=True)
    wide = dtypes.arithmetic(dtype) if op in (scalar.ADD, scalar.MUL) else dtype
    count = indices[0].type.size
    unique = graph.target.is_gpu and estimate(count) > _SERIAL_UPDATES
    if unique and (result := _by_atomics(graph, x, updates, indices, op, axes)):
        return result
    if op is scalar.ADD and wide == dtypes.FLOAT32 and not (unique or dims.provably_le(count, _CHAIN)):
        # A million equal terms would be 1% off. Float64 costs by the array's size, and sorting by theirs.
        is_dense = estimate(x.type.size) <= _DENSE_RATIO * estimate(updates.type.size)
        if graph.target.has_float64 and is_dense:
            wide = dtypes.FLOAT64
        else:
            unique = True
    if not (unique or graph.target.is_gpu) and estimate(updates.type.size) == estimate(count) > _MANY_UPDATES:
        # One core applies these updates one at a time, so all of them compute the places beforehand.
        for index in filter(functools.partial(_is_dear, graph), indices):
            graph.place(index, PLACES)
    x, updates = graph.cast(x, wide), graph.cast(updates, wide)
    if unique:
        updates, indices = _merge_repeats(graph, updates, indices, [x.type.shape[axis] for axis in axes], op)
    return graph.cast(
        graph.emit(array_ops.SCATTER, x, updates, *indices, op=op, axes=axes, unique=unique), dtype
    )


def _is_dear(graph: Inliner, x: Value) -> bool:
    """Whether computing an element of `x` where it is used takes more than a few steps."""
    values, cost = [x], 0
    for value in values:
        node = graph.producers.get(value)
        if node is not None and is_inlinable(node.primitive) and cost <= _CHEAP_INDEX:
            cost += cost_of(node)
            values += [operand for operand in dict.fromkeys(node.operands) if operand not in values]
    return cost > _CHEAP_INDEX


def _by_atomics(
    graph: Inliner,
    x: Value,
    updates: Value,
    indices: Sequence[Value],
    op: ScalarOp | None,
    axes: tuple[int, ...],
) -> Value | None:
    """The scatter by way of one of 32-bit integers, whose result no order of its updates can change."""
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


def legalise_pad(graph: TargetedInliner, x: Value, fill: Value, **params: Any) -> Value:
    """On a CPU, elements that lie far apart are scattered, which spares a division for each of the others."""
    shape, starts, strides = params["shape"], params["starts"], params["strides"]
    is_sparse = estimate(dims.product(shape)) >= _SPARSE_ELEMENTS and strides[-1] >= _SPARSE_STRIDE
    if (
        graph.target.is_gpu
        or not is_sparse
        or shape[:-1] != x.type.shape[:-1]
        or not dims.provably_lt(shape[-1], 2**31)
    ):
        return graph.emit(prim.PAD, x, fill, **params)
    steps = graph.with_number(scalar.MUL, graph.iota(x.type.shape[-1:], 0), strides[-1])
    places, last = graph.emit(scalar.ADD, steps, graph.number(starts[-1], dtypes.INT32)), len(shape) - 1
    updates = graph.transpose(x, (last, *range(last)))
    return graph.emit(
        array_ops.SCATTER,
        graph.broadcast_to(fill, shape),
        updates,
        places,
        op=None,
        axes=(last,),
        unique=True,
    )


def _name_distinct_places(graph: Inliner, indices: Sequence[Value]) -> bool:
    """Whether each axis of the indices is counted by one of them, as in `x.at[arange(n), labels]`."""
    counted = {axis for index in indices for axis in _counted_axes(graph, index)}
    return all(dim == 1 or axis in counted for axis, dim in enumerate(indices[0].type.shape))


def _counted_axes(graph: Inliner, index: Value) -> list[int]:
    """The axes along which `index` counts 0, 1, 2 and so on."""
    spread = graph.made_by(index, prim.BROADCAST)
    source, axes = (
        (spread.operands[0], prim.BROADCAST.params(spread)["axes"])
        if spread
        else (index, range(index.type.ndim))
    )
    if reshape := graph.made_by(source, prim.RESHAPE):
        source = reshape.operands[0]
    counts = graph.made_by(source, prim.IOTA) and dims.provably_le(
        source.type.size, dtypes.extremes(source.type.dtype)[1]
    )
    return [axis for axis in axes if index.type.shape[axis] != 1] if counts else []


def _as_selection(
    graph: Inliner,
    x: Value,
    updates: Value,
    indices: Sequence[Value],
    op: ScalarOp | None,
    axes: Sequence[int],
) -> Value | None:
    """One update in each row of a constant, as in a cross-entropy's gradient, needs no array in memory."""
    shape, index_shape = x.type.shape, indices[0].type.shape
    if graph.uniform(x) is None:
        return None
    places: list[int | None] = [None] * len(index_shape)
    chosen = []
    for axis, index in zip(axes, indices):
        match _counted_axes(graph, index):
            case [counted] if places[counted] is None and index_shape[counted] == shape[axis]:
                places[counted] = axis
            case _:
                chosen.append((axis, index))
    if any(place is None and dim != 1 for place, dim in zip(places, index_shape)):
        return None
    is_hit = graph.full(True, dtypes.BOOL)
    for axis, index in chosen:
        is_short = index.type.dtype.itemsize < 4 or index.type.dtype == dtypes.INT32
        dtype = dtypes.INT32 if is_short and dims.provably_lt(shape[axis], 2**31) else dtypes.INT64
        position = graph.iota(shape, axis, dtype)
        matches = graph.emit(scalar.EQ, position, graph.arranged(graph.cast(index, dtype), places, shape))
        is_hit = graph.emit(scalar.AND, is_hit, matches)
    spread = graph.arranged(updates, [*places, *other_axes(len(shape), tuple(axes))], shape)
    return graph.emit(scalar.SELECT, is_hit, spread if op is None else graph.emit(op, x, spread), x)


def _merge_repeats(
    graph: TargetedInliner,
    updates: Value,
    indices: Sequence[Value],
    sizes: Sequence[Dim],
    op: ScalarOp | None,
) -> tuple[Value, tuple[Value, ...]]:
    """Sort the updates by place, and leave one for each place. The others move out of range."""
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
    order = legalise_argsort(graph, places, dims.product(sizes))
    keys = graph.emit(array_ops.GATHER, places, order, axes=(0,), unique=True)
    rows = graph.emit(
        array_ops.GATHER,
        graph.reshape(updates, (count, dims.product(rest))),
        order,
        axes=(0,),
        unique=True,
    )
    # With no op the last update of a run wins; otherwise the first gets the run's total.
    beyond = dtypes.extremes(key_dtype)[1]
    neighbours = graph.sliced(graph.padded(keys, 0, 1, count + 2, beyond), 0, 2 if op is None else 0, count)
    remaining = graph.emit(scalar.SELECT, graph.emit(scalar.NE, keys, neighbours), keys, nowhere)
    merged = []
    for size in reversed(sizes[1:]):
        merged.append(graph.emit(scalar.REM, remaining, number(size)))
        remaining = graph.emit(scalar.DIV, remaining, number(size))
    totals = rows if op is None else _run_totals(graph, keys, rows, op)
    return graph.reshape(totals, (count, *rest)), (remaining, *reversed(merged))


def _run_totals(graph: Inliner, keys: Value, rows: Value, op: ScalarOp) -> Value:
    chunk = splitting.power_of_two(math.isqrt(estimate(keys.type.size)))
    identity = identity_of(op, rows.type.dtype)
    key_chunks, row_chunks = graph.chunked(keys, 0, chunk, 0), graph.chunked(rows, 0, chunk, identity)
    firsts = graph.broadcast_to(graph.sliced(key_chunks, 1, 0, 1), key_chunks.type.shape)
    in_first_run = graph.spread(graph.emit(scalar.EQ, key_chunks, firsts), row_chunks.type.shape, 2)
    counted = graph.emit(scalar.SELECT, in_first_run, row_chunks, graph.full(identity, rows.type.dtype))
    partials = graph.emit(array_ops.REDUCE, counted, op=op, axes=(1,))
    return graph.emit(RUN_TOTALS, keys, rows, partials, op=op, chunk=chunk)
