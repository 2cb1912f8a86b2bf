"""How a group's work-items share a stage, and how long that takes."""

from collections.abc import Sequence
from typing import NamedTuple

from zyxf.graph import dims
from zyxf.lower.analysis.splitting import powers_of_two
from zyxf.lower.loops.groups.program import Array, Effort, Fold, Stage
from zyxf.lower.target import Target

WARP = 32
# A work-item sums so many results at once, which share their loads, and takes so many neighbouring terms.
_MOST_ABREAST, _RUN = 8, 4
# It adds no more terms than this in turn, if a team could take some.
_CHAIN = 256
# In cycles. A compute unit issues this many warps' instructions in each, and one warp's load.
_SCHEDULERS, _DEPENDENT, _INDEPENDENT = 4, 4, 2
STAGE_CYCLES, _SHUFFLE, BARRIER_CYCLES = 40, 25, 30
# An array that does not fit on the chip is this far away, and comes at this many bytes a cycle.
_FAR_CYCLES, _FAR_BYTES = 300, 32
# In a smaller array, it hardly matters whether neighbours read neighbours.
_LARGE = 4096
# NVIDIA's compute unit has these registers, a work-item at most these, and its other work needs these.
_UNIT_REGISTERS, _ITEM_REGISTERS, _WORKING_REGISTERS = 2**16, 255, 48
_OTHERS_SPARE = 16


