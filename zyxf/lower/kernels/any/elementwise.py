"""Elementwise kernels, which compute each element alone: flat on a GPU, and by rows on a CPU."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from zyxf.graph import dims
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import Dim, estimate
from zyxf.lower.analysis.elemental import ElementalEmitter
from zyxf.lower.analysis.fusions import Fusion, HorizontalFusion
from zyxf.lower.analysis.splitting import cpu_widths, powers_of_two
from zyxf.lower.ir import index as ix
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.branching import with_branches
from zyxf.lower.ir.emitter import Emitter
from zyxf.lower.ir.index import Div, Index, Mask, Mod, Variable
from zyxf.lower.ir.instructions import Snippet, walk
from zyxf.lower.ir.passes import Copier, hoist, is_counted, is_repeatable, jam, prune, substitute
from zyxf.lower.kernels.any.transposes import find_transposition, launch_tiles
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step
from zyxf.lower.target import Target

VECTOR_BYTES = 16
# The fewest lanes that are worth a vector.
_NARROWEST = 4
# Past this many instructions there is enough arithmetic to hide the latency of scalar loads.
_LONG_SNIPPET = 200
# A row of fewer vectors than this leaves much of itself to scalar code.
_SHORT_ROW = 2
_MOST_VECTORS = 15
_SHORT_STRIDES = range(2, 17)
_FEW_STEPS, _LONG_ROW = 8, 2**14
# Half of AVX2's registers.
_MOST_CARRIED = 8
_MOST_JAMMED = 256
_CPU_ITEM_INSTRUCTIONS = 2**17
# Fewer than this take less time than waking another core, so one work-item does them all.
_CPU_LAUNCH_INSTRUCTIONS = 2**19


class Purpose(NamedTuple):
    """What an elementwise template is used for: the start of the kernel's name, and of its header."""

    kind: str
    summary: str
    # What one point of the snippet is.
    unit: str = "element"
    # Whether it has a loop that Ctrl-C must be able to stop.
    is_long: bool = False


_ELEMENTWISE = Purpose("elementwise", "Computes each element on its own.")


class _Part(NamedTuple):
    """One elementwise computation, shaped for its template."""

    template: str
    groups: Dim
    group_size: int
    context: dict[str, Any]


class _Unrolling(NamedTuple):
    """Each step along a row takes so many elements, in vectors of `width`. The last two may overlap."""

    width: int
    step: int


def write_map(writer: KernelWriter) -> list[Step]:
    return launch_map(writer, _snippet(writer, writer.fusion), writer.fusion.point)


def write_horizontal(writer: KernelWriter, horizontal: HorizontalFusion) -> list[Step]:
    maps = [(_snippet(writer, fusion), fusion.point) for fusion in horizontal.parts]
    return launch_side_by_side(writer, maps, is_brief(*horizontal.parts), _ELEMENTWISE)


def launch_side_by_side(
    writer: KernelWriter, maps: Sequence[tuple[Snippet, Variable]], is_small: bool, purpose: Purpose
) -> list[Step]:
    parts = [_shaped(writer, snippet, point) for snippet, point in maps]
    # Only a loop asks for smaller work-groups, and no part has one.
    (group_size,) = {part.group_size for part in parts}
    bounds = list(itertools.accumulate((dims.fixed(part.groups) for part in parts), initial=0))
    return [
        writer.launch(
            "horizontal",
            bounds[-1],
            group_size,
            is_small=is_small,
            parts=parts,
            bounds=bounds,
            purpose=purpose,
        )
    ]


def is_brief(*fusions: Fusion) -> bool:
    """Whether one core of a CPU would finish these maps or reductions before another had woken."""
    work = sum(fusion.instructions or 0 for fusion in fusions)
    return dims.provably_le(work, _CPU_LAUNCH_INSTRUCTIONS)


def _snippet(writer: KernelWriter, fusion: Fusion) -> Snippet:
    """Every load comes before any store, so that a root may overwrite what it is computed from."""
    elemental = ElementalEmitter(fusion.producers, writer.buffer_of, rounded=fusion.rounded)
    stores = [(value, at) for value, only in fusion.roots.items() for at in fusion.pieces.get(value, [only])]
    numbers = [elemental.at_position(value, position) for value, position in stores]
    for (value, position), number in zip(stores, numbers):
        elemental.write(writer.buffer_of(value), position, number)
    return elemental.emitter.snippet


