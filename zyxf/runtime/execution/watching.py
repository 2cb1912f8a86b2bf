"""Binds a plan so that its launches and copies are logged, or timed by their device."""

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from zyxf.debug_flags import PROGRAM_TOPICS, Topic
from zyxf.graph import dims
from zyxf.lower.plan.steps import CallHost, Copy, Launch, Step, walk_steps
from zyxf.runtime.driver.device import Place
from zyxf.runtime.execution.actions import Action, Binder, Sizes
from zyxf.runtime.execution.lapack import LapackLauncher
from zyxf.runtime.reporting import log
from zyxf.runtime.reporting.program import CompiledProgram
from zyxf.text import counted, describe_bytes


def show_program(program: CompiledProgram) -> None:
    """Under each topic that is on and has not shown it yet."""
    for topic in PROGRAM_TOPICS:
        if log.is_due(topic, program):
            # Imported late, since a cached plan needs no lowering.
            from zyxf.runtime.reporting.describing import describe

            describe(program, topic)


class Timing(NamedTuple):
    step: Launch | Copy
    # Its place in `walk_steps` of the plan.
    position: int
    # By the device's clock, and how much longer than that the host waited.
    seconds: float
    overhead: float


class WatchingBinder(Binder):
    """With a `report`, the host waits for each launch and copy, and passes that its time."""

    def __init__(self, report: Callable[[Timing], None] | None, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._report = report
        self._is_logged = log.is_on(Topic.kmd)

    def bind_plan(self, steps: Sequence[Step]) -> list[Action]:
        self._positions = {id(step): position for position, step in enumerate(walk_steps(steps))}
        return super().bind_plan(steps)

    def launcher_of(self, step: Launch) -> Callable[..., Any]:
        launcher = super().launcher_of(step)

        def launch(groups: int, handles: Sequence[Any], sizes: Sequence[int]) -> None:
            if self._is_logged:
                # Before it starts, so that the last line names a kernel that hangs or faults.
                log.write(
                    Topic.kmd, _describe_launch(step, groups, dict(zip(step.sizes, sizes)), self.device)
                )
            if self._report is None:
                launcher(groups, handles, sizes)
            elif isinstance(launcher, LapackLauncher):
                self._time(step, functools.partial(launcher.seconds, handles, sizes))
            else:
                self._time(step, functools.partial(self.device.time_launch, launcher, groups, handles, sizes))

        return launch

    def copier_of(self, step: Copy) -> Callable[[Place, Place, int], None]:
        def copy(source: Place, destination: Place, nbytes: int) -> None:
            if self._is_logged:
                log.write(Topic.kmd, f"copy {describe_bytes(nbytes)} within {self.device}")
            if self._report is None:
                self.device.copy(source, destination, nbytes)
            else:
                self._time(step, functools.partial(self.device.time_copy, source, destination, nbytes))

        return copy

    def _call_host(self, step: CallHost) -> Action:
        call = super()._call_host(step)

        def logged(handles: list[Any], sizes: Sizes) -> None:
            out, back = (
                describe_bytes(sum(dims.resolve(array.region.nbytes, sizes) for array in arrays))
                for arrays in (step.arguments, step.results)
            )
            log.write(Topic.kmd, f"callback: copy {out} from {self.device} to the host, and {back} back")
            call(handles, sizes)

        return logged if self._is_logged else call

    def _time(self, step: Launch | Copy, run: Callable[[], float]) -> None:
        assert self._report is not None
        self.device.synchronize()
        start = time.perf_counter()
        seconds = run()
        overhead = max(time.perf_counter() - start - seconds, 0)
        self._report(Timing(step, self._positions[id(step)], seconds, overhead))


def _describe_launch(step: Launch, groups: int, sizes: Mapping[Any, int], device: object) -> str:
    named = "".join(f", {name}={size}" for name, size in sizes.items() if isinstance(name, str))
    shape = f"{counted(groups, 'group')} of {step.kernel.group_size}"
    return f"launch {step.kernel.name} on {device}: {shape}, {counted(len(step.slots), 'buffer')}{named}"
