"""The CUDA back end, on pycuda, cuda-bindings and NVRTC."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from zyxf.errors import DeviceError
from zyxf.lower.plan.steps import CusolverCall, Kernel, LapackCall, program_source
from zyxf.lower.target import MMA, WGMMA, Target
from zyxf.runtime.cuda import libraries, nvrtc  # Early: nvrtc gives the remedy for a missing package.
from zyxf.runtime.cuda.graph import CudaGraph
from zyxf.runtime.cuda.interop import Interop
from zyxf.runtime.cuda.launch import BINDINGS, CudaLauncher, Module, is_known_to_driver
from zyxf.runtime.cuda.routines import GemmLauncher, RoutineLauncher
from zyxf.runtime.cuda.side_queue import CudaSideQueue
from zyxf.runtime.cuda.staging import CudaStaging, CudaStagingBuffer
from zyxf.runtime.cuda.timing import DELAY_KERNEL, time_on_stream
from zyxf.runtime.cuda.versions import OLDEST_CUDA, architecture_for, needs_cuda_12, preload_cuda_12, release
from zyxf.runtime.driver.device import Place
from zyxf.runtime.driver.pool import Block
from zyxf.runtime.execution.device import PlanDevice
from zyxf.runtime.execution.lapack import LapackLauncher
from zyxf.runtime.interface.commands import Command, GraphExec, Launcher
from zyxf.runtime.interface.device import Device, DriverWarning
from zyxf.runtime.interface.staging import Bucket, StagingBuffer
from zyxf.runtime.process import lifetime  # Early: nvrtc gives the remedy for a missing package.
from zyxf.runtime.process.compile_units import divide_into_units, usable_cores

try:
    from pycuda import driver
except ImportError as error:
    remedy = "Install NVIDIA's driver." if "libcuda" in str(error) else nvrtc.REMEDY
    raise DeviceError(f"pycuda cannot be imported ({error}). {remedy}") from None


class _ActiveContext:
    """The device's lock, and its primary context made current. pycuda aborts if a thread ends with one."""

    def __init__(self, handle: Any, lock: Any) -> None:
        self._handle = handle
        self._lock = lock
        self._context: Any = None

    def pop_strays(self) -> None:
        """Ctrl-C can come between a push and the block that would pop it."""
        while self._context is not None and driver.Context.get_current() is self._context:
            driver.Context.pop()

    @contextlib.contextmanager
    def without_lock(self) -> Iterator[None]:
        self._context.push()
        try:
            yield
        finally:
            driver.Context.pop()

    def __enter__(self) -> None:
        self._lock.acquire()
        try:
            self._context = self._context or self._handle.retain_primary_context()
            self._context.push()
        except BaseException:
            self._lock.release()
            raise

    def __exit__(self, *exception: object) -> None:
        try:
            driver.Context.pop()
        finally:
            self._lock.release()


