"""A GPU's kernels that reduce rows, and may go on to use the totals, as a softmax does."""

import dataclasses

from zyxf.graph import dims
from zyxf.graph.dims import Dim, estimate
from zyxf.lower.analysis.elemental import accumulator_dtype
from zyxf.lower.analysis.remat_cost import cost_of
from zyxf.lower.analysis.splitting import power_of_two, powers_of_two
from zyxf.lower.fusion.column_reductions import RESIDENT_ITEMS, column_fusion_threads
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.instructions import Snippet, walk
from zyxf.lower.kernels.any.elementwise import VECTOR_BYTES
from zyxf.lower.kernels.gpu.reduction_tree import design_tree
from zyxf.lower.kernels.row_passes import Keeping, Point, RowPasses, column_fusion_of, decodes, pass_context
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Launch, Step

_ELEMENTS_PER_ITEM = 16
_ELEMENTS_IN_FLIGHT = 8
_ROWS_ABREAST, _LEAST_ABREAST = 32, 8
# Down columns: the groups that a compute unit should get, and the steps that each thread must be left.
_ROUNDS, _FEW_STEPS = 4, 8
_MOST_TOTALS, _LEAN_WIDTH = 16, 4
_CACHED_ELEMENTS = 2**15
_KEPT_REGISTERS = 64
_KEPT_LENGTHS = (256, 1024, 4096, 16384)
_DECODING_GROUP = 128
_CODES_IN_A_WORD = 8
# In a loop once it is unrolled. With more it takes seconds to compile, and with 5,000 half a minute.
_UNROLLED_INSTRUCTIONS = 1024


def write_reduction(writer: KernelWriter) -> list[Step]:
    return _by_length(writer) if _has_rows_to_keep(writer) else [_on_gpu(writer)]


