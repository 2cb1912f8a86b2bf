"""Arrays of over 2**31 elements. What needs the memory runs only with `ZYXF_TEST_HUGE=1 pytest -m huge`."""

import dataclasses

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import CPU, H100
from zyxf import lax
from zyxf.graph.sizing import with_typical_sizes
from zyxf.lower.pipeline import lower

ROWS, COLUMNS = 32771, 65540
SIZE = ROWS * COLUMNS
# A prime, so that a position which lost a bit holds another value. One element alone is greater.
PERIOD, PEAK, PEAK_AT = 251, 255, SIZE - 7
# Both ends, both sides of 2**31, and a comb over the whole.
PROBES = [slice(600), slice(2**31 - 300, 2**31 + 300), slice(SIZE - 600, SIZE), slice(0, SIZE, 65521)]
PROBED = np.concatenate([np.arange(*part.indices(SIZE)) for part in PROBES])
FAR = np.array([0, 5, 2**31 - 1, 2**31, 2**31 + 1, PEAK_AT, SIZE - 1])


def at(positions):
    return np.where(positions == PEAK_AT, PEAK, positions % PERIOD).astype(np.uint8)


def total(function):
    """The sum of `function` over every element, modulo 2**32."""
    counts = np.bincount([PEAK], minlength=256)
    counts[:PERIOD] = SIZE // PERIOD + (np.arange(PERIOD) < SIZE % PERIOD)
    counts[PEAK_AT % PERIOD] -= 1
    return int(counts @ function(np.arange(256).astype(np.uint8)).astype(np.int64)) % 2**32


