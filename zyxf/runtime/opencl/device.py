"""The OpenCL back end, on pyopencl."""

import contextlib
import functools
import os
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from zyxf.errors import DeviceError
from zyxf.lower.plan.steps import Kernel, LapackCall, Plan, program_source
from zyxf.lower.target import MMA, Target
from zyxf.runtime.driver.device import Place, PooledBuffer, Span
from zyxf.runtime.driver.pool import Block
from zyxf.runtime.execution.device import PlanDevice
from zyxf.runtime.execution.lapack import LapackLauncher
from zyxf.runtime.interface.commands import Launcher
from zyxf.runtime.interface.device import Buffer, Device, DriverWarning
from zyxf.runtime.interface.staging import Bucket, StagingBuffer
from zyxf.runtime.opencl.drivers import installed_drivers, loading
from zyxf.runtime.opencl.pocl.cpu import has_bfloat16_dot, is_bundled
from zyxf.runtime.opencl.pocl.group_functions import GroupFunction, has_group_functions, needs_no_driver
from zyxf.runtime.opencl.pocl.signals import shielded
from zyxf.runtime.opencl.probe_results import probe_result
from zyxf.runtime.opencl.signals import allow_division_by_zero, keeping_handlers
from zyxf.runtime.process.aligned import FEWEST_SHARED_BYTES, PAGE, aligned_bytes
from zyxf.runtime.process.environment import exporting

# pyopencl reads this on import. Its own caches would repeat zyxf's, and they need a writable home.
os.environ.setdefault("PYOPENCL_NO_CACHE", "1")

try:
    import pyopencl as cl
except ImportError as error:
    raise DeviceError(
        f"pyopencl cannot be imported ({error}). Install it with `pip install pyopencl`."
    ) from None

from zyxf.runtime.opencl.compiler import Compiler, in_workspace, is_pocl, major_version
from zyxf.runtime.opencl.inline import InliningBinder
from zyxf.runtime.opencl.launch import KernelBinder, Memory, OpenCLLauncher, Pacer, host_bytes
from zyxf.runtime.opencl.llvmpipe import LoopWatch, is_llvmpipe, watched
from zyxf.runtime.opencl.staging import MappedStagingBuffer, OpenCLStaging, PinnedStagingBuffer
from zyxf.runtime.opencl.timing import seconds_of

T = TypeVar("T")
_NO_ROOM = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.OUT_OF_HOST_MEMORY,
)
_QUEUED_UPLOADS = 64


class _HostView:
    """Shows NumPy the memory of a buffer on a CPU, and keeps that buffer out of the pool meanwhile."""

    def __init__(self, buffer: PooledBuffer, nbytes: int) -> None:
        self.buffer = buffer
        address = buffer.block.handle.address
        self.__array_interface__ = {
            "version": 3,
            "shape": (nbytes,),
            "typestr": "|u1",
            "data": (address, True),
        }


def _is_nvidia(device: Any) -> bool:
    return "cl_nv_device_attribute_query" in device.extensions


def _starts_work_unasked(device: Any) -> bool:
    """OpenCL lets a driver hold commands back until a flush or a wait. These never do."""
    # Windows batches a GPU's commands, for WSL too.
    return is_pocl(device.platform) or (_is_nvidia(device) and os.path.exists("/dev/nvidiactl"))


