"""A CPU's scatters whose places repeat: in blocks, by lists, and shared among the cores."""

import dataclasses

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import CPU
from tests.lower.harness import assert_same_bits, check_kernels, plan_of
from zyxf.check.program import whole


def indices(shape, bound, dtype=np.int32):
    """A few are out of range, at each end."""
    return np.random.default_rng(1).integers(-bound - 2, bound + 2, shape).astype(dtype)


def kinds(function, *args, target=CPU):
    sources = "".join(kernel.source for kernel in plan_of(function, *args, target=target).kernels)
    return {kind for kind in ("blocks", "lists", "ordered", "run_totals") if f"scatter_{kind}" in sources}


@pytest.mark.slow
def test_rows_with_updates_of_their_own():
    def scatters(x, places, updates):
        each = zyxf.vmap(lambda row, places, updates: row.at[places].add(updates))
        return (
            each(x, places, updates),
            each(x, places[:, :7], updates[:, :7]),
            each(x[..., None] * jnp.ones(19), places, updates[..., None] * jnp.arange(19)),
            x.at[:, places[0]].add(updates),
            x.at[:, places[0]].set(updates),
            (x > 0).at[:, places[0].astype(np.int8)].min(updates > -3),
            x.astype(np.float16).at[:, places[0].astype(np.uint8)].max(updates.astype(np.float16)),
        )

    x, updates = whole((501, 37), (501, 301))
    check_kernels(scatters, x, indices((501, 301), 37), updates, tolerance=0)


@pytest.mark.slow
def test_cores_share_the_updates_of_a_small_array_and_keep_the_signs_of_zeros():
    def scatters(places, updates):
        zeros = jnp.full(50, -0.0)
        return (
            zeros.at[places % 41].add(updates),
            zeros.at[places].max(updates.at[77].set(np.nan)),
            jnp.ones((7, 3, 5), np.int32).at[places, :, places // 9].add(updates[:, None].astype(np.int32)),
        )

    count = 2**17 + 3
    check_kernels(scatters, indices(count, 50), *whole((count,)), compare=assert_same_bits)


@pytest.mark.slow
def test_lists_of_rows_that_are_long_or_lie_apart():
    def scatters(x, places, rows):
        apart = x.reshape(9, 5, 211).transpose(1, 0, 2)
        return x.at[places].add(rows), apart.at[:, places].add(rows.reshape(5, 300, 211))

    x, rows = whole((9, 1055), (300, 1055))
    check_kernels(scatters, x, indices(300, 9), rows, tolerance=0)


@pytest.mark.parametrize("shape", [(3,), (3, 16), (5000,)])
def test_many_equal_terms_add_up_accurately_at_any_count(shape):
    add = zyxf.jit(lambda places: jnp.zeros(shape).at[places].add(0.1), dynamic_axes=({0: "count"},))
    for count in (100_003, 5):
        np.testing.assert_allclose(add(np.ones(count, np.int32))[1], 0.1 * count, rtol=2e-6)


def test_only_what_needs_sorting_is_sorted():
    def add(x, places):
        return x.at[places].add(1.0)

    def add_to_rows(x, places):
        return zyxf.vmap(add)(x, places)

    places, rows = np.zeros(1000, np.int32), zyxf.ShapeDtypeStruct((10**6, 64), np.float32)
    assert kinds(add, rows, places) == {"lists"}
    assert kinds(add_to_rows, rows, np.zeros((10**6, 2), np.int32)) == {"ordered"}
    assert kinds(add, np.zeros(100, np.float32), places) == {"blocks"}
    assert kinds(add, np.zeros(10**5, np.float32), places) == {"run_totals"}
    assert kinds(add, rows, places, target=dataclasses.replace(CPU, has_float64=False)) == {"run_totals"}