class Group(NamedTuple):
    target: Target
    size: int
    # How many share a compute unit at once.
    resident: int

    @property
    def local_bytes(self) -> int:
        target = self.target
        if target.dialect == "cuda":
            return max(target.local_memory_bytes, target.dynamic_local_bytes) // self.resident - 1024
        return target.local_memory_bytes // (1 if target.has_ptx else min(self.resident, 2)) - 1024

    @property
    def spare_registers(self) -> int:
        """Those in which a work-item may keep constants."""
        registers = min(_UNIT_REGISTERS // (self.size * self.resident), _ITEM_REGISTERS)
        return max(registers - _WORKING_REGISTERS, 0) if self.target.has_ptx else _OTHERS_SPARE

    @property
    def has_shuffles(self) -> bool:
        return self.target.has_ptx and self.target.warp_size == WARP


class Cycles(NamedTuple):
    """A group waits for the `latency`, and leaves its compute unit free for others but for `busy`."""

    latency: float = 0
    busy: float = 0

    def plus(self, other: "Cycles", times: float = 1) -> "Cycles":
        return Cycles(self.latency + other.latency * times, self.busy + other.busy * times)


class Sharing(NamedTuple):
    """Each of `slots` teams takes a stage's elements `slots` apart: `abreast` at once, in `passes`."""

    team: int
    slots: int
    abreast: int
    passes: int

    @property
    def items(self) -> int:
        """In whole warps."""
        return -(-self.slots * self.team // WARP) * WARP


def _loaded(fold: Fold, shared: Sharing, group: Group) -> list[Array]:
    """The large constants that a fold is likely to load at every step, for want of registers.

    A matrix is often multiplied both ways round. If only one fits, it is that which memory serves worse.
    """
    room = group.spare_registers // (1 if fold.along_rows else 2) if shared.passes == 1 else 0
    constants = [x for x in fold.effort.loads if x.is_external and not x.is_exchanged and x.size >= _LARGE]
    return [
        x
        for x in constants
        if x.size * max(x.type.dtype.itemsize // 4, 1) > room * shared.slots * shared.team
    ]


def run_length(fold: Fold, shared: Sharing, group: Group) -> int:
    """The neighbouring terms that a member takes, so that it can load them as a vector."""
    # Parts that lay a run apart would read the same banks of a matrix.
    conflicts = fold.parts > 1 and not fold.along_rows and _loaded(fold, shared, group)
    return _RUN if fold.terms >= 4 * _RUN * shared.team * fold.parts and not conflicts else 1


def sharing(size: int, folds: Sequence[Fold], team: int, group: Group) -> Sharing:
    slots = min(group.size // team, size)
    if folds and folds[0].parts == 1:
        # With whole rows of results, a work-item's are all in one column, and share a matrix's column.
        shape = [dims.fixed(dim) for dim in folds[0].value.type.shape if dim != 1] or [1]
        slots -= slots % shape[-1] if shape[-1] <= slots else 0
    turns = -(-size // slots)
    passes = -(-turns // _MOST_ABREAST)
    return Sharing(team, slots, -(-turns // passes), passes)


def _is_far(array: Array, group: Group) -> bool:
    nbytes = dims.estimate(array.whole.type.nbytes)
    if array.is_external and not array.is_exchanged:
        # Registers and the cache hold about as much as local memory could.
        return nbytes > max(group.local_bytes, 2**17 * group.target.has_ptx)
    return array.whole.is_external or nbytes > group.local_bytes // 2


def effort_cycles(effort: Effort, times: float, items: int, group: Group, gap: int = _DEPENDENT) -> Cycles:
    """For `items` work-items that each make this effort so many `times`."""
    warps, far = -(-items // WARP), [array for array in effort.loads if _is_far(array, group)]
    far_bytes = sum(min(times * items, 4 * x.size) * x.type.dtype.itemsize for x in far)
    issued = (effort.instructions + len(effort.loads)) * times
    busy = max(issued * warps / _SCHEDULERS, len(effort.loads) * times * warps, far_bytes / _FAR_BYTES)
    waits = _FAR_CYCLES * -(-times // _MOST_ABREAST) if far else 0
    return Cycles(max(issued * gap + waits, busy), busy)


def _fold_cycles(fold: Fold, shared: Sharing, group: Group, items: int) -> Cycles:
    turns, rounds = shared.abreast * shared.passes, shared.team.bit_length() - 1
    steps = -(-fold.terms // (shared.team * fold.parts))
    loaded, run = _loaded(fold, shared, group), run_length(fold, shared, group)
    others = [x for x in fold.effort.loads if not x.is_external or x.is_exchanged or x.size < _LARGE]
    summing = effort_cycles(
        Effort(fold.effort.instructions, tuple(loaded)), turns * steps, items, group, _INDEPENDENT
    )
    summing = summing.plus(
        effort_cycles(Effort(0, tuple(others)), turns * steps / run, items, group, _INDEPENDENT)
    )
    if fold.along_rows and any(dims.estimate(x.type.nbytes) > group.local_bytes for x in loaded):
        # In device memory, each team's load is a request of its own.
        requests = turns * steps * items / shared.team
        summing = Cycles(max(summing.latency, requests), max(summing.busy, requests))
    shuffles = turns * rounds * items / WARP
    return summing.plus(Cycles(max(_SHUFFLE * rounds * shared.passes, shuffles), shuffles))


def stage_cycles(stage: Stage, group: Group) -> Cycles:
    shared = sharing(stage.size, stage.folds, stage.team, group)
    items = group.size if stage.size == 1 else shared.items
    effort = stage.effort._replace(instructions=stage.effort.instructions + len(stage.stores))
    total = effort_cycles(effort, shared.abreast * shared.passes, items, group)
    for fold in stage.folds:
        total = total.plus(_fold_cycles(fold, shared, group, items))
    return total.plus(Cycles(STAGE_CYCLES if stage.size > 1 or stage.effort.loads else 0))


def _teams(folds: Sequence[Fold], group: Group) -> list[int]:
    """A team combines its totals by shuffles, which in OpenCL move 4 bytes."""
    fit = group.target.dialect == "cuda" or all(fold.value.type.dtype.itemsize == 4 for fold in folds)
    if not (group.has_shuffles and fit):
        return [1]
    strided = [fold for fold in folds if any(array.size >= _LARGE for array in fold.effort.loads)]
    return [1] if any(not fold.along_rows for fold in strided) else powers_of_two(1, WARP)


def best_team(size: int, folds: Sequence[Fold], group: Group) -> tuple[float, int]:
    """With the cycles that it takes."""

    def cycles(team: int) -> float:
        shared = sharing(size, folds, team, group)
        items = group.size if size == 1 else shared.items
        own = [_fold_cycles(fold, shared, group, items) for fold in folds]
        return sum(max(each.latency, each.busy * group.resident) for each in own)

    return min((cycles(team), team) for team in _teams(folds, group))


def best_parts(fold: Fold, group: Group) -> int:
    """A fold with few results is cut into parts, so that the whole group works on it."""
    size, largest = dims.fixed(fold.value.type.size), _teams([fold], group)[-1]
    fewest = -(-fold.terms // (_CHAIN * _RUN * largest))
    most = min(group.size // size, fold.terms // 2)
    options = {fewest, *(parts for parts in (most, *powers_of_two(2, most)) if parts > fewest)}

    def cycles(parts: int) -> float:
        own, _ = best_team(size * parts, [fold._replace(parts=parts)], group)
        if parts == 1:
            return own
        totals = fold._replace(terms=parts, effort=Effort(2))
        return own + best_team(size, [totals], group)[0] + STAGE_CYCLES + BARRIER_CYCLES

    return min(sorted(options), key=cycles)
