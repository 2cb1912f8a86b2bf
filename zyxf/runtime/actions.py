"""The steps of a plan as functions that queue them on a device."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from zyxf.graph import dims, dtypes
from zyxf.lower import plan
from zyxf.runtime.driver import DriverDevice, Launcher, Place

# The named sizes, and the counters of the loops that are running.
Sizes = dict[str, int]
# Takes the handle of every slot.
Action = Callable[[list[Any], Sizes], None]


def run_all(actions: Sequence[Action], handles: list[Any], sizes: Sizes) -> None:
    for action in actions:
        action(handles, sizes)


def _place(region: plan.Region, handles: list[Any], sizes: Sizes) -> Place:
    return handles[region.slot], dims.resolve(region.offset, sizes)


class Binder:
    """Works out once, for given sizes, all that does not change from run to run."""

    def __init__(self, device: DriverDevice, launchers: Mapping[str, Launcher]) -> None:
        self.device = device
        self.launchers = launchers

    def bind(self, steps: Sequence[plan.Step], sizes: Mapping[str, int]) -> list[Action]:
        return [action for step in steps if (action := self._action(step, sizes)) is not None]

    def _action(self, step: plan.Step, sizes: Mapping[str, int]) -> Action | None:
        if isinstance(step, plan.Launch):
            return self._launch(step, sizes)
        if isinstance(step, plan.Copy):
            return self._copy(step, dims.resolve(step.source.nbytes, sizes))
        if isinstance(step, plan.CallHost):
            return self._call_host(step)
        bodies = [self.bind(body, sizes) for body in step.bodies]
        if isinstance(step, plan.Repeat):
            return self._repeat(step.counter, dims.resolve(step.count, sizes), *bodies)
        if isinstance(step, plan.RepeatWhile):
            return self._repeat_while(plan.HostArray(step.going, (), dtypes.BOOL), *bodies)
        index = plan.HostArray(step.index, (), dtypes.INT32)
        return lambda handles, sizes: run_all(bodies[self._fetch(index, handles, sizes)], handles, sizes)

    def _launch(self, step: plan.Launch, sizes: Mapping[str, int]) -> Action | None:
        launch, groups, slots = self.launchers[step.kernel.name], dims.resolve(step.groups, sizes), step.slots
        if groups == 0:
            return None
        if all(isinstance(size, int) or size in sizes for size in step.sizes):
            known = [size if isinstance(size, int) else sizes[size] for size in step.sizes]
            return lambda handles, sizes: launch(groups, [handles[slot] for slot in slots], known)
        return lambda handles, sizes: launch(
            groups,
            [handles[slot] for slot in slots],
            [n if isinstance(n, int) else sizes[n] for n in step.sizes],
        )

    def _copy(self, step: plan.Copy, nbytes: int) -> Action | None:
        def copy(handles: list[Any], sizes: Sizes) -> None:
            self.device.copy(
                _place(step.source, handles, sizes), _place(step.destination, handles, sizes), nbytes
            )

        return copy if nbytes else None

    def _repeat(self, counter: str, count: int, body: list[Action]) -> Action:
        def repeat(handles: list[Any], sizes: Sizes) -> None:
            for step in range(1, count + 1):
                sizes[counter] = step
                run_all(body, handles, sizes)

        return repeat

    def _repeat_while(self, going: plan.HostArray, test: list[Action], body: list[Action]) -> Action:
        def repeat(handles: list[Any], sizes: Sizes) -> None:
            run_all(test, handles, sizes)
            while self._fetch(going, handles, sizes):
                run_all(body + test, handles, sizes)

        return repeat

    def _fetch(self, array: plan.HostArray, handles: list[Any], sizes: Sizes) -> np.ndarray:
        contents = np.empty(dims.resolve_within(array.shape, sizes), array.dtype)
        if contents.size:
            self.device.fetch(_place(array.region, handles, sizes), contents.reshape(-1).view(np.uint8))
        return contents

    def _call_host(self, step: plan.CallHost) -> Action:
        def call(handles: list[Any], sizes: Sizes) -> None:
            results = step.function(*(self._fetch(argument, handles, sizes) for argument in step.arguments))
            for contents, (region, _, dtype) in zip(results, step.results, strict=True):
                if contents.size:
                    raw = np.ascontiguousarray(contents, dtype).reshape(-1).view(np.uint8)
                    self.device.send(raw, _place(region, handles, sizes))

        return call
