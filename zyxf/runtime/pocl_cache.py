"""Gives PoCL a folder for this process alone, and keeps what it compiles there in zyxf's cache.

PoCL ends the process if one of its files is damaged, or is deleted while it runs. As entries of zyxf's cache
they are checked before PoCL sees them, and can be evicted at any time.
"""

import contextlib
import glob
import hashlib
import io
import os
import shutil
import tempfile
import time
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from zyxf.runtime import cache, lifetime
from zyxf.settings import config

_PREFIX = "zyxf-pocl-"
_FEWEST_FREE_BYTES = 2**26
# A folder is locked just after it is made.
_UNLOCKED_SECONDS = 60


@dataclass
class _Program:
    # PoCL's folder for it, below the workspace.
    folder: str
    # The files that its entry has.
    saved: frozenset[str]


class Workspace:
    def __init__(self) -> None:
        self._cache = cache.folder()
        self.path = _locked_folder(self._cache)
        self._programs: dict[str, _Program] = {}
        # Those that have been launched since the device was last waited for.
        self.launched: list[str] = []
        lifetime.at_exit(self._close)

    @contextlib.contextmanager
    def building(self, key: tuple[str, ...]) -> Iterator[None]:
        """Around a build. No other may run meanwhile, since its folder is known only by being new."""
        name = _name(key)
        if name in self._programs:
            yield
            return
        program = self._restore(name)
        before = self._folders()
        yield
        # An attempt that failed leaves a folder with only a log.
        new = {folder for folder in self._folders() - before if (self.path / folder / "program.bc").exists()}
        if len(new) == 1:
            program = _Program(new.pop(), frozenset())
        if program is not None:
            self._programs[name] = program

    def note_launch(self, key: tuple[str, ...]) -> bool:
        """Returns whether its kernels have been compiled before."""
        program = self._programs.get(name := _name(key))
        if program is not None:
            self.launched.append(name)
        return program is not None and bool(program.saved)

    def save_launched(self) -> None:
        """PoCL compiles a kernel when it first runs, so this is for after a wait."""
        launched, self.launched = self.launched, []
        for name in launched:
            self._save(name)

    def _folders(self) -> set[str]:
        return set(glob.glob("??/*", root_dir=self.path))

    def _restore(self, name: str) -> _Program | None:
        with config.override("cache_dir", self._cache):
            contents = cache.load((name,), cache.POCL)
        if contents is None:
            return None
        try:
            # The folder appears whole or not at all, and never replaces files that PoCL has loaded.
            with zipfile.ZipFile(io.BytesIO(contents)) as archive:
                program = _Program(archive.comment.decode(), frozenset(archive.namelist()))
                if not (self.path / program.folder).exists():
                    archive.extractall(draft := tempfile.mkdtemp(dir=self.path))
                    os.renames(draft, self.path / program.folder)
        except (OSError, zipfile.BadZipFile):
            return None
        return program

    def _save(self, name: str) -> None:
        program, contents = self._programs[name], io.BytesIO()
        folder = self.path / program.folder
        files = frozenset(glob.glob("*.bc", root_dir=folder) + glob.glob("*/*/*.so", root_dir=folder))
        if files <= program.saved:
            return
        with zipfile.ZipFile(contents, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.comment = program.folder.encode()
            for file in sorted(files):
                archive.writestr(file, (folder / file).read_bytes())
        with config.override("cache_dir", self._cache):
            cache.save((name,), contents.getvalue(), cache.POCL)
        program.saved = files

    def _close(self) -> None:
        try:
            # A branch may have run for the first time long after its program did. A cache that has been
            # deleted is not brought back.
            for name in list(self._programs) if self._cache.is_dir() else ():
                self._save(name)
        finally:
            shutil.rmtree(self.path, ignore_errors=True)


def _name(key: tuple[str, ...]) -> str:
    return hashlib.sha256(repr(key).encode()).hexdigest()


def _locked_folder(cache_folder: Path) -> Path:
    """A new private folder, locked for as long as this process lives."""
    places = [Path(tempfile.gettempdir()), cache_folder, Path("/var/tmp"), Path("/dev/shm")]
    place = next(filter(_suits, places), places[0])
    for other in place.glob(f"{_PREFIX}*"):
        # What a killed process left behind.
        with contextlib.suppress(OSError):
            status = other.lstat()
            if status.st_uid == os.geteuid() and time.time() - status.st_mtime > _UNLOCKED_SECONDS:
                os.close(_lock(other))
                shutil.rmtree(other)
    path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=place))
    # On a file system without locks, no other process can take one either.
    with contextlib.suppress(OSError):
        _lock(path)
    return path


def _suits(place: Path) -> bool:
    """PoCL must be able to write libraries there and to load them, and nobody else to replace them."""
    try:
        system, status = os.statvfs(place), place.stat()
    except OSError:
        return False
    is_safe = cache.is_private(status) or (status.st_uid == 0 and bool(status.st_mode & 0o1000))
    has_room = system.f_bavail * system.f_frsize >= _FEWEST_FREE_BYTES
    runs_code = not system.f_flag & getattr(os, "ST_NOEXEC", 0)
    return is_safe and has_room and runs_code and os.access(place, os.W_OK)


def _lock(folder: Path) -> int:
    import fcntl  # Windows has none.

    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
