"""The collectives of one run of a program."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

import numpy as np

from zyxf.debug_flags import Topic
from zyxf.graph.collectives import Kind, Transfer
from zyxf.runtime.interface.staging import Bucket, StagingBuffer
from zyxf.runtime.mpi.agreement import Intent
from zyxf.runtime.process.communicator import Communicator
from zyxf.runtime.reporting import log, timeline

T = TypeVar("T")


class Thread(Protocol):
    """What a session needs of the communication thread."""

    ranks: int
    takes_cuda_memory: bool

    def submit(self, job: Callable[[], Any]) -> Future[Any]: ...
    def agree(self, intent: Intent) -> None: ...
    def communicate(self, kind: Kind, dtype: np.dtype, sent: Any, received: Any) -> None: ...


class Session(Communicator):
    def __init__(self, thread: Thread, program: str, listing: Sequence[str]) -> None:
        self.thread = thread
        self._program, self._listing = program, tuple(listing)
        self._count = 0
        self._failure: Exception | None = None
        # By the slot of each bucket that is under way.
        self._pending: dict[int, tuple[Future[Any], StagingBuffer]] = {}

    def submit(
        self,
        members: Sequence[str],
        places: Sequence[object],
        work: Callable[[], Any],
        ready: Callable[[], None] | None = None,
    ) -> Future[Any]:
        """`work` is done once `ready` has returned, and the ranks have then agreed on it."""
        intent = Intent(self._program, self._listing, tuple(members), tuple(places), self._count)
        self._count += 1
        if log.is_on(Topic.kmd):
            log.write(Topic.kmd, f"collective among {self.thread.ranks} ranks", members)
        return self.thread.submit(functools.partial(self._do, intent, work, ready))

    def _do(self, intent: Intent, work: Callable[[], Any], ready: Callable[[], None] | None) -> Any:
        # All ranks fail at the same collective, and so all leave out the same ones after it.
        if self._failure is not None:
            raise self._failure
        try:
            if ready is not None:
                ready()
            if timeline.recording is None:
                self.thread.agree(intent)
                return work()
            with timeline.span("collective", "waiting for the other ranks"):
                self.thread.agree(intent)
            with timeline.span("collective", "communicating", details={"arrays": ", ".join(intent.members)}):
                return work()
        except Exception as error:
            self._failure = error
            raise

    def start(self, slot: int, transfer: Transfer, device: Any, bucket: Bucket) -> None:
        staged = device.staging_buffer_for(bucket, self.thread.takes_cuda_memory)

        def communicate() -> None:
            spans = (
                (staged.address, bucket.sent),
                (staged.address + bucket.received, bucket.nbytes - bucket.received),
            )
            self.thread.communicate(transfer.kind, transfer.dtype, *spans)
            staged.send_back()

        # Ranks agree only when all have their data, so none spins within MPI for another's kernels.
        self._pending[slot] = self.submit(transfer.members, transfer.places, communicate, staged.wait), staged

    def on_host(self, transfer: Transfer, sent: np.ndarray, received: np.ndarray) -> None:
        def communicate() -> None:
            if sent.size:
                spans = ((array.ctypes.data, array.nbytes) for array in (sent, received))
                self.thread.communicate(transfer.kind, transfer.dtype, *spans)

        self.submit(transfer.members, transfer.places, communicate).result()

    def call_back(self, work: Callable[[], T], device: Any) -> T:
        """It keeps the device: ranks must start their collectives in one order, so no thread's may cut in."""
        return work()

    def finish(self, slot: int, device: Any) -> None:
        future, staged = self._pending[slot]
        future.result()
        del self._pending[slot]
        staged.join()

    def abandon(self, memory: object) -> None:
        """Keeps a failed run's `memory` from being used again until its collectives have ended."""
        staged_buffers = [staged for _, staged in self._pending.values()]
        self.thread.submit(functools.partial(_settle, staged_buffers, memory))


def _settle(staged_buffers: Sequence[StagingBuffer], memory: object) -> None:
    for staged in staged_buffers:
        staged.settle()
