"""Ctrl-C stops a loop at every level, and nothing that it cut short passes for a result."""

import contextlib
import signal
import socket
import threading
import time

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import CPU, H100, kernel_devices
from tests.lower.harness import plan_of
from zyxf import lax
from zyxf.errors import DeviceError
from zyxf.runtime.driver import stopping
from zyxf.runtime.execution import pacing
from zyxf.runtime.process import interrupts

pytestmark = pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="It signals the main thread.")


def turning(step):
    """It never ends on positive numbers, and takes no step on negative ones."""
    return lambda x: lax.while_loop(lambda x: x.max() > 0, step, x)


def in_a_scan(function):
    return lambda x: lax.scan(lambda x, _: (function(x), x.max()), x, length=3)[0]


def mixed(x):
    return (x.max(0) + x.sum(0) + x.sum(1, keepdims=True) + x[::-1]) % 7 + 1


LOOPS = {
    "work_items": (zyxf.vmap(turning(lambda x: x / 2 + 1)), (64,)),
    "work_items_nested": (zyxf.vmap(in_a_scan(turning(lambda x: x / 2 + 1))), (64,)),
    "one_group_or_core": (in_a_scan(turning(lambda x: jnp.roll(x, 1))), (200,)),
    "grid": (in_a_scan(turning(mixed)), (256, 240)),
    "launches": (turning(lambda x: jnp.sort(x)[::-1]), (4096,)),
}


@pytest.fixture(params=kernel_devices(), ids=str)
def device(request):
    if request.param.backend == "numpy":
        pytest.skip("The evaluator has no kernels.")
    return request.param


@contextlib.contextmanager
def interrupted():
    timer = threading.Timer(0.1, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)


def warmed(name, device):
    function, shape = LOOPS[name]
    run, ones = zyxf.jit(function, device=device), np.ones(shape, np.float32)
    for _ in range(2):
        np.testing.assert_array_equal(run(-ones), -ones)
    return run, ones


@pytest.mark.slow
@pytest.mark.parametrize("wait", [zyxf.block_until_ready, np.asarray])
@pytest.mark.parametrize("name", LOOPS)
def test_an_endless_loop_is_stopped(name, wait, device):
    run, ones = warmed(name, device)
    with interrupted():
        wait(run(ones))
    np.testing.assert_array_equal(run(-ones), -ones)


def test_a_grid_polls_in_its_inner_loop():
    function, shape = LOOPS["grid"]
    kernels = plan_of(function, np.ones(shape, np.float32), target=H100).kernels
    assert any(kernel.is_cooperative and "is_stopped" in kernel.definition for kernel in kernels)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 100])
def test_a_scan_of_hours_is_stopped(size, device):
    def step(_, x):
        return jnp.sin(jnp.roll(x, 1)) + 1

    run = zyxf.jit(
        lambda x: lax.fori_loop(0, 2**30, lambda _, x: lax.fori_loop(0, 999, step, x), x), device=device
    )
    compiled = run.lower(x := np.ones(size, np.float32)).compile()
    with interrupted():
        compiled(x).block_until_ready()
    device.synchronize()


def test_what_was_queued_behind_a_stopped_loop_raises(device, monkeypatch):
    monkeypatch.setattr(stopping, "GRACE_SECONDS", 0.01)
    # A call that ran on this thread would never return.
    monkeypatch.setattr("zyxf.runtime.opencl.inline._MAIN_THREAD", None)
    run, ones = warmed("work_items", device)
    earlier = run(-ones).block_until_ready()
    result = run(ones)
    uploaded, derived = zyxf.device_put(-ones, device), run(result)
    with interrupted():
        derived.block_until_ready()
    for use in (zyxf.block_until_ready, np.asarray, run):
        for spoiled in (result, derived):
            with pytest.raises(DeviceError, match="Ctrl-C stopped a loop"):
                use(spoiled)
    for kept in (earlier, uploaded):
        np.testing.assert_array_equal(run(kept), -ones)


def test_a_loop_that_has_ended_keeps_its_result(device, monkeypatch):
    monkeypatch.setattr(stopping, "GRACE_SECONDS", 0.01)
    run, ones = warmed("work_items", device)
    result = run(-ones)
    with interrupted():
        time.sleep(60)
    time.sleep(0.05)
    np.testing.assert_array_equal(run(result), -ones)


def test_an_event_loop_still_hears_its_signals(device, monkeypatch):
    # Earlier tests may have left other devices listening.
    monkeypatch.setattr(interrupts._listener, "tasks", {})
    run, ones = warmed("work_items", device)
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        reader.settimeout(60)
        before = signal.set_wakeup_fd(writer.fileno())
        result = run(-ones)
        with interrupted():
            time.sleep(60)
        assert reader.recv(1) == bytes([signal.SIGINT])
        result.block_until_ready()
        assert signal.set_wakeup_fd(before) == writer.fileno()


@pytest.mark.parametrize("target", [CPU, H100], ids=["CPU", "H100"])
def test_only_a_scan_that_may_take_long_polls(target):
    def polls(length):
        scan = zyxf.vmap(lambda x: lax.fori_loop(0, length, lambda _, x: x * x - 1, x))
        return plan_of(scan, np.ones(64, np.float32), target=target).is_stoppable

    assert polls(10**9) and not polls(10**4)


@pytest.mark.slow
@pytest.mark.parametrize("seconds, waits", [(0, True), (1e9, False)])
def test_a_scan_of_launches_is_queued_in_parts_if_it_is_slow(seconds, waits, device, monkeypatch):
    monkeypatch.setattr(pacing, "_LONGEST_SECONDS", seconds)
    run = zyxf.jit(lambda x: lax.fori_loop(0, 7, lambda _, x: -jnp.roll(x, 1), x), device=device)
    run(x := np.arange(2**22, dtype=np.float32))
    drained = []
    monkeypatch.setattr(device, "drain", lambda: drained.append(None))
    np.testing.assert_array_equal(run(x), -np.roll(x, 7))
    assert bool(drained) == waits
