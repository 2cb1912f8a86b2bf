"""A short plan runs on the calling thread, in order with the queue's work and with the same results."""

import ctypes
import ctypes.util
import gc
import math
import platform
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pytest
from numpy.testing import assert_array_equal

import zyxf
import zyxf.numpy as jnp
from tests.lower.harness import plan_of
from zyxf import lax
from zyxf.runtime.discovery import survey
from zyxf.runtime.opencl import inline, launch


@pytest.fixture(autouse=True)
def device(monkeypatch):
    for each in survey("opencl").devices:
        if each._runs_inline and each._compiler._workspace is not None:
            # So a busy machine does not change where a call runs.
            monkeypatch.setattr(inline, "_SHORT_SECONDS", math.inf)
            with zyxf.config.override("device", str(each)):
                yield each
            return
    pytest.skip("needs PoCL, in zyxf's folder")


@pytest.fixture
def queued(monkeypatch):
    """The names of the kernels that the driver has been given."""
    names, enqueue = [], launch._enqueue

    def noting(queue, kernel, *sizes):
        names.append(kernel.function_name)
        return enqueue(queue, kernel, *sizes)

    monkeypatch.setattr(launch, "_enqueue", noting)
    return names


def warmed(function, *arguments, **options):
    jitted = zyxf.jit(function, **options)
    for _ in range(2):
        zyxf.block_until_ready(jitted(*arguments))
    return jitted


def halve(x):
    return x * 0.5


X = np.arange(8, dtype=np.float32)


def test_a_short_call_needs_no_driver_and_spares_earlier_results(queued):
    jitted = warmed(lambda x, y: (x * y, x, (x + y).sum()), X, 1.0)
    queued.clear()
    results = [jitted(X + n, float(n)) for n in range(4)]
    assert not queued
    for n, (product, same, total) in enumerate(results):
        assert_array_equal([product, same], [(X + n) * n, X + n])
        assert total == (X + 2 * n).sum()


def test_every_group_of_a_brief_launch_runs(device, queued):
    jitted = warmed(lambda x: x + 1, x := np.arange(2**18, dtype=np.int32))
    assert plan_of(jitted, x, target=device.target).steps[0].groups > 1
    queued.clear()
    assert_array_equal(jitted(2 * x), 2 * x + 1)
    assert not queued


def test_named_sizes_are_passed(queued):
    jitted = warmed(halve, X, dynamic_axes=[{0: "n"}])
    for size in (5, 8, 5, 8):
        queued.clear()
        assert_array_equal(jitted(X[:size]), X[:size] / 2)
    assert not queued


def test_a_call_is_queued_behind_unfinished_work(device, queued):
    if device.target.compute_units == 1:
        pytest.skip("needs a plan that is shared among cores")
    small, large = warmed(halve, X), warmed(lambda x: (x * x).sum(1), ones := jnp.ones((8, 2**19)))
    gate = cl.UserEvent(device.context)
    cl.enqueue_barrier(device.queue, wait_for=[gate])
    queued.clear()
    try:
        results = [small(large(ones)), small(X)]
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert_array_equal(results, [np.full(8, 2**18), X / 2])
    count = len(queued)
    assert_array_equal(small(X), X / 2)
    assert len(queued) == count >= 3


def test_a_long_call_is_queued_the_next_time(monkeypatch, queued):
    monkeypatch.setattr(inline, "_SHORT_SECONDS", 1e-9)
    jitted = warmed(lambda x: x * 0.5, X)
    queued.clear()
    assert_array_equal(jitted(X), X / 2)
    assert len(queued) == 1


def test_other_threads_use_the_queue(device, queued):
    jitted = warmed(halve, x := zyxf.device_put(X, device))
    queued.clear()
    with ThreadPoolExecutor(1) as threads:
        assert_array_equal(threads.submit(jitted, x).result(), X / 2)
    assert len(queued) == 1


def test_a_branch_may_first_be_taken_late(queued):
    def through_the_host(x):
        return zyxf.pure_callback(np.negative, x, x + 1) * 3

    jitted = warmed(lambda x, flag: lax.cond(flag, through_the_host, halve, x), X, False)
    for flag in (True, False, True):
        queued.clear()
        assert_array_equal(jitted(X, flag), -3 * (X + 1) if flag else X / 2)
    assert not queued


@pytest.mark.skipif(platform.machine() != "x86_64" or platform.libc_ver()[0] != "glibc", reason="sets MXCSR")
def test_a_thread_that_flushes_subnormals_does_not_change_results():
    tiny = zyxf.device_put(np.full(8, 2.0**-126, np.float32))
    jitted, libm = warmed(halve, tiny), ctypes.CDLL(ctypes.util.find_library("m"))
    libm.fegetenv(before := (ctypes.c_uint32 * 8)())
    try:
        libm.fesetenv((ctypes.c_uint32 * 8)(*before[:7], before[7] | 0x8040))
        result = jitted(tiny)
    finally:
        libm.fesetenv(before)
    assert_array_equal(result, np.full(8, 2.0**-127, np.float32))


def test_a_discarded_function_closes_its_library(monkeypatch):
    closed = []
    monkeypatch.setattr("_ctypes.dlclose", closed.append)
    jitted = warmed(lambda x: x * 0.25, X)
    assert not closed
    del jitted
    gc.collect()
    assert len(closed) == 1


def test_a_loop_gives_the_driver_only_its_rare_branch(queued):
    def run(x):
        def step(i, x):
            return lax.cond(i % 50 == 0, lambda x: x @ x % 3, lambda x: x, x)

        return lax.fori_loop(0, 100, step, x)

    expected = x = np.arange(512 * 512, dtype=np.float32).reshape(512, 512) % 3
    jitted = warmed(run, x)
    queued.clear()
    for _ in range(2):
        expected = expected @ expected % 3
    assert_array_equal(jitted(x), expected)
    assert 2 <= len(queued) < 10
