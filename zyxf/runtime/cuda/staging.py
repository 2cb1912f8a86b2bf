"""A bucket of CUDA memory for MPI: as it is, or through pinned memory, on streams of its own."""

from typing import Any

from cuda.bindings import driver

from zyxf.runtime.cuda.launch import checked, free_with
from zyxf.runtime.driver.pool import Block, Pool, size_class
from zyxf.runtime.interface.staging import Bucket, StagingBuffer

_EVENT_FLAGS = int(driver.CUevent_flags.CU_EVENT_BLOCKING_SYNC) | int(
    driver.CUevent_flags.CU_EVENT_DISABLE_TIMING
)


class _Owner:
    """Frees a handle when it goes."""

    def __init__(self, handle: Any, free: Any) -> None:
        self.handle = handle
        free_with(self, free, handle)


class CudaStaging:
    """What the staging buffers of one device share. It is made with the device's context current."""

    def __init__(self, stream: int, idle_limit: int) -> None:
        self.context = checked(driver.cuCtxGetCurrent())
        self.stream = stream
        # A stream for each way, so that a bucket's return does not queue behind one that is still computed.
        apart = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
        self.outward, self.inward = (checked(driver.cuStreamCreate(apart)) for _ in range(2))
        self.pool = Pool(_pinned, self._settle, idle_limit, "the host, pinned")

    def _settle(self) -> None:
        checked(driver.cuStreamSynchronize(self.inward))


def _pinned(nbytes: int) -> Block:
    address = checked(driver.cuMemHostAlloc(nbytes, 0))
    return Block(nbytes, int(address), _Owner(address, driver.cuMemFreeHost))


def mark(stream: Any) -> _Owner:
    event = _Owner(checked(driver.cuEventCreate(_EVENT_FLAGS)), driver.cuEventDestroy)
    checked(driver.cuEventRecord(event.handle, stream))
    return event


class CudaStagingBuffer(StagingBuffer):
    def __init__(self, staging: CudaStaging, bucket: Bucket, is_direct: bool) -> None:
        self._staging, self._bucket = staging, bucket
        self.address = self._on_device = bucket.handle + bucket.offset
        self._last = mark(staging.stream)
        self._pinned = None if is_direct else staging.pool.take(size_class(bucket.nbytes))
        if self._pinned is not None:
            self.address = self._pinned.handle
            checked(driver.cuStreamWaitEvent(staging.outward, self._last.handle, 0))
            checked(driver.cuMemcpyDtoHAsync(self.address, self._on_device, bucket.sent, staging.outward))
            self._last = mark(staging.outward)

    def wait(self) -> None:
        checked(driver.cuCtxSetCurrent(self._staging.context))
        checked(driver.cuEventSynchronize(self._last.handle))

    def send_back(self) -> None:
        if self._pinned is not None:
            start, inward = self._bucket.received, self._staging.inward
            nbytes = self._bucket.nbytes - start
            checked(driver.cuMemcpyHtoDAsync(self._on_device + start, self.address + start, nbytes, inward))
            self._last = mark(inward)

    def join(self) -> None:
        if self._pinned is not None:
            checked(driver.cuStreamWaitEvent(self._staging.stream, self._last.handle, 0))
            # Its next use waits for an event of that same stream.
            self._staging.pool.give(self._pinned)

    def settle(self) -> None:
        self.wait()