def launch_map(
    writer: KernelWriter,
    snippet: Snippet,
    point: Variable,
    purpose: Purpose = _ELEMENTWISE,
    streams: bool = False,
) -> list[Step]:
    """Run `snippet` for every value of `point`, in any order. If it `streams`, memory bounds its loop."""
    transposition = find_transposition(snippet, point)
    if (
        transposition
        and not purpose.is_long
        and (tiled := launch_tiles(writer, snippet, point, transposition))
    ):
        return [tiled]
    return [_launch(writer, _shaped(writer, snippet, point, streams), purpose)]


def _launch(writer: KernelWriter, part: _Part, purpose: Purpose) -> Step:
    context = {"part": part.context, "first_item": 0, "purpose": purpose}
    context["stop"] = writer.stop_flag() if purpose.is_long else None
    return writer.launch(part.template, part.groups, part.group_size, kind=purpose.kind, **context)


def _shaped(writer: KernelWriter, snippet: Snippet, point: Variable, streams: bool = False) -> _Part:
    size, target = point.high + 1, writer.target
    if not target.is_gpu:
        is_large = len(snippet) * estimate(size) > _CPU_LAUNCH_INSTRUCTIONS
        if is_large and (unrolled := _unrolled_rows(snippet, point, target.vector_width)):
            return _in_rows(writer, snippet, point, unrolled[0], unrolling=unrolled[1])
        return _in_rows(writer, snippet, point, _row_length(snippet, point, target.vector_width))
    fills_device = estimate(size) >= 4 * target.group_size * target.compute_units
    has_loop = not (streams and fills_device) and any(step.blocks for step in ir.usual(snippet))
    width = gpu_vector_width(snippet) if fills_device and len(snippet) < _LONG_SNIPPET and not has_loop else 1
    width = _without_conflicts(snippet, point, width)
    widest = min(gpu_vector_width(snippet), estimate(size))
    width = writer.choose("width", width, [] if has_loop else powers_of_two(1, widest))
    vectors, leftover = size // width, size % width
    lane = ix.counter("lane", width)
    main = substitute(snippet, {point: writer.index("vector", vectors) * width + ix.of(lane)})
    tail = substitute(snippet, {point: writer.index("element", size)}) if leftover != 0 else ()
    if width == 1:
        # With no lanes to interleave, even a short snippet gains by a branch.
        main = with_branches(main)
    # A loop takes long, so its few work-items are spread over as many compute units as they can fill.
    group_size = (
        min(target.group_size, target.warp_size or 64)
        if has_loop and not (fills_device and isinstance(size, int))
        else target.group_size
    )
    group_size = writer.choose("group_size", group_size, powers_of_two(32, min(target.max_group_size, 512)))
    context = {
        "main": writer.finish(main, lane),
        "tail": writer.finish(tail),
        "vectors": vectors,
        "width": width,
        "size": size,
    }
    groups = dims.ceil_div(vectors + (0 if leftover == 0 else width), group_size)
    return _Part("elementwise", groups, group_size, context)


def _accesses(snippet: Snippet) -> list[ir.Load | ir.Store]:
    return [
        i for i in walk(ir.usual(snippet)) if isinstance(i, ir.Load | ir.Store) and i.buffer.scope == "global"
    ]


