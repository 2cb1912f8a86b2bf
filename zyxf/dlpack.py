"""Shares arrays with other libraries without a copy. Arrays go the other way by their `__dlpack__`."""

from typing import Any

from zyxf.core import dlpack_import
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.runtime.interface.device import Device
from zyxf.runtime.interface.dlpack import DTYPES

__all__ = ["from_dlpack", "is_supported_dtype"]


def from_dlpack(external_array: Any, device: Device | None = None, copy: bool | None = None) -> Array:
    """Import another library's array, such as a PyTorch tensor, sharing its memory where that is possible.

    Memory that is shared must not be written to while the result is in use.

    Args:
        external_array: Anything with `__dlpack__` and `__dlpack_device__`.
        device: Where to put the result. None leaves it where it is.
        copy: True always copies, False raises where a copy is needed, and None copies only then.

    Returns:
        An array with the same contents.

    Example:
        >>> print(zyxf.dlpack.from_dlpack(np.arange(3, dtype=np.int32)))
        [0 1 2]
    """
    return dlpack_import.from_dlpack(external_array, device, copy)


def is_supported_dtype(dtype: Any) -> bool:
    """Whether arrays of `dtype` can be exchanged by DLPack: all can but keys and sub-byte integers."""
    return dtypes.as_dtype(dtype) in DTYPES
