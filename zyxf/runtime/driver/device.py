"""What the CUDA and OpenCL back ends share: pooled buffers, and the calls that a driver must provide."""

from __future__ import annotations

import functools
import gc
import math
import operator
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from zyxf.debug_flags import Topic
from zyxf.graph.nodes import Graph
from zyxf.lower.plan.steps import Kernel, Picks, Plan
from zyxf.lower.target import Target
from zyxf.runtime.driver.pool import Block, Pool, size_class
from zyxf.runtime.driver.stopping import Epoch, Stopper, stopped_error
from zyxf.runtime.interface.commands import Launcher, Recorder
from zyxf.runtime.interface.device import Buffer, Device, Executable
from zyxf.runtime.interface.staging import Bucket, StagingBuffer
from zyxf.runtime.process import daemons, lifetime
from zyxf.runtime.reporting import log
from zyxf.text import describe_bytes

# A handle, and an offset in bytes from it.
Place = tuple[Any, int]
T = TypeVar("T")


class Span(NamedTuple):
    """Bytes that the host reads, or if they are a result, fills."""

    place: Place
    nbytes: int
    is_result: bool


class PooledBuffer(Buffer):
    __slots__ = ("block", "epoch", "give_back")
    device: DriverDevice
    # Only a result that was queued behind a loop which Ctrl-C can stop has one.
    epoch: Epoch

    def __init__(self, device: DriverDevice, block: Block, home: list[Block] | None = None) -> None:
        """When it dies, the block goes to `home`, or else to the pool."""
        self.device = device
        self.shared = False
        self.block = block
        home = device.pool.idle[block.nbytes] if home is None else home
        self.give_back = functools.partial(home.append, block)

    # No Python runs here: a Ctrl-C that arrived within a finaliser would be printed and then ignored.
    __del__: Any = property(operator.attrgetter("give_back"))

    def read(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        nbytes = math.prod(shape) * dtype.itemsize
        if nbytes == 0:
            return np.empty(shape, dtype)
        self.device.log_transfer("read", nbytes, "to the host from")
        with self.device.active:
            contents = self.device.download(self, nbytes)
            self.device.stopper.settle()
        if type(self) is _SpoiledBuffer:
            raise stopped_error()
        return contents.view(dtype).reshape(shape)

    def wait(self) -> None:
        self.device.synchronize()
        if type(self) is _SpoiledBuffer:
            raise stopped_error()

    def outwait_loops(self) -> None:
        """Before its memory goes to another library, which would never learn that a loop was stopped."""
        if (epoch := self.device.stopper.epoch) and getattr(self, "epoch", None) is epoch:
            self.wait()


class _SpoiledBuffer(PooledBuffer):
    """What a buffer turns into if a loop before it was stopped. So no other use of a buffer needs a test."""

    __slots__ = ()

    @property
    def block(self) -> Block:  # type: ignore[override]
        raise stopped_error()


def _spoil(epoch: Epoch) -> None:
    for each in gc.get_objects():
        if type(each) is PooledBuffer and getattr(each, "epoch", None) is epoch:
            each.__class__ = _SpoiledBuffer


class DriverDevice(Device):
    """A device that runs generated kernels on one queue, in order. Its driver opens on first use."""

    target: Target
    # None if the driver cannot replay commands.
    recorder: Recorder | None = None
    # Failing that, what binds a plan that is run again, if the driver has better than direct launches.
    recurring_binder: Callable[..., Any] | None = None
    # What binds it instead, where it is a whole call and not a part that a tuner times.
    whole_call_binder: Callable[..., Any] | None = None
    # A run's last action, as for a driver that must be told to begin what was queued.
    end_run: Callable[[Any, Any], Any] | None = None
    compiles_at_first_launch = False

    @property
    def cublas_version(self) -> str | None:
        """None if it cannot call that library."""
        return None

    def __init__(self, memory_bytes: int) -> None:
        self.pool = Pool(self.allocate, self.synchronize, memory_bytes // 4, self)
        self.memory_bytes = memory_bytes
        self.lock: Any = threading.RLock()
        # Entered around every use of the driver. It holds `lock`.
        self.active: AbstractContextManager[Any] = self.lock
        self.stopper = Stopper(self, _spoil)
        lifetime.watch_device(self)

    def while_unlocked(self, work: Callable[[], T]) -> T:
        """From within `active`, run a user's code, which may wait for a thread that needs this device."""
        try:
            self.lock.release()
            return work()
        finally:
            try:
                daemons.stop_if_exiting()
                self.lock.acquire()
            finally:
                # Ctrl-C can end that wait, and `active` must still find the lock to release.
                if not self.lock._is_owned():
                    self.lock.acquire()

    def new_buffer(self, nbytes: int) -> PooledBuffer:
        return PooledBuffer(self, self.pool.take(self.block_size(nbytes)))

    def block_size(self, nbytes: int, purpose: str = "An array") -> int:
        """The size of the block that holds `nbytes`. Rounding up never takes it past the device's limit."""
        largest = self.target.largest_allocation
        if nbytes > largest:
            raise MemoryError(
                f"{purpose} needs {nbytes:,} bytes, but {self!r} allows {largest:,} in one allocation. "
                f"{self._usage()} Work on smaller arrays, such as a part of the batch at a time."
            )
        return min(size_class(nbytes), largest)

    def log_transfer(self, verb: str, nbytes: int, direction: str) -> None:
        if log.is_on(Topic.kmd):
            log.write(Topic.kmd, f"{verb} {describe_bytes(nbytes)} {direction} {self}")

    def upload(self, contents: np.ndarray) -> Buffer:
        self.log_transfer("copy", contents.nbytes, "from the host to")
        with self.active:
            buffer = self.new_buffer(contents.nbytes)
            if contents.nbytes:
                self.write(buffer, np.ascontiguousarray(contents).reshape(-1).view(np.uint8))
            return buffer

    def write(self, buffer: PooledBuffer, contents: np.ndarray) -> None:
        """Fill a new buffer with bytes that will never change."""
        self.send(contents, (buffer.block.handle, 0))

    def download(self, buffer: PooledBuffer, nbytes: int) -> np.ndarray:
        """The first `nbytes`, once they are ready."""
        self.fetch((buffer.block.handle, 0), contents := np.empty(nbytes, np.uint8))
        return contents

    @contextmanager
    def on_host(self, spans: Sequence[Span]) -> Iterator[list[np.ndarray]]:
        """Arrays of those bytes, once the work before is done. Later work sees the results."""
        arrays = [np.empty(span.nbytes, np.uint8) for span in spans]
        for span, array in zip(spans, arrays):
            if not span.is_result:
                self.fetch(span.place, array)
        yield arrays
        for span, array in zip(spans, arrays):
            if span.is_result:
                self.send(array, span.place)

    def duplicate(self, buffer: PooledBuffer) -> Buffer:
        self.log_transfer("copy", buffer.block.nbytes, "within")
        with self.active:
            twin = self.new_buffer(buffer.block.nbytes)
            self.copy((buffer.block.handle, 0), (twin.block.handle, 0), buffer.block.nbytes)
            if self.stopper.epoch:
                twin.epoch = self.stopper.epoch
            return twin

    @abstractmethod
    def compile(
        self, graph: Graph, donated: frozenset[int], huge: bool = False, picks: Picks | None = None
    ) -> Executable:
        """Unless it is for `huge` sizes, a call at those compiles `graph` once more."""

    def facts(self) -> list[str]:
        target, limit = self.target, describe_bytes(self.target.largest_allocation)
        return [
            f"driver: {self.driver_version}",
            f"memory: {describe_bytes(self.memory_bytes)}, up to {limit} in one allocation",
            f"{target.compute_units} compute units, vectors of {target.vector_width}, "
            f"matrix unit: {target.matrix_unit.name if target.matrix_unit else 'none'}",
            f"a group: up to {target.max_group_size} work-items and "
            f"{describe_bytes(max(target.local_memory_bytes, target.dynamic_local_bytes))} of local memory",
        ]

    def release_memory(self) -> None:
        # Entering `active` opens the driver, which a device that was never used must not do.
        if self.pool.held_bytes:
            with self.active:
                self.pool.release()

    def before_first_run(self, plan: Plan) -> None:
        """A chance to start what would otherwise wait for each kernel's first launch."""

    def close(self) -> None:
        """Python is exiting, and other threads have been stopped."""

    def memory_stats(self) -> dict[str, int]:
        pool = self.pool
        return {
            "bytes_in_use": pool.held_bytes - pool.idle_bytes,
            "bytes_limit": self.memory_bytes,
            "peak_bytes_in_use": pool.peak_bytes,
            "pool_bytes": pool.held_bytes,
        }

    def _usage(self) -> str:
        used = self.memory_stats()["bytes_in_use"]
        return f"zyxf is using {used:,} of its {self.memory_bytes:,} bytes."

    def out_of_memory(self, nbytes: int) -> MemoryError:
        return MemoryError(
            f"{self!r} has no room for {nbytes:,} more bytes. {self._usage()} "
            "Free some arrays, or use smaller ones."
        )

    @abstractmethod
    def drain(self) -> None:
        """Wait for the queued work without the lock, which at exit a daemon thread may hold."""

    @abstractmethod
    def allocate(self, nbytes: int) -> Block: ...

    @abstractmethod
    def new_stop_flag(self) -> Block:
        """Memory for an int32, which is no part of the pool."""

    @abstractmethod
    def set_stop_flag(self, flag: Block) -> None:
        """Write 1 there at once, while kernels run. It takes no lock."""

    @abstractmethod
    def copy(self, source: Place, destination: Place, nbytes: int) -> None: ...

    @abstractmethod
    def fetch(self, source: Place, contents: np.ndarray) -> None:
        """Fill an array of bytes from the device, once the work before is done."""

    @abstractmethod
    def send(self, contents: np.ndarray, destination: Place) -> None:
        """The reverse of `fetch`. The array is free again when this returns."""

    @abstractmethod
    def staging_buffer_for(self, bucket: Bucket, takes_cuda_memory: bool) -> StagingBuffer:
        """For MPI, once the work before is done."""

    @abstractmethod
    def time_launch(self, launcher: Any, groups: int, handles: Sequence[Any], sizes: Sequence[int]) -> float:
        """Launch and wait, and give the seconds that the device measured."""

    @abstractmethod
    def time_copy(self, source: Place, destination: Place, nbytes: int) -> float: ...

    @abstractmethod
    def load(self, kernels: Sequence[Kernel]) -> list[Launcher]:
        """Compile distinct kernels, and give their launchers in the same order. Raises DeviceError."""
