"""A CPU's scatters whose places repeat: in blocks, with long sums in float64, and shared among the cores."""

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
def test_busy_places_among_quiet_ones_in_a_large_array():
    def scatters(x, places, rows):
        # These have the bits of the numbers that busy places are given.
        tiny = zyxf.lax.bitcast_convert_type(jnp.arange(40_000) % 3, np.float32)
        return (
            x.at[places].add(rows),
            x.T.reshape(5, 7, -1).swapaxes(1, 2).at[:, places].add(rows.reshape(-1, 5, 7).swapaxes(0, 1)),
            tiny.at[places].add(rows[:, 0] + 9),
            zyxf.vmap(lambda row: jnp.tile(x[:, :2], (20, 1)).at[places].add(row[:, None]))(rows.T[:3]),
        )

    skewed = (1200 ** np.random.default_rng(0).random(9001)).astype(np.int32) - 3
    check_kernels(scatters, *whole((1003, 35)), skewed, *whole((9001, 35)), tolerance=0)


@pytest.mark.parametrize("shape", [(3,), (5000, 16), (50_000,)])
def test_many_equal_terms_add_up_accurately_at_any_count(shape):
    add = zyxf.jit(lambda places: jnp.zeros(shape).at[places].add(0.1), dynamic_axes=({0: "count"},))
    for count in (100_003, 5):
        np.testing.assert_allclose(add(np.ones(count, np.int32))[1], 0.1 * count, rtol=2e-6)


@pytest.mark.parametrize("has_float64", [True, False])
def test_a_long_sum_is_sorted_only_without_float64(has_float64):
    x, target = zyxf.ShapeDtypeStruct((10**6,), np.float32), dataclasses.replace(CPU, has_float64=has_float64)
    plan = plan_of(lambda x, places: x.at[places].add(1.0), x, np.zeros(1000, np.int32), target=target)
    assert any("run_totals" in kernel.source for kernel in plan.kernels) != has_float64


def test_places_in_an_array_beyond_the_caches_are_asked_for_ahead():
    places = np.random.default_rng(0).integers(-(2**20), 2**20, 1003, np.int32)
    check_kernels(lambda x, i, y: x.at[i].add(y), *whole((2**19,)), places, *whole((1003,)), tolerance=0)
