"""Launches a routine of LAPACK, on the host."""

import math
import time
from collections.abc import Sequence
from typing import Any

from zyxf.errors import DeviceError
from zyxf.graph import lapack
from zyxf.lower.plan.steps import LapackCall
from zyxf.runtime.driver.device import DriverDevice, Span


class LapackLauncher:
    def __init__(self, device: DriverDevice, call: LapackCall) -> None:
        if call.routine not in lapack.ROUTINES:
            raise DeviceError(f"This program calls LAPACK's {call.routine}, which needs a later zyxf.")
        self._device, self._call = device, call

    def __call__(self, groups: int, handles: Sequence[Any], sizes: Sequence[int]) -> None:
        call = self._call
        layouts = call.layouts(sizes)
        spans = [
            Span((handle, offset), math.prod(shape) * dtype.itemsize, is_result=at >= call.operands)
            for at, (handle, (offset, shape, dtype)) in enumerate(zip(handles, layouts))
        ]
        if spans[0].nbytes:
            with self._device.on_host(spans) as contents:
                arrays = [raw.view(dtype).reshape(shape) for raw, (_, shape, dtype) in zip(contents, layouts)]
                lapack.call(call.routine, call.options, arrays)

    def seconds(self, handles: Sequence[Any], sizes: Sequence[int]) -> float:
        """Runs it on an idle device, whose clock would not see the host's work."""
        start = time.perf_counter()
        self(1, handles, sizes)
        return time.perf_counter() - start
