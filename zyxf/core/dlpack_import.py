"""Imports other libraries' memory as arrays, through DLPack or the CUDA array interface."""

import math
from typing import Any

import numpy as np

from zyxf.core import ops
from zyxf.core.array import Array, ConcreteArray
from zyxf.core.placement import place
from zyxf.core.shardings import SingleDeviceSharding
from zyxf.core.tracing import apply, running_under, trace_body
from zyxf.graph import calls, dtypes
from zyxf.graph.types import ArrayType
from zyxf.runtime.discovery import named_device
from zyxf.runtime.interface import dlpack
from zyxf.runtime.interface.device import Device
from zyxf.runtime.interface.dlpack import Memory
from zyxf.runtime.process.aligned import private_copy
from zyxf.settings import enable_x64

_ON_THE_HOST = (dlpack.CPU, dlpack.PINNED)
_ON_CUDA = (dlpack.CUDA, dlpack.MANAGED)
# Vector loads and tensor maps need it.
_ALIGNMENT = 16


def from_dlpack(x: Any, device: Device | SingleDeviceSharding | None, copy: bool | None) -> Array:
    if not (hasattr(x, "__dlpack__") and hasattr(x, "__dlpack_device__")):
        raise TypeError(
            f"[from_dlpack] Expected an array with __dlpack__ and __dlpack_device__, but got {x!r:.80}."
        )
    kind, number = map(int, x.__dlpack_device__())
    if kind not in _ON_THE_HOST + _ON_CUDA:
        return _through_the_host(x, kind, device, copy)
    options = {"stream": _cuda_device(number).interop.stream} if kind in _ON_CUDA else {}
    try:
        capsule = x.__dlpack__(max_version=dlpack.VERSION, **options)
    except TypeError:
        # It predates versions.
        capsule = x.__dlpack__(**options)
    return _adopt(dlpack.consume(capsule), device, copy)


def _through_the_host(
    x: Any, kind: int, device: Device | SingleDeviceSharding | None, copy: bool | None
) -> Array:
    """Given a `device`, DLPack has the producer make a copy that the consumer can read."""
    reason = f"it is on DLPack's device type {kind}, and zyxf shares memory only with the host and with CUDA"
    if device is None:
        raise BufferError(f"[from_dlpack] This array must be copied, since {reason}. Pass a device.")
    _allow_copy(copy, reason)
    try:
        capsule = x.__dlpack__(max_version=dlpack.VERSION, dl_device=(dlpack.CPU, 0), copy=True)
    except TypeError as error:
        raise BufferError(
            f"[from_dlpack] This array cannot copy itself to the host, and {reason}."
        ) from error
    return _adopt(dlpack.consume(capsule), device, None)


def is_on_cuda(x: object) -> bool:
    """Whether `x` is another library's array on a CUDA device."""
    if hasattr(x, "__dlpack_device__"):
        return x.__dlpack_device__()[0] in _ON_CUDA
    return hasattr(x, "__cuda_array_interface__")


def from_cuda(x: Any, copy: bool | None) -> Array:
    # PyTorch names no stream in the interface, but orders its work for DLPack.
    if hasattr(x, "__dlpack_device__"):
        return from_dlpack(x, None, copy)
    interface = x.__cuda_array_interface__
    dtype, shape, address = np.dtype(interface["typestr"]), tuple(interface["shape"]), interface["data"][0]
    if interface.get("mask") is not None or dtype not in dtypes.NUMERIC:
        raise TypeError(f"A CUDA array that is masked, or of {dtype}, cannot become a zyxf array.")
    if interface.get("stream") == 0:
        raise ValueError("The CUDA array interface forbids stream 0, which could mean either default stream.")
    device = _cuda_device(0)
    if math.prod(shape):
        device = _cuda_device(device.interop.holder_of(address))
    if interface.get("stream") is not None:
        device.interop.order(interface["stream"], device.interop.stream)
    memory = Memory(address, shape, interface.get("strides"), dtype, (dlpack.CUDA, device.id), x)
    return _adopt(memory, None, copy)


