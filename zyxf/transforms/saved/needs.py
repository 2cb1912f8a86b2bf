"""What a plan's kernels need of a device. That is often much less than the device they were written for."""

import math
import re
from typing import NamedTuple

from zyxf.graph import dims
from zyxf.lower.plan.steps import Kernel, Launch, Plan, walk_steps
from zyxf.lower.target import WGMMA, Target

_LOCAL_ARRAY = re.compile(r"(?:__local|__shared__) ([a-z ]+) \w+((?:\[\d+\])+)")
_ITEM_BYTES = {"double": 8, "long": 8, "ulong": 8, "short": 2, "ushort": 2, "char": 1, "uchar": 1, "bool": 1}
_TENSOR_MAP_BYTES = 128
# For each feature, what shows its use in source, and what a message calls it.
_FEATURES = {
    "float64": (r"\bdouble\d*\b", "float64 arithmetic"),
    "float16": (r"\bv(load|store)_half", "exact float16 conversion (cl_khr_fp16, on a GPU)"),
    "subgroups": (r"\bsub_group_", "subgroups (cl_khr_subgroups, on a GPU)"),
    "ptx": (r"\basm\b", "NVIDIA's inline assembly"),
    "mma": (r"\b(mma\.sync|ldmatrix|cp\.async)", "the tensor cores of NVIDIA's sm_80 or later"),
    "wgmma": (r"\b(wgmma\.|cp\.async\.bulk)", "the wgmma instructions of NVIDIA's sm_90"),
    "float8 mma": (r"\bmma\.sync\S*\.e[45]m", "the float8 tensor cores of NVIDIA's sm_89 or later"),
    "float64 mma": (r"\bmma\.sync\S*\.m16\S*\.f64", "the float64 tensor cores of NVIDIA's sm_90 or later"),
    "not rusticl": (
        r"\bu?char\d*\b|\(long\)|, long\d+\)|__builtin_prefetch",
        "a compiler without the faults that kernels written for rusticl avoid",
    ),
}


class Needs(NamedTuple):
    # The dialect of its kernels, which is also the name of a back end that takes it.
    backend: str
    # Whether the kernels are shaped for a GPU. Either kind is right on any device that meets the rest.
    is_gpu: bool
    group_size: int
    local_bytes: int
    dynamic_local_bytes: int
    argument_bytes: int
    # Of the blocks whose sizes are fixed. The others are checked by each call.
    allocation_bytes: int
    features: list[str]
    cooperating_groups: int = 0


def local_bytes(kernel: Kernel) -> int:
    """The local memory that a kernel declares. It is read from the source, since templates write it."""
    return sum(
        _ITEM_BYTES.get(item.split()[-1], 4) * math.prod(map(int, re.findall(r"\d+", extents)))
        for item, extents in _LOCAL_ARRAY.findall(kernel.definition)
    )


def _argument_bytes(kernel: Kernel) -> int:
    return 8 * (kernel.buffer_count + kernel.size_count) + _TENSOR_MAP_BYTES * len(kernel.tensor_maps)


def _features_of(target: Target) -> dict[str, bool]:
    return {
        "float64": target.has_float64,
        "float16": target.has_float16,
        "subgroups": target.has_subgroups,
        "ptx": target.has_ptx,
        "mma": target.matrix_unit is not None,
        "wgmma": target.matrix_unit == WGMMA,
        "float8 mma": target.capability >= (8, 9),
        "float64 mma": target.capability >= (9, 0),
        "not rusticl": target.dialect == "opencl" and not target.is_rusticl,
    }


def needs_of(plan: Plan, target: Target) -> Needs:
    kernels = set(plan.kernels)
    parts = {part for kernel in kernels for part in (*kernel.preamble, kernel.definition)}
    code = re.sub(r"//.*", "", "\n".join(parts))
    present = _features_of(target)
    launches = [step for step in walk_steps(plan.steps) if isinstance(step, Launch)]
    return Needs(
        target.dialect,
        target.is_gpu,
        max((kernel.group_size for kernel in kernels), default=0),
        max(map(local_bytes, kernels), default=0),
        max((kernel.dynamic_local_bytes for kernel in kernels), default=0),
        max(map(_argument_bytes, kernels), default=0),
        max((n for n in plan.inputs + plan.results + plan.arenas if isinstance(n, int)), default=0),
        [name for name, (pattern, _) in _FEATURES.items() if present[name] and re.search(pattern, code)],
        max((dims.fixed(step.groups) for step in launches if step.kernel.is_cooperative), default=0),
    )


def shortfalls(needs: Needs, target: Target) -> list[str]:
    """Each need that a device of the same back end does not meet."""
    limits = [
        (needs.group_size, target.max_group_size, "work-items in a group"),
        (needs.local_bytes, target.local_memory_bytes, "bytes of local memory"),
        (needs.dynamic_local_bytes, target.dynamic_local_bytes, "bytes of dynamic local memory"),
        (needs.argument_bytes, target.argument_bytes, "bytes of kernel arguments"),
        (needs.allocation_bytes, target.largest_allocation, "bytes in one allocation"),
        (needs.cooperating_groups, target.compute_units, "groups that run at once"),
    ]
    present = _features_of(target)
    return [
        *(
            f"{needed:,} {what}, where the device allows {most:,}"
            for needed, most, what in limits
            if needed > most
        ),
        *(f"{_FEATURES[name][1]}, which the device lacks" for name in needs.features if not present[name]),
    ]
