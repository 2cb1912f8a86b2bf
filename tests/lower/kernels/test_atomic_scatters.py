"""A GPU's scatters by integer atomics, with places that repeat or are out of range."""

import functools

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import SMALL_GPU, kernel_devices
from tests.lower.harness import assert_same_bits, check_kernels, plan_of
from zyxf.lower.legalise.indexing import atomic_scatter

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


@pytest.mark.parametrize("zero", [-0.0, 0.0], ids=["two passes", "bins"])
def test_sums_of_floats_of_any_size(zero, monkeypatch):
    monkeypatch.setattr(atomic_scatter, "_MOST_LOCAL_POINTS", 0)
    scales = np.float32([1e-42, 1e-30, 1, 1e20, 1e35])
    places, terms = abs(PLACES) % 5, np.nan_to_num(FLOATS, nan=0, posinf=0, neginf=0)
    terms = terms * scales[places]
    ends = [
        [np.inf, 1],
        [-np.inf, -np.inf],
        [np.inf, -np.inf],
        [np.nan, 1],
        [3e38, 3e38],
        [-0.0, -0.0],
        [1, -1],
    ]
    places = np.concatenate([places, np.arange(5, 12).repeat(2), [99]]).astype(np.int32)
    terms = np.concatenate([terms, np.ravel(ends), [np.nan]]).astype(np.float32)
    wanted = np.full(13, zero)
    with np.errstate(all="ignore"):
        np.add.at(wanted, places[:-1], terms[:-1].astype(np.float64))
        wanted = wanted.astype(np.float32)
    add = zyxf.jit(lambda i, x: jnp.full(13, zero).at[i].add(x), device=kernel_devices()[-1])
    assert sum(k.name.startswith("scatter") for k in plan_of(add, places, terms).kernels) == 1 + np.signbit(
        zero
    )
    sums = np.asarray(add(places, terms))
    np.testing.assert_allclose(sums, wanted, 2e-7)
    assert np.signbit(sums[-3:]).tolist() == np.signbit([zero, 0, zero]).tolist()
    assert np.asarray(add(places[::-1], terms[::-1])).tobytes() == sums.tobytes()


@pytest.mark.slow
def test_bins_hold_every_float_exactly():
    exponents = np.arange(255, dtype=np.uint32) << 23
    floats = (
        (exponents[:, None] | np.uint32([0, 1, 2**23 - 1, 2**31, 2**31 + 2**23 - 1])).view(np.float32).ravel()
    )
    places = np.full(400_000, 20_000, np.int32)
    places[: floats.size] = np.arange(floats.size)
    add = zyxf.jit(lambda i, x: jnp.zeros(20_000).at[i].add(x), device=kernel_devices()[-1])
    arguments = places, np.resize(floats, places.size)
    np.testing.assert_array_equal(add(*arguments)[: floats.size], floats)
    assert sum(k.name.startswith("scatter") for k in plan_of(add, *arguments).kernels) == 1


@pytest.mark.slow
def test_many_tiny_terms_count_beside_a_large_one():
    terms = np.full(2**23, 2.0**-41, np.float32)
    terms[0] = 1
    add = zyxf.jit(lambda i, x: jnp.zeros(2).at[i].add(x), device=kernel_devices()[-1])
    np.testing.assert_allclose(add(np.zeros(terms.size, np.int32), terms), [1 + 2.0**-18, 0], 2e-7)


@pytest.mark.slow
@pytest.mark.parametrize("size", [41, 50_001])
def test_wide_sums_carry(size):
    with zyxf.enable_x64():
        wide = NUMBERS.astype(np.int64) * NUMBERS[::-1]
        check_kernels(lambda i, n: jnp.ones(size, n.dtype).at[i].add(n), PLACES, wide)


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
        return jnp.zeros((256, 16), np.float32).at[places].add(x[:, None])

    arguments = PLACES * 7, NUMBERS.astype(np.int8).astype(np.float32)
    check_kernels(sums, *arguments, tolerance=0)
    kernels = plan_of(sums, *arguments, target=SMALL_GPU).kernels
    assert sum(kernel.name.startswith("sort_radix_pass") for kernel in kernels) == 2


@pytest.mark.slow
def test_a_table_in_slices():
    length = SMALL_GPU.free_local_bytes // 4 * 2 + 5
    places = RANDOM.integers(-length - 9, length + 9, (SMALL_GPU.compute_units, length)).astype(np.int32)

    @zyxf.vmap
    def extremes(i):
        return i.at[i].max(i[::-1])

    check_kernels(extremes, places)
    assert "first_place" in plan_of(extremes, places, target=SMALL_GPU).kernels[-1].source
