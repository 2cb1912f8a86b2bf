"""Gets daemon threads out of zyxf before Python exits.

Python ends such a thread when it next asks for the GIL. Within C++, as in a driver or in optree, that aborts
the process. They leave by SystemExit, since later exit handlers may join them or need their locks.
"""

import os
import sys
import threading
import time
import traceback
from collections.abc import Callable

# How long to wait for a thread that the device is not keeping. It may be in a callback that never ends.
_PATIENCE_SECONDS = 1.0
_POLL_SECONDS = 0.002

_exiting_thread: int | None = None


def stop_if_exiting() -> None:
    if _exiting_thread is not None and _exiting_thread != threading.get_ident():
        # A thread ends silently on this very class, but not on a subclass.
        raise SystemExit("Python is exiting, so a daemon thread can no longer use zyxf.")


def stop_all(wait_for_devices: Callable[[], None]) -> None:
    """Wait until each other thread has been seen outside zyxf, which it cannot get far into again."""
    global _exiting_thread
    _exiting_thread = threading.get_ident()
    own = {thread.ident for thread in threading.enumerate() if thread.name.startswith("zyxf-")}
    busy = _wait_for(sys._current_frames().keys() - own - {_exiting_thread})
    while busy:
        wait_for_devices()
        before, busy = busy, _wait_for(busy)
        if busy == before:
            return


def _wait_for(threads: set[int]) -> set[int]:
    """Gives those that are still busy."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (threads := threads & _threads_in_zyxf()) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return threads


def _threads_in_zyxf() -> set[int]:
    return {
        thread
        for thread, innermost in sys._current_frames().items()
        for frame, _ in traceback.walk_stack(innermost)
        if str(frame.f_globals.get("__name__")).partition(".")[0] == "zyxf"
    }


def _reopen() -> None:
    global _exiting_thread
    _exiting_thread = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reopen)
