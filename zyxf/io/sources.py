"""The files that one load reads. They are open only while it lasts."""

import contextlib
import mmap
import os
import stat
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from zyxf.io.contents import own_bytes

_CHANGED = "It was written to while it was being read. Load it again once its writer has finished."


class Source:
    """An open file. It stays the same one if another takes its name, and threads may read it at once."""

    def __init__(self, path: Path, stream: BinaryIO, is_mapped: bool) -> None:
        self.path, self.stream, self.is_mapped = path, stream, is_mapped
        self._status = os.fstat(stream.fileno())
        self._seeking = threading.Lock()
        if not len(self):
            raise ValueError("It is empty.")
        # A map lasts for as long as any view of it.
        self._map = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) if is_mapped else None

    def __len__(self) -> int:
        return self._status.st_size

    def was_replaced(self) -> bool:
        return not os.path.samestat(self._status, self.path.stat())

    def require_unchanged(self) -> None:
        now = os.fstat(self.stream.fileno())
        if (now.st_size, now.st_mtime_ns) != (len(self), self._status.st_mtime_ns):
            raise ValueError(_CHANGED)

    def require(self, end: int, what: str) -> None:
        if end > len(self):
            raise ValueError(
                f"It has {len(self):,} bytes, but {what} would end at byte {end:,}. "
                "The file is truncated, or its header is damaged."
            )

    def read(self, start: int, end: int) -> bytes:
        """Fewer, if the file ends first."""
        piece = bytearray(max(min(end, len(self)) - start, 0))
        self._fill(memoryview(piece), start)
        return bytes(piece)

    def array(self, start: int, nbytes: int) -> np.ndarray:
        """Bytes in memory of their own, which a CPU's kernels can use in place; or a view of the map."""
        if self._map is not None:
            return np.frombuffer(self._map, np.uint8, nbytes, start)
        self._fill((own := own_bytes(nbytes)).data, start)
        return own

    def _fill(self, memory: memoryview, start: int) -> None:
        while memory:
            # macOS refuses to read 2 GiB at once.
            if not (count := self._read_at(memory[: 2**30], start)):
                raise ValueError(_CHANGED)
            memory, start = memory[count:], start + count

    def _read_at(self, memory: memoryview, start: int) -> int:
        if os.name == "posix":
            return os.preadv(self.stream.fileno(), [memory], start)
        with self._seeking:
            self.stream.seek(start)
            return self.stream.readinto(memory)  # type: ignore[attr-defined]


class Sources:
    """Opens a model's files: there are several if it has shards or parts."""

    def __init__(self, closing: contextlib.ExitStack, are_mapped: bool) -> None:
        self._closing, self._are_mapped = closing, are_mapped
        self.opened: list[Source] = []

    def open(self, path: Path) -> Source:
        # Opening a pipe would wait for its writer.
        if not stat.S_ISREG(path.stat().st_mode):
            raise ValueError("It is not a regular file.")
        stream = self._closing.enter_context(path.open("rb", buffering=0))
        self.opened.append(Source(path, stream, self._are_mapped))
        return self.opened[-1]


@contextlib.contextmanager
def reading(mapped: bool = False) -> Iterator[Sources]:
    """Raises at the end if a file was written to meanwhile, since what was read may be half of each."""
    with contextlib.ExitStack() as closing:
        yield (sources := Sources(closing, mapped))
        for source in sources.opened:
            source.require_unchanged()
