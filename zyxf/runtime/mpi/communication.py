"""The one thread that calls MPI. It does collectives in order, while the device goes on with kernels."""

import ctypes
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, TypeAlias

import numpy as np
from mpi4py import MPI

from zyxf.errors import CollectiveError
from zyxf.graph.collectives import Kind, Transfer
from zyxf.runtime.mesh.combining import Message, Post
from zyxf.runtime.mpi.agreement import LEAVING, Intent, difference
from zyxf.runtime.mpi.sessions import Session

# MPI waits by spinning. A wait for a rank that is far behind sleeps after this long, for up to so long.
_SPIN_SECONDS, _LONGEST_SLEEP = 5e-3, 1e-3
# `os.sched_yield` would keep the GIL while another thread has the core.
_yield_core: Callable[[], Any] = (
    ctypes.CDLL(None).sched_yield if os.name == "posix" else lambda: time.sleep(0)
)
_CALLS = {"sum": "Allreduce", "gather": "Allgather", "scatter": "Reduce_scatter_block"}
# Before MPI 4, and in Open MPI 5, counts are 32-bit. A multiple of every element's size.
PIECE_BYTES = 2**30
# An address and a number of bytes.
Span: TypeAlias = tuple[int, int]


def takes_cuda_memory() -> bool:
    """MPICH, Open MPI and their offspring all answer by this name."""
    query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
    return query is not None and query() == 1


class CommunicationThread:
    """Its methods from `agree` to `broadcast` are for the jobs that it runs."""

    def __init__(self, communicator: Any, shares_core: bool) -> None:
        """If it `shares_core` with kernels, it lets them run while it waits. All ranks must agree on that."""
        self._shares_core = shares_core
        self.ranks: int = communicator.size
        self.takes_cuda_memory = takes_cuda_memory() and not shares_core
        self._communicator = communicator
        # Why no collective can succeed any more.
        self._broken: str | None = None
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()
        self._pid = os.getpid()
        threading.Thread(target=self._serve, name="zyxf-mpi", daemon=True).start()

    def submit(self, job: Callable[[], Any]) -> Future[Any]:
        if os.getpid() != self._pid:
            raise RuntimeError("A forked child is not a rank of the job, so it cannot run collectives.")
        self._jobs.put((job, future := Future[Any]()))
        return future

    def session(self, program: str, listing: Sequence[str]) -> Session:
        return Session(self, program, listing)

    def between_devices(
        self, program: str, listing: Sequence[str], ranks: Sequence[int]
    ) -> Callable[..., None]:
        if len(set(ranks)) < self.ranks:
            raise NotImplementedError(
                f"{program} uses the devices of the processes {sorted(set(ranks))}. A mesh must have those "
                f"of one process, or of all {self.ranks}."
            )
        session = self.session(program, listing)

        def post(messages: Sequence[Message]) -> None:
            requests = []
            for device, contents, is_outgoing in messages:
                begin = self._communicator.Isend if is_outgoing else self._communicator.Irecv
                pieces = _pieces((contents.ctypes.data, contents.nbytes))
                requests += [begin(_message(piece), ranks[device]) for piece in pieces]
            _complete(requests)

        def with_others(transfer: Transfer, work: Callable[[Post], None]) -> None:
            session.submit(transfer.members, (*transfer.places, transfer.route), lambda: work(post)).result()

        return with_others

    def _serve(self) -> None:
        while True:
            job, future = self._jobs.get()
            try:
                future.set_result(job())
            except Exception as error:
                future.set_exception(error)
            # A job may hold a run's memory.
            del job, future

    def agree(self, intent: Intent) -> None:
        """Waits for every rank. If they are not all about to do the same, each raises, and none does it."""
        if self._broken is not None:
            raise CollectiveError(self._broken)
        own = intent.digest
        digests = bytearray(len(own) * self.ranks)
        _wait(self._communicator.Iallgather(own, digests))
        if digests != own * self.ranks:
            intents = self._communicator.allgather(intent)
            message = difference(intents)
            self._broken = message if LEAVING in intents else None
            raise CollectiveError(message)

    def communicate(self, kind: Kind, dtype: np.dtype, sent: Span, received: Span) -> None:
        """For a sum, the spans may be equal."""
        element = MPI.BYTE if kind == "gather" else MPI.Datatype.fromcode(dtype.char)
        if max(sent[1], received[1]) <= PIECE_BYTES:
            self._call(kind, element, sent, received)
        elif kind == "sum":
            for piece, total in zip(_pieces(sent), _pieces(received)):
                self._call(kind, element, piece, total)
        elif kind == "gather":
            self._gather_in_pieces(sent, received)
        else:
            self._scatter_in_pieces(element, sent, received)

    def _call(self, kind: Kind, element: Any, sent: Span, received: Span) -> None:
        source = MPI.IN_PLACE if sent == received else _message(sent, element)
        self._run(_CALLS[kind], source, _message(received, element), *[MPI.SUM] * (kind != "gather"))

    def _run(self, name: str, *arguments: Any) -> None:
        if self._shares_core:
            _complete([getattr(self._communicator, f"I{name.lower()}")(*arguments)])
        else:
            getattr(self._communicator, name)(*arguments)

    def _gather_in_pieces(self, sent: Span, received: Span) -> None:
        """The ranks' pieces do not land side by side, so no one collective can take them."""
        own, communicator = self._communicator.rank, self._communicator
        for piece, *places in zip(_pieces(sent), *map(_pieces, self._shares(received))):
            requests = [communicator.Irecv(_message(place), rank) for rank, place in enumerate(places)]
            # Each starts with another rank, so that they do not all send to the same one.
            others = [(own + step) % self.ranks for step in range(self.ranks)]
            _complete(requests + [communicator.Isend(_message(piece), rank) for rank in others])

    def _scatter_in_pieces(self, element: Any, sent: Span, received: Span) -> None:
        for root, share in enumerate(self._shares(sent)):
            for piece, total in zip(_pieces(share), _pieces(received)):
                self._run("Reduce", _message(piece, element), _message(total, element), MPI.SUM, root)

    def _shares(self, span: Span) -> list[Span]:
        address, nbytes = span[0], span[1] // self.ranks
        return [(address + rank * nbytes, nbytes) for rank in range(self.ranks)]

    def broadcast(self, contents: np.ndarray, root: int) -> None:
        """`contents` must be contiguous."""
        for piece in _pieces((contents.ctypes.data, contents.nbytes)):
            self._communicator.Bcast(_message(piece), root)

    def close(self) -> None:
        """Waits for the other ranks. Any that is at a collective is told that this one has ended."""
        if os.getpid() == self._pid and not MPI.Is_finalized():
            self.submit(lambda: self.agree(LEAVING)).exception()
            self._broken = self._broken or "This rank has left its job, so it cannot run collectives."


def _pieces(span: Span) -> Iterator[Span]:
    address, nbytes = span
    return ((address + at, min(PIECE_BYTES, nbytes - at)) for at in range(0, nbytes, PIECE_BYTES))


def _message(span: Span, element: Any = MPI.BYTE) -> list[Any]:
    return [MPI.buffer.fromaddress(*span), element]


def _complete(requests: list[Any]) -> None:
    while not MPI.Request.Testall(requests):
        _yield_core()


def _wait(request: Any) -> None:
    start = time.perf_counter()
    while not request.Test():
        waited = time.perf_counter() - start
        if waited > _SPIN_SECONDS:
            time.sleep(min(waited / 16, _LONGEST_SLEEP))
        else:
            _yield_core()
