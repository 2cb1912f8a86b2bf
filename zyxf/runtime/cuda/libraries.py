"""Opens cuBLAS and cuSOLVER through nvmath-python, on a device's stream and with memory from its pool."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from zyxf.errors import DeviceError
from zyxf.lower.plan.steps import Kernel
from zyxf.runtime.cuda import nvrtc
from zyxf.runtime.cuda.versions import preload_cuda_12
from zyxf.runtime.driver.device import DriverDevice, PooledBuffer
from zyxf.runtime.interface.commands import Launcher

# A batched routine takes the address of each matrix, in the device's memory.
ADDRESS_KERNEL = Kernel(
    name="list_addresses",
    preamble=(),
    definition="""\
extern "C" __global__ void list_addresses(char** addresses, char* first, long long stride, long long count) {
    long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (i < count) addresses[i] = first + i * stride;
}
""",
    group_size=256,
    buffer_count=2,
    size_count=2,
)
# Each library's name, its module of `nvmath.bindings`, and the libraries that it loads with.
_CUBLAS = "cuBLAS", "cublas", ("cublas",)
_CUSOLVER = "cuSOLVER", "cusolverDn", ("nvJitLink", "cublas", "cusparse", "cusolver")
# Otherwise the partial sums of a split-K may be added in 16 bits.
_NO_REDUCED_PRECISION_REDUCTION = 16
_DETERMINISTIC_RESULTS = 1


@functools.cache
def _bindings(name: str, module: str, needs: tuple[str, ...]) -> Any:
    """Late, since the libraries are large and most programs call none."""
    # NVRTC was picked to suit the driver and the GPUs, so they follow it.
    is_for_cuda_12 = nvrtc.release()[0] == 12
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        bindings = importlib.import_module(f"nvmath.bindings.{module}")
        for library in needs if is_for_cuda_12 else ():
            preload_cuda_12(library)
        load_nvidia_dynamic_lib(needs[-1])
    except (ImportError, OSError, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        raise DeviceError(
            f"This program calls {name}, which cannot be loaded ({reason}). {nvrtc.REMEDY}"
        ) from None
    return bindings


def cublas_version() -> str | None:
    """None if it is not installed."""
    try:
        return ".".join(str(_bindings(*_CUBLAS).get_property(part)) for part in range(3))
    except DeviceError:
        return None


@contextlib.contextmanager
def as_device_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith("nvmath"):
            raise
        kind = MemoryError if "ALLOC_FAILED" in str(error) else DeviceError
        raise kind(f"A call to NVIDIA's libraries failed with {type(error).__name__}: {error}") from None


class Library:
    """The functions of a module of bindings, with a handle as their first argument."""

    def __init__(self, bindings: Any, stream: int) -> None:
        self.bindings = bindings
        # It lasts as long as the process, as the device does.
        self._handle = bindings.create()
        bindings.set_stream(self._handle, stream)

    def __call__(self, function: str, *arguments: Any) -> Any:
        return getattr(self.bindings, function)(self._handle, *arguments)


class Libraries:
    """Those of one device. Every use needs its context."""

    def __init__(self, device: DriverDevice, stream: int, launcher_of: Callable[[Kernel], Launcher]) -> None:
        self._device, self._stream, self._launcher_of = device, stream, launcher_of
        self._borrowed: list[PooledBuffer] = []
        self._host_memory = np.empty(0, np.uint8)

    def _open(self, *which: Any) -> Library:
        return self._device.pool.with_room(
            as_device_errors()(lambda: Library(_bindings(*which), self._stream))
        )

    @functools.cached_property
    def blas(self) -> Library:
        library = self._open(*_CUBLAS)
        library("set_math_mode", _NO_REDUCED_PRECISION_REDUCTION)
        return library

    @functools.cached_property
    def solver(self) -> Library:
        library = self._open(*_CUSOLVER)
        library("set_deterministic_mode", _DETERMINISTIC_RESULTS)
        return library

    @functools.cached_property
    def solver_defaults(self) -> int:
        return self.solver.bindings.create_params()

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        """Scratch memory then goes back to the pool, since later work queues behind what uses it."""
        try:
            with as_device_errors():
                yield
        finally:
            self._borrowed.clear()

    def scratch(self, nbytes: int) -> int:
        self._borrowed.append(self._device.new_buffer(nbytes))
        return self._borrowed[-1].block.handle

    def host_scratch(self, nbytes: int) -> int:
        if nbytes > self._host_memory.nbytes:
            # Queued work may still use the smaller one.
            self._device.synchronize()
            self._host_memory = np.empty(nbytes, np.uint8)
        return self._host_memory.ctypes.data

    def copy(self, source: int, destination: int, nbytes: int) -> None:
        self._device.copy((source, 0), (destination, 0), nbytes)

    def addresses(self, first: int, stride: int, count: int) -> int:
        listed, groups = self.scratch(8 * count), -(-count // ADDRESS_KERNEL.group_size)
        self._launcher_of(ADDRESS_KERNEL)(groups, [listed, first], [stride, count])
        return listed
