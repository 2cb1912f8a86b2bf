"""A bucket of OpenCL memory for MPI: mapped on a CPU, and through pinned memory on a GPU."""

from typing import Any

import numpy as np
import pyopencl as cl

from zyxf.runtime.driver.pool import Block, Pool, size_class
from zyxf.runtime.interface.staging import Bucket, StagingBuffer

_READ_AND_WRITE = cl.map_flags.READ | cl.map_flags.WRITE


class OpenCLStaging:
    """What the transits of one device share."""

    def __init__(self, queue: Any, idle_limit: int) -> None:
        self.queue = queue
        # A queue for each way, so that a bucket's return does not wait behind one that is still computed.
        self.outward, self.inward = cl.CommandQueue(queue.context), cl.CommandQueue(queue.context)
        self.pool = Pool(self._pinned, self.inward.finish, idle_limit, "the host, pinned")

    def _pinned(self, nbytes: int) -> Block:
        """OpenCL has no call that pins memory. Drivers pin that of such a buffer."""
        buffer = cl.Buffer(self.queue.context, cl.mem_flags.ALLOC_HOST_PTR, nbytes)
        contents, _ = cl.enqueue_map_buffer(self.inward, buffer, _READ_AND_WRITE, 0, nbytes, np.uint8)
        return Block(nbytes, contents, buffer)


class _OpenCLStagingBuffer(StagingBuffer):
    def __init__(self, staging: OpenCLStaging, contents: np.ndarray, event: Any) -> None:
        self._staging, self._contents, self._last = staging, contents, event
        self.address = contents.ctypes.data

    def wait(self) -> None:
        self._last.wait()

    def join(self) -> None:
        cl.enqueue_barrier(self._staging.queue, wait_for=[self._last])

    def settle(self) -> None:
        self.wait()


class MappedStagingBuffer(_OpenCLStagingBuffer):
    """On a CPU, mapping copies nothing."""

    def __init__(self, staging: OpenCLStaging, bucket: Bucket) -> None:
        region = bucket.offset, bucket.nbytes, np.uint8
        contents, event = cl.enqueue_map_buffer(
            staging.queue, bucket.handle, _READ_AND_WRITE, *region, is_blocking=False
        )
        super().__init__(staging, contents, event)
        self._mapping = contents.base
        staging.queue.flush()

    def send_back(self) -> None:
        mapping, self._mapping = self._mapping, None
        self._last = mapping.release(self._staging.inward)
        self._staging.inward.flush()

    def settle(self) -> None:
        self.wait()
        if self._mapping is not None:
            self.send_back()
            self.wait()


class PinnedStagingBuffer(_OpenCLStagingBuffer):
    def __init__(self, staging: OpenCLStaging, bucket: Bucket) -> None:
        self._bucket, self._pinned = bucket, staging.pool.take(size_class(bucket.nbytes))
        contents, filled = self._pinned.handle[: bucket.nbytes], [cl.enqueue_marker(staging.queue)]
        staging.queue.flush()
        options = {"src_offset": bucket.offset, "is_blocking": False, "wait_for": filled}
        event = cl.enqueue_copy(staging.outward, contents[: bucket.sent], bucket.handle, **options)
        super().__init__(staging, contents, event)
        staging.outward.flush()

    def send_back(self) -> None:
        handle, offset, _, _, start = self._bucket
        options = {"dst_offset": offset + start, "is_blocking": False}
        self._last = cl.enqueue_copy(self._staging.inward, handle, self._contents[start:], **options)
        self._staging.inward.flush()

    def join(self) -> None:
        super().join()
        # Its next use waits for a marker of that same queue.
        self._staging.pool.give(self._pinned)
