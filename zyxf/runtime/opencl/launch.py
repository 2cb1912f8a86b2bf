"""Launches OpenCL kernels: directly, or through kernel objects that keep their arguments between runs."""

import functools
import itertools
import linecache
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from zyxf.errors import DeviceError
from zyxf.graph import dims
from zyxf.lower.plan.steps import CallHost, Kernel, Launch, Step
from zyxf.runtime.driver.device import Place
from zyxf.runtime.execution.actions import Action, Binder, Sizes
from zyxf.runtime.opencl.pocl.group_functions import GroupFunction
from zyxf.runtime.process import daemons

_pack_size = struct.Struct("q").pack
_enqueue = cl.enqueue_nd_range_kernel
# The public `set_arg` takes 18 us to find that it was given bytes. This is what pyopencl's own invokers call.
_set_bytes = cl.Kernel._set_arg_buf
_serials = itertools.count()
# Waiting four times as often slowed the smallest calls by a fifth.
_PACE = 256
_COMPLETE = cl.command_execution_status.COMPLETE
_MEMORY_REFUSALS = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)
_GROUP_REFUSALS = (
    cl.status_code.INVALID_WORK_GROUP_SIZE,
    cl.status_code.INVALID_WORK_ITEM_SIZE,
    cl.status_code.OUT_OF_RESOURCES,
)


class Memory(cl.Buffer):
    """A buffer with a number that no other will have, so that it can be known again without being held."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.serial = next(_serials)

    @functools.cached_property
    def address(self) -> int:
        """Of the host's memory that it was made from."""
        return self.hostbuf.ctypes.data


def host_bytes(place: Place, nbytes: int) -> np.ndarray:
    memory, offset = place
    return memory.hostbuf[offset : offset + nbytes]


def _new_kernel(program: Any, name: str) -> Any:
    """pyopencl writes Python for each kernel, and files it for ever under a name that it searches for."""
    known = len(linecache.cache)
    kernel = cl.Kernel(program, name)
    for file in list(linecache.cache)[known:]:
        if file.startswith("<generated"):
            linecache.cache.pop(file, None)
    return kernel


class Pacer:
    """Keeps the host from running far ahead of the device.

    PoCL's queue has no limit, so it would grow with each step, and all of it would still run after Ctrl-C.
    """

    def __init__(self) -> None:
        # Gives 0 when `keep_up` is due.
        self.turns = itertools.cycle(range(_PACE))
        self._earlier: Any = None
        # The event of the last launch that may take long.
        self.latest: Any = None

    def is_behind(self) -> bool:
        """Whether a wait for the queue may take long."""
        if self.latest is not None and self.latest.command_execution_status > _COMPLETE:
            return True
        self.latest = None
        return False

    def keep_up(self, latest: Any) -> None:
        """Wait for the launch of the time before, so that the device still has work."""
        daemons.stop_if_exiting()
        earlier, self._earlier = self._earlier, latest
        if earlier is not None:
            earlier.wait()


class OpenCLLauncher:
    """Sets every argument at each launch, on a kernel object that all the steps of a plan share."""

    # Set if the host can call the kernel itself.
    group_function: GroupFunction | None = None

    def __init__(self, queue: Any, pacer: Pacer, program: Any, kernel: Kernel, watch: Any) -> None:
        """`watch` is None, or the memory of a `LoopWatch`."""
        self.queue = queue
        self.pacer = pacer
        self.program = program
        self.kernel = kernel
        self._watch = watch
        self._shared = self.new_kernel()

    def new_kernel(self) -> Any:
        kernel = _new_kernel(self.program, self.kernel.name)
        if self._watch is not None:
            kernel.set_arg(kernel.num_args - 1, self._watch)
        return kernel

    def __call__(self, groups: int, handles: Sequence[Any], sizes: Sequence[int], queue: Any = None) -> Any:
        shared, group_size = self._shared, self.kernel.group_size
        for position, handle in enumerate(handles):
            shared.set_arg(position, handle)
        for position, size in enumerate(sizes, len(handles)):
            _set_bytes(shared, position, _pack_size(size))
        try:
            event = _enqueue(queue or self.queue, shared, (groups * group_size,), (group_size,))
        except cl.Error as error:
            raise _refusal(error, self.queue, shared, group_size) from None
        self.pacer.latest = event
        if not next(self.pacer.turns):
            self.pacer.keep_up(event)
        return event


