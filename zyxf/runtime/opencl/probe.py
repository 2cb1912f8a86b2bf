"""A script that tries the OpenCL drivers that its environment selects, where a crash does no harm.

It prints a line of JSON before each step and for each fault, so the last step names what crashed.
It imports nothing of zyxf's, to start quickly.
"""

import contextlib
import ctypes
import json
import os
import runpy
import signal
import sys
from pathlib import Path
from typing import Any

_SOURCE = "__kernel void probe(__global int* x) { x[get_global_id(0)] = 42; }"
_PR_SET_PDEATHSIG = 1
# Longer than zyxf waits for it.
_MOST_SECONDS = 120


def _say(**facts: str) -> None:
    print(f"\nprobe: {json.dumps(facts)}", flush=True)


def _try_device(cl: Any, device: Any) -> None:
    if tuple(map(int, device.version.split()[1].split(".")[:2])) < (1, 2):
        raise ValueError(f"zyxf needs OpenCL 1.2, and it has {device.version}")
    runpy.run_path(str(Path(__file__).with_name("pocl") / "cpu.py"))["correct_cpu"](device)
    queue = cl.CommandQueue(context := cl.Context([device]))
    kernel = cl.Kernel(cl.Program(context, _SOURCE).build(["-cl-std=CL1.2"], cache_dir=False), "probe")
    kernel.set_arg(0, memory := cl.Buffer(context, cl.mem_flags.READ_WRITE, 4))
    cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,))
    cl.enqueue_copy(queue, result := bytearray(4), memory)
    if int.from_bytes(result, sys.byteorder) != 42:
        raise ValueError("a trivial kernel gave a wrong result")


def _end_if_orphaned() -> None:
    """What kills its parent does not reach its session, and a driver may hang."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.name == "posix":
        signal.alarm(_MOST_SECONDS)


def _main(library: str, pyopencl_home: str) -> None:
    _end_if_orphaned()
    with contextlib.suppress(ImportError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    import pyopencl as cl

    # Importing it sets this, and its loader adds the drivers that it finds there.
    os.environ["PYOPENCL_HOME"] = pyopencl_home
    _say(step="loading")
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    if library and not platforms:
        # The loader keeps the reason to itself.
        try:
            ctypes.CDLL(library)
        except OSError as error:
            _say(unloadable=str(error))
    for platform in platforms:
        _say(step="listing its devices", platform=platform.version)
        devices = []
        with contextlib.suppress(cl.Error):
            devices = platform.get_devices()
        for device in devices:
            _say(step=f"compiling for {device.name.strip()}")
            try:
                _try_device(cl, device)
                _say(works=device.name)
            except (cl.Error, ValueError) as error:
                _say(fails=device.name, error=str(error))
    _say(step="closing", finished="")


if __name__ == "__main__":
    _main(*sys.argv[1:])
