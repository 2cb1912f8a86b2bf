"""The devices and targets that kernels are tested on, whatever the machine has."""

import dataclasses
import functools
import importlib.util

import zyxf
from zyxf.lower.target import MMA, WGMMA, Target
from zyxf.runtime.discovery import survey

H100 = Target(
    "cuda",
    True,
    132,
    1024,
    48 * 1024,
    4096,
    80 * 2**30,
    has_ptx=True,
    warp_size=32,
    matrix_unit=WGMMA,
    capability=(9, 0),
    dynamic_local_bytes=227 * 1024,
)
A100 = dataclasses.replace(
    H100, compute_units=108, matrix_unit=MMA, capability=(8, 0), dynamic_local_bytes=163 * 1024
)
V100 = dataclasses.replace(
    H100, compute_units=80, matrix_unit=None, capability=(7, 0), dynamic_local_bytes=96 * 1024
)
NVIDIA_OPENCL = Target(
    "opencl",
    True,
    132,
    256,
    48 * 1024,
    4352,
    20 * 2**30,
    has_ptx=True,
    warp_size=32,
    matrix_unit=MMA,
    capability=(9, 0),
    dynamic_local_bytes=48 * 1024 - 256,
)
CPU = Target("opencl", False, 2, 256, 512 * 1024, 1024, 8 * 2**30, vector_width=8)
# With few compute units, modest sizes reach the kernels that a large GPU keeps for large arrays.
SMALL_GPU = Target("opencl", True, 2, 256, 48 * 1024, 1024, 2**30)
# The limits are those of published `clinfo` listings. Compute units and allocations are of typical models.
VENDOR_GPUS = {
    "AMD": Target("opencl", True, 40, 256, 64 * 1024, 1024, 7_287_183_769, has_float16=True),
    "Intel": Target("opencl", True, 24, 256, 64 * 1024, 2048, 4_294_959_104, has_float16=True),
    "Mali": Target("opencl", True, 4, 256, 32 * 1024, 1024, 2**29, has_float64=False, has_float16=True),
}
HAS_NVRTC = importlib.util.find_spec("cuda") is not None


def within_reach(target):
    """`target`, less what the first OpenCL device lacks."""
    real = survey("opencl").devices[0].target
    return dataclasses.replace(
        target,
        has_float64=target.has_float64 and real.has_float64,
        is_rusticl=real.is_rusticl,
        nests_barriers=real.nests_barriers,
        local_memory_bytes=min(target.local_memory_bytes, real.local_memory_bytes),
    )


@functools.cache
def gpu_shaped():
    """An OpenCL device, the CPU if there is no other, that runs the kernels of a small GPU."""
    from zyxf.runtime.opencl.device import OpenCLDevice

    found = survey("opencl").devices
    found.append(OpenCLDevice(found[0].handle, len(found), within_reach(SMALL_GPU)))
    return found[-1]


def lacks_float64():
    default = zyxf.devices()[0]
    return default.backend == "opencl" and not default.target.has_float64


def kernel_devices():
    """The default device, and unless that is a GPU, one that runs a GPU's kernels."""
    default = zyxf.devices()[0]
    return [default] if default.platform == "gpu" or default.backend == "numpy" else [default, gpu_shaped()]
