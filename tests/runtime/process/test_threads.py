"""Threads, Ctrl-C and forks."""

import gc
import linecache
import signal
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import zyxf
import zyxf.numpy as jnp
from tests.marks import needs_kernels
from zyxf import lax

X = np.arange(1024, dtype=np.float32)


def interrupt(*arguments):
    raise KeyboardInterrupt


def test_eight_threads_trace_and_call_one_function():
    together = threading.Barrier(8)

    @zyxf.jit
    def function(x):
        # Every thread is in the middle of its own trace at once.
        together.wait(60)
        return x + zyxf.grad(lambda y: y.sum())(x)

    def count(start):
        x = X + start
        for _ in range(30):
            x = function(x)
        return np.asarray(x)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as threads:
            results = list(threads.map(count, range(8)))
    finally:
        sys.setswitchinterval(interval)
    assert_array_equal(results, [X + start + 30 for start in range(8)])


@needs_kernels
def test_a_callback_may_wait_for_a_thread_that_runs_the_same_program():
    def doubled_elsewhere(x):
        return x if x[0] else np.asarray(other_thread.submit(function, x + 1).result(60))

    function = zyxf.jit(lambda x: 2 * zyxf.pure_callback(doubled_elsewhere, x, x * x) + x)
    with ThreadPoolExecutor(1) as other_thread:
        for _ in range(3):
            assert_array_equal(function(np.float32([0, 2])), [2 * 3, 2 * 55 + 2])


@needs_kernels
def test_an_argument_outlasts_its_donation_by_another_thread_during_a_callback():
    def donate(one):
        other_thread.submit(step, x).result(60)
        return one

    step, one = zyxf.jit(lambda x: x + 100, donate_argnums=0), np.float32(1)
    x = step(zyxf.device_put(X))
    with ThreadPoolExecutor(1) as other_thread:
        assert_array_equal(zyxf.jit(lambda x: x * zyxf.pure_callback(donate, one, one))(x), X + 100)


@needs_kernels
def test_ctrl_c_while_a_callback_waits_to_have_the_device_again(monkeypatch):
    function = zyxf.jit(lambda x: zyxf.pure_callback(np.negative, x, x) + 1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("zyxf.runtime.driver.device.daemons", SimpleNamespace(stop_if_exiting=interrupt))
        function(X)
    with ThreadPoolExecutor(1) as other_thread:
        assert_array_equal(other_thread.submit(function, X).result(60), 1 - X)


@needs_kernels
def test_freeing_an_array_runs_no_python_that_could_swallow_ctrl_c():
    arrays, calls, pool = [zyxf.jit(lambda x: x + 1)(X)], [], zyxf.devices()[0].pool
    gc.collect()
    idle = pool.idle_bytes
    sys.setprofile(lambda frame, event, _: calls.append(frame.f_code) if event == "call" else None)
    arrays.clear()
    sys.setprofile(None)
    assert not calls and pool.idle_bytes > idle


def test_another_thread_may_make_a_function_while_caches_are_cleared():
    class Static:
        def __del__(self):
            with ThreadPoolExecutor(1) as other_thread:
                made.append(other_thread.submit(zyxf.jit, abs).result(60))

    # Only the cache holds the argument, so it dies in the middle of the clearing.
    made, function = [], zyxf.jit(lambda x, static: x, static_argnums=1)
    function.trace(X, Static())
    assert not made
    zyxf.clear_caches()
    assert made


STAGES = {
    "tracing": "zyxf.core.tracing.Trace.close",
    "lowering": "zyxf.lower.pipeline.plan_memory",
    "compiling": "zyxf.runtime.process.lifetime.compiling",
    "binding": "zyxf.runtime.execution.actions.Binder.bind",
}


@needs_kernels
def test_ctrl_c_at_each_stage_of_a_first_call(monkeypatch):
    function, threshold = zyxf.jit(lambda x: x + 1), gc.get_threshold()
    for stage in STAGES.values():
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(stage, interrupt)
            function(X)
    assert gc.get_threshold() == threshold
    with ThreadPoolExecutor(1) as other_thread:
        assert_array_equal(other_thread.submit(function, X).result(60), X + 1)


@needs_kernels
def test_a_call_that_stops_part_way_deletes_what_was_donated():
    def fail():
        raise errors.pop()

    def step(x):
        zyxf.debug.callback(fail)
        return x + 1

    errors, function = [KeyboardInterrupt(), ValueError()], zyxf.jit(step, donate_argnums=0)
    for error in errors[::-1]:
        x = zyxf.device_put(X)
        with pytest.raises(type(error)):
            function(x)
        assert x.is_deleted()


@needs_kernels
@pytest.mark.slow
def test_ctrl_c_in_a_long_loop_leaves_little_work_queued():
    loop = zyxf.jit(lambda x: lax.fori_loop(0, 10**9, lambda _, x: x @ x, x))
    x = jnp.eye(256)
    compiled = loop.lower(x).compile()
    timer = threading.Timer(1, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT))
    # A job in the background starts with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            compiled(x)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)
    assert_array_equal(zyxf.jit(lambda x: x + 1)(X), X + 1)