def _cuda_device(number: int) -> Any:
    return named_device(f"cuda:{number}")


def _adopt(memory: Memory, device: Device | SingleDeviceSharding | None, copy: bool | None) -> Array:
    on_host = memory.device[0] in _ON_THE_HOST
    target = device.device if isinstance(device, SingleDeviceSharding) else device
    if dtypes.canonical(memory.dtype) != memory.dtype:
        _allow_copy(copy, f"it is {memory.dtype}, and enable_x64 is off")
    if isinstance(target, Device) and not (
        target.shares_host_memory if on_host else target is _cuda_device(memory.device[1])
    ):
        _allow_copy(copy, f"it is not on {target}")
    # The contents are known, so even within a trace this is not recorded.
    with running_under(()):
        array = _from_host(memory, copy) if on_host else _from_cuda_memory(memory, copy)
        if target is None or array.committed is target:
            return array
        if on_host and isinstance(target, Device) and target.shares_host_memory:
            return ConcreteArray(array._type, array._read(), None, target)
        return place(array, target)


def _allow_copy(copy: bool | None, reason: str) -> None:
    if copy is False:
        raise ValueError(f"This array must be copied, since {reason}. Leave out copy=False.")


def _from_host(memory: Memory, copy: bool | None) -> ConcreteArray:
    contents, dtype = dlpack.on_the_host(memory), dtypes.canonical(memory.dtype)
    if copy or dtype != memory.dtype:
        with np.errstate(all="ignore"):
            contents = private_copy(contents, dtypes.storage(dtype))
    return ConcreteArray(ArrayType(memory.shape, dtype), contents)


def _from_cuda_memory(memory: Memory, copy: bool | None) -> Any:
    device, shape, itemsize = _cuda_device(memory.device[1]), memory.shape, memory.dtype.itemsize
    dtype, count = dtypes.canonical(memory.dtype), math.prod(shape)
    if count == 0:
        return ConcreteArray(ArrayType(shape, dtype), np.empty(shape, dtypes.storage(dtype)), None, device)
    dense = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    if any(stride % itemsize for stride in memory.strides or ()):
        raise BufferError(f"The strides {memory.strides} are not whole elements of {memory.dtype}.")
    steps = dense if memory.strides is None else [stride // itemsize for stride in memory.strides]
    is_dense = all(size == 1 or step == usual for size, step, usual in zip(shape, steps, dense))
    reaches = [step * (size - 1) for size, step in zip(shape, steps)]
    before, span = -sum(min(reach, 0) for reach in reaches), 1 + sum(map(abs, reaches))
    buffer = device.interop.import_buffer(memory.address - before * itemsize, span * itemsize, memory.owner)
    is_aligned = buffer.block.handle % _ALIGNMENT == 0
    if not (is_dense and is_aligned):
        _allow_copy(copy, "its address is not aligned" if is_dense else "it is not contiguous, row by row")
    if is_dense and is_aligned and dtype == memory.dtype and not copy:
        return ConcreteArray(ArrayType(shape, dtype), None, buffer, device)
    if not is_aligned or (is_dense and dtype == memory.dtype):
        buffer = device.duplicate(buffer)
    array: Array = ConcreteArray(
        ArrayType(shape if is_dense else (span,), memory.dtype), None, buffer, device
    )
    with enable_x64():
        array = ops.cast(array if is_dense else _strided(array, before, shape, steps), dtype)
    # Once this returns, the source may be written to.
    return array.block_until_ready()


def _strided(span: Array, first: int, shape: tuple[int, ...], steps: list[int]) -> Array:
    def pick(elements: Array) -> list[Array]:
        index = ops.full(shape, first, dtypes.INT64)
        for axis, step in enumerate(steps):
            index = ops.add(index, ops.mul(ops.iota(shape, axis, dtypes.INT64), step))
        return [ops.gather(elements, [index], (0,))]

    return apply(
        calls.JIT, [span], calls.JitParams(body=trace_body(pick, [span._type], "from_dlpack").graph)
    )[0]
