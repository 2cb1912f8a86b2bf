"""Finds out when llvmpipe, Mesa's driver for CPUs, has cut a kernel's loops short.

It allows a work-item 65,535 steps of all its loops together. After that it ends each loop at its first step,
and reports nothing. So every kernel ends by counting to 2, and sets a flag if it cannot.
"""

import dataclasses
import re
from typing import Any

import numpy as np
import pyopencl as cl

from zyxf.errors import DeviceError
from zyxf.lower.plan.steps import Kernel

_COUNT = """static void zyxf_count(volatile __global int* watch) {
    int steps = 0;
    while (steps < watch[1]) steps++;
    if (steps != watch[1]) watch[0] = 1;
}
"""


def is_llvmpipe(device: Any) -> bool:
    return device.name.startswith("llvmpipe")


def watched(kernel: Kernel) -> Kernel:
    """It takes a `LoopWatch`'s memory after its other arguments."""
    signature, body = kernel.definition.split(") {", 1)
    body = re.sub(r"\breturn;|(?=}\s*\Z)", "{ zyxf_count(zyxf_watch); return; }", body)
    comma = "" if signature.endswith("(") else ", "
    definition = f"{signature}{comma}__global int* zyxf_watch) {{{body}"
    return dataclasses.replace(kernel, preamble=(*kernel.preamble, _COUNT), definition=definition)


class LoopWatch:
    def __init__(self, queue: Any) -> None:
        self._queue = queue
        self._clear = np.array([0, 2], np.int32)
        self.memory = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=self._clear)

    def check(self) -> None:
        """Waits for the queue, so that no wrong result gets out of the call that made it."""
        cl.enqueue_copy(self._queue, flag := np.empty(1, np.int32), self.memory)
        if flag[0]:
            cl.enqueue_copy(self._queue, self.memory, self._clear)
            raise DeviceError(
                "llvmpipe stopped a kernel's loops at its limit of 65,535 steps, so the results were wrong. "
                "Use PoCL for the CPU: take llvmpipe out of RUSTICL_ENABLE, or name a device in ZYXF_DEVICE."
            )
