"""Sums of runs of rows, as in a sparse matrix's product. No work-item gets a long run to itself.

Level 0 is the terms. Each later level has the totals of the chunks of the one before that lie within one
segment. A segment then adds its two ragged ends at each level, so even a long one is quick and accurate.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from zyxf.graph import dims, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import Dim, estimate
from zyxf.lower.analysis.elemental import ElementalEmitter, accumulator_dtype
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Index
from zyxf.lower.ir.instructions import Buffer, Register, Snippet
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step

_GPU_CHUNK, _CPU_CHUNK = 32, 128
_GPU_LANES = 4
# A CPU's work-item keeps this many vectors of totals in registers.
_CPU_VECTORS = 8
# Segments are uneven, so each core needs many work-items. Each should still have this many terms.
_ITEMS_PER_CORE, _ITEM_TERMS = 64, 2**14


class _Columns:
    """A work-item takes a strip of the `width` columns: so many `vectors` of so many `lanes`."""

    def __init__(self, writer: KernelWriter) -> None:
        (node,), target = writer.fusion.anchors, writer.target
        self.writer, self.dtype = writer, node.result.type.dtype
        self.width = width = dims.product(node.result.type.shape[1:])
        most = _GPU_LANES if target.is_gpu else target.vector_width
        # A CPU's vectors need no alignment, so its last one overlaps the one before.
        self.overlaps = not target.is_gpu and isinstance(width, int)
        fits = (lambda n: n <= estimate(width)) if self.overlaps else lambda n: dims.divides(n, width)
        self.lanes = next(n for n in (16, 8, 4, 2, 1) if n <= most and fits(n))
        count = dims.ceil_div(width, self.lanes)
        self.strips = dims.ceil_div(count, _CPU_VECTORS) if self.overlaps else count
        self.vectors = -(-estimate(count) // estimate(self.strips))
        self.overlaps &= self.strips * self.vectors * self.lanes != width
        self.total = Buffer("total", accumulator_dtype(self.dtype), self.vectors * self.lanes, "register")

        self._lane, vector = ix.counter("lane", self.lanes), writer.index("vector", self.vectors)
        self._slot = vector * self.lanes + ix.of(self._lane)
        if self.overlaps:
            self._column = writer.index("column", width - self.lanes + 1) + ix.of(self._lane)
        else:
            self._column = writer.index("strip", self.strips) * (self.vectors * self.lanes) + self._slot

    def adding(self, rows: Dim, read: Callable[[ElementalEmitter, Index], Register]) -> Snippet:
        elemental = self.writer.elemental()
        number = read(elemental, self.writer.index("entry", rows) * self.width + self._column)
        total = elemental.combine(scalar.ADD, elemental.read(self.total, self._slot, self.dtype), number)
        elemental.write(self.total, self._slot, total)
        return self.writer.finish(elemental.emitter.snippet, self._lane)

    def storing(self, rows: Dim, to: Buffer) -> Snippet:
        elemental, position = (
            self.writer.elemental(),
            self.writer.index("row", rows) * self.width + self._column,
        )
        elemental.write(to, position, elemental.read(self.total, self._slot, self.dtype))
        return self.writer.finish(elemental.emitter.snippet, self._lane)


def _total(totals: Buffer, elemental: ElementalEmitter, position: Index) -> Register:
    return elemental.read(totals, position, totals.dtype)


def write_segment_sum(writer: KernelWriter) -> list[Step]:
    (node,), target = writer.fusion.anchors, writer.target
    (bounds, terms), columns = node.operands, _Columns(writer)
    count, segments, dtype = terms.type.shape[0], node.result.type.shape[0], terms.type.dtype
    chunk = _GPU_CHUNK if target.is_gpu else _CPU_CHUNK
    levels = [columns.adding(count, lambda elemental, position: elemental.at_position(terms, position))]
    shared: dict[str, Any] = {
        "bounds": writer.buffer_of(bounds, "bounds"),
        "segments": segments,
        "count": count,
    }
    shared |= {
        "is_nvidia": target.has_ptx,
        "columns": columns,
        "chunk": chunk,
        "zero": dtypes.arithmetic(dtype).type(0),
    }

    def launch(rows: Dim, to: Buffer, **context: Any) -> Step:
        most = min(_ITEMS_PER_CORE * target.compute_units, estimate(terms.type.size) // _ITEM_TERMS)
        block = 1 if target.is_gpu else -(-estimate(rows) // max(most, 1))
        items = dims.ceil_div(rows, block) * columns.strips
        context |= {"rows": rows, "block": block, "items": items, "store": columns.storing(rows, to)}
        groups = dims.ceil_div(items, target.group_size)
        return writer.launch("segment_sum", groups, target.group_size, **shared, **context)

    steps, span = [], chunk
    while 2 * span <= estimate(count):
        # One more than the whole chunks, so that a named size cannot leave none.
        rows = count // span + 1
        totals = writer.scratch_array(f"level{len(levels)}", columns.total.dtype, (rows, columns.width))
        is_first = span == chunk
        steps.append(
            launch(rows, totals, levels=levels[-1:], span=span, kind="chunk_sum", names_ops=is_first)
        )
        levels.append(columns.adding(rows, partial(_total, totals)))
        span *= chunk
    return [*steps, launch(segments, writer.buffer_of(node.result), levels=levels, span=None)]
