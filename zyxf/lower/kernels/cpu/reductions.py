"""A CPU's kernels that reduce, with their vectors along each row or across the rows."""

from typing import Any

from zyxf.graph import dims
from zyxf.graph.dims import Dim, estimate
from zyxf.graph.nodes import Node
from zyxf.lower.analysis.remat_cost import cost_of
from zyxf.lower.analysis.splitting import CPU_LEAST_ROW_BLOCK, cpu_widths, power_of_two
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.instructions import Load, Snippet, Store, walk
from zyxf.lower.ir.passes import hoist
from zyxf.lower.kernels.any.elementwise import is_brief
from zyxf.lower.kernels.row_passes import (
    BLOCK,
    Keeping,
    Point,
    RowPasses,
    column_fusion_of,
    decodes,
    pass_context,
)
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step

_KEPT_ELEMENTS = 2**16
_ITEM_ELEMENTS = 2**15
_TILE_ELEMENTS = 2**10
_ROW_BLOCK = 1024
_MOST_INTERLEAVED = 5
_SHORT_STEP = 40
_STEPS_ABREAST = 8
# A smaller array is likely to be in a cache already.
_STREAMED_BYTES = 2**21


def write_cpu_reduction(writer: KernelWriter) -> list[Step]:
    is_long = estimate(writer.fusion.columns) >= min(2 * writer.target.vector_width, 16)
    along_rows = is_long and (writer.fusion.along_rows or _is_interleaved(writer))
    return [_cpu_rows(writer) if along_rows else _cpu_columns(writer)]


def _is_interleaved(writer: KernelWriter) -> bool:
    """Whether so few rows lie together, as a point's coordinates do, that a row's own elements are near."""
    row = ix.counter("row", writer.fusion.rows)
    steps = (step for snippet in _snippets_at(writer, row) for step in walk(snippet))
    interleaved = False
    for access in (x for x in steps if isinstance(x, Load | Store) and x.buffer.scope == "global"):
        for variable in access.index.variables - {row}:
            stride = access.index.stride(variable) if variable.name == "column" else None
            if not isinstance(stride, int) or abs(stride) > (
                _MOST_INTERLEAVED if isinstance(access, Load) else 1
            ):
                return False
            interleaved |= abs(stride) > 1 and row in access.index.variables
    return interleaved


def _is_dear(node: Node | None) -> bool:
    return node is not None and cost_of(node) >= 4


