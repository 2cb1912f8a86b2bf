"""Lets the devices of one process copy from each other's memory, beside their kernels."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np


class SideQueue(ABC):
    """A device's second queue. Memory is named by a handle and an offset. It needs the device's lock."""

    @abstractmethod
    def mark_kernels(self) -> Any:
        """An event for the work that is on the device's own queue so far."""

    @abstractmethod
    def mark(self) -> Any:
        """An event for the work that is on this queue so far."""

    @abstractmethod
    def wait(self, events: Iterable[Any]) -> None:
        """Later work on this queue waits for events, which may be of other devices."""

    @abstractmethod
    def hold_kernels(self, events: Iterable[Any]) -> None:
        """Later work on the device's own queue waits for them."""

    @abstractmethod
    def take(self, peer: Any, source: tuple[Any, int], target: tuple[Any, int], nbytes: int) -> None:
        """Copy from the device whose side queue is `peer`."""

    @abstractmethod
    def clear(self, target: tuple[Any, int], nbytes: int) -> None: ...

    @abstractmethod
    def add_rows(self, rows: Any, count: int, nbytes: int, dtype: np.dtype, target: tuple[Any, int]) -> None:
        """Add up, in order, `count` rows of `nbytes` each."""

    @abstractmethod
    def synchronize(self) -> None: ...