def describe(device: Any) -> Target:
    is_gpu = not device.type & cl.device_type.CPU or bool(device.type & cl.device_type.GPU)
    # Larger groups can be refused for one kernel's registers, whatever the device's own limit.
    group_size = min(device.max_work_group_size, device.max_work_item_sizes[0], 256)
    capability = (
        (device.compute_capability_major_nv, device.compute_capability_minor_nv)
        if _is_nvidia(device)
        else (0, 0)
    )
    has_tensor_cores = capability >= (8, 0)
    extensions = device.extensions.split()
    exact_halves = cl.device_fp_config.DENORM | cl.device_fp_config.INF_NAN
    has_float16 = "cl_khr_fp16" in extensions and device.half_fp_config & exact_halves == exact_halves
    return Target(
        dialect="opencl",
        is_gpu=is_gpu,
        compute_units=device.max_compute_units,
        max_group_size=1 << group_size.bit_length() - 1,
        local_memory_bytes=device.local_mem_size,
        argument_bytes=device.max_parameter_size,
        largest_allocation=device.max_mem_alloc_size,
        vector_width=1 if is_gpu else min(max(device.native_vector_width_float, 4), 16),
        has_float64="cl_khr_fp64" in device.extensions,
        # The assembly in kernels is written for sm_80 and later.
        has_ptx=has_tensor_cores,
        warp_size=32 if has_tensor_cores else None,
        matrix_unit=MMA if has_tensor_cores else None,
        capability=capability,
        # NVIDIA's compiler keeps a few bytes for itself.
        dynamic_local_bytes=device.local_mem_size - 256 if has_tensor_cores else 0,
        # A CPU's kernels have their own vector code for both.
        has_float16=is_gpu and has_float16,
        has_bfloat16_dot=not is_gpu and has_bfloat16_dot(device),
        has_subgroups=is_gpu and "cl_khr_subgroups" in extensions and major_version(device) >= 2,
        is_rusticl=device.platform.name == "rusticl",
        nests_barriers=is_gpu or not is_pocl(device.platform),
    )


