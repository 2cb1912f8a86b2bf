"""Divides a plan's kernels into units that are compiled side by side."""

import os
from collections.abc import Sequence

from zyxf.lower.plan.steps import Kernel

# This much source takes NVRTC about three times as long as starting a unit does.
_CHARACTERS_IN_A_UNIT = 8_000
# Units start one at a time, so beyond this the last would start after the first had ended.
_MOST_UNITS = 32


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def divide_into_units(kernels: Sequence[Kernel], cores: int) -> list[list[Kernel]]:
    """Each kernel in one unit. The units have about equal amounts of source."""
    characters = sum(len(kernel.definition) for kernel in kernels)
    count = min(cores, len(kernels), _MOST_UNITS, characters // _CHARACTERS_IN_A_UNIT)
    if count <= 1:
        return [list(kernels)]
    units: list[list[Kernel]] = [[] for _ in range(count)]
    sizes = [0] * count
    for kernel in sorted(kernels, key=lambda kernel: -len(kernel.definition)):
        smallest = sizes.index(min(sizes))
        units[smallest].append(kernel)
        sizes[smallest] += len(kernel.definition)
    return units
