"""Compiles CUDA source in this process. It needs no GPU and no driver."""

import contextlib
from collections.abc import Sequence
from concurrent import futures
from typing import Any

from zyxf.errors import DeviceError
from zyxf.runtime.cache import store
from zyxf.runtime.reporting.compile_errors import with_source_lines
from zyxf.settings import config

REMEDY = "Run `python -m zyxf install-cuda`."
_OPTIONS = (
    # A product is rounded before it is added, so that a value has the same bits in every kernel.
    "--fmad=false",
    # Leaves out the declarations of textures and of the device runtime, which every unit would parse.
    "--minimal",
    "--std=c++17",
    "-w",
)

try:
    from cuda.bindings import nvrtc
except ImportError as error:
    raise DeviceError(f"cuda-bindings cannot be imported ({error}). {REMEDY}") from None


def _checked(returned: tuple[Any, ...]) -> Any:
    status, *values = returned
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise DeviceError(f"NVRTC failed with {status.name}.")
    return values[0] if len(values) == 1 else values


def release() -> tuple[int, int]:
    try:
        return tuple(_checked(nvrtc.nvrtcVersion()))
    except RuntimeError as error:
        raise DeviceError(f"NVRTC cannot be loaded ({str(error).splitlines()[0]}). {REMEDY}") from None


def version() -> str:
    return "{}.{}".format(*release())


def architectures() -> list[int]:
    """Those that it compiles for, as 86 for sm_86."""
    return _checked(nvrtc.nvrtcGetSupportedArchs())


def options_for(architecture: str) -> tuple[str, ...]:
    return (f"--gpu-architecture={architecture}", *_OPTIONS)


def compile_cubin(source: str, architecture: str) -> bytes:
    """Machine code for an architecture such as "sm_90"."""
    options = options_for(architecture)
    return store.cached((source, *options, version()), lambda: compile_with_log(source, options)[0])


def compile_cubins(sources: Sequence[str], architecture: str) -> list[bytes]:
    """Machine code for each source, on a thread of its own. NVRTC runs without the GIL."""
    if len(sources) <= 1:
        return [compile_cubin(source, architecture) for source in sources]
    folder, limit, flags = store.folder(), config.read("cache_max_bytes"), config.read("debug")

    def compile_unit(source: str) -> bytes:
        # An override holds only in the thread that made it.
        with (
            config.override("cache_dir", folder),
            config.override("cache_max_bytes", limit),
            config.override("debug", flags),
        ):
            return compile_cubin(source, architecture)

    # This loads NVRTC before the threads can race to.
    version()
    with contextlib.ExitStack() as stack:
        try:
            threads = stack.enter_context(futures.ThreadPoolExecutor(len(sources), "zyxf-nvrtc"))
            cubins = threads.map(compile_unit, sources)
        except RuntimeError:
            # Python refuses a pool, and even its import, once the main thread has ended.
            cubins = map(compile_unit, sources)
        return list(cubins)


def compile_with_log(source: str, options: tuple[str, ...]) -> tuple[bytes, str]:
    program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        raw = bytearray(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
        _checked(nvrtc.nvrtcGetProgramLog(program, raw))
        log = raw[:-1].decode(errors="replace")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            report = with_source_lines(log, source)
            raise DeviceError(f"NVRTC could not compile a kernel ({status.name}):\n{report}")
        cubin = bytearray(_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return bytes(cubin), log
    finally:
        nvrtc.nvrtcDestroyProgram(program)
