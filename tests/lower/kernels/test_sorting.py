"""Radix sorts and selections, at sizes that divide no tile, on keys with ties, NaNs and both zeros."""

import ml_dtypes
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import CPU, H100, kernel_devices
from tests.lower.harness import assert_same_bits, check_kernels, plan_of
from zyxf import lax
from zyxf.core import ops


def awkward(shape, dtype=np.float32):
    random = np.random.default_rng(0)
    x = random.normal(size=shape) * 50
    x.flat[::3] = np.round(x.flat[::3])
    if jnp.issubdtype(dtype, jnp.floating):
        specials = [0.0, -0.0, 0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf]
        x.flat[::11] = random.choice(specials, x.flat[::11].size)
    return x.astype(np.int64 if jnp.issubdtype(dtype, jnp.integer) else np.float64).astype(dtype)


def test_a_sort_of_values_keeps_the_order_of_zeros():
    names = check_kernels(jnp.sort, awkward((2, 9001), ml_dtypes.bfloat16), compare=assert_same_bits)
    assert len(kernel_devices()) == 1 or any(name.startswith("sort_radix_pass") for name in names)


@pytest.mark.slow
def test_a_radix_sort_moves_values_of_any_width():
    """Keys of one byte take one pass, which is all that differs, and each pass is slow to compile."""

    def sorts(keys, wide):
        return jnp.argsort(keys), ops.sort(keys, wide)

    with zyxf.enable_x64():
        check_kernels(
            sorts, awkward((2, 9001), np.uint8), awkward((2, 9001), np.float64), compare=assert_same_bits
        )


def test_long_rows_of_wide_keys_on_the_default_device():
    with zyxf.enable_x64():
        x = awkward((3, 1301), np.float64)
        np.testing.assert_array_equal(zyxf.jit(jnp.argsort)(x), np.argsort(x, kind="stable"))


def rows_that_try_a_selection(length):
    x = awkward((4, length))
    x[1], x[2], x[3] = 7, np.arange(length), np.arange(length) % 5
    return x


@pytest.mark.parametrize(("length", "k"), [(4999, 7), (37, 1)])
def test_top_k_gives_ties_to_the_earlier(length, k):
    check_kernels(lambda x: lax.top_k(x, k), rows_that_try_a_selection(length), compare=assert_same_bits)


def test_unjitted_selections_on_a_gpu():
    x = rows_that_try_a_selection(37)[1:]
    with zyxf.default_device(kernel_devices()[-1]):
        np.testing.assert_array_equal(lax.top_k(x, 3)[1], np.argsort(-x, kind="stable")[:, :3])


@pytest.mark.slow
def test_an_unjitted_radix_sort_takes_its_length_as_an_argument():
    with zyxf.default_device(kernel_devices()[-1]):
        for length in (9001, 20_001):
            x = awkward((2, length), np.uint8)
            np.testing.assert_array_equal(jnp.argsort(x), np.argsort(x, kind="stable"))


def test_the_last_places_give_ties_to_the_later():
    check_kernels(lambda x: jnp.argpartition(x, -6)[:, -6:], rows_that_try_a_selection(1301))


@pytest.mark.parametrize(
    ("length", "dtype"), [(4999, np.float16), pytest.param(33_001, np.float32, marks=pytest.mark.slow)]
)
def test_order_statistics(length, dtype):
    def quantiles(x):
        return jnp.nanquantile(x, jnp.array([0, 0.3, 0.5, 1]), 1, method="lower")

    check_kernels(quantiles, rows_that_try_a_selection(length).astype(dtype), compare=assert_same_bits)


@pytest.mark.parametrize("target", [CPU, H100], ids=["cpu", "gpu"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: lax.top_k(x, 50),
        lambda x: jnp.median(x, 1),
        lambda x: jnp.argpartition(x, 20),
        lambda x: jnp.partition(x, 20)[:, :21],
        lambda x: jnp.partition(x, -20)[:, -20:],
    ],
)
def test_a_selection_sorts_no_whole_row(function, target):
    plan = plan_of(function, zyxf.ShapeDtypeStruct((64, 100_003), np.float32), target=target)
    assert not any("sort of rows of 100003" in kernel.source for kernel in plan.kernels)
    whole = plan_of(jnp.sort, zyxf.ShapeDtypeStruct((64, 100_003), np.float32), target=target)
    assert any("sort of rows of 100003" in kernel.source for kernel in whole.kernels)


def test_a_gpu_sorts_values_without_their_positions():
    plan = plan_of(jnp.sort, zyxf.ShapeDtypeStruct((2**22,), np.float32))
    passes = [kernel for kernel in plan.kernels if kernel.name.startswith("sort_radix_pass")]
    assert len(passes) == 4 and all("orders 1 array" in kernel.source for kernel in passes)


@pytest.mark.parametrize("function", [jnp.sort, jnp.median, lambda x: lax.top_k(x, 50)])
def test_a_gpu_stores_no_step_of_encoding_the_keys(function):
    plan = plan_of(function, zyxf.ShapeDtypeStruct((2**22,), np.float32))
    assert not any(f"bool[{2**22}]" in kernel.source for kernel in plan.kernels)


def test_a_gpu_ranks_the_keys_of_a_few_rows():
    keys = np.random.default_rng(0).integers(0, 99, (2, 601)).astype(np.float32)
    keys[:, ::50] = np.nan
    check_kernels(jnp.argsort, keys)
    assert not any(kernel.name.startswith("sort") for kernel in plan_of(jnp.argsort, keys).kernels)
