"""A CPU's matrix products, at the sizes where its blocks, strips and tiles end."""

import dataclasses
import functools
import re

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import CPU, kernel_devices
from tests.lower.harness import plan_of
from tests.support import sample
from zyxf import lax
from zyxf.graph import dtypes


def whole_numbers(*shape, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32)


@pytest.mark.parametrize("m, k, n", [(101, 1100, 277), (7, 259, 17), (50, 40, 5), (300, 530, 24)])
def test_every_layout_of_the_operands(m, k, n):
    a, b = whole_numbers(m, k), whole_numbers(k, n, seed=1)

    def program(a, b, at, bt):
        return a @ b, at.T @ bt.T, a.astype("bfloat16").astype("float32") @ bt.T, a[::-1, ::-1] @ b[::-1]

    *plain, flipped = zyxf.jit(program)(a, b, a.T.copy(), b.T.copy())
    for product in (*plain, np.asarray(flipped)[::-1]):
        np.testing.assert_array_equal(product, a @ b)


@pytest.mark.parametrize(
    "dtype, into, m, k, n",
    [
        (np.int8, np.int32, 23, 2102, 37),
        (np.uint8, np.uint32, 7, 38, 3),
        pytest.param(np.int16, np.int32, 20, 70, 9, marks=pytest.mark.slow),
        pytest.param(np.int8, np.uint8, 9, 66, 5, marks=pytest.mark.slow),
        pytest.param(np.int8, np.int32, 9, 67, 20, marks=pytest.mark.slow),
    ],
)
def test_narrow_integers_over_their_whole_range(dtype, into, m, k, n):
    limits, generator = np.iinfo(dtype), np.random.default_rng(0)
    a, b = (generator.integers(limits.min, limits.max + 1, shape).astype(dtype) for shape in ((m, k), (k, n)))
    a[0] = b[:, 0] = limits.min or limits.max

    def program(a, b, at, bt):
        return [jnp.matmul(x, y, preferred_element_type=into) for x, y in ((a, b), (at.T, bt.T))]

    for product in zyxf.jit(program)(a, b, a.T.copy(), b.T.copy()):
        np.testing.assert_array_equal(product, (a.astype(np.int64) @ b).astype(into))


@pytest.mark.parametrize("dtype", dtypes.FLOAT8, ids=str)
def test_every_product_of_float8s_is_exact(dtype):
    values = np.arange(256, dtype=np.uint8).view(dtype)
    product = zyxf.jit(functools.partial(jnp.matmul, preferred_element_type=np.float32, precision="highest"))
    for step in (3, 20):
        a, b = np.zeros((256, 34), dtype), np.zeros((34, 256), dtype)
        a[:, step] = b[step] = values
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(product(a, b), np.outer(*[values.astype(np.float32)] * 2))


def test_an_update_in_place_is_not_repeated_where_vectors_would_overlap():
    a, b, c = whole_numbers(20, 30), whole_numbers(30, 21, seed=1), whole_numbers(20, 21, seed=2)

    def update(c, a, b):
        return c + a @ b

    assert not plan_of(update, c, a, b, target=CPU, donated=[0]).results
    np.testing.assert_array_equal(zyxf.jit(update, donate_argnums=0)(jnp.array(c), a, b), c + a @ b)


def test_long_odd_runs_keep_the_panel_small_enough_for_a_stack():
    a, b = whole_numbers(9, 2, 1024), whole_numbers(48, 2046, seed=1)

    def program(a, b):
        return a[:, :, :1023].reshape(9, -1) @ b.T

    (kernel,) = plan_of(program, a, b, target=dataclasses.replace(CPU, vector_width=16)).kernels
    assert 4 * int(re.search(r"float panel\[(\d+)\]", kernel.source)[1]) <= 2**18
    np.testing.assert_array_equal(zyxf.jit(program)(a, b), program(a, b))


def test_a_long_contraction_stays_accurate():
    a = np.full((8, 300_007), 0.1, np.float32)
    np.testing.assert_allclose(zyxf.jit(lambda a: a @ a.T)(a), 300_007 * 0.01, rtol=1e-5)


def test_a_long_contraction_with_many_sums_stores_no_partials():
    a = zyxf.ShapeDtypeStruct((512, 10_000), np.float32)
    plan = plan_of(lambda a, b: a @ b.T, a, a, target=CPU)
    assert len(plan.steps) == 1 and not plan.arenas


def convolve(x, w):
    return lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


@pytest.mark.parametrize("channels", [3, 131])
def test_windows_are_read_in_place(channels):
    x, w = whole_numbers(2, 13, 14, channels), whole_numbers(3, 3, channels, 11, seed=1)
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    expected = np.einsum("nhwcij,ijco->nhwo", windows, w)

    def program(x, w):
        result, pullback = zyxf.vjp(lambda w: convolve(x, w), w)
        return result, *pullback(jnp.sign(result))

    result, gradient = zyxf.jit(program)(x, w)
    np.testing.assert_array_equal(result, expected)
    np.testing.assert_array_equal(gradient, np.einsum("nhwcij,nhwo->ijco", windows, np.sign(expected)))
    assert not any("strip" in kernel.source for kernel in plan_of(convolve, x, w, target=CPU).kernels)


def test_one_large_term_does_not_spoil_a_long_sum():
    x, w = sample((40, 1000)), sample((1000, 70), seed=1)
    x[:, 0] = 1000
    exact = x.astype(np.float64) @ w.astype(np.float64)
    for device in kernel_devices():
        error = np.asarray(zyxf.jit(lambda x, w: x @ w, device=device)(x, w)) - exact
        # One chain of 1,000 additions gives 8e-4.
        assert error.std() < 4e-4 or device.backend == "numpy"
