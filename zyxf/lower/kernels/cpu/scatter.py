"""A CPU's scatters that may apply very many updates to one place. Sums of float32 are taken in float64."""

from collections.abc import Callable
from typing import Any

from zyxf.graph import dims, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.array_ops import SCATTER
from zyxf.graph.dims import Dim, estimate
from zyxf.graph.dtypes import DType
from zyxf.graph.types import without_axes
from zyxf.lower.analysis import access
from zyxf.lower.analysis.elemental import ElementalEmitter, accumulator_dtype
from zyxf.lower.analysis.splitting import is_long_chain, scatter_items, suits_float64_table
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Index
from zyxf.lower.ir.instructions import Buffer, Register, Snippet
from zyxf.lower.ir.passes import hoist
from zyxf.lower.kernels.any.scatter import batch_axes_of, write_scatter
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step

# The places of this many rows of updates are found at a time.
_BLOCK_ROWS = 256
_WIDE_ROW = 16
# Each core that takes a share of the places reads all the indices.
_MOST_SHARES = 8
_ROWS_PER_BUCKET = 64
_CACHED_BYTES = 2**20


class _Parts:
    """The leading `batch_axes` cut the array into parts, each with its own rows of updates.

    A part has `places` where a row can go, and `entries` in all.
    """

    def __init__(self, writer: KernelWriter, batch_axes: int) -> None:
        (self.node,), self.writer = writer.fusion.anchors, writer
        x, self.updates, *arrays = self.node.operands
        self.op, axes = SCATTER.params(self.node)["op"], SCATTER.params(self.node)["axes"]
        self.dtype, self.shape = x.type.dtype, x.type.shape[batch_axes:]
        self.arrays = {axis - batch_axes: array for axis, array in zip(axes, arrays) if axis >= batch_axes}
        self.extents = tuple(self.shape[axis] for axis in self.arrays)
        self.rest = without_axes(self.shape, tuple(self.arrays))
        self.batches, self.entries = dims.product(x.type.shape[:batch_axes]), dims.product(self.shape)
        self.places, self.columns = dims.product(self.extents), dims.product(self.rest)
        self.rows = arrays[0].type.size // self.batches
        fits = dims.provably_lt(self.places, 2**31) and dims.provably_lt(self.rows, 2**31)
        self.place_dtype = dtypes.INT32 if fits else dtypes.INT64
        self.place = writer.index("place", self.places)
        self.result = writer.buffer_of(self.node.result, "updated in place")

    def place_of(self, elemental: ElementalEmitter, row: Index) -> Register:
        """Or -1 if it is out of range. No index is bound, so all of it runs on vectors."""
        emitter, combine, dtype = elemental.emitter, elemental.combine, self.place_dtype
        place, inside = emitter.constant(0, dtype), emitter.constant(True, dtypes.BOOL)
        for array, extent in zip(self.arrays.values(), self.extents):
            number = elemental.at_position(array, row)
            wide = dtypes.INT64 if number.type.dtype.itemsize == 8 else dtype
            # A negative index wraps around to a huge one, so one comparison covers both ends.
            unsigned = emitter.cast(emitter.cast(number, wide), dtypes.unsigned(wide))
            limit = emitter.position(ix.constant(extent), dtype)
            is_within = combine(scalar.LT, unsigned, emitter.cast(limit, unsigned.type.dtype))
            inside = combine(scalar.AND, inside, is_within)
            place = combine(scalar.ADD, combine(scalar.MUL, place, limit), emitter.cast(number, dtype))
        return combine(scalar.SELECT, inside, place, emitter.constant(-1, dtype))

    def entry(self, part: Index, column: Index) -> Index:
        picks, others = ix.unflatten(self.place, self.extents), ix.unflatten(column, self.rest)
        return part * self.entries + ix.flatten(access.placed(tuple(self.arrays), picks, others), self.shape)

    def loop(self, extent: Dim, build: Callable[[ElementalEmitter, Index], None]) -> dict[str, Any]:
        """The snippets that `in_vectors` of the template takes, to run `build` along `extent`."""
        writer = self.writer
        width = min(writer.target.vector_width, 1 << estimate(extent).bit_length() - 1)
        lane, vector = ix.counter("lane", width), writer.counter("vector", extent // width)

        def snippet(position: Index, lane: ix.Variable | None = None) -> Snippet:
            build(elemental := writer.elemental(), position)
            return writer.finish(elemental.emitter.snippet, lane)

        before, main = hoist(snippet(ix.of(vector) * width + ix.of(lane), lane), vector)
        tail = snippet(writer.index("element", extent)) if extent % width != 0 else None
        return {"width": width, "before": before, "main": main, "tail": tail}


def write_cpu_scatter(writer: KernelWriter) -> list[Step]:
    (node,) = writer.fusion.anchors
    if SCATTER.params(node)["unique"]:
        return write_scatter(writer)
    parts = _Parts(writer, batch_axes_of(writer, node))
    widens = writer.target.has_float64 and is_long_chain(parts.op, parts.dtype, parts.rows)
    # Wide rows can be shared among the cores by their columns, and a few rows gain nothing from blocks.
    is_plain = estimate(parts.columns) >= _WIDE_ROW or estimate(parts.rows) <= _BLOCK_ROWS
    if is_plain and not widens:
        return write_scatter(writer)
    return [*writer.copy_to_result(node.operands[0], node.result), _in_blocks(parts, widens)]


def _in_blocks(parts: _Parts, widens: bool) -> Step:
    writer, rows, columns, entries = parts.writer, parts.rows, parts.columns, parts.entries
    has_table = widens and suits_float64_table(entries, parts.updates.type.size // parts.batches)
    most, shares = scatter_items(parts.updates.type.size, writer.target), 1
    if parts.batches == 1 and estimate(columns) >= _WIDE_ROW and not has_table:
        shares = min(most, writer.target.compute_units, _MOST_SHARES)
    items = dims.minimum(parts.batches, most) * shares
    batch, own = writer.index("batch", parts.batches), writer.index("own", items)
    table = writer.scratch_array("tables", dtypes.FLOAT64, (items, entries)) if has_table else None
    places = Buffer("places", parts.place_dtype, _BLOCK_ROWS, "register")
    numbers = Buffer("numbers", accumulator_dtype(parts.dtype), _BLOCK_ROWS, "register")
    row, slot = writer.index("row", rows), writer.index("slot", _BLOCK_ROWS)

    def find(elemental: ElementalEmitter, row: Index) -> None:
        elemental.write(places, row % _BLOCK_ROWS, parts.place_of(elemental, batch * rows + row))
        if columns == 1:
            number = elemental.at_position(parts.updates, batch * rows + row)
            elemental.write(numbers, row % _BLOCK_ROWS, number)

    def applying(to: Buffer, dtype: DType, position: Callable[[Index], Index]) -> dict[str, Any]:
        def apply(elemental: ElementalEmitter, column: Index) -> None:
            if columns == 1:
                number = elemental.read(numbers, slot, parts.dtype)
            else:
                number = elemental.at_position(parts.updates, (batch * rows + row) * columns + column)
            if parts.op is not None:
                wide = elemental.emitter.cast(number, dtypes.arithmetic(dtype))
                number = elemental.combine(parts.op, elemental.read(to, position(column), dtype), wide)
            elemental.write(to, position(column), number)

        return parts.loop(columns, apply)

    if table:
        apply = applying(table, dtypes.FLOAT64, lambda column: parts.entry(own, column))
    else:
        apply = applying(parts.result, parts.dtype, lambda column: parts.entry(batch, column))
    tally = _tally(parts, items, batch, own, applying) if widens and not table else None
    shape = {"parts": parts, "item_count": items, "shares": shares, "block": _BLOCK_ROWS}
    arrays = {"table": table, "tally": tally, "places": places, "numbers": numbers}
    is_far = not table and estimate(entries) * parts.dtype.itemsize > _CACHED_BYTES
    snippets = {"find": parts.loop(rows, find), "apply": apply}
    prefetched = parts.entry(batch, ix.ZERO) if is_far else None
    return writer.launch("scatter_blocks", items, 1, prefetched=prefetched, **snippets, **shape, **arrays)


def _tally(
    parts: _Parts, items: Dim, batch: Index, own: Index, applying: Callable[..., dict[str, Any]]
) -> dict[str, Any]:
    """A place takes its first 255 updates in float32. After those it is busy, and has totals in float64.

    Where counting for each place would cost as much as the updates, places share counts by a hash of so many
    `bits`. That can only make them busy sooner.
    """
    writer, columns = parts.writer, parts.columns
    is_exact = estimate(columns) >= 4 and estimate(parts.places) <= estimate(parts.rows * columns)
    bits = None if is_exact else min(max(estimate(parts.rows) // _ROWS_PER_BUCKET, 256).bit_length(), 24)
    buckets = dims.round_up(parts.places, 64) if bits is None else 2**bits
    capacity = dims.ceil_div(parts.rows, 256) if is_exact else parts.rows
    totals = writer.scratch_array("totals", dtypes.FLOAT64, (items, capacity, columns))
    start = (own * capacity + writer.index("busy", capacity)) * columns

    def load(elemental: ElementalEmitter, column: Index) -> None:
        elemental.write(
            totals, start + column, elemental.read(parts.result, parts.entry(batch, column), parts.dtype)
        )

    def store(elemental: ElementalEmitter, column: Index) -> None:
        elemental.write(
            parts.result, parts.entry(batch, column), elemental.read(totals, start + column, totals.dtype)
        )

    return {
        "bits": bits,
        "buckets": buckets,
        "capacity": capacity,
        "counts": writer.scratch_array("counts", dtypes.UINT8, (items, buckets)),
        "busy": writer.scratch_array("busy_places", parts.place_dtype, (items, capacity)),
        "first": parts.entry(batch, ix.ZERO),
        "load": parts.loop(columns, load),
        "add": applying(totals, dtypes.FLOAT64, lambda column: start + column),
        "store": parts.loop(columns, store),
    }
