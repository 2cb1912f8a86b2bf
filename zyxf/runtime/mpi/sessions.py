"""The collectives of one run of a program."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, cast

from zyxf.debug_flags import Topic
from zyxf.runtime.interface.staging import StagingBuffer
from zyxf.runtime.mpi.agreement import Intent
from zyxf.runtime.process import world
from zyxf.runtime.reporting import log, timeline

if TYPE_CHECKING:
    from zyxf.runtime.mpi.communication import CommunicationThread


class _Running(threading.local):
    session: Session | None = None


running = _Running()


def communication_thread(ranks: int) -> CommunicationThread:
    current = world.current
    if current is None or current.thread is None or current.size != ranks:
        state = "has not joined a job" if current is None else f"is one of {current.size}"
        raise RuntimeError(
            f"This program has collectives across {ranks} processes, but this process {state}."
        )
    return cast("CommunicationThread", current.thread)


class Session:
    def __init__(self, thread: CommunicationThread, program: str, listing: Sequence[str]) -> None:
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

    def start(
        self,
        slot: int,
        members: Sequence[str],
        places: Sequence[object],
        staged: StagingBuffer,
        work: Callable[[int], None],
    ) -> None:
        """`work` takes the address of the bucket."""

        def communicate() -> None:
            work(staged.address)
            staged.send_back()

        # Ranks agree only when all have their data, so none spins within MPI for another's kernels.
        self._pending[slot] = self.submit(members, places, communicate, staged.wait), staged

    def finish(self, slot: int) -> None:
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


@contextlib.contextmanager
def session(
    thread: CommunicationThread, program: str, listing: Sequence[str], memory: object = None
) -> Iterator[Session]:
    outer, running.session = running.session, Session(thread, program, listing)
    own = running.session
    try:
        yield own
    except BaseException:
        own.abandon(memory)
        raise
    finally:
        running.session = outer
