"""Reads how long an OpenCL command ran."""

import ctypes
import time
from collections.abc import Callable
from typing import Any


def seconds_of(enqueue: Callable[[], Any], device: Any) -> float:
    """Queues a command on an idle queue that profiles, and waits for it."""
    start = time.perf_counter()
    (event := enqueue()).wait()
    on_host = time.perf_counter() - start
    if not event.profile.end:
        # Older versions of rusticl have no clock, and give 0 for every time.
        return on_host
    # The standard says nanoseconds, but Apple's driver gives the ticks of Mach's clock.
    nanoseconds = _mach_tick() if device.platform.name == "Apple" else 1
    return (event.profile.end - event.profile.start) * nanoseconds / 1e9


def _mach_tick() -> float:
    """In nanoseconds: 1 on an Intel Mac, and 125/3 on an M1."""
    ctypes.CDLL(None).mach_timebase_info(ratio := (ctypes.c_uint32 * 2)())
    return ratio[0] / ratio[1]
