"""Arrays from files, bytes and text."""

from typing import Any, NoReturn

import numpy as np

from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.numpy.conversion import asarray


def load(file: Any, *args: Any, **kwargs: Any) -> Any:
    """Read a file with `numpy.load`. One array of numbers becomes an `Array`; the rest is left as it is."""
    loaded = np.load(file, *args, **kwargs)
    if not isinstance(loaded, np.ndarray):
        return loaded
    # The .npy format has no name for bfloat16, and records two raw bytes.
    if loaded.dtype == "V2":
        return asarray(loaded.view(dtypes.BFLOAT16))
    return asarray(loaded) if loaded.dtype.kind in "biufc" else loaded


def frombuffer(buffer: Any, dtype: Any = float, count: int = -1, offset: int = 0) -> Array:
    """A vector of `count` values of `dtype`, by default all, copied from bytes from `offset` on."""
    return asarray(np.frombuffer(buffer, dtype, count, offset))


def fromstring(string: str, dtype: Any = float, count: int = -1, *, sep: str) -> Array:
    """A vector of `count` numbers, by default all, parsed from text in which `sep` separates them."""
    return asarray(np.fromstring(string, dtype, count, sep=sep))


def _refuse(name: str) -> NoReturn:
    raise NotImplementedError(
        f"[{name}] This uses up its input, which `jit` would do only once. Use asarray(numpy.{name}(...))."
    )


def fromfile(*args: Any, **kwargs: Any) -> NoReturn:
    """Not supported, since `jit` would read the file only once. Use `asarray(numpy.fromfile(...))`."""
    _refuse("fromfile")


def fromiter(*args: Any, **kwargs: Any) -> NoReturn:
    """Not supported, since `jit` would consume the iterator only once. Use `asarray(numpy.fromiter(...))`."""
    _refuse("fromiter")
