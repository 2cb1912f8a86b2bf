"""Replaces a file so that, whatever happens, its name stands for the whole old one or the whole new one."""

import contextlib
import errno
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

if os.name == "posix":
    import fcntl


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """The old file is never written to, so a load that has it open or mapped reads all of the old one."""
    # A long name is cut, to leave room for the rest.
    prefix = f".{path.name[:48]}."
    try:
        mode = _mode_to_keep(path)
        _remove_abandoned(path.parent, prefix)
        with _draft(path.parent, prefix) as (draft, file):
            if mode is not None:
                os.chmod(draft, mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if os.name != "posix":
                file.close()  # Windows renames no open file. Elsewhere the lock must outlast the name.
            os.replace(draft, path)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, f"{error.strerror}, so nothing was saved", str(path)) from None
    _sync_folder(path.parent)


@contextlib.contextmanager
def _draft(folder: Path, prefix: str) -> Iterator[tuple[Path, BinaryIO]]:
    """A new file, whose lock says that its writer is alive. It is removed unless it has been renamed."""
    while True:
        draft = folder / f"{prefix}{os.urandom(6).hex()}.part"
        try:
            # Unlike tempfile's, a new file gets the permissions that the umask allows.
            with open(draft, "xb") as file:
                if os.name == "posix":
                    # Where a file system has no locks, no other save can take one and remove the draft.
                    with contextlib.suppress(OSError):
                        fcntl.flock(file, fcntl.LOCK_EX)
                # Before it was locked, another save may have taken it for abandoned.
                if draft.exists():
                    yield draft, file
                    return
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()


def _remove_abandoned(folder: Path, prefix: str) -> None:
    """Removes the drafts of saves that were killed. One that cannot be removed is no reason not to save."""
    pattern, names = re.compile(re.escape(prefix) + r"[0-9a-f]{12}\.part"), []
    with contextlib.suppress(OSError):
        names = os.listdir(folder)
    for name in filter(pattern.fullmatch, names):
        with contextlib.suppress(OSError), contextlib.ExitStack() as held:
            # Windows needs no lock, since it refuses to remove a file that is open.
            if os.name == "posix":
                held.callback(os.close, descriptor := os.open(folder / name, os.O_RDONLY | os.O_NONBLOCK))
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            os.unlink(folder / name)


def _mode_to_keep(path: Path) -> int | None:
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(mode):
        raise OSError(errno.EISDIR, "It is a folder")
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "It is not a regular file")
    return stat.S_IMODE(mode)


def _sync_folder(folder: Path) -> None:
    """Makes the new name outlast a power cut. Windows and some network file systems cannot."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
