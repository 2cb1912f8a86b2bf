"""Arrays never change, however their memory is pooled, shared or donated."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import zyxf
import zyxf.numpy as jnp
from tests.devices import gpu_shaped
from zyxf.runtime.driver.device import DriverDevice

X = np.arange(1024, dtype=np.float32)
increment = zyxf.jit(lambda x: x + 1)
increment_in_place = zyxf.jit(lambda x: x + 1, donate_argnums=0)


@pytest.fixture(params=["default", "gpu-shaped"])
def device(request):
    """The default device for the test. The two differ in whether NumPy sees their memory."""
    device = zyxf.devices()[0] if request.param == "default" else gpu_shaped()
    with zyxf.config.override("device", str(device)):
        yield device


@pytest.fixture
def pooled(device):
    if not isinstance(device, DriverDevice):
        pytest.skip("NumPy's memory is not pooled")
    return device


def test_donation_reuses_the_buffer(pooled):
    x = increment(X)
    block = x._buffer.block
    for _ in range(3):
        x, donated = increment_in_place(x), x
        assert x._buffer.block is block and donated.is_deleted()
    assert_array_equal(x, X + 4)


SECOND_VIEWS = {
    "numpy": np.asarray,
    "numpy slice": lambda x: np.asarray(x)[::-1][::-1],
    "reshape": lambda x: x.reshape(32, 32),
    "device_put": zyxf.device_put,
    "another device": lambda x: zyxf.device_put(x, zyxf.devices("numpy")[0]),
    "jitted identity": zyxf.jit(lambda x: x),
}


@pytest.mark.parametrize("view_of", SECOND_VIEWS.values(), ids=SECOND_VIEWS)
def test_donation_spares_memory_that_is_seen_elsewhere(device, view_of):
    x = increment(X)
    view = view_of(x)
    assert_array_equal(increment_in_place(x), X + 2)
    assert_array_equal(np.asarray(view).ravel(), X + 1)


def test_donating_a_view_spares_the_original(device):
    x = increment(X)
    assert_array_equal(increment_in_place(x.reshape(32, 32).ravel()), X + 2)
    assert_array_equal(x, X + 1)


def test_donating_a_numpy_array_leaves_it_alone(device):
    x = X.copy()
    assert_array_equal(increment_in_place(x), X + 1)
    assert_array_equal(x, X)


def test_an_array_that_is_passed_twice_and_donated_once(device):
    x = increment(X)
    assert_array_equal(zyxf.jit(lambda a, b: a - b[::-1], donate_argnums=0)(x, x), X - X[::-1])


def test_changing_a_numpy_array_after_passing_it(device):
    source = X.copy()
    arrays = [zyxf.device_put(source), jnp.asarray(source), increment(source)]
    source[:] = -1
    assert_array_equal(arrays, [X, X, X + 1])


def test_numpy_cannot_write_to_an_array(device):
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(increment(X))[0] = 5


def test_results_stay_valid_while_later_calls_reuse_memory(device):
    x, arrays, views = zyxf.device_put(X), {}, {}
    for step in range(1, 60):
        x = increment(x)
        if step % 5 == 0:
            arrays[step] = x
        elif step % 7 == 0:
            views[step] = np.asarray(x)
    for step, kept in (arrays | views).items():
        assert_array_equal(kept, X + step)


def test_threads_share_a_device(device):
    def count(start):
        x = zyxf.device_put(X + start, device)
        for _ in range(50):
            x = increment_in_place(x)
        return np.asarray(x)

    count(0)
    with ThreadPoolExecutor(4) as threads:
        assert_array_equal(list(threads.map(count, range(4))), [X + start + 50 for start in range(4)])


def test_a_loop_allocates_nothing_once_it_is_warm(pooled, monkeypatch):
    x = increment(increment(increment(X)))
    monkeypatch.setattr(pooled.pool, "_allocate", lambda nbytes: pytest.fail(f"allocated {nbytes} bytes"))
    for _ in range(20):
        x = increment(x)
    assert_array_equal(x, X + 23)


def test_an_array_too_large_for_the_device_raises_and_leaves_it_working(pooled):
    with pytest.raises(MemoryError, match=str(pooled)), pooled.active:
        pooled.new_buffer(2**50)
    assert_array_equal(increment(X), X + 1)


def test_unjitted_ops_share_a_kernel_among_nearby_sizes(monkeypatch):
    device, compiled = gpu_shaped(), []
    compile = device.compile
    monkeypatch.setattr(device, "compile", lambda *arguments: compiled.append(1) or compile(*arguments))
    zyxf.core.eager.clear_kernels()
    for size in (257, 301, 999, 2047):
        x = np.arange(size, dtype=np.float32)
        assert_array_equal(-zyxf.device_put(x, device), -x)
    assert len(compiled) == 1


def test_clear_caches_forgets_traces_and_frees_idle_memory():
    device, traces = gpu_shaped(), []

    @zyxf.jit
    def counted(x):
        traces.append(x.shape)
        return x + 1

    kept = counted(counted(zyxf.device_put(X, device)))
    assert len(traces) == 1 and device.pool.idle_bytes > 0
    zyxf.clear_caches()
    assert device.pool.idle_bytes == 0
    assert_array_equal(counted(kept), X + 3)
    assert len(traces) == 2


def test_releasing_memory_does_not_open_an_unused_device(monkeypatch):
    from zyxf.runtime.opencl.device import OpenCLDevice

    device = OpenCLDevice(gpu_shaped().handle, 0)
    monkeypatch.setattr(device, "active", None)  # Entering it would raise.
    device.release_memory()
    assert "queue" not in vars(device)


def test_the_stages_are_public():
    lowered = increment.lower(X)
    stages = increment.trace(X), lowered, lowered.compile()
    assert list(map(type, stages)) == [zyxf.stages.Traced, zyxf.stages.Lowered, zyxf.stages.Compiled]
