"""Scatters of rows of floats whose places repeat, with runs of every length."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import SMALL_GPU
from tests.lower.harness import check_kernels, plan_of
from zyxf.check.program import whole


@pytest.mark.slow
@pytest.mark.parametrize("width", [20, 17])
def test_skewed_rows(width):
    ids = (300 ** np.random.default_rng(0).random(5003)).astype(np.int32) - 3

    def scatters(ids, rows):
        return (
            jnp.full((250, width), 0.5).at[ids].add(rows),
            jnp.zeros((9, 7, width)).at[ids // 8, ids % 8].add(rows),
            rows[:250].at[ids].add(rows),
        )

    check_kernels(scatters, ids, *whole((5003, width)), tolerance=0)


def test_a_gpu_does_not_store_an_embeddings_gradient():
    def step(table, ids):
        return table - 0.1 * zyxf.grad(lambda table: (table[ids] ** 2).sum())(table)

    plan = plan_of(step, zyxf.ShapeDtypeStruct((10**6, 64), np.float32), np.zeros(5000, np.int32))
    assert sum("float32[1000000, 64]  output" in kernel.source for kernel in plan.kernels) == 1


def bilinear_gradient(image, rows, columns, weights):
    def read(image):
        corners = (image[rows + down, columns + across] * (down + 2) for down in (0, 1) for across in (0, 1))
        return sum(corners) @ weights

    return zyxf.grad(read)(image)


def test_a_chain_of_scatters_shares_one_sort():
    rows, columns = np.random.default_rng(0).integers(-9, 9, (2, 100), np.int32)
    arguments = np.zeros((90, 70), np.float32), rows, columns, *whole((100,))
    check_kernels(bilinear_gradient, *arguments, tolerance=0)
    assert sum(k.name.startswith("sort") for k in plan_of(bilinear_gradient, *arguments).kernels) == 1


def test_a_scatter_that_is_used_on_the_way_stays_apart():
    def twice(x, places, updates):
        once = x.at[places].add(updates)
        return once, once.at[places[::-1]].add(updates).at[places + 1].add(-updates)

    check_kernels(twice, *whole((900,)), np.arange(100) % 7, *whole((100,)), tolerance=0)


@pytest.mark.slow
def test_numbers_travel_with_their_keys():
    def sums(places, x):
        return jnp.ones(100_000).at[places].add(x), jnp.ones(1_000_000).at[places].set(x)

    arguments = np.random.default_rng(0).integers(-400, 400, 20_001, np.int32) * 300, *whole((20_001,))
    check_kernels(sums, *arguments, tolerance=0)
    assert any(k.name.startswith("sort_radix") for k in plan_of(sums, *arguments, target=SMALL_GPU).kernels)
