"""What OpenCL leaves to a driver, and what some drivers get wrong. `make test-drivers` runs the real ones."""

import gc
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pyopencl as cl
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import gpu_shaped
from tests.lower.harness import check_kernels
from tests.marks import needs_kernels
from zyxf import lax
from zyxf.errors import DeviceError
from zyxf.lower.plan.steps import Kernel
from zyxf.runtime.opencl import device as opencl
from zyxf.runtime.opencl import timing
from zyxf.runtime.opencl.llvmpipe import is_llvmpipe

X = np.arange(8, dtype=np.float32)


def new_device():
    return opencl.OpenCLDevice(gpu_shaped().handle, 0)


def test_the_context_that_was_made_is_held():
    """Intel's runtime forgets a context whose first handle is released, though a queue still has it."""
    made, device = [], new_device()

    class Context(cl.Context):
        def __del__(self):
            made.remove(id(self))

    def make(devices):
        made.append(id(context := Context(devices)))
        return context

    with mock.patch.object(cl, "Context", make):
        assert device.queue.context == device.context
    gc.collect()
    assert made == [id(device.context)]
    np.testing.assert_array_equal(zyxf.jit(lambda x: x + 1, device=device)(X), X + 1)


def test_each_call_flushes_the_queue_of_a_driver_that_may_hold_work_back():
    class Queue(cl.CommandQueue):
        flush = mock.Mock()

    with mock.patch.multiple(opencl, _starts_work_unasked=lambda _: False, is_llvmpipe=lambda _: False):
        device = new_device()
        device.queue = Queue(device.context)
        increment, x = zyxf.jit(lambda x: x + 1, device=device), X
        for calls in range(1, 5):
            x = increment(x)
            assert Queue.flush.call_count == calls
    np.testing.assert_array_equal(x, X + 4)


def seconds_on(platform, start, end):
    event = SimpleNamespace(wait=lambda: None, profile=SimpleNamespace(start=start, end=end))
    return timing.seconds_of(lambda: event, SimpleNamespace(platform=SimpleNamespace(name=platform)))


def test_apples_ticks_become_seconds():
    def mach_timebase_info(ratio):
        ratio[:] = 125, 3

    with mock.patch("ctypes.CDLL", lambda _: SimpleNamespace(mach_timebase_info=mach_timebase_info)):
        assert seconds_on("Apple", 1000, 24_001_000) == pytest.approx(1)
        assert seconds_on("NVIDIA CUDA", 1000, 24_001_000) == pytest.approx(0.024)


def test_a_driver_with_no_clock_is_timed_by_the_host():
    with mock.patch("time.perf_counter", side_effect=[2.0, 2.5]):
        assert seconds_on("rusticl", 0, 0) == 0.5


@pytest.mark.parametrize("dtype", [np.int8, pytest.param(np.uint8, marks=pytest.mark.slow)])
def test_bytes_beside_constants(dtype):
    """Mesa narrows the two sides of such a choice to different widths."""
    x = np.arange(-128, 128).astype(dtype)
    check_kernels(lambda x: (x // 3, x % 3, jnp.where(x > 5, dtype(1), x), jnp.sign(x)), x)


@needs_kernels
@pytest.mark.slow
def test_a_widened_integer_beside_a_constant():
    with zyxf.enable_x64():
        x = np.arange(-8, 8, dtype=np.int32)
        check_kernels(lambda x: (x.astype(np.int64) < 5, x.astype(np.int64) >= -3), x)


def test_loops_that_llvmpipe_cuts_short_raise():
    if not is_llvmpipe((device := new_device()).handle):
        pytest.skip("It needs llvmpipe.")
    source = "__kernel void count(__global int* x) { while (x[1] < x[0]) atomic_inc(x + 1); }"
    (launch,) = device.load([Kernel("count", (), source, 1, 1, 0)])
    launch(1, [device.upload(np.array([100_000, 0], np.int32)).block.handle], [])
    with pytest.raises(DeviceError, match="llvmpipe stopped"):
        zyxf.jit(lambda x: x + 1, device=device)(X)
    doubled = zyxf.jit(lambda x: lax.fori_loop(0, 3, lambda _, x: 2 * x, x), device=device)(X)
    np.testing.assert_array_equal(doubled, 8 * X)