def gpu_vector_width(snippet: Snippet) -> int:
    widest = max((access.buffer.dtype.itemsize for access in _accesses(snippet)), default=4)
    return min(VECTOR_BYTES // widest, 8)


def _without_conflicts(snippet: Snippet, point: Variable, width: int) -> int:
    """Narrower, if work-items that each read a few neighbours would all meet in some banks of the cache."""
    for access in _accesses(snippet):
        stride = access.index.stride(point) or 0
        while (
            width > 1 and stride in _SHORT_STRIDES and stride * width * access.buffer.dtype.itemsize % 64 == 0
        ):
            width //= 2
    return width


def _row_length(snippet: Snippet, point: Variable, width: int) -> Dim:
    """Like `_affine_extent`, but rows that are not whole vectors join if they stay affine, as those of an
    image's channels do when it is padded."""
    size = point.high + 1
    columns = _affine_extent(snippet, point, 1)
    if isinstance(size, int) and columns % width != 0:
        indices = [index for instruction in walk(snippet) for index in instruction.indices]
        periods = {period for index in indices for period in _periods(index, point)}
        for length in sorted((p for p in periods if p > estimate(columns) and size % p == 0), reverse=True):
            column = ix.counter("column", length)
            position = ix.of(ix.counter("row", size // length)) * length + ix.of(column)
            joined = _with_linear_masks(snippet, {point: position})
            if length >= width and all(x.stride(column) is not None for i in walk(joined) for x in i.indices):
                return length
    return _affine_extent(snippet, point, width)


def _unrolled_rows(snippet: Snippet, point: Variable, width: int) -> tuple[int, _Unrolling] | None:
    """For short rows, a row length and steps that each cover whole short rows.

    Every element's place in its short row is then a constant, so no index is divided and no mask tested.
    """
    size = point.high + 1
    if not isinstance(size, int) or any(instruction.blocks for instruction in snippet):
        return None
    periods = {p for instruction in snippet for index in instruction.indices for p in _periods(index, point)}
    short = math.lcm(*(p for p in periods if size % p == 0 and p < _SHORT_ROW * width))
    columns = min((p for p in periods if size % p == 0 and p >= _SHORT_ROW * width), default=size)
    vectors = math.lcm(short, width) // width
    if vectors == 1 or columns % short != 0:
        return None
    apart = sum(
        bool(access.mask) or any(period < width for period in _periods(access.index, point))
        for access in _accesses(snippet)
    )
    # Without unrolling, those accesses would be written out for each lane.
    is_short = vectors * len(snippet) <= _LONG_SNIPPET + 2 * width * apart
    if vectors <= _MOST_VECTORS and is_short and columns >= 8 * vectors * width:
        return columns, _Unrolling(width, vectors * width)
    if width < short < _SHORT_ROW * width and is_repeatable(snippet):
        return columns, _Unrolling(width, short)
    # Vectors gain little where most of the work is in accesses that would go lane by lane anyway.
    ops = [i.op for i in snippet if isinstance(i, ir.Compute) and i.op is not scalar.SELECT]
    work = len(_accesses(snippet)) + sum(op.cost if isinstance(op, scalar.ScalarOp) else 1 for op in ops)
    return (short, _Unrolling(1, short)) if 2 * apart >= work and short < _SHORT_ROW * width else None


def _periods(index: Index, point: Variable) -> Iterator[int]:
    """The counts of points after which a digit of `point` in `index` changes or starts again."""
    for atom in index.atoms():
        if isinstance(atom, Div | Mod) and point in atom.numerator.variables:
            places = [inner.divisor for inner in atom.numerator.terms if isinstance(inner, Div)]
            yield estimate(atom.divisor * dims.product(places))


class _MaskLineariser(Copier):
    """Writes a bound on a quotient as a bound on its numerator, which a vector can test at its two ends."""

    def mask(self, mask: Mask) -> Mask:
        return ix.conjoin(*map(self._linear, super().mask(mask)))

    @staticmethod
    def _linear(condition: Index) -> Index:
        match list(condition.terms.items()):
            case [(Div(numerator, divisor), 1)]:
                return numerator + condition.constant * divisor
            case [(Div(numerator, divisor), -1)]:
                return -numerator + ((condition.constant + 1) * divisor - 1)
        return condition


def _with_linear_masks(snippet: Snippet, bindings: dict[Variable, Index]) -> Snippet:
    copier = _MaskLineariser(Emitter(), bindings)
    copier.copy(snippet)
    return prune(copier.emitter.snippet)


def _affine_extent(snippet: Snippet, point: Variable, least: int) -> Dim:
    """The longest run of points along which every index is affine, unless that is shorter than `least`."""
    columns = size = point.high + 1
    atoms = {atom: None for i in walk(snippet) for index in i.indices for atom in index.atoms()}
    for atom in atoms:
        divides_point = isinstance(atom, Div | Mod) and atom.numerator.terms.get(point) == 1
        if divides_point and dims.divides(atom.divisor, columns):  # type: ignore[union-attr]
            columns = atom.divisor  # type: ignore[union-attr]
    return columns if estimate(columns) >= least else size


def launch_ordered_rows(
    writer: KernelWriter, snippet: Snippet, point: Variable, columns: Dim, run: Dim, purpose: Purpose
) -> Step:
    """Each work-item takes a block of the columns, and whole runs of so many rows, in order."""
    return _launch(writer, _in_rows(writer, snippet, point, columns, run), purpose)


def _vector_width(writer: KernelWriter, snippet: Snippet, columns: int) -> int:
    target = writer.target
    width = min(target.vector_width, 1 << columns.bit_length() - 1) if columns >= _NARROWEST else 1
    if any(isinstance(i, ir.Loop) for i in ir.usual(snippet)) and 1 < width < 16 and columns >= 8 * width:
        # Each step of a loop waits for the last, so two vectors at a time keep more of a core busy.
        width *= 2
    return writer.choose("width", width, cpu_widths(target, columns)) if width > 1 else 1


def _vectors_abreast(snippet: Snippet, rows: Dim, columns: Dim, width: int, target: Target) -> int:
    """Each step of a short loop waits for the last, so a core has time for several vectors' loops at once."""
    loops = [instruction for instruction in ir.usual(snippet) if instruction.blocks]
    if not loops and not target.is_gpu and len(snippet) <= _FEW_STEPS and estimate(columns) >= _LONG_ROW:
        # One vector of bytes would fill only a part of a register.
        return (
            4 if width > 1 and all(access.buffer.dtype.itemsize == 1 for access in _accesses(snippet)) else 1
        )
    if width == 1 or not isinstance(columns, int) or not loops or not all(map(is_counted, loops)):
        return 1
    steps = list(walk(snippet))
    # The vectors would share an array in registers.
    if any(isinstance(i, ir.Store) and i.buffer.scope != "global" for i in steps):
        return 1
    work = sum(
        i.op.cost if isinstance(i, ir.Compute) and isinstance(i.op, scalar.ScalarOp) else 1 for i in steps
    )
    carried = max(len(loop.results) for loop in loops) * max(width // target.vector_width, 1)
    for vectors in (4, 2):
        step = vectors * width
        fits = vectors * work <= _MOST_JAMMED and vectors * carried <= _MOST_CARRIED
        # Every core must get some, and few may be left to scalar code.
        is_long = estimate(rows) * (columns // step) >= 2 * target.compute_units
        if fits and is_long and 8 * (columns % step - columns % width) <= columns // width:
            return vectors
    return 1


def _in_rows(
    writer: KernelWriter,
    snippet: Snippet,
    point: Variable,
    columns: Dim,
    run: Dim | None = None,
    unrolling: _Unrolling | None = None,
) -> _Part:
    target, rows = writer.target, (point.high + 1) // columns
    width = unrolling.width if unrolling else _vector_width(writer, snippet, estimate(columns))
    step = unrolling.step if unrolling else width * _vectors_abreast(snippet, rows, columns, width, target)
    work = sum(len(i.body.body) * 64 if isinstance(i, ir.Loop) else 1 for i in ir.usual(snippet))
    if not unrolling and not any(instruction.blocks for instruction in snippet):
        # Vectors of bytes that are abreast share a register.
        work = -(-work * width // step)
    is_small = work * estimate(point.high + 1) <= _CPU_LAUNCH_INSTRUCTIONS
    instructions = _CPU_LAUNCH_INSTRUCTIONS if is_small else _CPU_ITEM_INSTRUCTIONS
    if not (is_small or target.is_gpu):
        instructions = writer.choose("item_instructions", instructions, [instructions // 8, instructions * 8])
    elements = -(-instructions // (work * step)) * step if not target.is_gpu else 1
    block_columns = elements if run is None else min(elements, 256)
    block_rows: Dim = max(elements // estimate(columns), 1)
    if run is not None:
        block_rows = run if run == rows else run * max(block_rows // estimate(run), 1)
    row, lane = writer.index("row", rows), ix.counter("lane", width)
    vector = writer.counter("vector", columns // step)
    at = substitute if target.is_gpu else _with_linear_masks
    first = row * columns + ix.of(vector) * step + ix.of(lane)
    starts = (min(start, step - width) for start in range(0, step, width))
    parts = [writer.finish(at(snippet, {point: first + start}), lane) for start in starts]
    before, main = hoist(jam(parts), vector)
    main = main if target.is_gpu or width == 1 else with_branches(main)
    tail: Snippet = ()
    if columns % step != 0:
        tail = writer.finish(at(snippet, {point: row * columns + writer.index("column", columns)}))
    blocks_across = dims.ceil_div(columns, block_columns)
    items = dims.ceil_div(rows, block_rows) * blocks_across
    shape = {"rows": rows, "columns": columns, "block_rows": block_rows, "block_columns": block_columns}
    context = {
        "item_count": items,
        "blocks_across": blocks_across,
        "width": width,
        "step": step,
        "size": point.high + 1,
        **shape,
    }
    groups = dims.ceil_div(items, target.group_size)
    snippets = {"before": before, "main": main, "tail": tail}
    return _Part("elementwise_rows", groups, target.group_size, context | snippets)
