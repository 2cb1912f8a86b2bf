"""Shares arrays with other libraries without a copy. Arrays go the other way by their `__dlpack__`."""

from typing import Any

from zyxf.core import borrowing
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.runtime.interface.device import Device

__all__ = ["from_dlpack", "is_supported_dtype"]


def from_dlpack(external_array: Any, device: Device | None = None, copy: bool | None = None) -> Array:
    """An array on the memory of another library's, which must not be written to while this is in use.

    >>> zyxf.dlpack.from_dlpack(torch.ones(3, device="cuda"))
    """
    return borrowing.from_dlpack(external_array, device, copy)


def is_supported_dtype(dtype: Any) -> bool:
    return dtypes.as_dtype(dtype) in dtypes.NUMERIC
