"""What the readers of all the formats share: a mapped file, and a listing of what it holds."""

import contextlib
import mmap
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zyxf.core.packed import PackedArray
from zyxf.graph.types import ArrayType

# The safetensors package's limit. The headers of real models take a few megabytes.
MOST_HEADER_BYTES = 100_000_000
# Parsing takes up to 100 bytes for each. The largest vocabularies, with their merges, have 1.3 million.
MOST_VALUES = 2**22


class Tensor(NamedTuple):
    """An array that has been found, but not read. Its type has the full width, whatever `enable_x64` is."""

    type: ArrayType
    # Gives the contents in their storage format: if possible, as a view of the file.
    fetch: Callable[[], np.ndarray | PackedArray]
    is_python_scalar: bool = False


class Contents(NamedTuple):
    metadata: dict[str, Any]
    # A function, so that a dtype that zyxf lacks does not hide the metadata.
    tensors: Callable[[], dict[str, Tensor]]


class MappedFile:
    """The map lasts for as long as any view of it, and stays valid if another file takes this one's name."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Opening a pipe would wait for its writer.
        if not stat.S_ISREG(path.stat().st_mode):
            raise ValueError("It is not a regular file, so it cannot be mapped.")
        with open(path, "rb") as file:
            self._status = os.fstat(file.fileno())
            if not self._status.st_size:
                raise ValueError("It is empty.")
            self.bytes = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def __len__(self) -> int:
        return len(self.bytes)

    def was_replaced(self) -> bool:
        return not os.path.samestat(self._status, self.path.stat())

    def require(self, end: int, what: str) -> None:
        if end > len(self):
            raise ValueError(
                f"It has {len(self):,} bytes, but {what} would end at byte {end:,}. "
                "The file is truncated, or its header is damaged."
            )

    def view(self, start: int, nbytes: int) -> np.ndarray:
        return np.frombuffer(self.bytes, np.uint8, nbytes, start)


def as_elements(raw: np.ndarray, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    """Bytes as an array. It is a view, aligned or not, unless kernels would misread those bytes."""
    if dtype.kind == "b" and raw.max(initial=0) > 1:
        return (raw != 0).reshape(shape)
    elements = raw.view(dtype).reshape(shape)
    return elements if dtype.isnative else elements.astype(dtype.newbyteorder("="))


def require_modest_json(text: bytes) -> None:
    """Counting the marks that start a value is far cheaper than parsing them."""
    if sum(map(text.count, b",[{")) > MOST_VALUES:
        raise ValueError(f"Its JSON has over {MOST_VALUES:,} values, which is more than zyxf reads.")


@contextlib.contextmanager
def prefixing_errors(prefix: str) -> Iterator[None]:
    """Readers say only what is wrong. This adds where."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{prefix}: {error}") from None
