"""Every portable template fits the limits of other vendors' GPUs, and gives right results within them."""

import functools

import pyopencl as cl
import pytest

from tests.devices import VENDOR_GPUS, gpu_shaped
from zyxf.check.catalogue import SMALL
from zyxf.check.program import compare
from zyxf.lower.plan.steps import program_source
from zyxf.runtime.opencl.device import OpenCLDevice


@functools.cache
def device_like(vendor):
    return OpenCLDevice(gpu_shaped().handle, 0, VENDOR_GPUS[vendor])


def local_bytes(device, kernels):
    """As the driver's compiler counts them."""
    program = device.build_program(program_source(kernels))
    size = cl.kernel_work_group_info.LOCAL_MEM_SIZE
    return [cl.Kernel(program, kernel.name).get_work_group_info(size, device.handle) for kernel in kernels]


CASES = [
    pytest.param(vendor, name, marks=[] if (vendor, name) == ("Mali", "transpose") else pytest.mark.slow)
    for vendor in VENDOR_GPUS
    for name in SMALL
]


@pytest.mark.parametrize("vendor, name", CASES)
def test_results_and_limits(vendor, name):
    device, target = device_like(vendor), VENDOR_GPUS[vendor]
    kernels = compare(SMALL[name], device)
    for kernel, local in zip(kernels, local_bytes(device, kernels)):
        assert kernel.group_size <= target.max_group_size, kernel.name
        assert 8 * (kernel.buffer_count + kernel.size_count) <= target.argument_bytes, kernel.name
        assert local + kernel.dynamic_local_bytes <= target.local_memory_bytes, kernel.name
        # NVIDIA's driver adds one byte of its own.
        assert (local > 1) == ("__local" in kernel.definition), "the driver does not count local memory"
