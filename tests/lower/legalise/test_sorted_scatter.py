"""Scatters of rows of floats whose places repeat, with runs of every length."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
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
