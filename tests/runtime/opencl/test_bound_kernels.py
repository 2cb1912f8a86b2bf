"""Kernels that keep their arguments between runs see this run's arrays, and hold no memory."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import zyxf
from tests.devices import gpu_shaped
from zyxf import lax


@pytest.fixture(autouse=True)
def device():
    with zyxf.config.override("device", str(gpu_shaped())):
        yield gpu_shaped()


def draw(seed, *shape):
    return np.random.default_rng(seed).integers(0, 100, shape or (48, 48), np.int32)


def mix(x, y):
    for _ in range(2):
        x = (x @ y + x.sum(0)) % 101
    return x


jitted_mix = zyxf.jit(mix)


def test_each_call_reads_its_own_arguments_and_spares_earlier_results():
    arrays = [zyxf.device_put(draw(seed)) for seed in range(3)]
    pairs = [(0, 1), (0, 1), (1, 0), (2, 0), (2, 2), (0, 1)]
    results = [jitted_mix(arrays[a], arrays[b]) for a, b in pairs]
    assert_array_equal(results, [mix(draw(a), draw(b)) for a, b in pairs])


def test_released_memory_is_neither_held_nor_used_again(device):
    for seed in range(4):
        x = zyxf.device_put(draw(seed))
        assert_array_equal(result := jitted_mix(x, x), mix(draw(seed), draw(seed)))
        handles = [weakref.ref(array._buffer.block.handle) for array in (x, result)]
        del x, result
        device.release_memory()
        assert [handle() for handle in handles] == [None, None]


def test_threads_share_bound_kernels(device):
    def run(seed):
        x = zyxf.device_put(draw(seed), device)
        return [jitted_mix(x, x) for _ in range(10)]

    with ThreadPoolExecutor(3) as threads:
        for seed, results in enumerate(threads.map(run, range(3))):
            assert_array_equal(results, [mix(draw(seed), draw(seed))] * 10)


def test_loops_pass_their_counters():
    def step(carry, x):
        carry = (carry @ x + carry.sum(0)) % 101
        return carry, carry[0]

    def outer(carry, xs):
        return lax.scan(step, carry, xs)

    nested = zyxf.jit(lambda carry, xs: lax.scan(outer, carry, xs)[1])
    for seed in range(3):
        carry, xs = draw(seed), draw(seed + 1, 3, 4, 48, 48)
        result, expected = nested(carry, xs), []
        for x in xs.reshape(12, 48, 48):
            carry, row = step(carry, x)
            expected.append(row)
        assert_array_equal(result, np.reshape(expected, (3, 4, 48)))


def test_a_callback_may_run_the_plan_that_called_it(device):
    def recurse(x):
        with zyxf.config.override("device", str(device)):
            return np.asarray(descend(x)) if x[0] > 0 else x

    @zyxf.jit
    def descend(x):
        return zyxf.pure_callback(recurse, zyxf.ShapeDtypeStruct(x.shape, x.dtype), x - 1) + x

    for _ in range(2):
        assert_array_equal(descend(np.full(4, 3, np.int32)), [6] * 4)


def test_a_repeated_call_follows_the_options_and_the_placement(device):
    def double(x):
        return x + x

    host, x = zyxf.devices("numpy")[0], zyxf.device_put(draw(0))
    for _ in range(2):
        assert zyxf.jit(double)(x).device is device
        assert zyxf.jit(double, device=host)(x).device is host
        assert zyxf.jit(double)(zyxf.device_put(x, host)).committed is host
        with zyxf.config.override("device", "numpy"):
            assert zyxf.jit(double)(x).device is host
        zyxf.jit(double, donate_argnums=0)(donated := zyxf.device_put(draw(0)))
        assert donated.is_deleted() and not x.is_deleted()
