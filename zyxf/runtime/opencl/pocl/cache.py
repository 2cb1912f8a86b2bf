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
import threading
import time
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from zyxf.runtime.cache import store
from zyxf.runtime.process import lifetime
from zyxf.settings import config

_PREFIX = "zyxf-pocl-"
_FEWEST_FREE_BYTES = 2**26
# A folder is locked just after it is made.
_UNLOCKED_SECONDS = 60
# Discarded programs often recur, and there may be no cache to restore them from.
_SPARE_PROGRAMS = 32


@dataclass
class _Program:
    # PoCL's folder for it, below the workspace.
    folder: str
    # The files that its entry has.
    saved: frozenset[str]


class _Claim(NamedTuple):
    # A further reference to an OpenCL program. Its kernels, and their queued launches, have one too.
    handle: Any
    folders: set[str]


class Workspace:
    def __init__(self) -> None:
        self._cache = store.folder()
        self.path = _locked_folder(self._cache)
        # The one built longest ago is first.
        self._programs: OrderedDict[str, _Program] = OrderedDict()
        self._claims: list[_Claim] = []
        # Held while a program's files are saved or deleted.
        self._files = threading.RLock()
        # Those that have been launched since the device was last waited for.
        self.launched: list[str] = []
        lifetime.at_exit(self._close)

    def build(self, key: tuple[str, ...], build: Callable[[], Any]) -> Any:
        """No other build may run meanwhile, since a program's folder is known only by being new."""
        self._drop_unused(but=(name := _name(key)))
        if (program := self._programs.get(name)) is not None:
            built, before = build(), set()
        else:
            program, before = self._restore(name), self._folders()
            built = build()
            # An attempt that failed leaves a folder with only a log.
            new = [each for each in self._folders() - before if (self.path / each / "program.bc").exists()]
            program = _Program(new[0], frozenset()) if len(new) == 1 else program
        # Sources that differ only in comments share a folder, so the second one's may be any.
        self._claims.append(
            _Claim(built.from_int_ptr(built.int_ptr), {program.folder} if program else before)
        )
        if program is not None:
            self._programs[name] = program
            self._programs.move_to_end(name)
        return built

    def folder_of(self, key: tuple[str, ...]) -> Path | None:
        """It lasts while anything refers to the program."""
        program = self._programs.get(_name(key))
        return self.path / program.folder if program else None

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

    def _drop_unused(self, but: str) -> None:
        """PoCL may need a program's files at any launch, so they stay until nothing refers to it."""
        self._claims = [claim for claim in self._claims if claim.handle.reference_count > 1]
        claimed = set().union(*(claim.folders for claim in self._claims))
        unused = [name for name, each in self._programs.items() if each.folder not in claimed and name != but]
        for name in unused[:-_SPARE_PROGRAMS]:
            with self._files:
                if self._cache.is_dir():
                    self._save(name)
                folder = self.path / self._programs.pop(name).folder
                shutil.rmtree(folder, ignore_errors=True)
                with contextlib.suppress(OSError):
                    folder.parent.rmdir()

    def _folders(self) -> set[str]:
        return set(glob.glob("??/*", root_dir=self.path))

    def _restore(self, name: str) -> _Program | None:
        with config.override("cache_dir", self._cache):
            contents = store.load((name,), store.POCL)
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
        with self._files:
            if (program := self._programs.get(name)) is not None:
                self._save_new_files(name, program)

    def _save_new_files(self, name: str, program: _Program) -> None:
        folder, contents = self.path / program.folder, io.BytesIO()
        files = frozenset(glob.glob("*.bc", root_dir=folder) + glob.glob("*/*/*.so", root_dir=folder))
        if files <= program.saved:
            return
        with zipfile.ZipFile(contents, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.comment = program.folder.encode()
            for file in sorted(files):
                archive.writestr(file, (folder / file).read_bytes())
        with config.override("cache_dir", self._cache):
            store.save((name,), contents.getvalue(), store.POCL)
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
    is_safe = store.is_private(status) or (status.st_uid == 0 and bool(status.st_mode & 0o1000))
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
