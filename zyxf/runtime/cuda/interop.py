"""Shares CUDA memory with other libraries, which queue their work on streams of their own."""

from collections import deque
from typing import Any

from cuda.bindings import driver

from zyxf.runtime.cuda.launch import checked
from zyxf.runtime.driver.device import DriverDevice, PooledBuffer
from zyxf.runtime.driver.pool import Block


class ExportedBuffer:
    """Held by whoever uses a buffer from outside. Their work may still be queued when they let go."""

    def __init__(self, interop: "Interop", buffer: PooledBuffer) -> None:
        buffer.shared = True
        self._interop = interop
        self.buffer = buffer

    def __del__(self) -> None:
        self._interop.handed_back.append(self.buffer)


class _ForeignBuffer(PooledBuffer):
    """Another library's memory, which kernels only read. It never enters the pool."""

    __slots__ = ("interop",)
    interop: "Interop"

    def __del__(self) -> None:
        if not self.interop.is_idle():
            self.interop.dropped.append(self.block.owner)


class Interop:
    """Finalisers can run in any thread, so they only leave things here for `settle`."""

    def __init__(self, device: DriverDevice, stream: int) -> None:
        self._device = device
        self.stream = stream
        self._query, self._handle = driver.cuStreamQuery, driver.CUstream(stream)
        self.handed_back: deque[PooledBuffer] = deque()
        self.dropped: deque[Any] = deque()
        # Owners of foreign memory, each with an event after which no kernel reads it.
        self._leaving: deque[tuple[Any, list[Any]]] = deque()

    def is_idle(self) -> bool:
        return not self._query(self._handle)[0]

    def order(self, earlier: int, later: int) -> None:
        """Make the work that one stream gets from now on wait for what another has so far."""
        with self._device.active:
            event = _new_event()
            try:
                checked(driver.cuEventRecord(event, earlier))
                checked(driver.cuStreamWaitEvent(later, event, 0))
            finally:
                driver.cuEventDestroy(event)

    def holder_of(self, address: int) -> int:
        """The number of the GPU that has this address."""
        ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        with self._device.active:
            return int(checked(driver.cuPointerGetAttribute(ordinal, address)))

    def export_buffer(self, buffer: PooledBuffer) -> ExportedBuffer:
        self.settle()
        return ExportedBuffer(self, buffer)

    def import_buffer(self, address: int, nbytes: int, owner: Any) -> PooledBuffer:
        self.settle()
        buffer = _ForeignBuffer(self._device, Block(nbytes, address, owner), home=[])
        buffer.interop, buffer.shared = self, True
        return buffer

    def settle(self) -> None:
        """Let go of what is no longer in use, without waiting."""
        if not (self.handed_back or self.dropped or self._leaving):
            return
        with self._device.active:
            if count := len(self.handed_back):
                self._wait_for_every_stream()
                _take(self.handed_back, count)
            if count := len(self.dropped):
                checked(driver.cuEventRecord(event := _new_event(), self._handle))
                self._leaving.append((event, _take(self.dropped, count)))
            is_idle = self.is_idle()
            while self._leaving and (is_idle or not driver.cuEventQuery(self._leaving[0][0])[0]):
                driver.cuEventDestroy(self._leaving.popleft()[0])

    def _wait_for_every_stream(self) -> None:
        """The library that imported a buffer may have used any stream, and may have destroyed it since."""
        event = _new_event()
        try:
            checked(driver.cuCtxRecordEvent(checked(driver.cuCtxGetCurrent()), event))
            checked(driver.cuStreamWaitEvent(self._handle, event, 0))
        finally:
            driver.cuEventDestroy(event)


def _take(waiting: deque[Any], count: int) -> list[Any]:
    return [waiting.popleft() for _ in range(count)]


def _new_event() -> Any:
    return checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
