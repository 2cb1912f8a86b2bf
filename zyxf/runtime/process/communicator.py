"""What a run needs for its collectives. MPI gives one to a process, and a mesh gives one to each device."""

import contextlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from zyxf.graph.collectives import Collective, Transfer
from zyxf.runtime.interface.staging import Bucket
from zyxf.runtime.process import world

T = TypeVar("T")


class Communicator(ABC):
    """It serves one run of one program. `device` is a `DriverDevice` that this thread holds."""

    @abstractmethod
    def start(self, slot: int, transfer: Transfer, device: Any, bucket: Bucket) -> None:
        """Send a bucket, once the work that has been queued is done."""

    @abstractmethod
    def finish(self, slot: int, device: Any) -> None:
        """Make the work that is queued from now on wait for that bucket's result."""

    @abstractmethod
    def on_host(self, transfer: Transfer, sent: np.ndarray, received: np.ndarray) -> None:
        """The whole of a collective, between contiguous arrays."""

    @abstractmethod
    def call_back(self, work: Callable[[], T], device: Any) -> T:
        """Run a user's code in the middle of the run."""

    def abandon(self, memory: object) -> None:  # noqa: B027
        """The run has failed. Its `memory` must not be used again while a collective may write to it."""


class _Running(threading.local):
    communicator: Communicator | None = None


running = _Running()


@contextlib.contextmanager
def using(communicator: Communicator | None) -> Iterator[None]:
    outer, running.communicator = running.communicator, communicator
    try:
        yield
    finally:
        running.communicator = outer


def of_processes(ranks: int, program: str, listing: Sequence[str]) -> Communicator:
    """For a run whose collectives, which `listing` describes, are across `ranks` processes."""
    current = world.current
    if current is None or current.thread is None or current.size != ranks:
        state = "has not joined a job" if current is None else f"is one of {current.size}"
        raise RuntimeError(
            f"This program has collectives across {ranks} processes, but this process {state}."
        )
    communicator: Communicator = current.thread.session(program, listing)
    return communicator


def _communicate(transfer: Transfer, x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    communicator = running.communicator
    if communicator is None:
        if world.current is None:
            raise RuntimeError("This process has left its job, so it cannot run collectives.")
        communicator = of_processes(world.current.size, "an operation outside jit", transfer.members)
    communicator.on_host(transfer, np.ascontiguousarray(x), result := np.empty(shape, x.dtype))
    return result


Collective.communicate = _communicate
