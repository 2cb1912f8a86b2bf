"""Keeps the program's signal handlers from OpenCL drivers.

The LLVM in a driver takes over 15 signals when it is first used. It swallows SIGUSR1, and at any other it
puts back all the handlers that it found, whatever has been set since. It takes them only once, and never
looks whether it still has them, so they are taken back as soon as the driver returns.
"""

import _signal  # type: ignore[import-not-found]
import ctypes
import functools
import os
import signal
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
# More than any system's `struct sigaction`, which begins with the handler's address.
_Action = ctypes.c_size_t * 32
_DEFAULT, _IGNORE = 0, 1


class _Disposition(NamedTuple):
    action: Any
    # What `signal.getsignal` gave.
    in_python: Any


# The last handler that a driver set for each signal.
_taken_back: dict[int, Any] = {}


def keeping_handlers(call: Callable[[], T]) -> T:
    """Calls a driver, from any thread, and undoes what it did to the handlers."""
    if os.name != "posix":
        return call()
    before = {number: _Disposition(_action(number), _signal.getsignal(number)) for number in _catchable()}
    try:
        return call()
    finally:
        try:
            _take_back(before)
        except BaseException:
            # A handler has raised in the middle of it.
            _take_back(before)
            raise


def allow_division_by_zero() -> None:
    """OpenCL lets a kernel divide an integer by 0. PoCL does so with a handler that steps over the fault.

    It gets that handler back, unless the program has one of its own.
    """
    if signal.SIGFPE in _taken_back and _action(signal.SIGFPE)[0] == _DEFAULT:
        _libc().sigaction(signal.SIGFPE, _taken_back[signal.SIGFPE], None)


def _take_back(before: dict[int, _Disposition]) -> None:
    for number, (action, in_python) in before.items():
        now = _action(number)
        # Meanwhile another thread may have used `signal` or `faulthandler`.
        if now[0] in (action[0], _DEFAULT, _IGNORE) or _is_pythons(now[0]):
            continue
        if (wanted := _signal.getsignal(number)) is not in_python:
            # And it may have done so just before the driver did.
            action = _action_for(wanted, before)
        if action is not None:
            _libc().sigaction(number, action, None)
            _taken_back[number] = now


def _action_for(handler: Any, known: dict[int, _Disposition]) -> Any:
    """Only the main thread may call `signal.signal`, but Python's handlers all share one action."""
    if not callable(handler):
        return _Action(int(handler))
    actions = (action for action, in_python in known.values() if callable(in_python))
    return next((action for action in actions if _is_pythons(action[0])), None)


def _action(number: int) -> Any:
    _libc().sigaction(number, None, action := _Action())
    return action


def _is_pythons(address: int) -> bool:
    return _library_at(address) == _library_at(
        ctypes.cast(ctypes.pythonapi.PyOS_setsig, ctypes.c_void_p).value
    )


def _library_at(address: int | None) -> int | None:
    """Where it was loaded, which is the second field of a `Dl_info`."""
    _libc().dladdr(ctypes.c_void_p(address), found := (ctypes.c_void_p * 4)())
    return found[1]


@functools.cache
def _catchable() -> list[int]:
    return sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})


@functools.cache
def _libc() -> ctypes.PyDLL:
    """Its calls keep the GIL, so that no other thread runs while a driver still has the handlers."""
    return ctypes.PyDLL(None)
