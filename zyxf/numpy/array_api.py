"""What the Python Array API standard asks for beyond NumPy's older functions."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from zyxf.core.array import Array
from zyxf.dtypes import issubdtype
from zyxf.graph import dtypes
from zyxf.lax.axes import normalize_axis
from zyxf.numpy import reductions
from zyxf.numpy.arguments import on_device, replaced, require_rank
from zyxf.numpy.creation import full
from zyxf.numpy.joining import concatenate
from zyxf.numpy.promotion import as_array, default_float, default_int
from zyxf.runtime.discovery import devices
from zyxf.runtime.interface.device import Device

VERSION = "2024.12"
_KINDS = {
    "bool": np.bool_,
    "signed integer": np.signedinteger,
    "unsigned integer": np.unsignedinteger,
    "integral": np.integer,
    "real floating": np.floating,
    "complex floating": np.complexfloating,
    "numeric": np.number,
}
_STANDARD_DTYPES = [np.dtype(code) for code in "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8 c8 c16".split()]  # noqa: SIM905


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is `kind`: a dtype, a category such as "real floating", or any of a tuple of them."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if not isinstance(kind, str):
        return dtypes.as_dtype(dtype) == dtypes.as_dtype(kind)
    if kind not in _KINDS:
        raise ValueError(f"[isdtype] kind must be a dtype or one of {list(_KINDS)}, but got {kind!r}.")
    return issubdtype(dtype, _KINDS[kind])


class NamespaceInfo:
    """What this namespace supports. The answers are the same on every device."""

    def capabilities(self) -> dict[str, Any]:
        """Which optional features of the Array API can be relied on, even under `jit`."""
        # Shapes that depend on data work only outside `jit`.
        return {"boolean indexing": False, "data-dependent shapes": False, "max dimensions": 64}

    def default_device(self) -> None:
        """None, since an array that names no device goes where it is needed."""

    def devices(self) -> list[Device | None]:
        """The values that a `device` argument may have: None, and each device."""
        return [None, *devices()]

    def default_dtypes(self, *, device: Device | None = None) -> dict[str, Any]:
        """The default dtype of each kind, which depends on `enable_x64`."""
        return {
            "real floating": default_float(),
            "complex floating": dtypes.complex_of(default_float()),
            "integral": default_int(),
            "indexing": default_int(),
        }

    def dtypes(self, *, device: Device | None = None, kind: Any = None) -> dict[str, Any]:
        """The standard's dtypes that are available, by name: all of them, or those of `kind`."""
        kind = tuple(_KINDS) if kind is None else kind
        return {d.name: d for d in _STANDARD_DTYPES if dtypes.canonical(d) == d and isdtype(d, kind)}


def namespace(self: Array, /, *, api_version: str | None = None) -> ModuleType:
    """The module of Array API functions for this array, which is `zyxf.numpy`."""
    if api_version not in (None, VERSION):
        raise ValueError(f"zyxf.numpy follows version {VERSION} of the Array API, but got {api_version!r}.")
    return sys.modules["zyxf.numpy"]


def to_device(self: Array, device: Device | None, /, *, stream: None = None) -> Array:
    """The array committed to `device`, or as it is for None. `stream` is not supported."""
    if stream is not None:
        raise NotImplementedError("[to_device] `stream` is not supported.")
    return on_device(self, device)


def _cumulative(
    name: str,
    run: Callable[..., Array],
    start: int,
    x: Any,
    axis: int | None,
    dtype: Any,
    include_initial: bool,
) -> Array:
    x = as_array(name, x)
    require_rank(name, x, 1)
    if axis is None and x.ndim > 1:
        raise ValueError(f"[{name}] Give an axis for shape {x.shape}.")
    axis = normalize_axis(axis or 0, x, name)
    if dtype is None and dtypes.is_integer(x.dtype):
        dtype = dtypes.canonical(dtypes.UINT64) if dtypes.kind(x.dtype) == "u" else default_int()
    result = run(x, axis, dtype)
    if include_initial:
        return concatenate([full(replaced(x.shape, axis, 1), start, result.dtype), result], axis)
    return result


def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """The running sum along `axis`, which only a vector may omit. `include_initial` puts a 0 first.

    Unlike `cumsum`, it widens narrow integers to the default width.
    """
    return _cumulative("cumulative_sum", reductions.cumsum, 0, x, axis, dtype, include_initial)


def cumulative_prod(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """The running product along `axis`, which only a vector may omit. `include_initial` puts a 1 first.

    Unlike `cumprod`, it widens narrow integers to the default width.
    """
    return _cumulative("cumulative_prod", reductions.cumprod, 1, x, axis, dtype, include_initial)
