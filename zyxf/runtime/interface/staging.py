"""Gives another thread a part of a device's memory, for MPI, without stopping the device's queue."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple


class Bucket(NamedTuple):
    handle: Any
    offset: int
    nbytes: int
    # The other thread reads the bytes before `sent`, and writes those from `received` on.
    sent: int
    received: int


class StagingBuffer(ABC):
    """It is made where the work that fills the bucket has been queued. Only that thread calls `join`."""

    # Where MPI finds the bucket's first byte.
    address: int

    @abstractmethod
    def wait(self) -> None:
        """Until the bytes are at `address`."""

    @abstractmethod
    def send_back(self) -> None:
        """Start to return what has been written there."""

    @abstractmethod
    def join(self) -> None:
        """Make the work that is queued from now on wait for that."""

    @abstractmethod
    def settle(self) -> None:
        """In place of `join`, if the run has failed: wait until nothing more happens to the bucket."""