def _cpu_rows(writer: KernelWriter) -> Step:
    """A work-item takes whole rows, with a vector running along each."""
    rows, columns, width = writer.fusion.rows, writer.fusion.columns, writer.target.vector_width
    if width < 16 and estimate(columns) >= 16 * width:
        # Each step waits for the last one's total, so two vectors at a time keep more of a core busy.
        width *= 2
    width = writer.choose("width", width, cpu_widths(writer.target))
    row, lane, vector = (
        writer.index("row", rows),
        ix.counter("lane", width),
        writer.counter("vector", columns // width),
    )
    passes, column = RowPasses(writer, width), ix.of(vector) * width + ix.of(lane)
    # A pass waits for the last one's total, so several short rows take each pass together.
    tile = min(width, max(_TILE_ELEMENTS // estimate(columns), 1)) if len(passes.passes) > 1 else 1
    tile = tile if isinstance(columns, int) else 1
    slot, keeping = writer.index("slot", tile), None
    if dims.is_fixed_within(columns, _KEPT_ELEMENTS) and writer.choose("keeps", True, [False]):
        length = max(dims.fixed(columns) // width, 1) * width
        keeping = Keeping(slot * length + column, tile * length, _KEPT_ELEMENTS // (tile * length), _is_dear)
    if writer.fusion.column_fusion:
        passes.keep_columns(dims.fixed(columns))
    point = Point(row, column, ix.of(lane), slot, column)
    points: list[tuple[Point, ix.Variable | None]] = [(point, lane)]
    unfinished = passes.snippets(point, keeping)
    snippets = [hoist(writer.finish(snippet, lane), vector) for snippet in unfinished]
    tails, overlaps = None, dims.provably_le(width, columns) and not _is_in_place(unfinished)
    if columns % width != 0:
        if overlaps:
            column = ix.of(lane) + (columns - width)
            is_new = ix.conjoin(column - columns // width * width)
            points.append((Point(row, column, ix.of(lane), slot, column, is_new), lane))
        else:
            column = writer.index("column", columns)
            points.append((Point(row, column, ix.ZERO, slot, column), None))
        tails = [writer.finish(snippet, points[-1][1]) for snippet in passes.snippets(points[-1][0])]
    block_rows = max(_ITEM_ELEMENTS // estimate(columns), 1)
    block_rows = writer.choose("block_rows", block_rows, [max(block_rows // 4, 1), 8 * block_rows])
    shape = {"rows": rows, "columns": columns, "width": width, "block_rows": block_rows}
    shape |= {"is_small": is_brief(writer.fusion), "tile": tile, "overlaps": overlaps}
    context = {"snippets": snippets, "tails": tails, "conclusion": writer.finish(passes.conclusion(point))}
    column_fusion = column_fusion_of(writer, passes, points)
    groups = column_fusion["blocks"] if column_fusion else dims.ceil_div(rows, block_rows)
    return writer.launch(
        "reduce_rows", groups, 1, **shape, **context, **pass_context(passes), column_fusion=column_fusion
    )


def _cpu_columns(writer: KernelWriter) -> Step:
    """A work-item takes a block of rows, with a vector running across them."""
    rows, columns = writer.fusion.rows, writer.fusion.columns
    width = writer.target.vector_width if estimate(rows) >= writer.target.vector_width else 1
    if decodes(writer) and 1 < width < 16 and dims.divides(2 * width, rows):
        # Two vectors share the scalar work on their block's scales.
        width *= 2
    if width > 1:
        width = writer.choose("width", width, cpu_widths(writer.target, estimate(rows)))
    # A block must be what is contiguous in memory, or the loads of one step would be scattered.
    blocks = dims.round_up(dims.ceil_div(estimate(rows), _ROW_BLOCK), writer.target.compute_units)
    even = estimate(dims.round_up(dims.ceil_div(estimate(rows), blocks), 2 * width))
    block_rows = min(max(even, CPU_LEAST_ROW_BLOCK), _ROW_BLOCK, power_of_two(estimate(rows)))
    block_rows = 32 * width if writer.fusion.along_rows else min(block_rows, _contiguous_rows(writer, width))
    # One block for each core reads the longest runs, and one block in all reads memory in order.
    whole = (dims.ceil_div(estimate(rows), count) for count in (1, writer.target.compute_units))
    others = [estimate(dims.round_up(other, width)) for other in (block_rows // 2, *whole)]
    block_rows = writer.choose("block_rows", block_rows, (n for n in others if 0 < n <= 4 * _ROW_BLOCK))
    if line := _ragged_line(writer, width):
        width = min(width, power_of_two(line) // 2)
        block_rows = dims.fixed(dims.round_up(line, width))
    column, lane = writer.index("column", columns), ix.counter("lane", width)
    passes = RowPasses(writer, block_rows)

    def snippets(row: ix.Index, slot: ix.Index, lane: ix.Variable | None) -> list[Any]:
        point = Point(row, column, slot, slot)
        return [
            writer.finish(snippet, lane) for snippet in (*passes.snippets(point), passes.conclusion(point))
        ]

    row, slot = writer.index("vector", rows // width), writer.index("slot", block_rows // width)
    first = (
        writer.index("line", rows // line) * line + writer.index("start", line - width + 1)
        if line
        else row * width
    )
    mains = snippets(first + ix.of(lane), slot * width + ix.of(lane), lane)
    tails = (
        snippets(writer.index("row", rows), writer.index("slot", block_rows), None)
        if rows % width != 0 and not line
        else None
    )
    shape = {"rows": rows, "columns": columns, "width": width, "block_rows": block_rows, "line": line}
    shape["is_small"] = is_brief(writer.fusion)
    groups = dims.ceil_div(rows, line or block_rows)
    # Short steps wait on memory, so several are taken together, and their loads overlap.
    is_streaming = not shape["is_small"] and (sum(map(len, mains)) <= _SHORT_STEP or decodes(writer))
    abreast = _STEPS_ABREAST // (1 + decodes(writer)) if is_streaming and not writer.fusion.along_rows else 1
    abreast = writer.choose("abreast", abreast, [] if writer.fusion.along_rows else [1, 2, 4, 8])
    steps = {"abreast": abreast, "runs": dims.ceil_div(columns, abreast), "mains": mains, "tails": tails}
    # Mesa's compiler ends the process at a prefetch.
    can_prefetch = abreast > 1 and not decodes(writer) and not writer.target.is_rusticl
    streams = _streams(mains[0], column, abreast) if can_prefetch else []
    steps["prefetches"] = streams if writer.choose("prefetches", bool(streams), [False]) else []
    # A block counts runs of steps, and must not add up many more than one without them does.
    arrays = pass_context(passes) | {"block": min(2 * BLOCK // abreast, BLOCK)}
    return writer.launch("reduce_columns", groups, 1, column_fusion=None, **steps, **shape, **arrays)


def _snippets_at(writer: KernelWriter, row: ix.Variable) -> list[Snippet]:
    """The work at any column of a row, in each pass and then after them."""
    point = Point(ix.of(row), ix.of(ix.counter("column", writer.fusion.columns)), ix.ZERO, ix.ZERO)
    passes = RowPasses(writer, 1)
    return [*passes.snippets(point), passes.conclusion(point)]


def _ragged_line(writer: KernelWriter, width: int) -> int:
    """How many rows lie together, if those are not whole vectors, and else 0.

    A vector that may straddle two such lines is loaded lane by lane. So a block is one line, whose last
    vector overlaps the one before it.
    """
    row = ix.counter("row", writer.fusion.rows)
    snippets = _snippets_at(writer, row)
    runs = [
        atom.divisor
        for step in walk(snippets[0])
        for index in step.indices
        for atom in index.atoms()
        if isinstance(atom, ix.Div | ix.Mod) and atom.numerator == ix.of(row)
    ]
    line = min(runs, key=estimate, default=0)
    if not isinstance(line, int) or not 4 < line <= 4 * _ROW_BLOCK or line % width == 0 or width % line == 0:
        return 0
    return line if dims.divides(line, writer.fusion.rows) and not _is_in_place(snippets) else 0


def _is_in_place(snippets: list[Snippet]) -> bool:
    """Whether they read an array that they write, so that no element may be computed twice."""
    loads = (step.buffer for snippet in snippets for step in walk(snippet) if isinstance(step, Load))
    return any(buffer.writable and buffer.scope == "global" for buffer in loads)


def _contiguous_rows(writer: KernelWriter, width: int) -> int:
    """How many rows lie together in the largest array, as one head's features do, in whole vectors."""
    fusion = writer.fusion
    row = ix.counter("row", fusion.rows)
    snippet = _snippets_at(writer, row)[0]
    loads = [
        load
        for load in snippet
        if isinstance(load, Load) and load.buffer.size == fusion.rows * fusion.columns
    ]
    runs = [
        atom.divisor
        for load in loads
        for atom in load.index.terms
        if isinstance(atom, ix.Mod) and atom.numerator == ix.of(row) and isinstance(atom.divisor, int)
    ]
    return min((run for run in runs if run % width == 0 and run >= 4 * width), default=_ROW_BLOCK)


def _streams(snippet: Snippet, column: ix.Index, abreast: int) -> list[tuple[Load, Dim]]:
    """The loads from large arrays, each with its distance to the next steps. The hardware does not foresee
    that, since a block ends before a row of the array does."""
    loads = [load for load in snippet if isinstance(load, Load) and not load.mask]
    # An index that is read from memory is not known outside the snippet.
    known = {"vector", "line", "start", "column"}
    loads = [x for x in loads if {variable.name for variable in x.index.variables} <= known]
    large = [x for x in loads if estimate(x.buffer.size) * x.buffer.dtype.itemsize >= _STREAMED_BYTES]
    strides = [(load, load.index.stride(variable)) for load in large for variable in column.variables]
    return [(load, stride * abreast) for load, stride in strides if stride is not None and stride != 0]