def test_the_host_stays_near_an_opencl_device():
    device = zyxf.devices()[0]
    if device.backend != "opencl":
        pytest.skip("only OpenCL's queue has no limit of its own")
    import pyopencl as cl

    function = zyxf.jit(lambda x: x + 1)
    x, gate = function(X), cl.UserEvent(device.context)
    cl.enqueue_barrier(device.queue, wait_for=[gate])
    opener = threading.Timer(0.2, gate.set_status, [cl.command_execution_status.COMPLETE])
    opener.start()
    for _ in range(600):
        x = function(x)
    assert gate.command_execution_status == cl.command_execution_status.COMPLETE
    assert_array_equal(x, X + 601)


def test_a_discarded_function_frees_its_program_and_what_it_captured():
    def use():
        captured = jnp.ones(1024)
        function = zyxf.jit(lambda x: x + captured)
        function(function(function(X))).block_until_ready()
        graph = function.trace(X).closed.graph
        programs = [kept for kept in graph.derived.values() if hasattr(kept, "run")]
        return [weakref.ref(kept) for kept in (function, captured, programs[0])]

    use()
    files, references = set(linecache.cache), use()
    gc.collect()
    assert set(linecache.cache) <= files
    assert [reference() for reference in references] == [None] * 3


FORKS = """
import gc, os, signal, sys, warnings
import numpy as np, zyxf, zyxf.numpy as jnp

warnings.filterwarnings("ignore", ".*multi-threaded.*")
increment = zyxf.jit(lambda x: x + 1)

def in_child(work):
    if (child := os.fork()) == 0:
        signal.alarm(100)
        work()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0

def after():
    global x, waiting
    new = zyxf.jit(lambda x: x * 3)
    for use in (lambda: increment(x), lambda: new(1), x.block_until_ready, x.tolist, x.device.synchronize):
        try:
            use()
        except zyxf.errors.DeviceError as error:
            print("forked" in str(error), flush=True)
    with zyxf.default_device("numpy"):
        print(new(on_host + 1), flush=True)
    del x, waiting, use
    zyxf.clear_caches()

in_child(lambda: print(increment(np.ones(2, np.int32)), flush=True))
on_host, x = jnp.asarray(np.arange(2)), np.zeros(2, np.int32)
for _ in range(100):
    x = increment(x)
waiting = zyxf.device_put(np.arange(5))
in_child(after)
print(increment(x), waiting)
"""


@needs_kernels
@pytest.mark.slow
def test_a_fork_works_before_a_device_is_opened_and_says_why_not_after(python):
    done = python("-c", FORKS, ZYXF_DEVICE=zyxf.devices()[0].backend)
    assert done.stdout.splitlines() == ["[2 2]", *["True"] * 5, "[3 6]", "[101 101] [0 1 2 3 4]"]
    assert done.stderr == ""
