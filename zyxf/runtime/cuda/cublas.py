"""Calls NVIDIA's cuBLAS, where it is installed."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

from zyxf.errors import DeviceError
from zyxf.graph.dims import resolve
from zyxf.lower.plan.steps import Gemm
from zyxf.runtime.cuda import nvrtc
from zyxf.runtime.cuda.versions import preload_cuda_12

# cudaDataType and cublasComputeType_t.
_TYPES = {"float32": 0, "tf32": 0, "float64": 1, "float16": 2, "bfloat16": 14}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32 = 68, 70, 77
_ANY_ALGORITHM = -1
# Otherwise the partial sums of a split-K may be added in 16 bits.
_NO_REDUCED_PRECISION_REDUCTION = 16
_ALLOCATION_FAILED = 3


def _is_for_cuda_12() -> bool:
    """NVRTC was picked to suit the driver and the GPUs, so cuBLAS follows it."""
    return nvrtc.release()[0] == 12


@functools.cache
def _library() -> Any:
    # Only a tuned program needs it.
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        if _is_for_cuda_12():
            preload_cuda_12("cublas")
        found = load_nvidia_dynamic_lib("cublas")
    except (DynamicLibNotFoundError, OSError):
        return None
    library = ctypes.CDLL(found.abs_path)
    pointer, number = ctypes.c_void_p, ctypes.c_int
    matrix = [pointer, number, number, ctypes.c_longlong]
    arguments: list[Any] = [
        pointer,
        *[number] * 5,
        pointer,
        *matrix,
        *matrix,
        pointer,
        *matrix,
        *[number] * 3,
    ]
    library.cublasGemmStridedBatchedEx.argtypes = arguments
    return library


def version() -> str | None:
    """None if it is not installed."""
    if _library() is None:
        return None
    parts = [ctypes.c_int() for _ in range(3)]
    for number, part in enumerate(parts):
        _check(_library().cublasGetProperty(number, ctypes.byref(part)))
    return ".".join(str(part.value) for part in parts)


def _check(status: int) -> None:
    if status:
        kind = MemoryError if status == _ALLOCATION_FAILED else DeviceError
        raise kind(f"cuBLAS failed with status {status}.")


def open_handle(stream: int) -> ctypes.c_void_p:
    """For the current context. It lasts as long as the process, as the device does."""
    library, handle = _library(), ctypes.c_void_p()
    if library is None:
        raise DeviceError(
            "This program was tuned to call cuBLAS, which is not installed. Install it with "
            f"`pip install nvidia-cublas{'-cu12' * _is_for_cuda_12()}`, or compile the program again."
        )
    _check(library.cublasCreate_v2(ctypes.byref(handle)))
    _check(library.cublasSetStream_v2(handle, ctypes.c_void_p(stream)))
    _check(library.cublasSetMathMode(handle, _NO_REDUCED_PRECISION_REDUCTION))
    return handle


class GemmLauncher:
    """cuBLAS reads matrices by columns, so it is asked for the transposed matmul, with `b` first."""

    def __init__(self, handle: ctypes.c_void_p, gemm: Gemm) -> None:
        self._handle, self._gemm = handle, gemm
        is_double = gemm.element == "float64"
        self._one, self._zero = ((ctypes.c_double if is_double else ctypes.c_float)(x) for x in (1, 0))
        self._compute = (
            _COMPUTE_64F if is_double else _COMPUTE_TF32 if gemm.element == "tf32" else _COMPUTE_32F
        )

    def __call__(self, groups: int, handles: Sequence[int], sizes: Sequence[int]) -> None:
        batches, m, n, k, (a_transposed, b_transposed), element, result, offsets, names = self._gemm
        known = dict(zip(names, sizes))
        a, b, c = (handle + resolve(offset, known) for handle, offset in zip(handles, offsets))
        status = _library().cublasGemmStridedBatchedEx(
            self._handle, b_transposed, a_transposed, n, m, k, ctypes.byref(self._one),
            b, _TYPES[element], k if b_transposed else n, k * n,
            a, _TYPES[element], m if a_transposed else k, m * k, ctypes.byref(self._zero),
            c, _TYPES[result], n, m * n,
            batches, self._compute, _ANY_ALGORITHM,
        )  # fmt: skip
        _check(status)
