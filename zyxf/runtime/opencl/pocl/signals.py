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
# A thread's own faults, a profiler's samples and the shell's job control must still reach it.
_LET_THROUGH = "SIGABRT SIGBUS SIGFPE SIGILL SIGSEGV SIGSYS SIGTRAP SIGPROF SIGTSTP SIGTTIN SIGTTOU"


def shielded(call: Callable[[], T]) -> T:
    """What `call` starts gets no signal from outside. This process does, at the latest when it returns."""
    if not hasattr(signal, "pthread_sigmask"):
        return call()
    blocked = _signal.valid_signals() - {getattr(signal, name) for name in _LET_THROUGH.split()}
    before = _signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        _signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
        return call()
    finally:
        _signal.pthread_sigmask(signal.SIG_SETMASK, before)
