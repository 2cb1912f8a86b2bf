"""The cost model that picks a loop's level, and a group-level loop's tile and group."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from zyxf.graph import array_ops, dims
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.control import WHILE, loop_params
from zyxf.graph.dims import Dim, Shape, estimate
from zyxf.graph.nodes import Node, Value, all_nodes, subgraphs
from zyxf.lower.analysis.instances import DoesNotFit
from zyxf.lower.analysis.primitives import GROUP_LOOP, Deal, GroupLoopParams
from zyxf.lower.analysis.remat_cost import is_inlinable
from zyxf.lower.analysis.splitting import power_of_two, powers_of_two
from zyxf.lower.choices import trips_of
from zyxf.lower.loops.groups.dividing import Division, lane_shares, rewritten, tiled_loop
from zyxf.lower.loops.groups.lanes import LaneAxis
from zyxf.lower.loops.groups.launching import CHOICE, LAUNCH, Launching, divergence, points, work_item_cycles
from zyxf.lower.loops.groups.lifetimes import peak_bytes
from zyxf.lower.loops.groups.preparing import Expander, Preparer, Unjoiner, obstacle
from zyxf.lower.loops.groups.program import Loop, Program, exchanged_arrays, walk
from zyxf.lower.loops.groups.staging import plan_stages
from zyxf.lower.loops.groups.teams import WARP, Group
from zyxf.lower.loops.groups.tiling import PARTIAL, Shares
from zyxf.lower.loops.groups.timing import LONGEST_LAUNCH, step_cycles, steps_cycles, unit_cycles
from zyxf.lower.rewrite.inlining import Inliner
from zyxf.lower.target import Target

_MOST_GRIDS, _MOST_NODES = 2, 20_000
# A kernel's scratch memory and sizes.
_OTHER_ARGUMENTS = 16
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
# A crew's groups each keep at most this much of its constants.
_KEPT_BYTES = 2**17
# A cooperative launch starts late, and the estimate of its exchanges is the least sure.
_COOPERATION, _GRID_MARGIN = 40_000, 1.3
_CYCLES_IN_A_MICROSECOND = 1700
_SPILLING = 2
# A work-item keeps its loop if a step takes fewer cycles than this, or if groups are not this much quicker.
_QUICK_STEP, _WORK_ITEM_MARGIN = 1000, 2


class Residence(NamedTuple):
    """One way for groups to run a loop."""

    cycles: float
    # The loop of one tile.
    loop: Node
    group: Group
    # None for one group. A second divides each tile of the first among a crew.
    divisions: Sequence[Division]


class Verdict(NamedTuple):
    # None if the plan should run the steps.
    residence: Residence | None
    reason: str


def choose_level(loop: Node, target: Target) -> Verdict:
    """Between groups and launches."""
    if not target.is_gpu:
        return Verdict(None, "")
    memo = loop_params(loop)["body"].derived
    key = ("level", target, *loop.params.items())
    if key not in memo:
        memo[key] = _judged(loop, target)
    return memo[key]


def is_better_in_groups(loop: Node, instances: Dim, target: Target) -> bool:
    """For a loop whose `instances` one work-item each could run. Few of them leave most of a GPU idle."""
    if not target.is_gpu or not isinstance(instances, int) or instances > WARP * target.compute_units:
        return False
    alone = work_item_cycles(loop, instances, target)
    residence = choose_level(loop, target).residence if alone > _QUICK_STEP * trips_of(loop) else None
    return residence is not None and _WORK_ITEM_MARGIN * residence.cycles < alone


def _judged(loop: Node, target: Target) -> Verdict:
    graphs = [Inliner().rebuild(graph) for graph in subgraphs(loop.params)]
    nodes = [loop, *(node for graph in graphs for node in all_nodes(graph))]
    if reason := next(filter(None, map(obstacle, nodes)), None):
        return Verdict(None, f"a group cannot run {reason}")
    arguments = 3 * len(loop.results) + len(loop.operands) + _OTHER_ARGUMENTS
    if len(nodes) > _MOST_NODES or 8 * arguments > target.argument_bytes:
        return Verdict(None, "it is too large for one kernel")
    products = sum(points(node) for node in nodes if node.primitive is array_ops.MATMUL)
    if products > _MOST_PRODUCTS * target.compute_units:
        return Verdict(None, "its matmuls take far longer than their launches")
    best = min(_residences(rewritten(loop, Expander), target), key=lambda each: each.cycles, default=None)
    if best is None:
        return Verdict(None, "a step does not suit a group")

    def in_groups(inner: Node) -> float:
        """Alone, an inner loop may find lanes that this one lacks."""
        residence = choose_level(inner, target).residence if _groups(best.divisions) == 1 else None
        return residence.cycles if residence else math.inf

    launched = Launching(target, in_groups).loop(loop, graphs)
    scale = trips_of(loop) * _CYCLES_IN_A_MICROSECOND
    tiles = " by ".join(f"{each.tile} of its {each.lanes}" for each in best.divisions)
    place = "one group" if _groups(best.divisions) == 1 else f"groups of {tiles} lanes"
    resident = f"{best.cycles / scale:.1f} us in {place}"
    reason = f"a step would take about {resident}, and {launched / scale:.1f} us in launches"
    return Verdict(best if best.cycles < launched else None, reason)


def _groups(divisions: Sequence[Division]) -> Dim:
    return dims.product(each.parts for each in divisions)


def _residences(loop: Node, target: Target) -> Iterator[Residence]:
    """Independent lanes go to separate groups. Otherwise one group has all, or groups exchange values."""
    if shares := next(lane_shares(loop, may_exchange=False), None):
        for tile in _tiles(shares, target):
            with contextlib.suppress(DoesNotFit):
                yield from _shaped(*tiled_loop(loop, shares, tile), target)
        if target.has_cooperative_launch:
            yield from _in_crews(loop, shares, target)
        return
    with contextlib.suppress(DoesNotFit):
        yield from _shaped(loop, (), target)
    # A step that is one elementwise kernel, as a stencil's is, launches sooner than groups could meet.
    is_map = loop.primitive is not WHILE and all(
        is_inlinable(node.primitive) for node in loop_params(loop)["body"].nodes
    )
    if target.has_cooperative_launch and not is_map:
        loop = rewritten(loop, Unjoiner)
        for shares in itertools.islice(lane_shares(loop, may_exchange=True), _MOST_GRIDS):
            for tile in _tiles(shares, target):
                with contextlib.suppress(DoesNotFit):
                    yield from _shaped(*tiled_loop(loop, shares, tile), target)


def _in_crews(loop: Node, shares: Shares, target: Target) -> Iterator[Residence]:
    """Where lanes share more constants than a group can keep, each tile gets a crew that divides them."""
    constants = loop.operands[: loop_params(loop)["constants"]]
    shared = sum(estimate(x.type.nbytes) for x in constants if shares.of[x] is None)
    if shared <= _KEPT_BYTES or not isinstance(lanes := shares.count, int):
        return
    least = power_of_two(-(-shared // _KEPT_BYTES))
    for members in sorted(
        {min(least * more, power_of_two(target.compute_units + 1) // 2) for more in (1, 2, 4)}
    ):
        tile = next(
            x for x in range(-(-lanes // (target.compute_units // members)), lanes + 1) if lanes % x == 0
        )
        with contextlib.suppress(DoesNotFit):
            part, outer = tiled_loop(loop, shares, tile)
            part = rewritten(part, Unjoiner)
            divisible = lane_shares(part, True, members)
            if inner := next((x for x in divisible if _divides_constants(part, x)), None):
                own, divisions = tiled_loop(part, inner, dims.fixed(inner.count) // members, outer)
                if not any(PARTIAL in each.shares for each in divisions):
                    yield from _shaped(own, divisions, target)


def _divides_constants(loop: Node, shares: Shares) -> bool:
    largest = max(loop.operands[: loop_params(loop)["constants"]], key=lambda x: estimate(x.type.nbytes))
    return isinstance(shares.count, int) and shares.of[largest] is not None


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


def _shaped(loop: Node, divisions: Sequence[Division], target: Target) -> Iterator[Residence]:
    """With each size of group that may suit a tile's loop."""
    preparer = Preparer(target)
    preparer.copy(loop, loop.operands)
    prepared = preparer.nodes[-1]
    nodes = [node for graph in subgraphs(prepared.params) for node in all_nodes(graph)]
    groups = estimate(_groups(divisions))
    shares = divisions[0].shares[len(loop.operands) :] if divisions else ()
    partials = (result for result, share in zip(loop.results, shares) if share is PARTIAL)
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
        peak = peak_bytes(program.steps)
        if not _is_interruptible(program, group, groups) or peak * groups > _MOST_BYTES:
            continue
        cycles = unit_cycles(steps_cycles(program.steps, group), group, groups) * slowest**2
        # What does not fit on the chip is slower.
        cycles *= 1 + _SPILLING * max(peak - group.local_bytes, 0) / max(peak, 1)
        if exchanged_arrays(program.steps):
            cycles = _COOPERATION + cycles * _GRID_MARGIN
        yield Residence(overhead + cycles, prepared, group, divisions)


