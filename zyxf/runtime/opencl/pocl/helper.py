"""A script that has PoCL compile some kernels into its cache, by running one group of each on scratch memory.

Its job comes as JSON on stdin. Nothing waits for it, or reads what it computes.
"""

import json
import mmap
import os
import resource
import runpy
import signal
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

# A loop in a kernel may never end on made-up data. The alarm ends the process.
_KERNEL_SECONDS = 20


def _main(job: dict[str, Any]) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.nice(5)
    os.environ["PYOPENCL_HOME"] = job["home"]
    signal.alarm(_KERNEL_SECONDS)
    platform = next(platform for platform in cl.get_platforms() if platform.version == job["platform"])
    device = next(device for device in platform.get_devices() if device.name == job["device"])
    runpy.run_path(str(Path(__file__).with_name("cpu.py")))["correct_cpu"](device)
    queue = cl.CommandQueue(context := cl.Context([device]))
    program = cl.Program(context, job["source"]).build(job["options"], cache_dir=False)
    # Pages that are never touched cost nothing.
    pages = mmap.mmap(-1, job["scratch_bytes"], mmap.MAP_PRIVATE)
    scratch = cl.Buffer(context, cl.mem_flags.USE_HOST_PTR, hostbuf=pages)
    for name, group_size, buffer_count, sizes in job["launches"]:
        signal.alarm(_KERNEL_SECONDS)
        kernel = cl.Kernel(program, name)
        for position, argument in enumerate([scratch] * buffer_count + [*map(np.int64, sizes)]):
            kernel.set_arg(position, argument)
        cl.enqueue_nd_range_kernel(queue, kernel, (group_size,), (group_size,))
        queue.finish()


if __name__ == "__main__":
    _main(json.load(sys.stdin))
