"""The one thread that calls MPI. It does exchanges in order, while the device goes on with kernels."""

import ctypes
import os
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np
from mpi4py import MPI

from zyxf.errors import CollectiveError
from zyxf.graph.collectives import Kind
from zyxf.runtime.mpi.agreement import LEAVING, Intent, difference

# MPI waits by spinning, which would take the core from kernels. So after this long, a wait sleeps.
_SPIN_SECONDS = 1e-4
_LONGEST_SLEEP = 1e-3


def takes_cuda_memory() -> bool:
    """MPICH, Open MPI and their offspring all answer by this name."""
    query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
    return query is not None and query() == 1


class Courier:
    """Apart from `submit` and `close`, its methods are for the jobs that it runs."""

    def __init__(self, communicator: Any) -> None:
        self.ranks: int = communicator.size
        self.takes_cuda_memory = takes_cuda_memory()
        self._communicator = communicator
        # Why no exchange can succeed any more.
        self._broken: str | None = None
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()
        self._pid = os.getpid()
        threading.Thread(target=self._serve, name="zyxf-mpi", daemon=True).start()

    def submit(self, job: Callable[[], Any]) -> Future[Any]:
        if os.getpid() != self._pid:
            raise RuntimeError("A forked child is not a rank of the job, so it cannot run collectives.")
        self._jobs.put((job, future := Future[Any]()))
        return future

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
        own = np.frombuffer(intent.digest, np.uint8)
        digests = np.empty((self.ranks, own.size), np.uint8)
        _wait(self._communicator.Iallgather(own, digests))
        if (digests != own).any():
            intents = self._communicator.allgather(intent)
            message = difference(intents)
            self._broken = message if LEAVING in intents else None
            raise CollectiveError(message)

    def exchange(self, kind: Kind, dtype: np.dtype, sent: tuple[int, int], received: tuple[int, int]) -> None:
        """`sent` and `received` are each an address and a number of bytes. For a sum they may be equal."""
        element = MPI.BYTE if kind == "gather" else MPI.Datatype.fromcode(dtype.char)
        source, destination = ([MPI.buffer.fromaddress(*span), element] for span in (sent, received))
        if kind == "gather":
            self._communicator.Allgather(source, destination)
        elif kind == "scatter":
            self._communicator.Reduce_scatter_block(source, destination, MPI.SUM)
        else:
            self._communicator.Allreduce(MPI.IN_PLACE if sent == received else source, destination, MPI.SUM)

    def broadcast(self, contents: np.ndarray, root: int) -> None:
        self._communicator.Bcast([contents.reshape(-1).view(np.uint8), MPI.BYTE], root)

    def close(self) -> None:
        """Waits for the other ranks. Any that is at a collective is told that this one has ended."""
        if os.getpid() == self._pid and not MPI.Is_finalized():
            self.submit(lambda: self.agree(LEAVING)).exception()
            self._broken = self._broken or "This rank has left its job, so it cannot run collectives."


def _wait(request: Any) -> None:
    start = time.perf_counter()
    while not request.Test():
        waited = time.perf_counter() - start
        if waited > _SPIN_SECONDS:
            time.sleep(min(waited / 16, _LONGEST_SLEEP))
