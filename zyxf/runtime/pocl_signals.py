"""Keeps signals from PoCL's linker.

PoCL runs `ld` in this process's group, and aborts if it dies, as it would of a terminal's Ctrl-C. Threads and
child processes inherit the signals that their maker has blocked.
"""

# The wrappers in `signal` are Python, so Ctrl-C could stop one before it has put the mask back.
import _signal  # type: ignore[import-not-found]
import signal
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
# What terminals and job schedulers send to a whole group, and a program may survive.
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")


def shielded(call: Callable[[], T]) -> T:
    """What `call` starts never gets those signals. This process does, at the latest when it returns."""
    if not hasattr(signal, "pthread_sigmask"):
        return call()
    before = _signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        _signal.pthread_sigmask(signal.SIG_BLOCK, [getattr(signal, name) for name in _NAMES])
        return call()
    finally:
        _signal.pthread_sigmask(signal.SIG_SETMASK, before)
