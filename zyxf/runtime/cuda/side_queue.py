"""Collectives between the GPUs of one process, as copies on a stream of their own."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from cuda.bindings import driver

from zyxf.lower.plan.steps import Kernel
from zyxf.runtime.cuda.launch import CudaLauncher, checked
from zyxf.runtime.cuda.staging import mark
from zyxf.runtime.interface.side_queue import SideQueue

_GROUP_SIZE = 256
# Unsigned sums wrap around, and have the bits of signed ones.
_C_TYPES = {"f4": "float", "f8": "double", "u4": "unsigned", "u8": "unsigned long long"}


@functools.cache
def row_sum_kernel(dtype: np.dtype) -> Kernel:
    code = f"{'f' if dtype.kind == 'f' else 'u'}{dtype.itemsize}"
    name, element = f"add_rows_{code}", _C_TYPES[code]
    definition = f"""\
extern "C" __global__ void {name}(const {element}* rows, {element}* sums, long long count, long long width) {{
    const long long column = blockIdx.x * {_GROUP_SIZE}LL + threadIdx.x;
    if (column >= width) return;
    {element} total = rows[column];
    for (long long row = 1; row < count; ++row) total += rows[row * width + column];
    sums[column] = total;
}}
"""
    return Kernel(name, (), definition, _GROUP_SIZE, buffer_count=2, size_count=2)


class CudaSideQueue(SideQueue):
    def __init__(self, kernels: int, load: Callable[[Kernel], CudaLauncher]) -> None:
        """It is made with the device's context current. `kernels` is the device's own stream."""
        self._context = checked(driver.cuCtxGetCurrent())
        self._kernels, self._load = kernels, load
        self._stream = checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
        self._met = {int(self._context)}

    def mark_kernels(self) -> Any:
        return mark(self._kernels)

    def mark(self) -> Any:
        return mark(self._stream)

    def wait(self, events: Iterable[Any]) -> None:
        for event in events:
            checked(driver.cuStreamWaitEvent(self._stream, event.handle, 0))

    def hold_kernels(self, events: Iterable[Any]) -> None:
        for event in events:
            checked(driver.cuStreamWaitEvent(self._kernels, event.handle, 0))

    def take(
        self, peer: "CudaSideQueue", source: tuple[int, int], target: tuple[int, int], nbytes: int
    ) -> None:
        if int(peer._context) not in self._met:
            self._met.add(int(peer._context))
            # It fails if it is on already, or if the two have no link, when copies go through the host.
            driver.cuCtxEnablePeerAccess(peer._context, 0)
        ends = sum(target), self._context, sum(source), peer._context
        checked(driver.cuMemcpyPeerAsync(*ends, nbytes, self._stream))

    def clear(self, target: tuple[int, int], nbytes: int) -> None:
        checked(driver.cuMemsetD8Async(sum(target), 0, nbytes, self._stream))

    def add_rows(self, rows: int, count: int, nbytes: int, dtype: np.dtype, target: tuple[int, int]) -> None:
        width = nbytes // dtype.itemsize
        launch = self._load(row_sum_kernel(dtype)).on_stream(self._stream)
        launch(-(-width // _GROUP_SIZE), [rows, sum(target)], [count, width])

    def synchronize(self) -> None:
        checked(driver.cuStreamSynchronize(self._stream))