class OpenCLDevice(PlanDevice):
    backend = "opencl"
    recurring_binder = KernelBinder

    def __init__(self, handle: Any, id: int, target: Target | None = None) -> None:
        """A `target` other than the device's own makes it run kernels that are shaped for another."""
        super().__init__(handle.global_mem_size)
        self.handle = handle
        self.id = id
        self.target = target or describe(handle)
        self.platform = "gpu" if self.target.is_gpu else "cpu"
        self.device_kind = handle.name.strip()
        self.driver_version = f"{handle.platform.version} {handle.driver_version}"
        self._is_pocl = self.compiles_at_first_launch = is_pocl(handle.platform)
        # Borrowed blocks that no array has any more, but that queued kernels may still read.
        self.returned: list[Block] = []
        # Each of these events keeps a queued copy's source alive, and waits for the copy when it is dropped.
        self._uploads: deque[Any] = deque(maxlen=_QUEUED_UPLOADS)
        self.pacer = Pacer()
        # PoCL's kernels work on the host's memory itself, and any command would wake one of its threads.
        self._is_in_place = self._is_pocl and self.shares_host_memory
        self._runs_inline = self._is_in_place and has_group_functions(handle.platform)
        self.whole_call_binder = InliningBinder if self._runs_inline else None
        self._compiler = Compiler(handle, self.target.is_gpu, repr(self))
        self._alignment = handle.mem_base_addr_align // 8
        if is_llvmpipe(handle):
            self.end_run = lambda handles, sizes: self._check_loops()
        elif not _starts_work_unasked(handle):
            self.end_run = lambda handles, sizes: self.queue.flush()

    def twin(self, id: int) -> "OpenCLDevice":
        """Another device on the same hardware, with a context, a queue and memory of its own."""
        return OpenCLDevice(self.handle, id)

    @functools.cached_property
    def context(self) -> Any:
        # Intel's runtime does not let a queue keep its context valid.
        return _starting(lambda: cl.Context([self.handle]))

    @functools.cached_property
    def queue(self) -> Any:
        return _starting(lambda: cl.CommandQueue(self.context))

    @functools.cached_property
    def _loop_watch(self) -> LoopWatch | None:
        return LoopWatch(self.queue) if is_llvmpipe(self.handle) else None

    def _check_loops(self) -> None:
        if self._loop_watch is not None:
            self._loop_watch.check()

    def drain(self) -> None:
        if "queue" in vars(self):
            self.queue.finish()

    def close(self) -> None:
        # Python frees memory as it exits, which a CPU's queued kernels may still be using.
        self.drain()
        self._compiler.close()

    def allocate(self, nbytes: int) -> Block:
        # Linux promises memory that it does not have, and kills the process that comes to use it.
        if self.pool.held_bytes + nbytes > self.memory_bytes:
            raise self.out_of_memory(nbytes)
        try:
            if not self.shares_host_memory:
                handle = Memory(self.context, cl.mem_flags.READ_WRITE, nbytes)
                # A driver takes memory at first use. Use it now, while the pool can still answer a failure.
                undefined = cl.mem_migration_flags.CONTENT_UNDEFINED
                cl.enqueue_migrate_mem_objects(self.queue, [handle], flags=undefined)
                return Block(nbytes, handle, None)
            self._free_returned()
            memory = aligned_bytes(nbytes, PAGE if nbytes >= PAGE else self._alignment)
            return Block(nbytes, Memory(self.context, cl.mem_flags.USE_HOST_PTR, hostbuf=memory), memory)
        except (cl.Error, MemoryError) as error:
            if isinstance(error, cl.Error) and error.code not in _NO_ROOM:
                raise
            raise self.out_of_memory(nbytes) from None

    def new_stop_flag(self) -> Block:
        if self.shares_host_memory:
            return self.allocate(4)
        return Block(4, self.allocate(4).handle, _starting(lambda: cl.CommandQueue(self.context)))

    def set_stop_flag(self, flag: Block) -> None:
        # OpenCL does not promise that a running kernel sees either write. One that does not runs to its end.
        if self.shares_host_memory:
            flag.owner[:4].view(np.int32).fill(1)
        else:
            cl.enqueue_copy(flag.owner, flag.handle, np.ones(1, np.int32))

    def upload(self, contents: np.ndarray) -> Buffer:
        can_borrow = (
            FEWEST_SHARED_BYTES <= contents.nbytes <= self.target.largest_allocation
            and self.shares_host_memory
            and contents.flags.c_contiguous
            and contents.ctypes.data % self._alignment == 0
        )
        if not can_borrow:
            return super().upload(contents)
        self.log_transfer("share", contents.nbytes, "of the host's memory with")
        with self.active:
            self._free_returned()
            memory = contents.reshape(-1).view(np.uint8)
            handle = Memory(self.context, cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR, hostbuf=memory)
        # Kernels only read NumPy's memory, and it never enters the pool.
        buffer = PooledBuffer(self, Block(memory.nbytes, handle, memory), home=self.returned)
        buffer.shared = True
        return buffer

    def _free_returned(self) -> None:
        if self.returned:
            self.synchronize()

    def release_memory(self) -> None:
        self._free_returned()
        if self._uploads:
            with self.active:
                self._uploads.clear()
        if "_staging" in vars(self):
            with self.active:
                self._staging.pool.release()
        super().release_memory()

    def send(self, contents: np.ndarray, destination: Place) -> None:
        if self._is_in_place:
            self.queue.finish()
            host_bytes(destination, contents.nbytes)[:] = contents
        else:
            self._outwait_loops()
            cl.enqueue_copy(self.queue, destination[0], contents, dst_offset=destination[1])

    def fetch(self, source: Place, contents: np.ndarray) -> None:
        # A callback, or the test of a loop, reads in the middle of a run.
        self._check_loops()
        if self._is_in_place:
            self.queue.finish()
            contents[:] = host_bytes(source, contents.nbytes)
        else:
            self._outwait_loops()
            cl.enqueue_copy(self.queue, contents, source[0], src_offset=source[1])

    def _outwait_loops(self) -> None:
        """With NVIDIA's driver, a transfer that waits for a kernel would hold up that of the stop flag."""
        if self.stopper.epoch:
            self.queue.finish()

    def write(self, buffer: PooledBuffer, contents: np.ndarray) -> None:
        # A large copy is waited for, so that its source need not stay alive beside it.
        if contents.nbytes > 2**20 or (self._is_in_place and not self.pacer.is_behind()):
            return super().write(buffer, contents)
        self._uploads.append(cl.enqueue_copy(self.queue, buffer.block.handle, contents, is_blocking=False))

    def download(self, buffer: PooledBuffer, nbytes: int) -> np.ndarray:
        if not self.shares_host_memory:
            return super().download(buffer, nbytes)
        if self._is_in_place:
            self.queue.finish()
        else:
            # Mapping is what makes the host's memory current.
            region = cl.map_flags.READ, 0, nbytes, np.uint8
            cl.enqueue_map_buffer(self.queue, buffer.block.handle, *region)[0].base.release(self.queue)
        self._free_returned()
        self._compiler.save_launched()
        buffer.shared = True
        return np.asarray(_HostView(buffer, nbytes))

    def on_host(self, spans: Sequence[Span]) -> contextlib.AbstractContextManager[list[np.ndarray]]:  # type: ignore[override]
        if not self.shares_host_memory:
            return super().on_host(spans)
        if not self._is_in_place:
            return self._mapped(spans)
        self.queue.finish()
        return contextlib.nullcontext([host_bytes(place, nbytes) for place, nbytes, _ in spans])

    @contextlib.contextmanager
    def _mapped(self, spans: Sequence[Span]) -> Iterator[list[np.ndarray]]:
        """On a CPU, mapping copies nothing."""
        self._check_loops()
        arrays = []
        try:
            for (handle, offset), nbytes, is_result in spans:
                flags = cl.map_flags.WRITE if is_result else cl.map_flags.READ
                region = offset, nbytes, np.uint8
                arrays.append(cl.enqueue_map_buffer(self.queue, handle, flags, *region, is_blocking=False)[0])
            self.queue.finish()
            yield arrays
        finally:
            for array in arrays:
                array.base.release(self.queue)

    def copy(self, source: Place, destination: Place, nbytes: int) -> None:
        _enqueue_copy(self.queue, source, destination, nbytes)

    @functools.cached_property
    def _staging(self) -> OpenCLStaging:
        return OpenCLStaging(self.queue, self.memory_bytes // 4)

    def staging_buffer_for(self, bucket: Bucket, takes_cuda_memory: bool) -> StagingBuffer:
        return (MappedStagingBuffer if self.shares_host_memory else PinnedStagingBuffer)(
            self._staging, bucket
        )

    def synchronize(self) -> None:
        with self.active:
            if "queue" in vars(self):
                # Only those that were returned before the wait are certain to be unused after it.
                count = len(self.returned)
                self.queue.finish()
                del self.returned[:count]
                self.stopper.settle()
                self._compiler.save_launched()

    def mark(self) -> Callable[[], bool]:
        with self.active:
            marker = cl.enqueue_marker(self.queue)
            self.queue.flush()
        # A command that has failed has a status below that.
        return lambda: marker.command_execution_status <= cl.command_execution_status.COMPLETE

    def load(self, kernels: Sequence[Kernel]) -> list[Launcher]:
        own = [kernel for kernel in kernels if kernel.library is None]
        source = program_source(map(watched, own) if is_llvmpipe(self.handle) else own)
        program = self.build_program(source) if own else None
        # zyxf's own kernels never do.
        if self._is_pocl and any(kernel.name.startswith("user_") for kernel in kernels):
            allow_division_by_zero()
        folder = self._compiler.folder_of(source) if self._runs_inline else None
        with self.active:
            return [self._launcher(kernel, program, folder) for kernel in kernels]

    def _launcher(self, kernel: Kernel, program: Any, folder: Path | None) -> Launcher:
        if isinstance(kernel.library, LapackCall):
            return LapackLauncher(self, kernel.library)
        watch = self._loop_watch and self._loop_watch.memory
        launcher = OpenCLLauncher(self.queue, self.pacer, program, kernel, watch)
        if folder and needs_no_driver(kernel):
            launcher.group_function = GroupFunction(folder, kernel)
        return launcher

    @functools.cached_property
    def _timing_queue(self) -> Any:
        return cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)

    def time_launch(self, launcher: Any, groups: int, handles: Sequence[Any], sizes: Sequence[int]) -> float:
        self.queue.finish()
        return seconds_of(lambda: launcher(groups, handles, sizes, self._timing_queue), self.handle)

    def time_copy(self, source: Place, destination: Place, nbytes: int) -> float:
        self.queue.finish()
        return seconds_of(lambda: _enqueue_copy(self._timing_queue, source, destination, nbytes), self.handle)

    def build_program(self, source: str) -> Any:
        with self.active:
            context = self.context
        return self._compiler.program(context, source)

    def before_first_run(self, plan: Plan) -> None:
        if self.compiles_at_first_launch and any(kernel.library is None for kernel in plan.kernels):
            self._compiler.warm(plan)


