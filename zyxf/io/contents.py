"""What all the formats share: listings of the tensors to read or to write."""

import contextlib
import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from zyxf.core.packed import PackedArray
from zyxf.graph.types import ArrayType
from zyxf.runtime.process.aligned import FEWEST_SHARED_BYTES, aligned_bytes

# The safetensors package's limit. The headers of real models take a few megabytes.
MOST_HEADER_BYTES = 100_000_000
# Parsing takes up to 100 bytes for each. The largest vocabularies, with their merges, have 1.3 million.
MOST_VALUES = 2**22
_MOST_NESTING = 100


class Tensor(NamedTuple):
    """An array that has been found, but not read. Its type has the full width, whatever `enable_x64` is."""

    type: ArrayType
    # Gives the contents in their storage format, while the file is open. Any thread may call it.
    fetch: Callable[[], np.ndarray | PackedArray]
    is_python_scalar: bool = False


class Contents(NamedTuple):
    metadata: dict[str, Any]
    # A function, so that a dtype that zyxf lacks does not hide the metadata.
    tensors: Callable[[], dict[str, Tensor]]


class Entry(NamedTuple):
    """A tensor to write. Its contents are fetched when their turn comes, and dropped afterwards."""

    shape: tuple[int, ...]
    dtype: np.dtype
    fetch: Callable[[], np.ndarray]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def raw(self) -> np.ndarray:
        return np.ascontiguousarray(self.fetch(), self.dtype).reshape(-1).view(np.uint8)


def own_bytes(nbytes: int) -> np.ndarray:
    """Memory to read a tensor into. If it is large, a CPU's kernels will use it where it lies."""
    return aligned_bytes(nbytes) if nbytes >= FEWEST_SHARED_BYTES else np.empty(nbytes, np.uint8)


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


def parse_json(text: str | bytes, **options: Any) -> Any:
    """Limits the nesting, since the depth at which Python's parser gives up depends on its version."""
    if isinstance(text, bytes):
        text = text.decode(json.detect_encoding(text), "surrogatepass")
    depth = 0
    for mark in re.finditer(r'"(?:[^"\\]|\\.)*+"?|([\[{])|([\]}])', text):
        depth += bool(mark[1]) - bool(mark[2])
        if depth > _MOST_NESTING:
            raise ValueError(f"it is nested over {_MOST_NESTING} deep")
        if depth <= 0:
            break
    return json.loads(text, **options)


@contextlib.contextmanager
def prefixing_errors(prefix: str) -> Iterator[None]:
    """Readers say only what is wrong. This adds where."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{prefix}: {error}") from None
