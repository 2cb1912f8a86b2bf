"""Ends the whole job when one rank has an uncaught exception, which the others would wait for."""

import contextlib
import io
import os
import signal
import stat
import sys
import time
from collections.abc import Callable
from typing import Any

# Time for the launcher to pass on what was printed, and for ranks that fail together to print theirs.
_LAST_WORDS_SECONDS = 0.5


class _Hook:
    def __init__(self, rank: int, end_job: Callable[[], None]) -> None:
        earlier: Any = sys.excepthook
        self.report: Any = earlier.report if isinstance(earlier, _Hook) else earlier
        self._rank, self._end_job, self._pid = rank, end_job, os.getpid()

    def __call__(self, *exception: Any) -> None:
        if os.getpid() != self._pid:
            return self.report(*exception)
        try:
            # In one piece, so that ranks that fail together do not mix their lines.
            with contextlib.redirect_stderr(io.StringIO()) as message:
                self.report(*exception)
            sys.stderr.write(f"Rank {self._rank} has failed, which ends the job:\n{message.getvalue()}")
            for stream in (sys.stderr, sys.stdout):
                with contextlib.suppress(OSError, ValueError):
                    stream.flush()
            time.sleep(_LAST_WORDS_SECONDS)
        finally:
            self._end_job()


def end_job_on_error(rank: int, end_job: Callable[[], None]) -> None:
    sys.excepthook = _Hook(rank, end_job)


def watch_until_joined() -> None:
    """MPICH's launcher lets the others wait to join if a rank exits first, but not if it dies of a signal."""
    try:
        # A rank's children inherit the variables, but not its line to the launcher.
        is_rank = int(os.environ["PMI_SIZE"]) > 1 and stat.S_ISSOCK(
            os.fstat(int(os.environ["PMI_FD"])).st_mode
        )
        rank = int(os.environ["PMI_RANK"])
    except (KeyError, ValueError, OSError):
        return
    if is_rank:
        end_job_on_error(rank, _die)


def _die() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)
