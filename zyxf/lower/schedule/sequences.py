"""On a CPU, merges each run of small steps into one launch, with the loops and branches among them.

It works on a finished plan, so it changes no result.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence

from zyxf.graph import dims
from zyxf.lower.observer import Observer
from zyxf.lower.plan.steps import (
    STOP_FLAG,
    UNUSED,
    Copy,
    Launch,
    Nested,
    Plan,
    Repeat,
    RepeatWhile,
    Slot,
    Step,
    walk_steps,
)
from zyxf.lower.schedule.sequence_kernel import Packed, is_parallel, write_sequence
from zyxf.lower.target import Target

_LARGEST_COPY = 2**17
# A longer run is cut, since the compiler's time grows faster than a kernel's length. In a loop, more pays.
_MOST_STEPS, _MOST_IN_A_LOOP = 64, 1024
# The vector instructions that one core does in the time of a launch on several, and of a wait for the host.
_LAUNCH_WORK, _WAIT_WORK = 2**15, 2**16
# A scan of fewer steps does not count as a loop.
_FEW_STEPS = 16
_ALIGNMENT = 128


def merge_small_steps(plan: Plan, target: Target, observer: Observer) -> Plan:
    merger = _Merger(plan, target, observer)
    steps = tuple(merger.merged(plan.steps, is_in_loop=False))
    used = {slot for step in walk_steps(steps) for slot in step.slots}
    added = Slot("arena", len(plan.arenas), 0, merger.packed_bytes), STOP_FLAG
    slots = (*plan.slots, *(own if at in used else UNUSED for at, own in enumerate(added, len(plan.slots))))
    arenas = (*plan.arenas, merger.packed_bytes) if merger.packed_bytes else plan.arenas
    return dataclasses.replace(plan, steps=steps, slots=slots, arenas=arenas)


def _repeats(step: Step) -> bool:
    return isinstance(step, RepeatWhile) or (
        isinstance(step, Repeat) and dims.estimate(step.count) >= _FEW_STEPS
    )


class _Merger:
    def __init__(self, plan: Plan, target: Target, observer: Observer) -> None:
        self._target, self._observer = target, observer
        self._slots = (*plan.slots, Slot("arena", len(plan.arenas), 0, 0), STOP_FLAG)
        self.packed_bytes = 0

    def merged(self, steps: Sequence[Step], is_in_loop: bool) -> Iterator[Step]:
        run: list[Step] = []
        most = _MOST_IN_A_LOOP if is_in_loop else _MOST_STEPS
        for step in steps:
            is_small = self._is_small(step)
            joins = is_small and self._fits([step], most)
            if not (joins and self._fits([*run, step], most)):
                yield from self._as_one(run)
                run = []
            if joins:
                run.append(step)
            elif not isinstance(step, Nested):
                yield step
            elif self._runs_on_cores(step) or (
                is_small and _repeats(step) and self._fits([step], _MOST_IN_A_LOOP)
            ):
                yield from self._as_one([step])
            else:
                bodies = tuple(tuple(self.merged(body, is_in_loop or _repeats(step))) for body in step.bodies)
                yield dataclasses.replace(step, bodies=bodies)
        yield from self._as_one(run)

    def _is_small(self, step: Step) -> bool:
        if isinstance(step, Launch):
            return step.groups == 1 and step.kernel.has_item_function
        if isinstance(step, Copy):
            return dims.provably_le(step.source.nbytes, _LARGEST_COPY)
        if not isinstance(step, Nested) or is_parallel([step]):
            return False
        inner = [each for body in step.bodies for each in body]
        shared = [each for each in inner if isinstance(each, Launch) and not self._is_small(each)]
        if not all(isinstance(each, Launch) or self._is_small(each) for each in inner):
            return False
        if not all(
            each.work and isinstance(each.groups, int) and each.kernel.has_item_function for each in shared
        ):
            return False
        # Sharing those among the cores would bring the launches and the waits of this loop back to the host.
        waits = sum(isinstance(each, Nested) and not isinstance(each, Repeat) for each in (step, *inner))
        overhead = 2 * len(shared) * _LAUNCH_WORK + waits * _WAIT_WORK
        alone = sum(each.work for each in shared) / self._target.vector_width
        return alone * (1 - 1 / self._target.compute_units) <= overhead

    def _runs_on_cores(self, step: Step) -> bool:
        launches = (each for each in walk_steps([step]) if isinstance(each, Launch))
        return (
            is_parallel([step])
            and all(each.kernel.has_item_function for each in launches)
            and self._offsets([step]) is not None
        )

    def _fits(self, steps: Sequence[Step], most: int) -> bool:
        return sum(1 for _ in walk_steps(steps)) <= most and self._offsets(steps) is not None

    def _offsets(self, steps: Sequence[Step]) -> Mapping[int, int] | None:
        """Where to pack the temporaries of loops and branches, if a kernel could not take every buffer, or if
        each core needs its own."""
        used = {slot for step in walk_steps(steps) for slot in step.slots}
        if len({self._slots[slot][:3] for slot in used}) <= self._target.max_buffers and not is_parallel(
            steps
        ):
            return {}
        outer = {self._slots[slot][:3] for step in steps for slot in step.slots}
        outer.add(STOP_FLAG[:3])
        inner = (slot for slot in used if self._slots[slot][:3] not in outer)
        packed = sorted(slot for slot in inner if isinstance(self._slots[slot].nbytes, int))
        if len({self._slots[slot][:3] for slot in used.difference(packed)}) >= self._target.max_buffers:
            return None
        # Those that shared memory still do.
        sizes: dict[tuple[object, ...], int] = {}
        for slot in map(self._slots.__getitem__, packed):
            sizes[slot[:3]] = max(sizes.get(slot[:3], 0), dims.fixed(dims.round_up(slot.nbytes, _ALIGNMENT)))
        starts = dict(zip(sizes, itertools.accumulate(sizes.values(), initial=0)))
        return {slot: starts[self._slots[slot][:3]] for slot in packed}

    def _as_one(self, run: list[Step]) -> Sequence[Step]:
        has_kernels = any(isinstance(step, Launch) for step in walk_steps(run))
        if len(run) == 1 and isinstance(run[0], Launch) if has_kernels else len(run) <= _FEW_STEPS:
            return run
        offsets = self._offsets(run) or {}
        ends = (start + dims.fixed(self._slots[slot].nbytes) for slot, start in offsets.items())
        nbytes = dims.fixed(dims.round_up(max([*ends, int(bool(offsets))]), _ALIGNMENT))
        launch = write_sequence(run, self._slots, Packed(len(self._slots) - 2, offsets, nbytes), self._target)
        self.packed_bytes = max(self.packed_bytes, nbytes * dims.fixed(launch.groups))
        self._observer.merged(run, launch)
        return [launch]
