"""Exports an array's memory to other libraries, through DLPack or the CUDA array interface."""

import weakref
from typing import Any

import numpy as np

from zyxf.core.array import ConcreteArray
from zyxf.graph import dtypes
from zyxf.runtime.interface import dlpack

_LEGACY_STREAM, _NO_STREAM = 1, -1
# By the id of a live array. The interface's users hold the array alone, which may be donated or deleted.
_exports: dict[int, Any] = {}


def dlpack_device(self: ConcreteArray) -> tuple[int, int]:
    device = self.device
    if device.shares_host_memory:
        return dlpack.CPU, 0
    return dlpack.CUDA if device.backend == "cuda" else dlpack.OPENCL, (device.original or device).id


def export_dlpack(
    self: ConcreteArray,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """A DLPack capsule of this array's own memory, which must not be written to."""
    if self.dtype not in dlpack.DTYPES:
        raise BufferError(f"DLPack has no type for {self.dtype}.")
    own = dlpack_device(self)
    if self._packing:
        raise BufferError(f"DLPack has no type for {self._packing}. Decode the array first, as by `x * 1`.")
    wanted = own if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
    is_copy = bool(copy) or wanted != own
    if wanted not in (own, (dlpack.CPU, 0)) or (is_copy and copy is False):
        raise BufferError(
            f"An array on {self.device} cannot be given to DLPack's device {wanted} with copy={copy}. "
            "Move it with zyxf.device_put."
        )
    if wanted[0] == dlpack.OPENCL:
        raise BufferError(
            f"The memory of {self.device!r} means nothing outside zyxf's OpenCL context. "
            "Copy the array to the host, with numpy.asarray."
        )
    on_host = wanted[0] == dlpack.CPU
    if on_host:
        memory, is_copy = _host_memory(self, stream, is_copy or copy)
    else:
        memory = _cuda_memory(self, stream, is_copy)
    is_versioned = max_version is not None and max_version[0] >= dlpack.VERSION[0]
    # CuPy has no read-only arrays, and refuses or copies what is marked so.
    return dlpack.make(memory, is_versioned, on_host and not is_copy, is_copy)


def _host_memory(array: ConcreteArray, stream: int | None, copy: bool | None) -> tuple[dlpack.Memory, bool]:
    """The memory, and whether it is a copy."""
    if stream is not None:
        raise ValueError(f"The host has no streams, but __dlpack__ got stream={stream!r}.")
    contents = array._read()
    # PyTorch aborts on a negative stride, and a broadcast's zero stride would surprise a writer.
    is_dense = contents.flags.c_contiguous
    steps = [stride for stride, size in zip(contents.strides, contents.shape) if size > 1]
    if copy is False and not is_dense and min(steps) <= 0:
        raise BufferError("This array lies reversed or repeated, so it must be copied. Leave out copy=False.")
    is_copy = not is_dense if copy is None else copy
    contents = np.array(contents, order="C") if is_copy else contents
    strides = None if is_dense or is_copy else contents.strides
    memory = dlpack.Memory(contents.ctypes.data, array.shape, strides, array.dtype, (dlpack.CPU, 0), contents)
    return memory, is_copy


def _cuda_memory(array: ConcreteArray, stream: int | None, is_copy: bool) -> dlpack.Memory:
    if stream is not None and (not isinstance(stream, int) or stream == 0 or stream < _NO_STREAM):
        raise ValueError(
            f"__dlpack__'s stream must be None, -1, 1, 2 or a stream's handle, but is {stream!r}."
        )
    device: Any = array.device
    buffer: Any = array._buffer_on(device)
    buffer.outwait_loops()
    exported = device.interop.export_buffer(device.duplicate(buffer) if is_copy else buffer)
    if stream != _NO_STREAM:
        device.interop.order(device.interop.stream, stream or _LEGACY_STREAM)
    return dlpack.Memory(
        exported.buffer.block.handle, array.shape, None, array.dtype, dlpack_device(array), exported
    )


def unsafe_buffer_pointer(self: ConcreteArray) -> int:
    """The address of its memory on a CPU or a CUDA device, until it is deleted or donated."""
    device = self.device
    buffer: Any = self._buffer_on(device)
    if device.backend == "cuda":
        return buffer.block.handle
    if not device.shares_host_memory:
        raise BufferError(f"Memory on {device!r} has no address outside zyxf's OpenCL context.")
    was_shared = buffer.shared
    address = buffer.read(self.shape, dtypes.storage(self.dtype)).ctypes.data
    buffer.shared = was_shared
    return address


def cuda_array_interface(self: ConcreteArray) -> dict[str, Any]:
    """This array's own memory on a CUDA device, which must not be written to."""
    device: Any = self.device
    if device.backend != "cuda":
        raise AttributeError(f"An array on {device} has no __cuda_array_interface__.")
    if self.dtype not in dtypes.NUMERIC or self.dtype.type.__module__ != "numpy":
        raise AttributeError(f"__cuda_array_interface__ has no type for {self.dtype}. Use DLPack.")
    if self._packing:
        raise AttributeError(f"__cuda_array_interface__ has no type for {self._packing}.")
    buffer = self._buffer_on(device)
    if getattr(_exports.get(id(self)), "buffer", None) is not buffer:
        _exports[id(self)] = device.interop.export_buffer(buffer)
        weakref.finalize(self, _exports.pop, id(self), None)
    # PyTorch neither waits for a stream that is named here, nor takes memory that is marked read-only.
    device.synchronize()
    address = buffer.block.handle if self.size else 0  # type: ignore[attr-defined]
    return {
        "version": 3,
        "shape": self.shape,
        "strides": None,
        "typestr": self.dtype.str,
        "data": (address, False),
        "stream": None,
    }
