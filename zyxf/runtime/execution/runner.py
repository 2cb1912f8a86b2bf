"""Runs a plan on a CUDA or OpenCL device."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from zyxf.debug_flags import Flags, Topic
from zyxf.graph.dims import resolve
from zyxf.graph.nodes import SourceLine
from zyxf.graph.sizing import require_met
from zyxf.lower.plan.steps import NARROW_INDEX_LIMIT, CallHost, Copy, walk_steps
from zyxf.runtime.discovery import show_device
from zyxf.runtime.driver.device import DriverDevice, PooledBuffer
from zyxf.runtime.execution import collectives
from zyxf.runtime.execution.actions import Action, Binder, Sizes, run_all
from zyxf.runtime.execution.blocks import BlockLayout, block_number
from zyxf.runtime.execution.pacing import Pace
from zyxf.runtime.execution.replay import Replay
from zyxf.runtime.execution.segments import ReplayBinder
from zyxf.runtime.execution.watching import Timing, WatchingBinder, show_program
from zyxf.runtime.interface.device import PART_WAY, Buffer, Executable, MemoryAnalysis
from zyxf.runtime.process import lifetime
from zyxf.runtime.process.communicator import using
from zyxf.runtime.reporting import log, timeline
from zyxf.runtime.reporting.program import CompiledProgram
from zyxf.runtime.reporting.progress import CompileProgress, has_terminal

MOST_BINDINGS = 256
# Graph execs and bound kernels take memory, so only the first sizes that recur get them.
MOST_REPLAYED_BINDINGS = 16

_Key = tuple[tuple[str, int], ...]


class _Binding(NamedTuple):
    """A plan at particular sizes."""

    actions: list[Action]
    # The size classes of the results, then of the arenas.
    allocations: list[int]
    # The block and offset of each part of an arena that the actions take a handle to.
    windows: list[tuple[int, int]]
    # Its collectives with other processes or devices.
    listing: list[str]
    paces: dict[int, Pace]


def recurring_binder(device: DriverDevice) -> Callable[..., Binder] | None:
    """What binds a plan that is run again, if the driver has better than direct launches."""
    return partial(ReplayBinder, device.recorder) if device.recorder is not None else device.recurring_binder


class PlanRunner(Executable):
    device: DriverDevice
    # The same program with 64-bit indices, where its graph is at hand.
    for_huge_sizes: Callable[[], Any] | None = None

    def __init__(
        self,
        device: DriverDevice,
        program: CompiledProgram,
        donated: frozenset[int],
        progress: CompileProgress,
    ) -> None:
        self.device = device
        lifetime.watch_holder(self)
        self.program = program
        self.plan = plan = program.plan
        self.donated = donated
        self.kernels = plan.kernels
        distinct = list({kernel.name: kernel for kernel in self.kernels}.values())
        # Before the driver's compiler, which may refuse what is shown.
        show_program(program)
        with progress.phase("compiling kernels"), timeline.compile_phase(timeline.DRIVER_PHASE):
            launchers = device.load(distinct) if distinct else []
        self._launchers = {kernel.name: launcher for kernel, launcher in zip(distinct, launchers)}
        self._first_launchers = self._launchers
        if device.compiles_at_first_launch and has_terminal():
            self._first_launchers = progress.of_first_launches(self._launchers, device.synchronize)
        # The kernels that the driver will compile when they are first launched.
        self._uncompiled = set(self._launchers) if device.compiles_at_first_launch else set()
        self._outputs = [block_number(plan, slot) for slot in plan.outputs]
        self._narrow_extents = plan.narrow_extents
        self._ranks = plan.ranks
        self._calls_host = any(isinstance(step, CallHost) for step in walk_steps(plan.steps))
        self._is_stoppable = plan.is_stoppable
        self._direct: dict[_Key, _Binding] = {}
        self._replayed: dict[_Key, _Binding] = {}

    def memory_analysis(self) -> MemoryAnalysis | None:
        plan = self.plan
        outputs = [plan.slots[slot] for slot in plan.outputs]
        reused = sum(slot.nbytes for slot in outputs if slot.home == "input")
        return MemoryAnalysis(
            sum(plan.inputs), sum(slot.nbytes for slot in outputs), reused, sum(plan.arenas)
        )

    def bytes_accessed(self) -> int | None:
        from zyxf.lower.explain.totals import kernel_bytes

        report = self.program.report
        return None if report is None else kernel_bytes(report.works, report.plan)

    def run(
        self,
        inputs: Sequence[PooledBuffer],
        sizes: Mapping[str, int],
        report: Callable[[Timing], None] | None = None,
    ) -> list[Buffer]:
        """With a `report`, each launch and copy is timed."""
        device, key = self.device, tuple(sizes.items()) if sizes else ()
        if key and key not in self._direct and (runner := self.serving(sizes)) is not self:
            return runner.run(inputs, sizes, report)
        if self._calls_host:
            # During a callback another thread may donate one of these, and must then take a copy.
            for position, buffer in enumerate(inputs):
                buffer.shared = buffer.shared or position not in self.donated
        with device.active:
            stopper = device.stopper
            if stopper.is_asked:
                # What Ctrl-C asked of earlier loops must not reach this run's.
                device.synchronize()
            epoch = stopper.epoch or (stopper.begin_epoch() if self._is_stoppable else None)
            if epoch and not epoch.is_wanted:
                epoch.is_wanted = not threading.current_thread().daemon
            is_plain = not (report or timeline.recording or Flags.have_been_set)
            watched = None if is_plain else self._watched_binding(dict(key), report)
            actions, allocations, windows, listing, _ = (
                watched or self._replayed.get(key) or self._binding(key)
            )
            # The arenas go back to the pool when this returns. Later work queues behind this run's.
            buffers, handles = [*inputs], [buffer.block.handle for buffer in inputs]
            try:
                for nbytes in allocations:
                    block = device.pool.take(nbytes)
                    buffers.append(PooledBuffer(device, block))
                    handles.append(block.handle)
            except MemoryError:
                # The traceback keeps this frame, and must not keep what the call had taken so far.
                buffers = handles = block = None  # type: ignore[assignment]
                raise
            if self._is_stoppable:
                handles.append(stopper.flag)
            for number, offset in windows:
                handles.append(handles[number] + offset)
            if listing:
                actions = [partial(self._run_with_other_ranks, actions, listing, buffers)]
            running = {**sizes}
            try:
                for action in actions:
                    action(handles, running)
            except Exception as error:
                # A graph exec that there is no room for has launched nothing.
                is_unrecorded = isinstance(error, MemoryError) and type(action) is Replay
                if self.donated and not (is_unrecorded and action is actions[0]):
                    error.add_note(PART_WAY)
                raise
            results = [buffers[number] for number in self._outputs]
            if epoch is not None:
                if epoch is not stopper.epoch:
                    epoch = stopper.epoch_after(epoch)
                for buffer in results:
                    buffer.epoch = epoch
        return results  # type: ignore[return-value]

    def _run_with_other_ranks(
        self, actions: list[Action], listing: list[str], memory: object, handles: list[Any], sizes: Sizes
    ) -> None:
        communicator = collectives.communicator_for(self.plan, self.program.name, listing)
        try:
            with using(communicator):
                run_all(actions, handles, sizes)
        except BaseException:
            communicator.abandon(memory)
            raise

    def serving(self, sizes: Mapping[str, int]) -> "PlanRunner":
        """This runner, or the one with 64-bit indices if these sizes need them."""
        require_met(self.plan.conditions, sizes)
        if all(resolve(extent, sizes) < NARROW_INDEX_LIMIT for extent in self._narrow_extents):
            return self
        if self.for_huge_sizes is None:
            raise ValueError(
                f"At the sizes {dict(sizes)} this program needs indices of over 30 bits, which its "
                "kernels lack. Compile it for this shape."
            )
        return self.for_huge_sizes()

    def _watched_binding(
        self, sizes: dict[str, int], report: Callable[[Timing], None] | None
    ) -> _Binding | None:
        """None if nothing wants to see the launches."""
        show_device(self.device)
        show_program(self.program)
        if report is None and (recording := timeline.recording):
            report = partial(self._record, sizes, recording.find_line())
        if report is None and not log.is_on(Topic.kmd):
            return None
        return self._bind(sizes, partial(WatchingBinder, report))

    def _record(self, sizes: Mapping[str, int], caller: SourceLine | None, timing: Timing) -> None:
        step, run = timing.step, timeline.StepRun(self.program, timing.position, sizes, caller)
        if isinstance(step, Copy):
            return timeline.record_step("copy", "copy", timing.seconds, run)
        compile_seconds = timing.overhead if step.kernel.name in self._uncompiled else 0
        self._uncompiled.discard(step.kernel.name)
        timeline.record_step("kernel", step.kernel.name, timing.seconds, run, compile_seconds)

    def _binding(self, key: _Key) -> _Binding:
        """The first run at given sizes launches directly, since it may be the only one."""
        binding = self._direct.get(key)
        recurring = self.device.whole_call_binder or recurring_binder(self.device)
        if binding is None:
            if not self._direct:
                self.device.before_first_run(self.plan)
                self._uncompiled.clear()
            if len(self._direct) >= MOST_BINDINGS:
                self._direct.clear()
                self._replayed.clear()
            binding = self._direct[key] = self._bind(dict(key), Binder)
        elif recurring is not None and len(self._replayed) < MOST_REPLAYED_BINDINGS:
            binding = self._replayed[key] = self._bind(dict(key), recurring, binding.paces)
        return binding

    def _bind(
        self, sizes: dict[str, int], make_binder: Callable[..., Binder], paces: dict[int, Pace] | None = None
    ) -> _Binding:
        plan, layout = self.plan, BlockLayout(self.plan, sizes)
        launchers = self._first_launchers if make_binder is Binder else self._launchers
        binder = make_binder(self.device, launchers, layout, sizes)
        binder.paces.update(paces or {})
        actions = binder.bind_plan(plan.steps)
        if self.device.end_run is not None:
            actions = [*actions, self.device.end_run]
        allocations = [
            self.device.block_size(resolve(nbytes, sizes), purpose)
            for purpose, blocks in (("A result", plan.results), ("An intermediate value", plan.arenas))
            for nbytes in blocks
        ]
        listing = collectives.listing(plan.steps, sizes) if self._ranks > 1 else []
        return _Binding(actions, allocations, list(layout.windows), listing, binder.paces)
