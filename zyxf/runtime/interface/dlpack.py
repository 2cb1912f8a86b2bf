"""DLPack's capsules, made and consumed by NumPy.

A capsule's deleter may be called from any thread, with an exception pending, or while Python exits, which a
ctypes callback does not survive. So NumPy is shown the memory as unsigned integers on the host, which it
never reads, and the capsule's own device and dtype are written over those.
"""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from zyxf.graph import dtypes

CPU, CUDA, PINNED, OPENCL, MANAGED = 1, 2, 3, 4, 13
VERSION = (1, 1)
_READ_ONLY, _IS_COPIED = 1, 2
_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_NAMED_CODES = {
    "bfloat16": 4,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
}
# DLPack packs several integers of under 8 bits into a byte.
DTYPES = tuple(dtype for dtype in dtypes.NUMERIC if not dtypes.is_sub_byte(dtype))

_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


class Memory(NamedTuple):
    """An array's elements where they lie, for as long as `owner` lives. The strides are in bytes."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    dtype: np.dtype
    # DLPack's device type, and the device's number.
    device: tuple[int, int]
    owner: Any


class _Shown:
    def __init__(self, memory: Memory) -> None:
        self.owner = memory.owner
        self.__array_interface__ = {
            "version": 3,
            "shape": memory.shape,
            "strides": memory.strides,
            "typestr": _stand_in(memory.dtype).str,
            "data": (memory.address, False),
        }


class _Offered:
    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule


def _stand_in(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"u{dtype.itemsize}") if dtype.name in _NAMED_CODES else dtype


def _code(dtype: np.dtype) -> int:
    return _NAMED_CODES.get(dtype.name) or _CODES[dtype.kind]


def _open(capsule: Any) -> tuple[_Tensor, _Versioned | None]:
    name = _name(capsule) if type(capsule).__name__ == "PyCapsule" else None
    if name == b"dltensor":
        return _Tensor.from_address(_pointer(capsule, name)), None
    if name != b"dltensor_versioned":
        raise BufferError(
            f"__dlpack__ must return a DLPack capsule that is unused, but gave {capsule!r:.80}."
        )
    header = _Versioned.from_address(_pointer(capsule, name))
    if header.major != VERSION[0]:
        raise BufferError(f"zyxf reads version {VERSION[0]} of DLPack, but was given version {header.major}.")
    return header.tensor, header


def on_the_host(memory: Memory) -> np.ndarray:
    """A read-only view, which keeps the owner alive."""
    view = np.asarray(_Shown(memory)).view(memory.dtype)
    view.flags.writeable = False
    return view


def make(memory: Memory, is_versioned: bool, is_read_only: bool, is_copy: bool) -> Any:
    capsule = np.asarray(_Shown(memory)).__dlpack__(max_version=VERSION if is_versioned else None)
    tensor, header = _open(capsule)
    tensor.device_type, tensor.device_id = memory.device
    tensor.code = _code(memory.dtype)
    if 0 in memory.shape:
        # DLPack asks for a null pointer here.
        tensor.data = None
    if header is not None:
        header.minor, header.flags = VERSION[1], _READ_ONLY * is_read_only | _IS_COPIED * is_copy
    return capsule


def consume(capsule: Any) -> Memory:
    """Take over a capsule. Its deleter is called when the memory's owner goes."""
    tensor, _ = _open(capsule)
    device, code = (tensor.device_type, tensor.device_id), tensor.code
    matches: list[Any] = [
        d
        for d in DTYPES
        if (_code(dtypes.storage(d)), 8 * d.itemsize, 1) == (code, tensor.bits, tensor.lanes)
    ]
    if not matches:
        raise BufferError(
            f"zyxf has no dtype for DLPack's type {code} of {tensor.bits} bits and {tensor.lanes} lanes."
        )
    tensor.device_type, tensor.device_id, tensor.code = CPU, 0, _code(_stand_in(matches[0]))
    try:
        view = np.from_dlpack(_Offered(capsule))
    finally:
        (tensor.device_type, tensor.device_id), tensor.code = device, code
    # The view is not kept, since printing it would read the memory.
    return Memory(view.ctypes.data, view.shape, view.strides, matches[0], device, view.base)
