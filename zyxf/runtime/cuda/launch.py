"""Loads and launches CUDA kernels. pycuda hides a function's handle, which a graph's nodes need."""

import copy
import ctypes
import functools
import os
import struct
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from cuda.bindings import driver

from zyxf.errors import DeviceError
from zyxf.lower.plan.steps import Kernel, TensorMap
from zyxf.runtime.cuda.versions import release

BINDINGS = release(driver.CUDA_VERSION)
_MOST_GROUPS = 2**31 - 1
_MAP_ELEMENTS = {"bf16": "BFLOAT16", "f16": "FLOAT16", "tf32": "TFLOAT32", "b8": "UINT8", "b64": "UINT64"}


def failure(status: Any) -> Exception:
    kind = MemoryError if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else DeviceError
    return kind(f"NVIDIA's driver failed with {status.name}.")


def checked(returned: tuple[Any, ...]) -> Any:
    if returned[0]:
        raise failure(returned[0])
    return returned[-1]


def is_known_to_driver(address: int) -> bool:
    """Host memory is so only if it is pinned."""
    kind = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
    return not driver.cuPointerGetAttribute(kind, address)[0]


def free_with(owner: object, free: Callable[[Any], Any], handle: Any) -> None:
    """Free a handle of the current context when `owner` goes, which can be in any thread."""
    context = checked(driver.cuCtxGetCurrent())
    weakref.finalize(owner, _free, os.getpid(), context, free, handle).atexit = False


def _free(process: int, context: Any, free: Callable[[Any], Any], handle: Any) -> None:
    # A forked child has no driver, and the handle is its parent's.
    if os.getpid() != process:
        return
    checked(driver.cuCtxPushCurrent(context))
    try:
        checked(free(handle))
    finally:
        driver.cuCtxPopCurrent()


class Module:
    def __init__(self, cubin: bytes) -> None:
        self.handle = checked(driver.cuModuleLoadData(cubin))
        free_with(self, driver.cuModuleUnload, self.handle)


class CudaLauncher:
    """One kernel's launch parameters, for a direct launch or a graph's node. It needs the device's lock."""

    def __init__(self, module: Module, kernel: Kernel, stream: int) -> None:
        self._module, self._name = module, kernel.name
        self._stream = driver.CUstream(stream)
        self._function = checked(driver.cuModuleGetFunction(module.handle, kernel.name.encode()))
        self._group_size = kernel.group_size
        # The driver starts a cooperative kernel only once all its groups can run, or else refuses it.
        self._launch = driver.cuLaunchCooperativeKernel if kernel.is_cooperative else driver.cuLaunchKernel
        self._extra = () if kernel.is_cooperative else (0,)
        self._shared_bytes = kernel.dynamic_local_bytes
        if self._shared_bytes:
            limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            checked(driver.cuFuncSetAttribute(self._function, limit, self._shared_bytes))
        # The driver copies the arguments during each call, so one array serves every launch.
        count = kernel.buffer_count + kernel.size_count
        self._pack = struct.Struct(f"{kernel.buffer_count}Q{kernel.size_count}q").pack_into
        self._arguments = (ctypes.c_int64 * count)()
        first = ctypes.addressof(self._arguments)
        self._pointers = (ctypes.c_void_p * (count + len(kernel.tensor_maps)))(
            *range(first, first + 8 * count, 8)
        )
        self._maps = list(enumerate(kernel.tensor_maps, count))
        # Held here, since the cache of encoded maps may drop one before the driver has read it.
        self._encoded: dict[int, Any] = {}
        self._address = ctypes.addressof(self._pointers)
        node = self._node = driver.CUDA_KERNEL_NODE_PARAMS()
        node.func, node.kernelParams, node.sharedMemBytes = self._function, self._address, self._shared_bytes
        node.blockDimX = self._group_size
        node.blockDimY = node.blockDimZ = node.gridDimY = node.gridDimZ = 1

    def __call__(self, groups: int, handles: Sequence[int], sizes: Sequence[int]) -> None:
        self._set_arguments(groups, handles, sizes)
        (status,) = self._launch(
            self._function,
            groups, 1, 1,
            self._group_size, 1, 1,
            self._shared_bytes, self._stream, self._address, *self._extra,
        )  # fmt: skip
        if status:
            raise failure(status)

    def on_stream(self, stream: Any) -> "CudaLauncher":
        other = copy.copy(self)
        other._stream = stream
        return other

    def node(self, groups: int, handles: Sequence[int], sizes: Sequence[int]) -> Any:
        """The same launch as the parameters of a node. They hold until this launcher's next use."""
        self._set_arguments(groups, handles, sizes)
        self._node.gridDimX = groups
        return self._node

    def _set_arguments(self, groups: int, handles: Sequence[int], sizes: Sequence[int]) -> None:
        if groups > _MOST_GROUPS:
            raise DeviceError(
                f"{self._name} needs {groups:,} groups, but CUDA allows {_MOST_GROUPS:,}. Split the arrays."
            )
        self._pack(self._arguments, 0, *handles, *sizes)
        for position, tensor_map in self._maps:
            own = tuple([sizes[place] for _, place in tensor_map.sizes])
            encoded = self._encoded[position] = _encode(tensor_map, handles[tensor_map.buffer], own)
            self._pointers[position] = encoded.getPtr()


@functools.lru_cache(maxsize=4096)
def _encode(tensor_map: TensorMap, address: int, sizes: tuple[int, ...]) -> Any:
    tensor_map = tensor_map.at(sizes)
    element = _MAP_ELEMENTS[tensor_map.element]
    returned = driver.cuTensorMapEncodeTiled(
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{element}"),
        len(tensor_map.extents),
        address + tensor_map.offset_bytes,
        [driver.cuuint64_t(extent) for extent in tensor_map.extents],
        [driver.cuuint64_t(stride) for stride in tensor_map.stride_bytes],
        [driver.cuuint32_t(extent) for extent in tensor_map.box],
        [driver.cuuint32_t(1) for _ in tensor_map.box],
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    return checked(returned)
