"""Keeps the disk cache within its size, by deleting the entries that were used longest ago.

An entry is read whole, so any process may delete any entry at any time.
"""

import contextlib
import os
import re
import time
from pathlib import Path

# The folder may hold a user's own files, which are neither counted nor touched.
_ENTRY = re.compile(r"[0-9a-f]{64}\.(bin|plan|pocl|tuning|verdict)")
_DRAFT = re.compile(r"tmp\w{8}\.part")
# No write takes this long, so its process has died.
_DRAFT_SECONDS = 3600
# A trim leaves this share of the limit free. A process lists the folder again once it has written as much.
_SLACK = 1 / 16
# By folder and limit: how many more bytes may be written before then.
_allowances: dict[tuple[Path, int], float] = {}


def make_room(folder: Path, nbytes: int, limit: int) -> None:
    """For an entry of `nbytes`. A process that only reads never lists the folder."""
    allowance = _allowances.get((folder, limit), 0) - nbytes
    if allowance < 0:
        _trim(folder, limit * (1 - _SLACK) - nbytes)
        allowance = limit * _SLACK
    _allowances[folder, limit] = allowance


def _trim(folder: Path, most_bytes: float) -> None:
    entries = []
    with os.scandir(folder) as files:
        for file in files:
            # Another process may be deleting the same files.
            with contextlib.suppress(OSError):
                if _ENTRY.fullmatch(file.name):
                    entries.append((file.stat().st_atime_ns, file.stat().st_size, file.path))
                elif _DRAFT.fullmatch(file.name) and time.time() - file.stat().st_mtime > _DRAFT_SECONDS:
                    os.unlink(file.path)
    total = sum(nbytes for _, nbytes, _ in entries)
    for _, nbytes, path in sorted(entries):
        if total <= most_bytes:
            break
        with contextlib.suppress(OSError):
            os.unlink(path)
        total -= nbytes
