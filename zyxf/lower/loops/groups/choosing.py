"""The cost model that picks a loop's level, and a group-level loop's tile and group."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from zyxf.graph import array_ops, dims
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.control import WHILE, loop_params
from zyxf.graph.dims import Dim, estimate
from zyxf.graph.nodes import Node, Value, all_nodes, map_subgraphs, subgraphs
from zyxf.graph.types import ArrayType
from zyxf.lower.analysis.instances import DoesNotFit
from zyxf.lower.analysis.primitives import GROUP_LOOP, GroupLoopParams
from zyxf.lower.analysis.remat_cost import is_inlinable
from zyxf.lower.analysis.splitting import power_of_two, powers_of_two
from zyxf.lower.choices import trips_of
from zyxf.lower.loops.groups.lanes import LaneAxis, LaneFinder
from zyxf.lower.loops.groups.launching import CHOICE, LAUNCH, Launching, divergence, points
from zyxf.lower.loops.groups.preparing import Expander, Preparer, obstacle
from zyxf.lower.loops.groups.program import Loop, Program, Stage, exchanged_arrays, walk
from zyxf.lower.loops.groups.staging import plan_stages
from zyxf.lower.loops.groups.teams import WARP, Group
from zyxf.lower.loops.groups.tiling import PARTIAL, Share, Shares, Tiler
from zyxf.lower.loops.groups.timing import LONGEST_LAUNCH, step_cycles, steps_cycles, unit_cycles
from zyxf.lower.rewrite.inlining import Inliner
from zyxf.lower.target import Target

_MOST_SEEDS, _MOST_GRIDS, _MOST_NODES = 6, 2, 20_000
# For each compute unit in one step.
_MOST_PRODUCTS = 2**24
_LARGEST_GROUP = 512
# A compute unit holds this many work-items with 64 registers each. With a constant of these many bytes,
# each takes twice as many again.
_RESIDENT_ITEMS, _LARGE_CONSTANTS = 1024, (2**14, 2**16)
# The arrays of all groups, which a plan's steps might have updated in place.
_MOST_BYTES = 2**28
# Those of the partial results, which a plan's steps would not need at all.
_MOST_PARTIAL_BYTES = 2**23
# A cooperative launch starts late, and the estimate of its exchanges is the least sure.
_COOPERATION, _GRID_MARGIN = 40_000, 1.3
_CYCLES_IN_A_MICROSECOND = 1700


class Residence(NamedTuple):
    """One way for groups to run a loop."""

    cycles: float
    # The loop of one tile.
    loop: Node
    group: Group
    lanes: Dim
    tile: int
    # For each operand, and then each result.
    shares: Sequence[Share]


class Verdict(NamedTuple):
    # None if the plan should run the steps.
    residence: Residence | None
    reason: str


def choose_level(loop: Node, target: Target) -> Verdict:
    """For a loop that one work-item cannot run."""
    if not target.is_gpu:
        return Verdict(None, "")
    memo = loop_params(loop)["body"].derived
    key = ("level", target, *loop.params.items())
    if key not in memo:
        memo[key] = _judged(loop, target)
    return memo[key]


def _judged(loop: Node, target: Target) -> Verdict:
    graphs = [Inliner().rebuild(graph) for graph in subgraphs(loop.params)]
    nodes = [loop, *(node for graph in graphs for node in all_nodes(graph))]
    if reason := next(filter(None, map(obstacle, nodes)), None):
        return Verdict(None, f"a group cannot run {reason}")
    if len(nodes) > _MOST_NODES or 3 * len(loop.results) + len(loop.operands) > target.max_buffers:
        return Verdict(None, "it is too large for one kernel")
    products = sum(points(node) for node in nodes if node.primitive is array_ops.MATMUL)
    if products > _MOST_PRODUCTS * target.compute_units:
        return Verdict(None, "its matmuls take far longer than their launches")
    expanded = _node(
        loop, [x.type for x in loop.operands], map_subgraphs(loop.params, lambda g: Expander().rebuild(g))
    )
    best = min(_residences(expanded, target), key=lambda each: each.cycles, default=None)
    if best is None:
        return Verdict(None, "a step does not suit a group")

    def in_groups(inner: Node) -> float:
        """Alone, an inner loop may find lanes that this one lacks."""
        residence = choose_level(inner, target).residence if best.tile == best.lanes else None
        return residence.cycles if residence else math.inf

    launched = Launching(target, in_groups).loop(loop, graphs)
    scale = trips_of(loop) * _CYCLES_IN_A_MICROSECOND
    place = "one group" if best.tile == best.lanes else f"groups of {best.tile} of its {best.lanes} lanes"
    resident = f"{best.cycles / scale:.1f} us in {place}"
    reason = f"a step would take about {resident}, and {launched / scale:.1f} us in launches"
    return Verdict(best if best.cycles < launched else None, reason)


def _node(loop: Node, types: Sequence[ArrayType], params: Any) -> Node:
    results = loop.primitive.result_types(list(types), params)
    return Node(loop.primitive, tuple(map(Value, types)), params, tuple(map(Value, results)), loop.source)


def _residences(loop: Node, target: Target) -> Iterator[Residence]:
    """Independent lanes go to separate groups. Otherwise one group has all, or groups exchange values."""
    finder = LaneFinder(loop)
    options = list(itertools.islice(_divisions(loop, finder, may_exchange=False), 1))
    if not options:
        with contextlib.suppress(DoesNotFit):
            yield from _shaped(loop, 1, 1, [None] * (len(loop.operands) + len(loop.results)), target)
        # A step that is one elementwise kernel, as a stencil's is, launches sooner than groups could meet.
        is_map = loop.primitive is not WHILE and all(
            is_inlinable(node.primitive) for node in loop_params(loop)["body"].nodes
        )
        if target.has_cooperative_launch and not is_map:
            options = list(itertools.islice(_divisions(loop, finder, may_exchange=True), _MOST_GRIDS))
    for shares in options:
        for tile in _tiles(shares, target):
            with contextlib.suppress(DoesNotFit):
                tiler = Tiler(shares, tile)
                own = [*tiler.operand_shares(loop), *(shares.of[result] for result in loop.results)]
                types = [x.type.with_shape(tiler.shape(x, share)) for x, share in zip(loop.operands, own)]
                yield from _shaped(_node(loop, types, tiler.params(loop)), shares.count, tile, own, target)


def _divisions(loop: Node, finder: LaneFinder, may_exchange: bool) -> Iterator[Shares]:
    """The ways to take an axis of a carry for the lanes, such that most of the work divides."""
    tried = set[tuple[Value, int]]()
    values = sorted(loop.results, key=lambda value: -estimate(value.type.size))
    body = loop_params(loop)["body"]
    rows = {result: result.type.ndim - row.type.ndim for result, row in zip(loop.results, body.outputs)}
    seeds = [
        (x, axis) for x in values for axis in range(rows[x], x.type.ndim) if x.type.shape[axis] not in (0, 1)
    ]
    attempts = 0
    for seed, axis in sorted(seeds, key=lambda seed: (rows[seed[0]], seed[1] - rows[seed[0]])):
        if (seed, axis) in tried or (attempts := attempts + 1) > _MOST_SEEDS:
            continue
        guesses = finder.follow(seed, axis)
        tried.update((value, lanes.axis) for value, lanes in guesses.items())
        try:
            shares = Shares(loop, guesses, seed.type.shape[axis], finder.producers, may_exchange)
        except DoesNotFit:
            continue
        work = {node: points(node) for node in shares.rules if node.operands}
        if 2 * sum(work[node] for node in work if any(shares.rules[node].operands)) >= sum(work.values()):
            yield shares


def _tiles(shares: Shares, target: Target) -> list[int]:
    """The smallest, and those that give each compute unit about one group, or two."""
    lanes, units = shares.count, target.compute_units
    if not isinstance(lanes, int):
        return [] if shares.may_exchange else [1]

    def divisor(groups: int) -> int:
        least = -(-lanes // groups)
        return next((tile for tile in range(least, 4 * least) if lanes % tile == 0), 1)

    if shares.may_exchange:
        # They must all run at once, and fewer have less to exchange.
        return sorted(
            tile for tile in {divisor(units), divisor(max(units // 4, 2))} if 1 < lanes // tile <= units
        )
    return sorted({divisor(units), divisor(2 * units), *([1] if lanes <= 64 * units else [])})


def _shaped(
    loop: Node, lanes: Dim, tile: int, shares: Sequence[Share], target: Target
) -> Iterator[Residence]:
    """With each size of group that may suit a tile's loop."""
    preparer = Preparer()
    preparer.copy(loop, loop.operands)
    prepared = preparer.nodes[-1]
    nodes = [node for graph in subgraphs(prepared.params) for node in all_nodes(graph)]
    groups = estimate(lanes // tile)
    partials = (
        result for result, share in zip(loop.results, shares[len(loop.operands) :]) if share is PARTIAL
    )
    if groups * sum(estimate(result.type.nbytes) for result in partials) > _MOST_PARTIAL_BYTES:
        return
    crowd = -(-groups // target.compute_units)
    constants = prepared.operands[: loop_params(loop)["constants"]]
    largest = max((estimate(x.type.nbytes) for x in constants), default=0)
    items = _RESIDENT_ITEMS >> sum(largest >= nbytes for nbytes in _LARGE_CONSTANTS)
    whiles = [node for node in (loop, *all_nodes(loop_params(loop)["body"])) if node.primitive is WHILE]
    # The lanes of a tile all take as many steps as the slowest, and each step must select among them.
    slowest = math.prod(
        divergence(estimate(WHILE.params(x)["condition"].outputs[0].type.size)) for x in whiles[:2]
    )
    # With a while loop the kernel may pause, which takes two more and the plan's choice.
    overhead = 3 * LAUNCH + CHOICE if whiles else LAUNCH
    for size in _sizes(nodes, crowd, target):
        group = Group(target, size, max(min(crowd, items // size), 1))
        program = plan_stages(prepared, group)
        if not _is_interruptible(program, group, groups) or _stored_bytes(program) * groups > _MOST_BYTES:
            continue
        cycles = unit_cycles(steps_cycles(program.steps, group), group, groups) * slowest**2
        if exchanged_arrays(program.steps):
            cycles = _COOPERATION + cycles * _GRID_MARGIN
        yield Residence(overhead + cycles, prepared, group, lanes, tile, shares)


def _stored_bytes(program: Program) -> int:
    arrays = {x.whole for step in walk(program.steps) if isinstance(step, Stage) for x in step.writes}
    return sum(estimate(array.type.nbytes) for array in arrays if not array.is_external)


def _sizes(nodes: Sequence[Node], crowd: int, target: Target) -> list[int]:
    """Where a `crowd` of groups shares a compute unit, smaller ones fill it too."""
    work = max((points(node) for node in nodes), default=1)
    largest = min(max(power_of_two(work // 2), WARP), _LARGEST_GROUP, target.max_group_size)
    return powers_of_two(min(max(largest // (4 if crowd > 1 else 2), WARP), largest), largest)


def _is_interruptible(program: Program, group: Group, groups: int) -> bool:
    """A kernel can pause only between the steps of its outermost loop."""
    outermost = next(step for step in walk(program.steps) if isinstance(step, Loop))
    return unit_cycles(step_cycles(outermost, group), group, groups) <= LONGEST_LAUNCH


def add_group_loop(graph: Inliner, loop: Node, operands: Sequence[Value], verdict: Verdict) -> list[Value]:
    """A partial array gets an axis for the groups. It starts in the first, and ends as the sum of all."""
    assert verdict.residence is not None
    cycles, tiled, group, lanes, tile, shares = verdict.residence
    groups, body = lanes // tile, loop_params(loop)["body"]
    given, types = list(operands), [result.type for result in loop.results]
    runs: list[Dim | None] = []
    steps = [0] * len(given) + [x.type.ndim - row.type.ndim for x, row in zip(loop.results, body.outputs)]
    for place, (value, share, axis) in enumerate(zip((*operands, *loop.results), shares, steps)):
        shape = value.type.shape
        if isinstance(share, LaneAxis):
            runs.append(tile * share.stride * dims.product(shape[share.axis + 1 :]))
            continue
        runs.append(dims.product(shape[axis:]) if share else None)
        if share is PARTIAL and place < len(given):
            given[place] = graph.padded(graph.reshape(value, (1, *shape)), 0, 0, groups, 0)
        elif share is PARTIAL:
            types[place - len(given)] = value.type.with_shape((*shape[:axis], groups, *shape[axis:]))
    params: GroupLoopParams = {
        **loop_params(tiled),
        "loop": loop.primitive,
        "tile_types": tuple(operand.type for operand in tiled.operands),
        "types": tuple(types),
        "runs": tuple(runs),
        "groups": groups,
        "group_size": group.size,
        "resident_groups": group.resident,
        "seconds": cycles / _CYCLES_IN_A_MICROSECOND / 1e6,
        "reason": verdict.reason,
    }
    results = zip(graph.add(GROUP_LOOP, given, params), shares[len(given) :], steps[len(given) :])
    return [
        graph.emit(array_ops.REDUCE, result, op=scalar.ADD, axes=(axis,)) if share is PARTIAL else result
        for result, share, axis in results
    ]
