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
from zyxf.lower.kernels.maps import VECTOR_BYTES
from zyxf.lower.kernels.row_passes import Keeping, Point, Stages, arrays_of, column_fusion_of, decodes
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Launch, Step

_ELEMENTS_PER_ITEM = 16
_ELEMENTS_IN_FLIGHT = 8
_ROWS_ABREAST = 32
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
    """A narrower vector, if that leaves no member of a team idle in its last step, as with 768 bfloat16s."""
    fusion, columns = writer.fusion, writer.fusion.columns
    is_many = estimate(fusion.rows * columns) >= 2048 * widest * writer.target.compute_units
    if (
        not (fusion.along_rows and is_many and isinstance(columns, int))
        or decodes(writer)
        or fusion.column_fusion
    ):
        return widest
    team = min(power_of_two(columns // _ELEMENTS_PER_ITEM), writer.target.max_group_size)
    return widest // 2 if widest > 4 and columns % (team * widest) == team * widest // 2 else widest


def _has_rows_to_keep(writer: KernelWriter) -> bool:
    """Whether it goes several times along rows whose length is known only at run time."""
    fusion = writer.fusion
    return fusion.along_rows and not isinstance(fusion.columns, int) and len(Stages(writer, 1).stages) > 1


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
    """A team of work-items shares each row. Neighbours read neighbouring memory, whichever way that lies.

    It is shaped for rows of `length`, if that is given. If it `is_bounded`, no row is longer.
    """
    fusion, target = writer.fusion, writer.target
    rows, columns = fusion.rows, fusion.columns
    width = _gpu_width(writer, columns if fusion.along_rows else rows)
    abreast = _ROWS_ABREAST // 2 if decodes(writer) else _ROWS_ABREAST
    # With too few rows to give every compute unit a group, the time is that of a work-item's loads in turn.
    is_narrow = not fusion.along_rows and estimate(rows) < abreast * width * target.compute_units // 2
    width = writer.choose("width", 1 if is_narrow else _filling_width(writer, width), powers_of_two(1, width))
    row_vectors, vectors = (rows, columns // width) if fusion.along_rows else (rows // width, columns)
    totals = sum(accumulator_dtype(node.result.type.dtype).itemsize for node in fusion.anchors)
    totals *= 1 if fusion.along_rows else width
    most = min(target.max_group_size, (target.local_memory_bytes - 1024) // totals)
    most = power_of_two(most + 1) // 2
    if length is not None:
        team = min(length // _ELEMENTS_PER_ITEM, most)
        teams = max(min(target.group_size, most) // team, 1)
    elif fusion.column_fusion:
        # Alone in its group, a team needs no test of its row, which would keep each step's loads waiting.
        team = min(column_fusion_threads(estimate(columns), target), most)
        team, teams = writer.choose("team", team, powers_of_two(max(team // 2, 32), min(2 * team, most))), 1
    elif fusion.along_rows and decodes(writer):
        # The smallest teams that fill the device spend the least on sharing their totals.
        filling = power_of_two(max(2048 * target.compute_units // estimate(rows), 8))
        team = min(filling, power_of_two(estimate(vectors) + 1) // 2, _DECODING_GROUP, most)
        teams = min(_DECODING_GROUP, most) // team
    elif fusion.along_rows:
        enough_rows = estimate(rows * vectors) >= 2048 * target.compute_units
        wanted = estimate(columns) // _ELEMENTS_PER_ITEM if enough_rows else estimate(vectors)
        team = min(power_of_two(max(wanted, min(estimate(vectors), 8))), most)
        teams = max(min(target.group_size, most) // team, 1)
    else:
        teams = min(
            power_of_two(estimate(row_vectors)),
            abreast if estimate(columns) > 32 else target.group_size,
            most,
        )
        if estimate(rows * columns) <= _CACHED_ELEMENTS:
            # More groups leave each work-item fewer loads to wait for, and the cache hides their strides.
            teams = min(teams, power_of_two(max(4 * most // estimate(columns), 1)))
        team = min(
            power_of_two(estimate(columns) // 4),
            (most if is_narrow else min(target.group_size, most)) // teams,
        )
    if length is None and not fusion.column_fusion:
        team, teams = _tuned_teams(writer, team, teams, estimate(vectors), estimate(row_vectors), most)
    steps = dims.ceil_div(length // width if length and is_bounded else vectors, team)

    lane = ix.counter("lane", width)
    row, vector = writer.index("row", row_vectors), writer.index("vector", vectors)
    if fusion.along_rows:
        point = Point(row, vector * width + ix.of(lane), ix.of(lane), ix.ZERO)
    else:
        point = Point(row * width + ix.of(lane), vector, ix.of(lane), ix.of(lane))
    streams = width * (1 if fusion.along_rows else len(fusion.anchors))
    unrolled = isinstance(steps, int) and (
        steps * streams <= _KEPT_REGISTERS // 2 or bool(fusion.column_fusion)
    )
    keeping, stages = None, Stages(writer, width)
    if unrolled:
        kept = dims.fixed(steps) * width
        slot = writer.index("step", steps) * width + ix.of(lane)
        point = point._replace(column_total=slot)
        stages.keep_columns(kept)
        keeping = Keeping(slot, kept, _KEPT_REGISTERS // kept, lambda node: node is None or cost_of(node) > 0)
    passes = [writer.finish(snippet, lane) for snippet in stages.passes(point, keeping)]
    conclusion = writer.finish(stages.conclusion(point), None if fusion.along_rows else lane)
    shape = {
        "rows": row_vectors,
        "vectors": vectors,
        "steps": steps,
        "team": team,
        "teams": teams,
        "width": width,
    }
    unroll = max(_ELEMENTS_IN_FLIGHT // streams, 2)
    context = {
        "along_rows": fusion.along_rows,
        "unrolled": unrolled,
        "may_overrun": is_bounded or vectors % team != 0,
        "unroll": writer.choose("unroll", unroll, [] if unrolled else _unrollings(passes, unroll)),
        "passes": passes,
        "conclusion": conclusion,
    }
    column_fusion = column_fusion_of(writer, stages, [(point, lane)])
    context["resident_groups"] = max(RESIDENT_ITEMS // (team * teams), 1) if column_fusion else None
    groups = dims.ceil_div(column_fusion["teams"] if column_fusion else row_vectors, teams)
    return writer.launch(
        "reduce", groups, team * teams, **shape, **context, **arrays_of(stages), column_fusion=column_fusion
    )


def _unrollings(passes: list[Snippet], default: int) -> list[int]:
    instructions = sum(1 for snippet in passes for _ in walk(snippet))
    return [
        count for count in (2, 4, 8, 16) if count < default or count * instructions <= _UNROLLED_INSTRUCTIONS
    ]


def _tuned_teams(
    writer: KernelWriter, team: int, teams: int, vectors: int, rows: int, most: int
) -> tuple[int, int]:
    """The members of a team, and the teams in a group. A group is whole warps, which exchange totals."""
    if writer.fusion.along_rows:
        wanted = writer.choose(
            "team", team, powers_of_two(max(team // 8, 1), min(power_of_two(vectors), 4 * team, most))
        )
        size = team * teams if wanted == team else max(min(writer.target.group_size, most), wanted)
        return wanted, writer.choose(
            "group_size", size, powers_of_two(max(wanted, 64), min(most, 512))
        ) // wanted
    size = writer.choose("group_size", team * teams, powers_of_two(64, most))
    wanted = writer.choose("teams", min(teams, size), powers_of_two(8, min(size, power_of_two(rows))))
    return size // wanted, wanted
