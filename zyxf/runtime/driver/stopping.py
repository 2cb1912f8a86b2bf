"""Stops the loops that a device runs on its own, by a flag that they poll.

A call does not wait for such a loop. So if one is cut short, arrays that have been handed out are spoiled:
the results of every run since the first that could be stopped, back to the last wait.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from zyxf.errors import DeviceError
from zyxf.runtime.process import daemons, interrupts

# Work that ends this soon after Ctrl-C keeps its results.
GRACE_SECONDS = 0.3
# What `is_stopped.j2` leaves in the flag.
_HEEDED = 2


def stopped_error() -> Exception:
    daemons.stop_if_exiting()
    return DeviceError("Ctrl-C stopped a loop that this array had to wait for. Compute the array again.")


class Epoch:
    """The runs between two waits."""

    is_spoiled = False
    # Whether a thread that is no daemon made any. Python waits for those at its exit.
    is_wanted = False


class Stopper:
    def __init__(self, device: Any, spoil: Callable[[Epoch], None]) -> None:
        self._device, self._spoil = device, spoil
        # None while no queued work polls the flag.
        self.epoch: Epoch | None = None
        self.is_asked = self._is_set = False
        self._flag: Any = None
        # Held briefly, and never while waiting for the device's own lock or its queue.
        self._lock = threading.Lock()

    @functools.cached_property
    def flag(self) -> Any:
        """Its handle."""
        flag = self._device.pool.with_room(self._device.new_stop_flag)
        self._device.send(np.zeros(4, np.uint8), (flag.handle, 0))
        self._flag = flag
        return flag.handle

    def begin_epoch(self) -> Epoch:
        interrupts.listen(self._ask)
        epoch = self.epoch = Epoch()
        return epoch

    def epoch_after(self, ended: Epoch) -> Epoch:
        """For the results of a run within which something waited for the device."""
        if ended.is_spoiled:
            raise stopped_error()
        return self.epoch or self.begin_epoch()

    def check(self) -> None:
        """In the middle of a run, after a wait: the host must not act on what a stopped loop has left."""
        if self._is_set and (epoch := self.epoch):
            self.settle()
            if epoch.is_spoiled:
                raise stopped_error()

    def settle(self) -> None:
        """The queue is empty, and the caller has the device's lock."""
        if (epoch := self.epoch) is None:
            return
        # In this order, a second Ctrl-C leaves all of it to be done again.
        with self._lock:
            if self._is_set:
                self._device.fetch((self.flag, 0), word := np.empty(4, np.uint8))
                if word.view(np.int32)[0] == _HEEDED:
                    epoch.is_spoiled = True
                    self._spoil(epoch)
                self._device.send(np.zeros(4, np.uint8), (self.flag, 0))
            self.epoch, self.is_asked, self._is_set = None, False, False
        interrupts.forget(self._ask)

    def abandon(self) -> None:
        """At exit, stops the loops of daemon threads, which could take any time."""
        if (epoch := self.epoch) and not epoch.is_wanted:
            self._set(epoch)

    def _ask(self) -> None:
        with self._lock:
            if (epoch := self.epoch) is None or self.is_asked:
                return
            self.is_asked = True
        timer = threading.Timer(GRACE_SECONDS, self._set, (epoch,))
        timer.name, timer.daemon = "zyxf-stopper", True
        try:
            timer.start()
        except RuntimeError:
            # Python is exiting, so no result is wanted.
            self._set(epoch)

    def _set(self, epoch: Epoch) -> None:
        with self._lock:
            if self.epoch is epoch and self._flag is not None:
                self._is_set = True
                self._device.set_stop_flag(self._flag)