def _refusal(error: Any, queue: Any, kernel: Any, group_size: int) -> Exception:
    device = queue.device
    message = f"{device.name.strip()} refused to launch {kernel.function_name} ({error})."
    if error.code in _GROUP_REFUSALS:
        largest = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
        message += f" It has groups of {group_size} work-items, and the driver's limit for it is {largest}."
    return MemoryError(message) if error.code in _MEMORY_REFUSALS else DeviceError(message)


class _BoundLaunch(NamedTuple):
    """A launch step with a kernel object of its own, whose buffers and fixed sizes are already set."""

    kernel: Any
    global_size: tuple[int]
    local_size: tuple[int]
    # The position of each argument that is a loop's counter, and the counter's name.
    counters: tuple[tuple[int, str], ...]


class _Launches:
    """Launches in a row."""

    def __init__(self, queue: Any, pacer: Pacer, launches: Iterable[_BoundLaunch]) -> None:
        self.queue = queue
        self.pacer = pacer
        self.launches = list(launches)
        # Plain tuples unpack faster.
        self._unpacked: list[Any] = list(map(tuple, self.launches))

    def __call__(self, handles: list[Any], sizes: Sizes) -> None:
        queue = self.queue
        try:
            for kernel, global_size, local_size, counters in self._unpacked:
                for position, name in counters:
                    _set_bytes(kernel, position, _pack_size(sizes[name]))
                event = _enqueue(queue, kernel, global_size, local_size)
        except cl.Error as error:
            raise _refusal(error, queue, kernel, local_size[0]) from None
        self.pacer.latest = event
        if not next(self.pacer.turns):
            self.pacer.keep_up(event)


class KernelBinder(Binder):
    """Gives each launch step its own kernel object. A run sets only the arguments whose blocks have moved.

    A kernel object does not hold its buffers, and none is launched before it is pointed at this run's.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # By the position of a handle: the `set_arg` and the position of each argument that takes it.
        self._uses: dict[int, list[tuple[Callable[[int, Any], None], int]]] = defaultdict(list)
        self._serials: dict[int, int | None] = {}

    def bind_plan(self, steps: Sequence[Step]) -> list[Action]:
        actions = self.bind(steps)
        self._serials = dict.fromkeys(self._uses)
        return [self._point_at, *actions]

    def _point_at(self, handles: list[Any], sizes: Sizes) -> None:
        serials = self._serials
        for number, serial in serials.items():
            handle = handles[number]
            if handle.serial != serial:
                # If this is interrupted, the next run must not trust what was there before.
                serials[number] = None
                for set_arg, position in self._uses[number]:
                    set_arg(position, handle)
                serials[number] = handle.serial

    def bind(self, steps: Sequence[Step]) -> list[Action]:
        actions: list[Action] = []
        for are_launches, group in itertools.groupby(super().bind(steps), lambda a: type(a) is _Launches):
            segment: list[Any] = list(group)
            if are_launches:
                launches = (one for some in segment for one in some.launches)
                segment = [_Launches(segment[0].queue, segment[0].pacer, launches)]
            actions += segment
        return actions

    def _launch(self, step: Launch) -> Action | None:
        if step.kernel.library is not None:
            return super()._launch(step)
        launcher: Any = self.launchers[step.kernel.name]
        groups, group_size = dims.resolve(step.groups, self.sizes), step.kernel.group_size
        if groups == 0:
            return None
        kernel, counters = launcher.new_kernel(), []
        for position, slot in enumerate(step.slots):
            self._uses[self.layout.handle_position(slot)].append((kernel.set_arg, position))
        for position, size in enumerate(step.sizes, len(step.slots)):
            if isinstance(size, int) or size in self.sizes:
                _set_bytes(kernel, position, _pack_size(size if isinstance(size, int) else self.sizes[size]))
            else:
                counters.append((position, size))
        launch = _BoundLaunch(kernel, (groups * group_size,), (group_size,), tuple(counters))
        return _Launches(launcher.queue, launcher.pacer, [launch])

    def _call_host(self, step: CallHost) -> Action:
        call_host = super()._call_host(step)

        def call(handles: list[Any], sizes: Sizes) -> None:
            call_host(handles, sizes)
            # The callback may have run this very plan, on other blocks.
            self._point_at(handles, sizes)

        return call
