"""The disk cache of compiled programs, of plans, of tuning choices, and of drivers' probe results."""

import contextlib
import errno
import hashlib
import os
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import platformdirs

from zyxf.debug_flags import Topic
from zyxf.runtime.cache import eviction
from zyxf.runtime.reporting import log
from zyxf.settings import config


class EntryKind(NamedTuple):
    """An entry is the header, the SHA-256 of the binary, then the binary."""

    header: bytes
    suffix: str


PROGRAM = EntryKind(b"zyxf compiled program 1\n", ".bin")
PLAN = EntryKind(b"zyxf plan 1\n", ".plan")
PROBE_RESULT = EntryKind(b"zyxf driver verdict 1\n", ".verdict")
TUNING = EntryKind(b"zyxf tuning 1\n", ".tuning")
POCL = EntryKind(b"zyxf pocl folder 1\n", ".pocl")
_DIGEST_BYTES = 32
_reported: dict[str, OSError] = {}


def folder() -> Path:
    return Path(config.read("cache_dir") or platformdirs.user_cache_dir("zyxf")).expanduser()


def _report_unwritable(error: OSError) -> None:
    """Once for each folder. Python's own filter forgets a warning whenever the filters change."""
    if _reported.setdefault(str(folder()), error) is error:
        message = f"zyxf cannot cache compiled kernels in {folder()} ({error.strerror}). Set ZYXF_CACHE_DIR."
        warnings.warn(message, stacklevel=1)


def is_private(status: os.stat_result) -> bool:
    """Whether this user owns it, and no other can write to it. Windows has no such modes."""
    return os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _require_private(path: Path) -> None:
    """Entries are code. Whoever can write to their folder can at least swap one for another."""
    if not is_private(path.stat()):
        raise PermissionError(errno.EPERM, "another user owns it or can write to it; its mode should be 700")


def _path(key: tuple[str, ...], kind: EntryKind) -> Path:
    return folder() / f"{hashlib.sha256(repr(key).encode()).hexdigest()}{kind.suffix}"


def decode(entry: bytes, kind: EntryKind = PROGRAM) -> bytes | None:
    """The binary in an entry, unless it is damaged or of another version."""
    start = len(kind.header) + _DIGEST_BYTES
    digest, binary = entry[len(kind.header) : start], entry[start:]
    return binary if entry.startswith(kind.header) and hashlib.sha256(binary).digest() == digest else None


def load(key: tuple[str, ...], kind: EntryKind = PROGRAM) -> bytes | None:
    path = _path(key, kind)
    try:
        _require_private(path.parent)
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            binary = decode(file.read(), kind) if is_private(status) else None
    except OSError:
        return None
    # Eviction goes by this time, which many file systems do not keep. A read-only folder still serves.
    with contextlib.suppress(OSError):
        os.utime(path, ns=(time.time_ns(), status.st_mtime_ns))
    if binary is not None and kind in (PROGRAM, PLAN) and log.is_on(Topic.compile):
        log.write(Topic.compile, f"found in the cache: {path}")
    return binary


def save(key: tuple[str, ...], binary: bytes, kind: EntryKind = PROGRAM, replaces: bool = True) -> None:
    """An entry appears whole or not at all, so processes can share the folder."""
    path, draft = _path(key, kind), None
    entry, limit = kind.header + hashlib.sha256(binary).digest() + binary, config.read("cache_max_bytes")
    if len(entry) > limit:
        return
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _require_private(path.parent)
        eviction.make_room(path.parent, len(entry), limit)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, suffix=".part")
        with os.fdopen(descriptor, "wb") as file:
            file.write(entry)
        if replaces:
            os.replace(draft, path)
        else:
            # This fails if there is an entry already, or if the file system has no links.
            with contextlib.suppress(OSError):
                os.link(draft, path)
    except OSError as error:
        _report_unwritable(error)
    finally:
        if draft is not None:
            with contextlib.suppress(OSError):
                os.unlink(draft)


def cached(key: tuple[str, ...], compile: Callable[[], bytes]) -> bytes:
    """`key` must hold all that the binary depends on: source, options, device and driver."""
    binary = load(key)
    if binary is None:
        save(key, binary := compile())
    return binary
