"""A GPU's scatters by integer atomics, with places that repeat or are out of range."""

import functools

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.lower.harness import assert_same_bits, check_kernels, plan_of

RANDOM = np.random.default_rng(0)
PLACES = RANDOM.integers(-45, 45, 9001).astype(np.int32)
NUMBERS = RANDOM.integers(-(2**31), 2**31, 9001).astype(np.int32)
FLOATS = RANDOM.normal(size=9001).astype(np.float32)
FLOATS[::1500] = [np.nan, -np.nan, np.inf, -np.inf, np.nan, 1e-40, -1e-40]

SCATTERS = {
    "counts": lambda i, n, x: jnp.bincount(i, length=37),
    "wrapping sums": lambda i, n, x: n[:41].at[i].add(n),
    "a table too large for local memory": lambda i, n, x: jnp.zeros(50_001, np.int32).at[i * 999].min(n),
    "unsigned maxima": lambda i, n, x: jnp.ones(41, np.uint32).at[i].max(n.astype(np.uint32)),
    "rows": lambda i, n, x: n[:120].reshape(40, 3).at[i[:3000]].add(n[:9000].reshape(-1, 3)),
    "batches": lambda i, n, x: zyxf.vmap(functools.partial(jnp.bincount, length=9))(i[:8995].reshape(5, -1)),
    "two axes": lambda i, n, x: jnp.zeros((5, 7), np.int32).at[i % 6, n % 8].add(1),
    "narrow integers": lambda i, n, x: n[:41].astype(np.int8).at[i].add(n.astype(np.int8)),
    "bools": lambda i, n, x: jnp.zeros(50, bool).at[i].max(x > 2.5),
    "float maxima": lambda i, n, x: x[1:42].at[i].max(x),
    "float minima": lambda i, n, x: x[1:42].astype(np.float16).at[i].min(x.astype(np.float16)),
    "equal floats": lambda i, n, x: jnp.full(200, -0.0).at[i].add(0.25),
    "the last update wins": lambda i, n, x: x[:40].at[i].set(x),
}


def test_results():
    check_kernels(
        lambda *arrays: {name: scatter(*arrays) for name, scatter in SCATTERS.items()},
        *(PLACES, NUMBERS, FLOATS),
        compare=assert_same_bits,
    )


def test_fewer_updates_than_a_vector_holds():
    check_kernels(
        lambda i, n: n[3:7].at[i].add(n[:3]), np.int32([2, 0, 2]), NUMBERS, compare=assert_same_bits
    )


@pytest.mark.parametrize("name", SCATTERS)
def test_nothing_is_sorted(name):
    names = [kernel.name for kernel in plan_of(SCATTERS[name], PLACES, NUMBERS, FLOATS).kernels]
    assert any(each.startswith("scatter_atomic") for each in names) and "sort" not in " ".join(names)


@pytest.mark.parametrize(("length", "is_local"), [(1000, True), (100_000, False)])
def test_a_table_that_fits_is_in_local_memory(length, is_local):
    counts = zyxf.vmap(functools.partial(jnp.bincount, length=length))
    *_, kernel = plan_of(counts, zyxf.ShapeDtypeStruct((64, 2**20), np.int32)).kernels
    assert (f"__shared__ int table[{length}]" in kernel.source) == is_local


@pytest.mark.slow
def test_sums_of_floats_sort_only_the_digits_that_a_place_can_have():
    def sums(places, x):
        return jnp.zeros(256, np.float32).at[places].add(x)

    names = check_kernels(sums, PLACES * 7, NUMBERS.astype(np.int8).astype(np.float32), tolerance=0)
    assert sum(name.startswith("sort_radix_pass") for name in names) <= 2
