"""Compiled collectives, by way of the host and by copies between the devices."""

import contextlib
from unittest import mock

import numpy as np
import pytest

import zyxf
from tests.parallel.meshes import mesh_of
from zyxf import P, lax
from zyxf.runtime.interface.side_queue import SideQueue

pytestmark = pytest.mark.slow


class HostQueue(SideQueue):
    """For PoCL, whose buffers are the host's memory. Its work is done as soon as it is queued."""

    def __init__(self, device):
        self.device = device

    def mark_kernels(self):
        self.device.queue.finish()

    def take(self, peer, source, target, nbytes):
        target[0].hostbuf[target[1] :][:nbytes] = source[0].hostbuf[source[1] :][:nbytes]

    def clear(self, target, nbytes):
        target[0].hostbuf[target[1] :][:nbytes] = 0

    def add_rows(self, rows, count, nbytes, dtype, target):
        terms = rows.hostbuf[: count * nbytes].view(dtype).reshape(count, -1)
        target[0].hostbuf[target[1] :][:nbytes] = terms.sum(0, dtype).view(np.uint8)

    mark = wait = hold_kernels = synchronize = lambda self, *events: None


@contextlib.contextmanager
def transport(devices, is_direct):
    first = devices[0]
    is_pocl = first.backend == "opencl" and first._is_pocl and first.shares_host_memory
    if first.backend == "numpy" or (is_direct and not (first.has_side_queue or is_pocl)):
        pytest.skip("The device has no such transport.")
    with contextlib.ExitStack() as stack:
        for device in devices:
            if is_direct and not device.has_side_queue:
                stack.enter_context(mock.patch.object(device, "side_queue", HostQueue(device), create=True))
            stack.enter_context(mock.patch.object(device, "has_side_queue", is_direct))
        yield


def exchanges(x, n):
    def step(h, _):
        return lax.ppermute(h, "a", [(0, 1), (1, 2)]) + lax.psum(h, "b"), lax.pmax(h[0], "a")

    sums = lax.psum((x[0, 0], x, n), ("a", "b")), lax.psum_scatter(x, "a", tiled=True)
    moved = lax.all_gather(n > 0, "b"), lax.all_to_all(x.astype("bfloat16"), "a", 0, 1, tiled=True)
    return sums, moved, lax.scan(step, x, length=3)


def each_device(x, n):
    return zyxf.tree.map(lambda y: y[None, None], exchanges(x[0, 0], n[0, 0]))


@pytest.mark.parametrize("is_direct", [False, True])
def test_every_collective_on_the_device(is_direct, real_devices):
    spec = P("a", "b")
    mapped = zyxf.jit(
        zyxf.shard_map(each_device, mesh=mesh_of(real_devices, a=3, b=2), in_specs=spec, out_specs=spec)
    )
    rng = np.random.default_rng(0)
    with transport(real_devices, is_direct):
        # Whole numbers add up exactly. Later calls replay the kernels between the collectives.
        for _ in range(4):
            x, n = rng.integers(-9, 9, (3, 2, 6, 1001)).astype(np.float32), rng.integers(-9, 9, (3, 2, 7))
            found = mapped(x, n)
            with zyxf.default_device("numpy"):
                expected = zyxf.vmap(zyxf.vmap(exchanges, axis_name="b"), axis_name="a")(x, n)
            zyxf.tree.map(np.testing.assert_array_equal, *zyxf.device_get((found, expected)))


@pytest.mark.parametrize("is_direct", [False, True])
def test_an_error_on_the_device_stops_the_others_and_spoils_nothing(is_direct, real_devices):
    @zyxf.jit
    @zyxf.shard_map(mesh=mesh_of(real_devices, a=2), in_specs=P("a"), out_specs=P())
    def total(x):
        return lax.psum(zyxf.pure_callback(lambda x: x * (1 // int(x[0])), x, x), "a") + lax.psum(x, "a")

    with transport(real_devices, is_direct):
        with pytest.raises(ZeroDivisionError):
            total(np.array([1, 0]))
        assert total(np.array([1, 1])).tolist() == [4]