def _enqueue_copy(queue: Any, source: Place, destination: Place, nbytes: int) -> Any:
    offsets = {"src_offset": source[1], "dst_offset": destination[1]}
    return cl.enqueue_copy(queue, destination[0], source[0], byte_count=nbytes, **offsets)


def _preference(handle: Any) -> tuple[bool, bool]:
    """GPUs first, and a system's driver before the one that comes in a wheel."""
    return not handle.type & cl.device_type.GPU, is_bundled(handle)


def find_devices() -> list[Device]:
    remedy = "Install your GPU's OpenCL driver, or for the CPU, PoCL (Debian's pocl-opencl-icd)."
    results = {driver: probe_result(driver) for driver in installed_drivers()}
    safe = [driver for driver, result in results.items() if result.is_safe]
    failed = {name for driver in safe for name in results[driver].failed_devices}
    handles = []
    if safe:
        # Where it can be, the loader is left to find the drivers itself.
        as_probed = len(safe) == len(results) and "OCL_ICD_FILENAMES" not in os.environ
        with loading(only=None if as_probed else safe):
            handles = [handle for handle in _loaded_devices() if handle.name not in failed]
    if not handles:
        faults = [fault for result in results.values() for fault in result.faults]
        raise DeviceError(" ".join([*(faults or ["no OpenCL driver lists a device."]), remedy]))
    for result in results.values():
        for fault in () if result.is_idle else result.faults:
            warnings.warn(f"{fault} `python -m zyxf devices` tries it again.", DriverWarning, stacklevel=1)
    return [OpenCLDevice(handle, id) for id, handle in enumerate(sorted(handles, key=_preference))]


def _loaded_devices() -> list[Any]:
    """A loader with no platform, or a platform with no device, raises. The probe results say which it was."""
    handles = []
    with contextlib.suppress(cl.Error), _pinning_threads(), in_workspace():
        for platform in _starting(cl.get_platforms):
            with contextlib.suppress(cl.Error):
                handles += _starting(platform.get_devices)
    return handles


def _starting(call: Callable[[], T]) -> T:
    """For a call in which a driver may start its threads or its compiler. Which call that is varies."""
    return shielded(lambda: keeping_handlers(call))


def _pinning_threads() -> contextlib.AbstractContextManager[None]:
    """Linux often wakes PoCL's threads on one core, and a kernel ends before they are moved apart.

    PoCL pins its nth thread to the nth core, which suits only a process that has a thread for each.
    """
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    chosen = {"POCL_AFFINITY", "POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"} & os.environ.keys()
    pins = not chosen and cores == set(range(os.cpu_count() or 0))
    return exporting({"POCL_AFFINITY": "1"} if pins else {})
