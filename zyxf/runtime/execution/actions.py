"""The steps of a plan as functions that queue them on a device."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from zyxf.graph import dims, dtypes
from zyxf.lower.plan.steps import (
    CallHost,
    Copy,
    FinishCollective,
    HostArray,
    Launch,
    Region,
    Repeat,
    RepeatWhile,
    StartCollective,
    Step,
)
from zyxf.runtime.driver.device import DriverDevice, Place
from zyxf.runtime.execution import collectives
from zyxf.runtime.execution.blocks import BlockLayout
from zyxf.runtime.execution.pacing import Pace
from zyxf.runtime.interface.commands import Launcher
from zyxf.runtime.process import daemons
from zyxf.runtime.process.communicator import running

# The named sizes, and the counters of the loops that are running.
Sizes = dict[str, int]
# Takes a run's handles, in the order of its `BlockLayout`.
Action = Callable[[list[Any], Sizes], None]


def run_all(actions: Sequence[Action], handles: list[Any], sizes: Sizes) -> None:
    for action in actions:
        action(handles, sizes)


class Binder:
    """Works out once, for given sizes, all that does not change from run to run."""

    def __init__(
        self, device: DriverDevice, launchers: Mapping[str, Launcher], layout: BlockLayout, sizes: Sizes
    ) -> None:
        # By the `id` of a scan's step. A later binding at these sizes takes over what the first has learnt.
        self.paces: dict[int, Pace] = defaultdict(Pace)
        self.device = device
        self.launchers = launchers
        self.layout = layout
        self.sizes = sizes

    def bind_plan(self, steps: Sequence[Step]) -> list[Action]:
        """The actions of a whole run."""
        return self.bind(steps)

    def bind(self, steps: Sequence[Step]) -> list[Action]:
        return [action for step in steps if (action := self._action(step)) is not None]

    def launcher_of(self, step: Launch) -> Launcher:
        return self.launchers[step.kernel.name]

    def copier_of(self, step: Copy) -> Callable[[Place, Place, int], None]:
        return self.device.copy

    def _action(self, step: Step) -> Action | None:
        if isinstance(step, Launch):
            return self._launch(step)
        if isinstance(step, Copy):
            return self._copy(step, dims.resolve(step.source.nbytes, self.sizes))
        if isinstance(step, CallHost):
            return self._call_host(step)
        if isinstance(step, StartCollective):
            return collectives.start_action(step, self.device, self._placer(step.bucket), self.sizes)
        if isinstance(step, FinishCollective):
            return collectives.finish_action(step, self.device)
        bodies = [self.bind(body) for body in step.bodies]
        if isinstance(step, Repeat):
            return self._repeat(
                step.counter, dims.resolve(step.count, self.sizes), self.paces[id(step)], *bodies
            )
        if isinstance(step, RepeatWhile):
            return self._repeat_while(HostArray(step.going, (), dtypes.BOOL), *bodies)
        index = self._fetcher(HostArray(step.index, (), dtypes.INT32))
        return lambda handles, sizes: run_all(bodies[index(handles, sizes)], handles, sizes)

    def _launch(self, step: Launch) -> Action | None:
        launch, groups = self.launcher_of(step), dims.resolve(step.groups, self.sizes)
        if groups == 0:
            return None
        positions = [self.layout.handle_position(slot) for slot in step.slots]
        if all(isinstance(size, int) or size in self.sizes for size in step.sizes):
            known = [size if isinstance(size, int) else self.sizes[size] for size in step.sizes]
            return lambda handles, sizes: launch(groups, [handles[at] for at in positions], known)
        return lambda handles, sizes: launch(
            groups,
            [handles[at] for at in positions],
            [n if isinstance(n, int) else sizes[n] for n in step.sizes],
        )

    def _copy(self, step: Copy, nbytes: int) -> Action | None:
        source, destination = self._placer(step.source), self._placer(step.destination)
        copier = self.copier_of(step)

        def copy(handles: list[Any], sizes: Sizes) -> None:
            copier(source(handles, sizes), destination(handles, sizes), nbytes)

        return copy if nbytes else None

    def _repeat(self, counter: str, count: int, pace: Pace, body: list[Action]) -> Action:
        def repeat(handles: list[Any], sizes: Sizes) -> None:
            done = 0
            while done < count:
                start, steps = time.perf_counter(), min(pace.steps, count - done)
                for step in range(done + 1, done + steps + 1):
                    daemons.stop_if_exiting()
                    sizes[counter] = step
                    for action in body:
                        action(handles, sizes)
                done += steps
                if pace.steps < count:
                    self.device.drain()
                    pace.note(steps, time.perf_counter() - start)

        return repeat

    def _repeat_while(self, going: HostArray, test: list[Action], body: list[Action]) -> Action:
        is_going = self._fetcher(going)

        def repeat(handles: list[Any], sizes: Sizes) -> None:
            run_all(test, handles, sizes)
            while is_going(handles, sizes):
                daemons.stop_if_exiting()
                run_all(body + test, handles, sizes)

        return repeat

    def _placer(self, region: Region) -> Callable[[list[Any], Sizes], Place]:
        position = self.layout.handle_position(region.slot)
        return lambda handles, sizes: (handles[position], dims.resolve(region.offset, sizes))

    def _fetcher(self, array: HostArray) -> Callable[[list[Any], Sizes], np.ndarray]:
        place = self._placer(array.region)

        def fetch(handles: list[Any], sizes: Sizes) -> np.ndarray:
            contents = np.empty(dims.resolve_within(array.shape, sizes), array.dtype)
            if contents.size:
                self.device.fetch(place(handles, sizes), contents.reshape(-1).view(np.uint8))
                self.device.stopper.check()
            return contents

        return fetch

    def _call_host(self, step: CallHost) -> Action:
        arguments = [self._fetcher(argument) for argument in step.arguments]
        destinations = [(self._placer(region), dtype) for region, _, dtype in step.results]
        shapes = [dims.resolve_within(result.shape, self.sizes) for result in step.results]

        def call(handles: list[Any], sizes: Sizes) -> None:
            work = partial(step.function, *(fetch(handles, sizes) for fetch in arguments), shapes=shapes)
            others = running.communicator
            results = others.call_back(work, self.device) if others else self.device.while_unlocked(work)
            for contents, (place, dtype) in zip(results, destinations, strict=True):
                if contents.size:
                    raw = np.ascontiguousarray(contents, dtype).reshape(-1).view(np.uint8)
                    self.device.send(raw, place(handles, sizes))

        return call
