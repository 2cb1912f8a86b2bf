"""Kernels that reduce rows, and may go on to use the totals, as a softmax does."""

import dataclasses
from typing import Any

from zyxf.graph import dims
from zyxf.graph.dims import Dim, estimate
from zyxf.graph.nodes import Node
from zyxf.graph.quantised import DEQUANTISE
from zyxf.lower import index as ix
from zyxf.lower.body import accumulator_dtype
from zyxf.lower.folding import folding_team
from zyxf.lower.ir.passes import hoist
from zyxf.lower.kernels.maps import VECTOR_BYTES, is_brief
from zyxf.lower.kernels.stages import Keeping, Point, Stages
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan import Launch, Step
from zyxf.lower.recipes import cost_of
from zyxf.lower.splitting import CPU_LEAST_ROW_BLOCK, power_of_two, powers_of_two

# Sums are taken in blocks of this many steps, so that their error grows far slower than their length.
_BLOCK = 32
_GPU_ELEMENTS_PER_ITEM = 16
_GPU_ELEMENTS_IN_FLIGHT = 8
_GPU_ROWS_ABREAST = 32
_GPU_KEPT_REGISTERS = 64
_GPU_KEPT_LENGTHS = (256, 1024, 4096, 16384)
_GPU_DECODING_GROUP = 128
_CODES_IN_A_WORD = 8
_CPU_KEPT_ELEMENTS = 2**16
_CPU_ITEM_ELEMENTS = 2**15
_CPU_ROW_BLOCK = 1024
_CPU_SHORT_STEP = 40
_CPU_STEPS_ABREAST = 4


def write_reduction(writer: KernelWriter) -> list[Step]:
    if writer.target.is_gpu:
        return _by_length(writer) if _has_rows_to_keep(writer) else [_on_gpu(writer)]
    vectors_along_rows = (
        writer.group.along_rows and estimate(writer.group.columns) >= 2 * writer.target.vector_width
    )
    return [_cpu_rows(writer) if vectors_along_rows else _cpu_columns(writer)]