def _gpu_width(writer: KernelWriter, extent: Dim) -> int:
    fusion = writer.fusion
    large = [v for v in (*fusion.reads, *fusion.roots) if estimate(v.type.size) > estimate(fusion.rows)]
    width = min(VECTOR_BYTES // max((max(v.type.dtype.itemsize, 1) for v in large), default=4), 8)
    width = _CODES_IN_A_WORD if decodes(writer) else width
    while not dims.divides(width, extent):
        width //= 2
    return width


def _filling_width(writer: KernelWriter, widest: int) -> int:
    """A narrower vector, if that leaves no thread of a row idle in its last step, as with 768 bfloat16s."""
    fusion, columns = writer.fusion, writer.fusion.columns
    is_many = estimate(fusion.rows * columns) >= 2048 * widest * writer.target.compute_units
    if (
        not (fusion.along_rows and is_many and isinstance(columns, int))
        or decodes(writer)
        or fusion.column_fusion
    ):
        return widest
    threads_per_row = min(power_of_two(columns // _ELEMENTS_PER_ITEM), writer.target.max_group_size)
    return (
        widest // 2
        if widest > 4 and columns % (threads_per_row * widest) == threads_per_row * widest // 2
        else widest
    )


def _lean_width(writer: KernelWriter, widest: int) -> int:
    """A narrower vector of rows, if each lane needs many registers: for its totals, or to keep its window."""
    is_heavy = widest * len(writer.fusion.anchors) > _MOST_TOTALS or _keeps_windows(writer)
    return (
        min(widest, _LEAN_WIDTH) if is_heavy and not (writer.fusion.along_rows or decodes(writer)) else widest
    )


def _keeps_windows(writer: KernelWriter) -> bool:
    """Whether it goes several times down short columns, as max pooling does to find each window's winner."""
    fusion = writer.fusion
    is_short = not fusion.along_rows and dims.is_fixed_within(fusion.columns, _KEPT_REGISTERS // _LEAN_WIDTH)
    return is_short and len(RowPasses(writer, 1).passes) > 1


def _fewer_abreast(writer: KernelWriter, abreast: int, size: int, width: int, is_narrow: bool) -> int:
    """Long columns go fewer to a group of `size`, until there are groups enough to share out evenly."""
    fusion, units = writer.fusion, writer.target.compute_units
    # Those of a large array must still fill a line of the cache, as so many of the widest vectors do.
    least = _LEAST_ABREAST * (1 if is_narrow else _gpu_width(writer, VECTOR_BYTES) // width)
    groups, steps = (units, _FEW_STEPS // 2) if is_narrow else (_ROUNDS * units, _FEW_STEPS)
    while (
        abreast > least
        and estimate(fusion.rows) < groups * abreast * width
        and estimate(fusion.columns) * abreast >= 2 * steps * size
    ):
        abreast //= 2
    return abreast


def _has_rows_to_keep(writer: KernelWriter) -> bool:
    """Whether it goes several times along rows whose length is known only at run time."""
    fusion = writer.fusion
    return fusion.along_rows and not isinstance(fusion.columns, int) and len(RowPasses(writer, 1).passes) > 1


def _by_length(writer: KernelWriter) -> list[Step]:
    """Registers hold a row up to a fixed length, so each range has a kernel. The others get no groups."""
    columns = writer.fusion.columns
    steps: list[Step] = []
    was_short: Dim = 0
    most = _ELEMENTS_PER_ITEM * writer.target.max_group_size
    for longest in [*(length for length in _KEPT_LENGTHS if length <= most), None]:
        is_short = 1 if longest is None else dims.minimum(longest // columns, 1)
        launch = _on_gpu(writer, longest or 2 * most, is_bounded=longest is not None)
        steps.append(dataclasses.replace(launch, groups=launch.groups * (is_short - was_short)))
        was_short = is_short
    return steps


def _on_gpu(writer: KernelWriter, length: int | None = None, is_bounded: bool = False) -> Launch:
    """Several threads share each row. Neighbours read neighbouring memory, whichever way that lies.

    It is shaped for rows of `length`, if that is given. If it `is_bounded`, no row is longer.
    """
    fusion, target = writer.fusion, writer.target
    rows, columns = fusion.rows, fusion.columns
    width = _gpu_width(writer, columns if fusion.along_rows else rows)
    abreast = _ROWS_ABREAST // 2 if decodes(writer) else _ROWS_ABREAST
    # With too few rows to give every compute unit a group, the time is that of a work-item's loads in turn.
    is_narrow = not fusion.along_rows and estimate(rows) < abreast * width * target.compute_units // 2
    width = writer.choose(
        "width",
        1 if is_narrow else _lean_width(writer, _filling_width(writer, width)),
        powers_of_two(1, width),
    )
    row_vectors, vectors = (rows, columns // width) if fusion.along_rows else (rows // width, columns)
    totals = sum(accumulator_dtype(node.result.type.dtype).itemsize for node in fusion.anchors)
    totals *= 1 if fusion.along_rows else width
    most = min(target.max_group_size, target.free_local_bytes // totals)
    most = power_of_two(most + 1) // 2
    if length is not None:
        threads_per_row = min(length // _ELEMENTS_PER_ITEM, most)
        rows_per_group = max(min(target.group_size, most) // threads_per_row, 1)
    elif fusion.column_fusion:
        # A row that is alone in its group needs no bounds test, which would keep each step's loads waiting.
        threads_per_row = min(column_fusion_threads(estimate(columns), target), most)
        threads_per_row, rows_per_group = (
            writer.choose(
                "threads_per_row",
                threads_per_row,
                powers_of_two(max(threads_per_row // 2, 32), min(2 * threads_per_row, most)),
            ),
            1,
        )
    elif fusion.along_rows and decodes(writer):
        # The fewest threads per row that fill the device spend the least on combining totals.
        filling = power_of_two(max(2048 * target.compute_units // estimate(rows), 8))
        threads_per_row = min(filling, power_of_two(estimate(vectors) + 1) // 2, _DECODING_GROUP, most)
        rows_per_group = min(_DECODING_GROUP, most) // threads_per_row
    elif fusion.along_rows:
        enough_rows = estimate(rows * vectors) >= 2048 * target.compute_units
        wanted = estimate(columns) // _ELEMENTS_PER_ITEM if enough_rows else estimate(vectors)
        threads_per_row = min(power_of_two(max(wanted, min(estimate(vectors), 8))), most)
        if enough_rows and estimate(vectors) < threads_per_row <= 8:
            # Some threads of each short row would be idle.
            threads_per_row = 1
        rows_per_group = max(min(target.group_size, most) // threads_per_row, 1)
    else:
        rows_per_group = min(
            power_of_two(estimate(row_vectors)),
            abreast if estimate(columns) > 32 else target.group_size,
            most,
        )
        if estimate(rows * columns) <= _CACHED_ELEMENTS:
            # More groups leave each work-item fewer loads to wait for, and the cache hides their strides.
            rows_per_group = min(rows_per_group, power_of_two(max(4 * most // estimate(columns), 1)))
        size = most if is_narrow else min(target.group_size, most)
        if not decodes(writer):
            rows_per_group = _fewer_abreast(writer, rows_per_group, size, width, is_narrow)
        threads_per_row = min(power_of_two(estimate(columns) // 4), size // rows_per_group)
    if length is None and not fusion.column_fusion:
        threads_per_row, rows_per_group = _tuned_shape(
            writer, threads_per_row, rows_per_group, estimate(vectors), estimate(row_vectors), most
        )
    steps = dims.ceil_div(length // width if length and is_bounded else vectors, threads_per_row)

    lane = ix.counter("lane", width)
    row, vector = writer.index("row", row_vectors), writer.index("vector", vectors)
    if fusion.along_rows:
        point = Point(row, vector * width + ix.of(lane), ix.of(lane), ix.ZERO)
    else:
        point = Point(row * width + ix.of(lane), vector, ix.of(lane), ix.of(lane))
    streams = width * (1 if fusion.along_rows else len(fusion.anchors))
    unrolled = isinstance(steps, int) and (
        steps * streams <= _KEPT_REGISTERS // 2
        or bool(fusion.column_fusion)
        or (_keeps_windows(writer) and width <= _LEAN_WIDTH)
    )
    keeping, passes = None, RowPasses(writer, width)
    if unrolled:
        kept = dims.fixed(steps) * width
        slot = writer.index("step", steps) * width + ix.of(lane)
        point = point._replace(column_total=slot)
        passes.keep_columns(kept)
        keeping = Keeping(slot, kept, _KEPT_REGISTERS // kept, lambda node: node is None or cost_of(node) > 0)
    snippets = [writer.finish(snippet, lane) for snippet in passes.snippets(point, keeping)]
    conclusion = writer.finish(passes.conclusion(point), None if fusion.along_rows else lane)
    shape = {
        "rows": row_vectors,
        "vectors": vectors,
        "steps": steps,
        "threads_per_row": threads_per_row,
        "rows_per_group": rows_per_group,
        "width": width,
    }
    unroll = max(_ELEMENTS_IN_FLIGHT // streams, 2)
    context = {
        "tree": design_tree(target, passes.passes, threads_per_row, rows_per_group, fusion.along_rows),
        "unrolled": unrolled,
        "may_overrun": is_bounded or vectors % threads_per_row != 0,
        "unroll": writer.choose("unroll", unroll, [] if unrolled else _unrollings(snippets, unroll)),
        "snippets": snippets,
        "conclusion": conclusion,
    }
    column_fusion = column_fusion_of(writer, passes, [(point, lane)])
    context["resident_groups"] = (
        max(RESIDENT_ITEMS // (threads_per_row * rows_per_group), 1) if column_fusion else None
    )
    groups = dims.ceil_div(column_fusion["blocks"] if column_fusion else row_vectors, rows_per_group)
    return writer.launch(
        "reduce",
        groups,
        threads_per_row * rows_per_group,
        **shape,
        **context,
        **pass_context(passes),
        column_fusion=column_fusion,
    )


def _unrollings(snippets: list[Snippet], default: int) -> list[int]:
    instructions = sum(1 for snippet in snippets for _ in walk(snippet))
    return [
        count for count in (2, 4, 8, 16) if count < default or count * instructions <= _UNROLLED_INSTRUCTIONS
    ]


def _tuned_shape(
    writer: KernelWriter, threads_per_row: int, rows_per_group: int, vectors: int, rows: int, most: int
) -> tuple[int, int]:
    """The threads per row, and the rows per group. A group is whole warps, as shuffles need."""
    if writer.fusion.along_rows:
        wanted = writer.choose(
            "threads_per_row",
            threads_per_row,
            powers_of_two(
                max(threads_per_row // 8, 1), min(power_of_two(vectors), 4 * threads_per_row, most)
            ),
        )
        size = (
            threads_per_row * rows_per_group
            if wanted == threads_per_row
            else max(min(writer.target.group_size, most), wanted)
        )
        return wanted, writer.choose(
            "group_size", size, powers_of_two(max(wanted, 64), min(most, 512))
        ) // wanted
    size = writer.choose("group_size", threads_per_row * rows_per_group, powers_of_two(64, most))
    wanted = writer.choose(
        "rows_per_group", min(rows_per_group, size), powers_of_two(8, min(size, power_of_two(rows)))
    )
    return size // wanted, wanted
