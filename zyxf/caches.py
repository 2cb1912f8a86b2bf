"""Empties the caches that zyxf keeps in memory."""

import gc

from zyxf.core.eager import clear_kernels
from zyxf.core.large_calls import clear_large_calls
from zyxf.runtime.discovery import found_devices
from zyxf.transforms.external.primitive import clear_lowerings
from zyxf.transforms.rules.routines import clear_routines
from zyxf.transforms.staging.trace_cache import clear_traces


def clear_caches() -> None:
    """Forget traced and compiled functions, and give back the device memory that no array is using.

    Arrays stay valid, and the disk cache is left alone.
    """
    clear_traces()
    clear_routines()
    clear_large_calls()
    clear_lowerings()
    clear_kernels()
    # A graph holds the arrays that it captured, and may itself be in a reference cycle.
    gc.collect()
    for device in found_devices():
        if not device.is_inherited:
            device.release_memory()
