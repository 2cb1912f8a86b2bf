"""What a device cannot do raises an error that says so."""

import dataclasses

import numpy as np
import pytest

import zyxf
from tests.devices import SMALL_GPU, gpu_shaped
from zyxf.errors import DeviceError
from zyxf.lower.plan.steps import Kernel
from zyxf.runtime.opencl.device import OpenCLDevice


def test_the_largest_allocation_can_be_used_but_not_exceeded():
    device = OpenCLDevice(gpu_shaped().handle, 0, dataclasses.replace(SMALL_GPU, largest_allocation=40_000))
    x = np.ones((100, 100), np.float32)
    np.testing.assert_array_equal(zyxf.device_put(x, device), x)
    with pytest.raises(MemoryError, match=r"An array needs 40,004 bytes.*allows 40,000"):
        zyxf.device_put(np.ones(10_001, np.float32), device)
    with pytest.raises(MemoryError, match=r"An intermediate value needs .*allows 40,000"):
        zyxf.jit(lambda x: (x @ x.T).cumsum(1)[0], device=device)(x.reshape(200, 50))


def test_a_kernel_that_is_refused_for_its_group_size():
    device = gpu_shaped()
    size = 2 * device.handle.max_work_group_size
    (launch,) = device.load([Kernel("too_wide", (), "__kernel void too_wide() {}", size, 0, 0)])
    with pytest.raises(DeviceError, match=rf"refused to launch too_wide.*groups of {size} work-items.*limit"):
        launch(1, [], [])