def _sizes(nodes: Sequence[Node], crowd: int, target: Target) -> list[int]:
    """Where a `crowd` of groups shares a compute unit, smaller ones fill it too."""
    work = max((points(node) for node in nodes), default=1)
    largest = min(max(power_of_two(work // 2), WARP), _LARGEST_GROUP, target.max_group_size)
    return powers_of_two(min(max(largest // (4 if crowd > 1 else 2), WARP), largest), largest)


def _is_interruptible(program: Program, group: Group, groups: int) -> bool:
    """A kernel can pause only between the steps of its outermost loop."""
    outermost = next(step for step in walk(program.steps) if isinstance(step, Loop))
    return unit_cycles(step_cycles(outermost, group), group, groups) <= LONGEST_LAUNCH


def _deal(division: Division, shapes: list[Shape], steps: Sequence[int]) -> Deal:
    """It leaves in `shapes` those of one part."""
    runs: list[Dim | None] = []
    for place, (shape, share, axis) in enumerate(zip(shapes, division.shares, steps)):
        if isinstance(share, LaneAxis):
            runs.append(division.run(share, shape))
            shapes[place] = (
                *shape[: share.axis],
                shape[share.axis] // division.parts,
                *shape[share.axis + 1 :],
            )
        else:
            runs.append(dims.product(shape[axis:]) if share else None)
    return Deal(division.parts, tuple(runs))


def add_group_loop(graph: Inliner, loop: Node, operands: Sequence[Value], verdict: Verdict) -> list[Value]:
    """A partial array gets an axis for the groups. It starts in the first, and ends as the sum of all."""
    assert verdict.residence is not None
    cycles, tiled, group, divisions = verdict.residence
    groups, body = _groups(divisions), loop_params(loop)["body"]
    given, types = list(operands), [result.type for result in loop.results]
    steps = [0] * len(given) + [x.type.ndim - row.type.ndim for x, row in zip(loop.results, body.outputs)]
    shapes = [value.type.shape for value in (*operands, *loop.results)]
    partial = [at for each in divisions for at, share in enumerate(each.shares) if share is PARTIAL]
    for place in partial:
        shape, axis, result = shapes[place], steps[place], place - len(given)
        if result < 0:
            given[place] = graph.padded(graph.reshape(given[place], (1, *shape)), 0, 0, groups, 0)
        else:
            types[result] = types[result].with_shape((*shape[:axis], groups, *shape[axis:]))
    params: GroupLoopParams = {
        **loop_params(tiled),
        "loop": loop.primitive,
        "tile_types": tuple(operand.type for operand in tiled.operands),
        "types": tuple(types),
        "deals": tuple(_deal(division, shapes, steps) for division in divisions),
        "groups": groups,
        "group_size": group.size,
        "resident_groups": group.resident,
        "seconds": cycles / _CYCLES_IN_A_MICROSECOND / 1e6,
        "reason": verdict.reason,
    }
    return [
        graph.emit(array_ops.REDUCE, result, op=scalar.ADD, axes=(steps[place],))
        if place in partial
        else result
        for place, result in enumerate(graph.add(GROUP_LOOP, given, params), len(given))
    ]