class CudaDevice(PlanDevice):
    backend = "cuda"
    platform = "gpu"
    has_side_queue = True

    def __init__(self, id: int, ordinal: int | None = None) -> None:
        """`ordinal` is CUDA's number for the GPU, if that is not `id`."""
        self.ordinal = id if ordinal is None else ordinal
        handle = driver.Device(self.ordinal)
        super().__init__(handle.total_memory())
        self.active = self._primary = _ActiveContext(handle, self.lock)
        self.recorder = self._record
        self._own_launchers: dict[str, CudaLauncher] = {}
        self.id = id
        self.device_kind = handle.name()
        self.driver_version = f"CUDA {driver.get_driver_version()}, NVRTC {nvrtc.version()}"
        capability = handle.compute_capability()
        self.architecture = _architecture(handle)
        attribute = driver.device_attribute
        self.target = Target(
            dialect="cuda",
            is_gpu=True,
            compute_units=handle.get_attribute(attribute.MULTIPROCESSOR_COUNT),
            max_group_size=handle.get_attribute(attribute.MAX_THREADS_PER_BLOCK),
            local_memory_bytes=handle.get_attribute(attribute.MAX_SHARED_MEMORY_PER_BLOCK),
            argument_bytes=4096,
            largest_allocation=handle.total_memory(),
            has_ptx=True,
            warp_size=32,
            matrix_unit=WGMMA if capability == (9, 0) else MMA if capability >= (8, 0) else None,
            capability=capability,
            dynamic_local_bytes=handle.get_attribute(attribute.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        )

    def twin(self, id: int) -> "CudaDevice":
        """Another device on the same GPU, with a stream and memory of its own."""
        return CudaDevice(id, self.ordinal)

    @functools.cached_property
    def stream(self) -> Any:
        return driver.Stream()

    @functools.cached_property
    def interop(self) -> Interop:
        with self.active:
            return vars(self).get("interop") or Interop(self, self.stream.handle)

    def drain(self) -> None:
        if "stream" in vars(self):
            with self._primary.without_lock():
                self.stream.synchronize()

    def close(self) -> None:
        self._primary.pop_strays()

    def _settle_interop(self) -> None:
        if "interop" in vars(self):
            self.interop.settle()

    def allocate(self, nbytes: int) -> Block:
        self._settle_interop()
        try:
            allocation = driver.mem_alloc(nbytes)
        except driver.MemoryError:
            raise self.out_of_memory(nbytes) from None
        return Block(nbytes, int(allocation), allocation)

    def new_stop_flag(self) -> Block:
        # Making a stream, or pinning memory, could wait for the very kernel that is to be stopped.
        one = driver.pagelocked_empty(1, np.int32)
        one.fill(1)
        block = self.allocate(4)
        return Block(4, block.handle, (one, driver.Stream(), block))

    def set_stop_flag(self, flag: Block) -> None:
        one, stream, _ = flag.owner
        with self._primary.without_lock():
            driver.memcpy_htod_async(flag.handle, one, stream)
            stream.synchronize()

    def send(self, contents: np.ndarray, destination: Place) -> None:
        driver.memcpy_htod_async(sum(destination), contents, self.stream)
        # The driver has taken its own copy of pageable memory by now, but reads pinned memory later.
        if is_known_to_driver(contents.ctypes.data):
            self.stream.synchronize()

    def fetch(self, source: Place, contents: np.ndarray) -> None:
        driver.memcpy_dtoh_async(contents, sum(source), self.stream)
        self.stream.synchronize()
        self._settle_interop()

    def copy(self, source: Place, destination: Place, nbytes: int) -> None:
        driver.memcpy_dtod_async(sum(destination), sum(source), nbytes, self.stream)

    @functools.cached_property
    def _staging(self) -> CudaStaging:
        return CudaStaging(self.stream.handle, self.memory_bytes // 4)

    @functools.cached_property
    def side_queue(self) -> CudaSideQueue:
        return CudaSideQueue(self.stream.handle, self._own_launcher)

    def staging_buffer_for(self, bucket: Bucket, takes_cuda_memory: bool) -> StagingBuffer:
        return CudaStagingBuffer(self._staging, bucket, takes_cuda_memory)

    def synchronize(self) -> None:
        if "stream" in vars(self):
            with self.active:
                self.stream.synchronize()
                self._settle_interop()
                self.stopper.settle()

    def mark(self) -> Callable[[], bool]:
        with self.active:
            event = driver.Event()
            event.record(self.stream)

        def is_done() -> bool:
            with self.active:
                return bool(event.query())

        return is_done

    def release_memory(self) -> None:
        if "interop" in vars(self):
            self.synchronize()
        if "_staging" in vars(self):
            with self.active:
                self._staging.pool.release()
        super().release_memory()

    def load(self, kernels: Sequence[Kernel]) -> list[Launcher]:
        own = [kernel for kernel in kernels if kernel.library is None]
        units = divide_into_units(own, usable_cores()) if own else []
        with lifetime.compiling():
            cubins = nvrtc.compile_cubins([program_source(unit) for unit in units], self.architecture)
        modules: dict[Kernel, Module] = {}
        with self.active:
            for unit, cubin in zip(units, cubins):
                modules |= dict.fromkeys(unit, self.pool.with_room(functools.partial(Module, cubin)))
            return [self._launcher(kernel, modules) for kernel in kernels]

    def _launcher(self, kernel: Kernel, modules: dict[Kernel, Module]) -> Launcher:
        if kernel.library is None:
            return CudaLauncher(modules[kernel], kernel, self.stream.handle)
        if isinstance(kernel.library, CusolverCall):
            return RoutineLauncher(self._libraries, kernel.library)
        if isinstance(kernel.library, LapackCall):
            return LapackLauncher(self, kernel.library)
        return GemmLauncher(self._libraries, kernel.library)

    @property
    def cublas_version(self) -> str | None:
        return libraries.cublas_version()

    @functools.cached_property
    def _libraries(self) -> libraries.Libraries:
        return libraries.Libraries(self, self.stream.handle, self._own_launcher)

    def time_launch(self, launcher: Any, groups: int, handles: Sequence[Any], sizes: Sequence[int]) -> float:
        return self._time(functools.partial(launcher, groups, handles, sizes))

    def time_copy(self, source: Place, destination: Place, nbytes: int) -> float:
        return self._time(functools.partial(self.copy, source, destination, nbytes))

    def _time(self, queue_work: Callable[[], Any]) -> float:
        return time_on_stream(queue_work, self.stream.handle, self._own_launcher(DELAY_KERNEL))

    def _own_launcher(self, kernel: Kernel) -> CudaLauncher:
        """For a kernel that the runtime uses itself."""
        if kernel.name not in self._own_launchers:
            self._own_launchers[kernel.name] = cast(CudaLauncher, self.load([kernel])[0])
        return self._own_launchers[kernel.name]

    def _record(self, commands: Sequence[Command], handles: Sequence[int]) -> GraphExec:
        graph = functools.partial(CudaGraph, commands, handles, self.stream.handle, self._own_launcher)
        return self.pool.with_room(graph)


def find_devices() -> list[Device]:
    try:
        driver.init()
        count = driver.Device.count()
    except driver.Error as error:
        raise DeviceError(f"NVIDIA's driver did not start ({error}). Check it with nvidia-smi.") from None
    if count == 0:
        raise DeviceError("NVIDIA's driver lists no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES.")
    supported = release(driver.get_driver_version())
    if supported < OLDEST_CUDA:
        raise DeviceError(
            "NVIDIA's driver runs CUDA {}.{}, but zyxf needs {}.{}. ".format(*supported, *OLDEST_CUDA)
            + "Update the driver to version 570 or later."
        )
    if needs_cuda_12(supported, BINDINGS, [driver.Device(id).compute_capability() for id in range(count)]):
        preload_cuda_12("nvrtc")
    if nvrtc.release() < OLDEST_CUDA or nvrtc.release()[0] > supported[0]:
        raise DeviceError(
            f"NVRTC is version {nvrtc.version()}, but zyxf needs one from 12.8 to {supported[0]}.x "
            f"with this driver. {nvrtc.REMEDY}"
        )
    found: list[Device] = []
    problems = []
    for id in range(count):
        try:
            found.append(CudaDevice(id))
        except DeviceError as error:
            problems.append(str(error))
    if not found:
        raise DeviceError(problems[0])
    for problem in problems:
        warnings.warn(problem, DriverWarning, stacklevel=1)
    return found


def _architecture(handle: Any) -> str:
    major, minor = capability = handle.compute_capability()
    if architecture := architecture_for(capability, nvrtc.architectures()):
        return architecture
    is_old = 10 * major + minor < min(nvrtc.architectures())
    remedy = f"It needs NVRTC 12. {nvrtc.REMEDY}" if is_old else "Run `pip install -U nvidia-cuda-nvrtc`."
    raise DeviceError(
        f"NVRTC {nvrtc.version()} cannot compile for {handle.name()} (sm_{major}{minor}). {remedy}"
    )