def _decodes(writer: KernelWriter) -> bool:
    """Whether it reads a whole quantised array, and so is bound by instructions and not by memory."""
    size = estimate(writer.group.rows * writer.group.columns)
    decoded = [value for value, node in writer.group.producers.items() if node.primitive is DEQUANTISE]
    return any(size // 2 < estimate(value.type.size) < 2 * size for value in decoded)


def _gpu_width(writer: KernelWriter, extent: Dim) -> int:
    group = writer.group
    large = [v for v in (*group.reads, *group.roots) if estimate(v.type.size) > estimate(group.rows)]
    width = min(VECTOR_BYTES // max((max(v.type.dtype.itemsize, 1) for v in large), default=4), 8)
    width = _CODES_IN_A_WORD if _decodes(writer) else width
    while not dims.divides(width, extent):
        width //= 2
    return width


def _filling_width(writer: KernelWriter, widest: int) -> int:
    """A narrower vector, if that leaves no member of a team idle in its last step, as with 768 bfloat16s."""
    group, columns = writer.group, writer.group.columns
    is_many = estimate(group.rows * columns) >= 2048 * widest * writer.target.compute_units
    if not (group.along_rows and is_many and isinstance(columns, int)) or _decodes(writer) or group.folding:
        return widest
    team = min(power_of_two(columns // _GPU_ELEMENTS_PER_ITEM), writer.target.max_group_size)
    return widest // 2 if widest > 4 and columns % (team * widest) == team * widest // 2 else widest


def _has_rows_to_keep(writer: KernelWriter) -> bool:
    """Whether it goes several times along rows whose length is known only at run time."""
    group = writer.group
    return group.along_rows and not isinstance(group.columns, int) and len(Stages(writer, 1).stages) > 1


def _by_length(writer: KernelWriter) -> list[Step]:
    """Registers hold a row up to a fixed length, so each range has a kernel. The others get no groups."""
    columns = writer.group.columns
    steps: list[Step] = []
    was_short: Dim = 0
    most = _GPU_ELEMENTS_PER_ITEM * writer.target.max_group_size
    for longest in [*(length for length in _GPU_KEPT_LENGTHS if length <= most), None]:
        is_short = 1 if longest is None else dims.minimum(longest // columns, 1)
        launch = _on_gpu(writer, longest or 2 * most, is_bounded=longest is not None)
        steps.append(dataclasses.replace(launch, groups=launch.groups * (is_short - was_short)))
        was_short = is_short
    return steps


def _on_gpu(writer: KernelWriter, length: int | None = None, is_bounded: bool = False) -> Launch:
    """A team of work-items shares each row. Neighbours read neighbouring memory, whichever way that lies.

    It is shaped for rows of `length`, if that is given. If it `is_bounded`, no row is longer.
    """
    group, target = writer.group, writer.target
    rows, columns = group.rows, group.columns
    width = _gpu_width(writer, columns if group.along_rows else rows)
    abreast = _GPU_ROWS_ABREAST // 2 if _decodes(writer) else _GPU_ROWS_ABREAST
    # With too few rows to give every compute unit a group, the time is that of a work-item's loads in turn.
    is_narrow = not group.along_rows and estimate(rows) < abreast * width * target.compute_units // 2
    width = writer.choose("width", 1 if is_narrow else _filling_width(writer, width), powers_of_two(1, width))
    row_vectors, vectors = (rows, columns // width) if group.along_rows else (rows // width, columns)
    totals = sum(accumulator_dtype(node.result.type.dtype).itemsize for node in group.anchors)
    totals *= 1 if group.along_rows else width
    most = min(target.max_group_size, (target.local_memory_bytes - 1024) // totals)
    most = power_of_two(most + 1) // 2
    if length is not None:
        team = min(length // _GPU_ELEMENTS_PER_ITEM, most)
        teams = max(min(target.group_size, most) // team, 1)
    elif group.folding:
        team = min(folding_team(estimate(columns), target), most)
        teams = max(min(target.group_size, most) // team, 1)
    elif group.along_rows and _decodes(writer):
        # The smallest teams that fill the device spend the least on sharing their totals.
        filling = power_of_two(max(2048 * target.compute_units // estimate(rows), 8))
        team = min(filling, power_of_two(estimate(vectors) + 1) // 2, _GPU_DECODING_GROUP, most)
        teams = min(_GPU_DECODING_GROUP, most) // team
    elif group.along_rows:
        enough_rows = estimate(rows * vectors) >= 2048 * target.compute_units
        wanted = estimate(columns) // _GPU_ELEMENTS_PER_ITEM if enough_rows else estimate(vectors)
        team = min(power_of_two(max(wanted, min(estimate(vectors), 8))), most)
        teams = max(min(target.group_size, most) // team, 1)
    else:
        teams = min(
            power_of_two(estimate(row_vectors)),
            abreast if estimate(columns) > 32 else target.group_size,
            most,
        )
        team = min(
            power_of_two(estimate(columns) // 4),
            (most if is_narrow else min(target.group_size, most)) // teams,
        )
    if length is None:
        team, teams = _tuned_teams(writer, team, teams, estimate(vectors), estimate(row_vectors), most)
    steps = dims.ceil_div(length // width if length and is_bounded else vectors, team)

    lane = ix.counter("lane", width)
    row, vector = writer.index("row", row_vectors), writer.index("vector", vectors)
    if group.along_rows:
        point = Point(row, vector * width + ix.of(lane), ix.of(lane), ix.ZERO)
    else:
        point = Point(row * width + ix.of(lane), vector, ix.of(lane), ix.of(lane))
    streams = width * (1 if group.along_rows else len(group.anchors))
    unrolled = isinstance(steps, int) and (steps * streams <= _GPU_KEPT_REGISTERS // 2 or bool(group.folding))
    keeping, stages = None, Stages(writer, width)
    if unrolled:
        kept = estimate(steps) * width
        slot = writer.index("step", steps) * width + ix.of(lane)
        point = point._replace(column_total=slot)
        stages.keep_columns(kept)
        keeping = Keeping(
            slot, kept, _GPU_KEPT_REGISTERS // kept, lambda node: node is None or cost_of(node) > 0
        )
    passes = [writer.finish(fragment, lane) for fragment in stages.passes(point, keeping)]
    conclusion = writer.finish(stages.conclusion(point), None if group.along_rows else lane)
    shape = {
        "rows": row_vectors,
        "vectors": vectors,
        "steps": steps,
        "team": team,
        "teams": teams,
        "width": width,
    }
    context = {
        "along_rows": group.along_rows,
        "unrolled": unrolled,
        "may_overrun": is_bounded or vectors % team != 0,
        "unroll": writer.choose(
            "unroll", max(_GPU_ELEMENTS_IN_FLIGHT // streams, 2), [] if unrolled else [2, 4, 8, 16]
        ),
        "passes": passes,
        "conclusion": conclusion,
    }
    folding = _folding(writer, stages, [(point, lane)])
    groups = dims.ceil_div(folding["teams"] if folding else row_vectors, teams)
    return writer.launch(
        "reduce", groups, team * teams, **shape, **context, **_arrays(stages), folding=folding
    )


def _folding(
    writer: KernelWriter, stages: Stages, points: list[tuple[Point, ix.Variable | None]]
) -> dict[str, Any] | None:
    """What a template needs to sum down the columns too. It stores the totals at each of the `points`."""
    folding = writer.group.folding
    if folding is None:
        return None
    chunks, shares = dims.ceil_div(writer.group.rows, folding.chunk), folding.teams_in_a_chunk
    place = writer.index("place", shares * chunks)
    return {
        **{"chunk": folding.chunk, "turns": folding.turns, "chunks": chunks, "teams": shares * chunks},
        "totals": stages.column_totals,
        "stores": [writer.finish(stages.sharing(point, place), lane) for point, lane in points],
    }


def _tuned_teams(
    writer: KernelWriter, team: int, teams: int, vectors: int, rows: int, most: int
) -> tuple[int, int]:
    """The members of a team, and the teams in a group. A group is whole warps, which exchange totals."""
    if writer.group.along_rows:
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


def _arrays(stages: Stages) -> dict[str, Any]:
    return {
        "stages": stages.stages,
        "accumulators": stages.accumulators.values(),
        "kept": stages.kept,
        "block": _BLOCK,
    }


def _is_dear(node: Node | None) -> bool:
    return node is not None and cost_of(node) >= 4


def _cpu_rows(writer: KernelWriter) -> Step:
    """A work-item takes whole rows, with a vector running along each."""
    rows, columns, width = writer.group.rows, writer.group.columns, writer.target.vector_width
    if width < 16 and estimate(columns) >= 16 * width:
        # Each step waits for the last one's total, so two vectors at a time keep more of a core busy.
        width *= 2
    width = writer.choose("width", width, powers_of_two(writer.target.vector_width, 16))
    row, lane, vector = (
        writer.index("row", rows),
        ix.counter("lane", width),
        writer.counter("vector", columns // width),
    )
    column = ix.of(vector) * width + ix.of(lane)
    keeping = None
    if dims.provably_le(columns, _CPU_KEPT_ELEMENTS) and writer.choose("keeps", True, [False]):
        keeping = Keeping(column, estimate(columns), _CPU_KEPT_ELEMENTS // estimate(columns), _is_dear)
    stages = Stages(writer, width)
    stages.keep_columns(estimate(columns))
    point = Point(row, column, ix.of(lane), ix.ZERO, column)
    points: list[tuple[Point, ix.Variable | None]] = [(point, lane)]
    passes = [hoist(writer.finish(fragment, lane), vector) for fragment in stages.passes(point, keeping)]
    tails = None
    if columns % width != 0:
        column = writer.index("column", columns)
        points.append((leftover := Point(row, column, ix.ZERO, ix.ZERO, column), None))
        tails = [writer.finish(fragment) for fragment in stages.passes(leftover)]
    block_rows = max(_CPU_ITEM_ELEMENTS // estimate(columns), 1)
    block_rows = writer.choose("block_rows", block_rows, [max(block_rows // 4, 1), 8 * block_rows])
    shape = {"rows": rows, "columns": columns, "width": width, "block_rows": block_rows}
    shape["is_small"] = is_brief(writer.group)
    context = {"passes": passes, "tails": tails, "conclusion": writer.finish(stages.conclusion(point))}
    folding = _folding(writer, stages, points)
    groups = folding["teams"] if folding else dims.ceil_div(rows, block_rows)
    return writer.launch("reduce_rows", groups, 1, **shape, **context, **_arrays(stages), folding=folding)


def _cpu_columns(writer: KernelWriter) -> Step:
    """A work-item takes a block of rows, with a vector running across them."""
    rows, columns = writer.group.rows, writer.group.columns
    width = writer.target.vector_width if estimate(rows) >= writer.target.vector_width else 1
    if _decodes(writer) and 1 < width < 16 and dims.divides(2 * width, rows):
        # Two vectors share the scalar work on their block's scales.
        width *= 2
    if width > 1:
        width = writer.choose(
            "width", width, powers_of_two(writer.target.vector_width, min(estimate(rows), 16))
        )
    # A block must be what is contiguous in memory, or the loads of one step would be scattered.
    blocks = dims.round_up(dims.ceil_div(estimate(rows), _CPU_ROW_BLOCK), writer.target.compute_units)
    share = estimate(dims.round_up(dims.ceil_div(estimate(rows), blocks), 2 * width))
    block_rows = min(max(share, CPU_LEAST_ROW_BLOCK), _CPU_ROW_BLOCK, power_of_two(estimate(rows)))
    block_rows = 32 * width if writer.group.along_rows else block_rows
    # One block for each core reads the longest runs, and one block in all reads memory in order.
    shares = (dims.ceil_div(estimate(rows), count) for count in (1, writer.target.compute_units))
    others = [estimate(dims.round_up(other, width)) for other in (block_rows // 2, *shares)]
    block_rows = writer.choose("block_rows", block_rows, (n for n in others if 0 < n <= 4 * _CPU_ROW_BLOCK))
    column, lane = writer.index("column", columns), ix.counter("lane", width)
    stages = Stages(writer, block_rows)

    def fragments(row: ix.Index, slot: ix.Index, lane: ix.Variable | None) -> list[Any]:
        point = Point(row, column, slot, slot)
        return [
            writer.finish(fragment, lane) for fragment in (*stages.passes(point), stages.conclusion(point))
        ]

    row, slot = writer.index("vector", rows // width), writer.index("slot", block_rows // width)
    mains = fragments(row * width + ix.of(lane), slot * width + ix.of(lane), lane)
    tails = (
        fragments(writer.index("row", rows), writer.index("slot", block_rows), None)
        if rows % width != 0
        else None
    )
    shape = {"rows": rows, "columns": columns, "width": width, "block_rows": block_rows}
    shape["is_small"] = is_brief(writer.group)
    groups = dims.ceil_div(rows, block_rows)
    # Short steps wait on memory, so several are taken together, and their loads overlap.
    is_streaming = not shape["is_small"] and (sum(map(len, mains)) <= _CPU_SHORT_STEP or _decodes(writer))
    abreast = _CPU_STEPS_ABREAST if is_streaming and not writer.group.along_rows else 1
    abreast = writer.choose("abreast", abreast, [] if writer.group.along_rows else [1, 2, 4, 8])
    steps = {"abreast": abreast, "runs": dims.ceil_div(columns, abreast), "mains": mains, "tails": tails}
    arrays = _arrays(stages) | {"block": _BLOCK // 2 if abreast > 1 else _BLOCK}
    return writer.launch("reduce_columns", groups, 1, **steps, **shape, **arrays)