@pytest.fixture(scope="module")
def flat():
    contents = np.tile(np.arange(PERIOD, dtype=np.uint8), SIZE // PERIOD + 1)[:SIZE]
    contents[PEAK_AT] = PEAK
    array = zyxf.device_put(contents)
    del contents
    yield array
    array.delete()
    zyxf.clear_caches()


@pytest.fixture(params=["static", "static, x64", "dynamic", "dynamic, x64", "un-jitted", "un-jitted, x64"])
def run(request, flat):
    """Calls a function of the array and of small arguments."""
    mode, _, x64 = request.param.partition(", ")
    if mode == "un-jitted" and zyxf.devices()[0].platform != "gpu":
        pytest.skip("A CPU leaves this to NumPy, whose temporaries take tens of gigabytes.")

    def call(function, *small, unit=1):
        axes = ({0: f"{unit}*n"}, *[None] * len(small)) if mode == "dynamic" else None
        return (function if mode == "un-jitted" else zyxf.jit(function, dynamic_axes=axes))(flat, *small)

    with zyxf.enable_x64(bool(x64)):
        call.x64 = bool(x64)
        yield call


@zyxf.jit
def probe(y):
    y = y.reshape(-1)
    return jnp.concatenate([y[part] for part in PROBES]), y.sum(dtype=jnp.uint32)


def check(y, expected, expected_total):
    probed, actual_total = probe(y)
    np.testing.assert_array_equal(probed, expected)
    assert (y.size, int(actual_total)) == (SIZE, expected_total)


def grid(x):
    return x.reshape(-1, COLUMNS)


@pytest.mark.huge
def test_every_element_of_a_map_reaches_the_host(flat):
    actual = np.asarray(zyxf.jit(lambda x: x + 3)(flat))
    step = PERIOD * 4096
    expected = at(np.arange(step)) + 3
    differing = [
        start + np.flatnonzero(actual[start : start + step] != expected[: SIZE - start])
        for start in range(0, SIZE, step)
    ]
    assert (np.concatenate(differing).tolist(), actual[PEAK_AT]) == ([PEAK_AT], 2)


@pytest.mark.huge
def test_maps(run):
    for function in (lambda x: x.astype("int8") * 3 - 1, lambda x: x > 100):
        check(run(function), function(at(PROBED)), total(function))
    check(run(lambda x: x[::-1]), at(SIZE - 1 - PROBED), total(lambda x: x))


@pytest.mark.huge
def test_transpose(run):
    column, row = np.divmod(PROBED, ROWS)
    check(run(lambda x: grid(x).T, unit=COLUMNS), at(row * COLUMNS + column), total(lambda x: x))


@pytest.mark.huge
def test_reductions_of_everything(run):
    actual = run(lambda x: (x.sum(dtype=jnp.uint32), x.max(), (x == PEAK).any(), (x < PEAK).all()))
    assert [int(number) for number in actual] == [total(lambda x: x), PEAK, True, False]


@pytest.mark.huge
@pytest.mark.parametrize("axis", [0, 1])
def test_reductions_along_an_axis(run, axis):
    def reductions(x):
        return grid(x).sum(axis, dtype=jnp.uint32), lax.argmax(grid(x), axis, jnp.int32)

    sums, peaks = map(np.asarray, run(reductions, unit=COLUMNS))
    lines = np.r_[0:3, -12:0] % len(sums)
    rows, columns = (lines, np.arange(COLUMNS)) if axis else (np.arange(ROWS), lines)
    elements = at(rows[:, None] * COLUMNS + columns)
    np.testing.assert_array_equal(sums[lines], elements.sum(axis))
    np.testing.assert_array_equal(peaks[lines], elements.argmax(axis))
    assert int(sums.sum()) % 2**32 == total(lambda x: x)


@pytest.mark.huge
def test_positions_as_results(run):
    def counted(x):
        return jnp.where(x == PEAK, jnp.arange(x.size), 0).max()

    for function in (jnp.argmax, counted):
        if run.x64:
            assert int(run(function)) == PEAK_AT
        else:
            with pytest.raises(OverflowError, match="32 bits"):
                run(function)
    assert int(run(lambda x: lax.argmax(x, 0, jnp.uint32))) == PEAK_AT


@pytest.mark.huge
def test_gathers_and_slices(run):
    def picks(x, unsigned, signed):
        block = lax.dynamic_slice(x, unsigned[4:5], (9,)), lax.dynamic_slice(x, signed[:1], (9,))
        numbers = lax.GatherDimensionNumbers((), (0,), (0,))
        far = x[unsigned], x[FAR], jnp.take(x, unsigned), lax.gather(x, unsigned[:, None], numbers, (1,))
        return jnp.stack(far), x[signed], jnp.take(x, signed, mode="wrap"), *block, x[-9:], x[PEAK_AT]

    signed = np.int32([-11, -7, -(2**31), 2**31 - 1, 3])
    wrapped, nine = signed.astype(np.int64) % SIZE, np.arange(9)
    expected = [[FAR] * 4, wrapped, wrapped, FAR[4] + nine, wrapped[0] + nine, SIZE - 9 + nine, PEAK_AT]
    for actual, positions in zip(run(picks, FAR.astype(np.uint32), signed), expected, strict=True):
        np.testing.assert_array_equal(actual, at(np.array(positions)))


@pytest.mark.huge
def test_gathers_from_short_axes(run):
    order = np.random.default_rng(0).permutation(ROWS).astype(np.int32)
    rows, columns = np.divmod(PROBED, COLUMNS)
    shuffled = run(lambda x, order: grid(x)[order], order, unit=COLUMNS)
    check(shuffled, at(order[rows].astype(np.int64) * COLUMNS + columns), total(lambda x: x))
    pairs = np.int32(np.divmod(FAR, COLUMNS))
    np.testing.assert_array_equal(run(lambda x, p: grid(x)[p[0], p[1]], pairs, unit=COLUMNS), at(FAR))


@pytest.mark.huge
def test_scatters(run):
    def updated(x, places, start):
        x = x.at[places].add(1).at[-2].set(9).at[-40:-30:3].set(8)
        return lax.dynamic_update_slice(x, jnp.full(4, 7, x.dtype), (start,))

    # Each place is named often enough that a GPU sorts the updates.
    places = np.tile(FAR[:5], 20)
    changes = {int(p): (int(at(p)) + 20) % 256 for p in FAR[:5]} | {SIZE - 2: 9}
    changes |= dict.fromkeys(range(SIZE - 40, SIZE - 30, 3), 8) | dict.fromkeys(
        range(SIZE - 99, SIZE - 95), 7
    )
    expected = [changes.get(int(p), old) for p, old in zip(PROBED, at(PROBED))]
    gain = sum(new - int(at(np.int64(p))) for p, new in changes.items())
    check(
        run(updated, places.astype(np.uint32), np.int32(-99)), expected, (total(lambda x: x) + gain) % 2**32
    )


@pytest.mark.parametrize(
    "function",
    [jnp.argmax, jnp.argmin, jnp.sort, lambda x: jnp.arange(x.size), lambda x: jnp.searchsorted(x, 3),
     lambda x: jnp.nonzero(x, size=1), lambda x: lax.top_k(x, 40), lambda x: jnp.roll(x, x[0])],
)  # fmt: skip
def test_a_position_that_32_bits_cannot_hold_is_an_error(function):
    with pytest.raises(OverflowError, match=r"2,147,483,648 elements do not fit in the 32 bits of int32"):
        zyxf.eval_shape(function, zyxf.ShapeDtypeStruct((2**31,), np.uint8))
    zyxf.eval_shape(function, zyxf.ShapeDtypeStruct((2**31 - 1,), np.uint8))


def test_a_host_index_keeps_its_high_bits(host):
    x, index = host(np.arange(5)), np.array([2**32 + 1, -(2**32) + 1, 2])
    assert x[index].tolist() == [4, 0, 2]
    assert jnp.take(x, index, fill_value=-1).tolist() == [-1, -1, 2]
    assert x.at[index].set(9).tolist() == [0, 1, 9, 3, 4]
    assert lax.dynamic_slice(x, (index[0],), (2,)).tolist() == [3, 4]


@pytest.mark.parametrize("target", [CPU, H100])
def test_the_second_stage_of_a_reduction_serves_huge_sizes_too(target):
    graph = zyxf.jit(jnp.max, dynamic_axes=({0: "n"},)).trace(np.zeros(5, np.uint8)).closed.graph
    plan = lower(with_typical_sizes(graph), dataclasses.replace(target, serves_huge_sizes=True))
    assert len(plan.kernels) == 2 and plan.narrow_extents == []
