"""The disk cache of compiled programs."""

import atexit
import contextlib
import hashlib
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import platformdirs

from zyxf.settings import config

# An entry is this line, the SHA-256 of the binary, then the binary.
HEADER = b"zyxf compiled program 1\n"
_DIGEST_BYTES = 32
_reported: set[Path] = set()


def folder() -> Path:
    return Path(config.read("cache_dir") or platformdirs.user_cache_dir("zyxf")).expanduser()


def _report_unwritable(error: OSError) -> None:
    """Once for each folder. Python's own filter forgets a warning whenever the filters change."""
    if folder() not in _reported:
        _reported.add(folder())
        message = f"zyxf cannot cache compiled kernels in {folder()} ({error.strerror}). Set ZYXF_CACHE_DIR."
        warnings.warn(message, stacklevel=1)


def driver_folder(name: str) -> Path:
    """A place for a driver that cannot work without writing: in the cache, or failing that, temporary."""
    path = folder() / name
    try:
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        path.mkdir(exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        _report_unwritable(error)
        path = Path(tempfile.mkdtemp(prefix=f"zyxf-{name}-"))
        atexit.register(shutil.rmtree, path, ignore_errors=True)
    return path


def _path(key: tuple[str, ...]) -> Path:
    return folder() / f"{hashlib.sha256(repr(key).encode()).hexdigest()}.bin"


def decode(entry: bytes) -> bytes | None:
    """The binary in an entry, unless it is damaged or of another version."""
    digest, binary = entry[len(HEADER) :][:_DIGEST_BYTES], entry[len(HEADER) + _DIGEST_BYTES :]
    return binary if entry.startswith(HEADER) and hashlib.sha256(binary).digest() == digest else None


def load(key: tuple[str, ...]) -> bytes | None:
    try:
        return decode(_path(key).read_bytes())
    except OSError:
        return None


def save(key: tuple[str, ...], binary: bytes) -> None:
    """An entry appears whole or not at all, so processes can share the folder."""
    path, draft = _path(key), None
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, suffix=".part")
        with os.fdopen(descriptor, "wb") as file:
            file.write(HEADER + hashlib.sha256(binary).digest() + binary)
        os.replace(draft, path)
    except OSError as error:
        if draft is not None:
            with contextlib.suppress(OSError):
                os.unlink(draft)
        _report_unwritable(error)


def cached(key: tuple[str, ...], compile: Callable[[], bytes]) -> bytes:
    """`key` must hold all that the binary depends on: source, options, device and driver."""
    binary = load(key)
    if binary is None:
        save(key, binary := compile())
    return binary
