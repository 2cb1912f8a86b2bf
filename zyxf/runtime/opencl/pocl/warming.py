"""Has other processes compile a new plan's later kernels while its first ones run.

PoCL compiles a kernel at its first launch, one at a time in a process, and looks in its cache first. The
helpers only fill that cache, so if one is late or fails, the kernel is compiled at its launch as usual.
"""

import contextlib
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from zyxf.lower.plan.steps import Launch, Plan, walk_steps
from zyxf.runtime.opencl.drivers import pyopencl_home
from zyxf.runtime.process.compile_units import usable_cores

# A helper takes as long to start as several kernels take to compile.
KERNELS_PER_PROCESS = 12
_MOST_HELPERS = 7
_HELPER = Path(__file__).with_name("helper.py")


def start_helpers(plan: Plan, program: dict[str, Any], folder: str) -> list[threading.Thread]:
    """`program` names the source, options and device, and `folder` is PoCL's cache.

    Returns a thread that waits for each helper.
    """
    steps = (step for step in walk_steps(plan.steps) if isinstance(step, Launch))
    launches = {step.kernel.name: step for step in steps if step.kernel.library is None}
    count = min(len(launches) // KERNELS_PER_PROCESS - 1, usable_cores() - 1, _MOST_HELPERS)
    blocks: list[Any] = [*plan.inputs, *plan.results, *plan.arenas]
    if count < 1 or not all(isinstance(nbytes, int) for nbytes in blocks) or not _is_new(program, folder):
        return []
    # They work from the end, so that they and this process meet once. Each loop is at its first step.
    jobs = [
        (name, step.kernel.group_size, len(step.slots), [n if isinstance(n, int) else 1 for n in step.sizes])
        for name, step in reversed(launches.items())
    ][: len(launches) * count // (count + 1)]
    shared = {**program, "scratch_bytes": max(*blocks, 1), "home": pyopencl_home()}
    threads = []
    for first in range(count):
        # Python 3.12 raises RuntimeError for a new thread once it is exiting.
        with contextlib.suppress(OSError, RuntimeError):
            helper = _start({**shared, "launches": jobs[first::count]}, folder)
            (waiter := threading.Thread(target=helper.wait, daemon=True)).start()
            threads.append(waiter)
    return threads


def _is_new(program: dict[str, Any], folder: str) -> bool:
    """True once for each program, for as long as PoCL's cache lasts."""
    try:
        digest = hashlib.sha256(json.dumps(program).encode()).hexdigest()
        Path(folder, f"{digest}.started").touch(exist_ok=False)
    except OSError:
        return False
    return True


def _start(job: dict[str, Any], folder: str) -> subprocess.Popen:
    search_path = os.pathsep.join(str(folder) for folder in sys.path if folder)
    with tempfile.TemporaryFile() as file:
        file.write(json.dumps(job).encode())
        file.seek(0)
        return subprocess.Popen(
            [sys.executable or "", "-P", str(_HELPER)],
            env={
                **os.environ,
                "PYTHONPATH": search_path,
                "OPENBLAS_NUM_THREADS": "1",
                "POCL_CACHE_DIR": folder,
            },
            stdin=file,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
