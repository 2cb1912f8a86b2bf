"""Scatters that need no sort and no atomics, because each place has few updates or there are few places."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.lower.harness import assert_same_bits, check_kernels, plan_of
from zyxf.check.program import whole

RANDOM = np.random.default_rng(0)
ROWS = 1100
COLUMNS = RANDOM.integers(-7, 7, (ROWS, 3)).astype(np.int32)
X, UPDATES = whole((ROWS, 5), (ROWS, 3))


def in_rows(x, columns):
    return x.at[jnp.arange(ROWS)[:, None], columns]


SHORT_ROWS = {
    "add": lambda x, i, u: in_rows(x, i).add(u),
    "the last update wins": lambda x, i, u: in_rows(x, i).set(u),
    "multiply": lambda x, i, u: in_rows(x.astype(np.int8), i).mul(u.astype(np.int8)),
    "narrow floats": lambda x, i, u: in_rows(x.astype(jnp.bfloat16), i).add(u.astype(jnp.bfloat16)),
    "a gradient": lambda x, i, u: zyxf.grad(lambda x: (jnp.take_along_axis(x, i % 5, 1) * u).sum())(x),
    "along the first axis": lambda x, i, u: x.T.at[i.T, jnp.arange(ROWS)].min(u.T),
    "under vmap": zyxf.vmap(lambda x, i, u: jnp.stack([x, -x], 1).at[i].add(u[:, None])),
}


def is_scattered(function, *arguments):
    return any(
        kernel.name.startswith(("scatter", "sort")) for kernel in plan_of(function, *arguments).kernels
    )


def test_short_rows():
    def scatters(*arrays):
        return {name: scatter(*arrays) for name, scatter in SHORT_ROWS.items()}

    check_kernels(scatters, X, COLUMNS, UPDATES, compare=assert_same_bits)
    assert not is_scattered(scatters, X, COLUMNS, UPDATES)


def test_long_rows_are_still_updated_in_place():
    assert is_scattered(SHORT_ROWS["add"], np.zeros((ROWS, 500), np.float32), COLUMNS, UPDATES)


@pytest.mark.slow
def test_few_places():
    places = RANDOM.integers(-5, 5, 70_001).astype(np.int32)
    factors = RANDOM.choice(np.float32([-1, 1]), places.size)
    factors[::5000] = 2

    def products(i, x):
        return x[:3].at[i].mul(x), x[:6].reshape(2, 3).at[i // 2, i[::-1]].mul(x)

    check_kernels(products, places, factors, tolerance=0)
    assert not is_scattered(products, places, factors)
