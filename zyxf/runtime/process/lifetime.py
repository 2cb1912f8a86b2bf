"""Keeps drivers safe at the two ends of a process: in a forked child, and while Python exits."""

from __future__ import annotations

import atexit
import ctypes
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import optree  # noqa: F401  # Its handler for exit must be registered before this module's.

from zyxf.errors import DeviceError
from zyxf.runtime.process import daemons


class _Process:
    def __init__(self) -> None:
        # Held while a driver compiles. Whoever holds it must not wait for a device.
        self.compiling = threading.RLock()
        self.devices: list[Any] = []
        self.holders: weakref.WeakSet[Any] = weakref.WeakSet()
        self.last_tasks: list[Callable[[], None]] = []


_process = _Process()
# What a forked child must never free, since it is the parent's.
inherited: list[Any] = []


def watch_device(device: Any) -> None:
    _process.devices.append(device)


def watch_holder(holder: object) -> None:
    """`holder` has a driver's objects, which a forked child must leave alone."""
    _process.holders.add(holder)


def at_exit(task: Callable[[], None]) -> None:
    """Run it once the devices are idle, in this process and not in its forks."""
    _process.last_tasks.append(task)


def finish_before_forks(lock: threading.RLock) -> None:
    """Have a fork wait for the thread that holds `lock`, since the child would wait for ever."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def compiling() -> threading.RLock:
    daemons.stop_if_exiting()
    return _process.compiling


class _Refusal:
    """Takes the place of a device's lock in a forked child, which has none of the driver's threads."""

    def __init__(self, device: object) -> None:
        self._device = device

    def __enter__(self) -> NoReturn:
        raise DeviceError(
            f"{self._device!r} was opened before this process was forked, and a driver does not survive a "
            "fork. Start processes with multiprocessing's 'spawn' method, fork before zyxf first needs a "
            "device, or give the child NumPy arrays."
        )

    def __exit__(self, *exception: object) -> None:
        """Never reached."""


class _LastOrders:
    """Takes the place of a device's lock at exit, and lets only the exiting thread through."""

    def __init__(self, lock: Any) -> None:
        self._lock = lock

    def __enter__(self) -> None:
        daemons.stop_if_exiting()
        self._lock.__enter__()

    def __exit__(self, *exception: object) -> None:
        self._lock.__exit__(*exception)


def _disown() -> None:
    global _process
    parent, _process = _process, _Process()
    if not parent.devices:
        return
    inherited.extend([parent, *parent.holders])
    for device in parent.devices:
        inherited.append(device.active)
        device.active, device.is_inherited = _Refusal(device), True
    # A reference that nothing owns outlasts even the clearing of modules at exit.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def _wait_for_devices() -> None:
    with _process.compiling:
        pass
    for device in _process.devices:
        device.stopper.abandon()
        device.drain()


def _close() -> None:
    for device in _process.devices:
        device.active = _LastOrders(device.active)
    try:
        daemons.stop_all(_wait_for_devices)
        # Never released, so that no daemon thread starts another compile.
        _process.compiling.acquire()
        for device in _process.devices:
            device.stopper.abandon()
            device.close()
    finally:
        for task in _process.last_tasks:
            task()


# Handlers run last first: a user's may still use a device, and threads stop before optree forgets its types.
atexit.register(_close)
# A queue's daemon thread may still have arrays to send. This handler waits for it, and acts only once.
if (_flush_queues := getattr(sys.modules.get("multiprocessing.util"), "_exit_function", None)) is not None:
    atexit.register(_flush_queues)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
