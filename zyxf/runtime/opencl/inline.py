"""Runs a short plan on the thread that calls it, since waking the driver's threads would take longer."""

import functools
import math
import sys
import threading
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from zyxf.graph import dims
from zyxf.lower.plan.steps import (
    Branch,
    CallHost,
    Copy,
    Launch,
    Nested,
    Repeat,
    RepeatWhile,
    Step,
    walk_steps,
)
from zyxf.runtime.driver.device import Place
from zyxf.runtime.execution.actions import Action, Binder, Sizes, run_all
from zyxf.runtime.interface.commands import Launcher
from zyxf.runtime.opencl.launch import KernelBinder, OpenCLLauncher, Pacer, host_bytes

# For each such time that a run keeps its caller waiting, a later run is queued.
_SHORT_SECONDS = 250e-6
# The vector instructions that one core does while others are woken, if its arrays fit in these bytes.
_WAKING_WORK, _CACHED_BYTES = 2**16, 3 * 2**20
_LEAST_NORMAL = sys.float_info.min
_MAIN_THREAD = threading.main_thread().ident


class InliningBinder(KernelBinder):
    """A plan that one core would soon finish is bound twice: to be queued, and to run inline."""

    def bind_plan(self, steps: Sequence[Step]) -> list[Action]:
        every = list(walk_steps(steps))
        loops = [list(walk_steps([step])) for step in steps if isinstance(step, Repeat | RepeatWhile)]
        self._among_waits = {id(step) for loop in loops if any(map(_waits_for_queue, loop)) for step in loop}
        queued = super().bind_plan(steps)
        if not steps or not all(map(self._can_run_inline, every)) or not self._suits_one_core(steps):
            return queued
        device: Any = self.device
        inline = _InlineBinder(device, self.launchers, self.layout, self.sizes).bind(steps)
        short_seconds = math.inf if any(map(_waits_for_queue, every)) else _SHORT_SECONDS
        return [_Choice(device.queue, device.pacer, inline, queued, short_seconds).run]

    def _launch(self, step: Launch) -> Action | None:
        """In a loop that waits at every step, a small launch that finds the queue empty runs inline too."""
        queued = super()._launch(step)
        is_small = step.groups == 1 and step.kernel.library is None and self._can_run_inline(step)
        if queued is None or not is_small or id(step) not in self._among_waits:
            return queued
        device: Any = self.device
        inline = _InlineBinder(device, self.launchers, self.layout, self.sizes).bind([step])
        return _Choice(device.queue, device.pacer, inline, [queued], math.inf).run

    def _can_run_inline(self, step: Step) -> bool:
        if not isinstance(step, Launch):
            return isinstance(step, Copy | CallHost | Nested)
        launcher = self.launchers[step.kernel.name]
        return not isinstance(launcher, OpenCLLauncher) or launcher.group_function is not None

    def _suits_one_core(self, steps: Sequence[Step]) -> bool:
        """Whether sharing its launches among the cores would save less time than it takes to wake them."""
        launches = (step for step in walk_steps(steps) if isinstance(step, Launch))
        shared = [step for step in launches if dims.resolve(step.groups, self.sizes) > 1]
        if not shared:
            return True
        if self.sizes or any(isinstance(step, Nested) for step in steps):
            return False
        if not all(
            step.work and sum(map(self.layout.nbytes, step.slots)) <= _CACHED_BYTES for step in shared
        ):
            return False
        target = self.device.target
        saved = sum(step.work for step in shared) / target.vector_width * (1 - 1 / target.compute_units)
        return saved <= (len(shared) + 1) * _WAKING_WORK


def _waits_for_queue(step: Step) -> bool:
    is_routine = isinstance(step, Launch) and step.kernel.library is not None
    return is_routine or isinstance(step, CallHost | RepeatWhile | Branch)


class _Choice:
    def __init__(
        self, queue: Any, pacer: Pacer, inline: list[Action], queued: list[Action], short_seconds: float
    ) -> None:
        self._queue, self._pacer = queue, pacer
        self._inline, self._queued = inline, queued
        self._short_seconds = short_seconds
        self._runs_to_queue = 0

    def run(self, handles: list[Any], sizes: Sizes) -> None:
        pacer = self._pacer
        # Another thread's stack may be small. And unlike the driver's, this one may flush subnormals to zero.
        if self._runs_to_queue or threading.get_ident() != _MAIN_THREAD or not _LEAST_NORMAL / 2:
            self._runs_to_queue = max(self._runs_to_queue - 1, 0)
            return run_all(self._queued, handles, sizes)
        if (latest := pacer.latest) is not None and pacer.is_behind():
            run_all(self._queued, handles, sizes)
            # Otherwise each of a stream of short runs would be queued because of the one before it.
            pacer.latest = latest
            return None
        self._queue.finish()
        start = perf_counter()
        for action in self._inline:
            action(handles, sizes)
        self._runs_to_queue = int((perf_counter() - start) / self._short_seconds)


class _InlineBinder(Binder):
    def launcher_of(self, step: Launch) -> Launcher:
        launcher: Any = super().launcher_of(step)
        is_kernel = isinstance(launcher, OpenCLLauncher)
        return functools.partial(_launch_and_wait, launcher) if is_kernel else launcher

    def _launch(self, step: Launch) -> Action | None:
        function: Any = getattr(self.launchers[step.kernel.name], "group_function", None)
        if step.sizes or step.groups != 1 or function is None or not function.load():
            return super()._launch(step)
        # Most short plans are one such launch, so it has a path with less Python.
        arguments, places = function.arguments, list(enumerate(map(self.layout.handle_position, step.slots)))

        def launch(handles: list[Any], sizes: Sizes) -> None:
            for position, number in places:
                arguments[position] = handles[number].address
            function.run()

        return launch

    def copier_of(self, step: Copy) -> Callable[[Place, Place, int], None]:
        return _copy


def _launch_and_wait(launcher: Any, *arguments: Any) -> None:
    """The driver launches a kernel that it has yet to compile, as in a branch that was never taken."""
    if launcher.group_function.load():
        return launcher.group_function(*arguments)
    launcher(*arguments).wait()


def _copy(source: Place, destination: Place, nbytes: int) -> None:
    host_bytes(destination, nbytes)[:] = host_bytes(source, nbytes)
