"""`debug_bounds`."""

import re

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.debug.lines import line_of
from zyxf import lax

X = np.arange(1, 6, dtype=np.float32)
ROW = lax.GatherDimensionNumbers((), (0,), (0,))
WINDOW = lax.GatherDimensionNumbers((1,), (), (0,))
PLACE = lax.ScatterDimensionNumbers((), (0,), (0,))


@pytest.fixture(autouse=True)
def checking():
    with zyxf.debug_bounds():
        yield


def raises(text):
    return pytest.raises(IndexError, match=re.escape(text))


def unchecked(function, *arguments):
    with zyxf.debug_bounds(False):
        return function(*arguments)


def assert_unchanged(function, *arguments):
    on, off = function(*arguments), unchecked(function, *arguments)
    zyxf.tree.map(np.testing.assert_array_equal, on, off)


def vector(i):
    return jnp.reshape(i, (1,))


# Functions of five elements and an index, with the least and the greatest index that each takes.
CHECKED = {
    "index": (lambda x, i: x[i], -5, 4),
    "index array": (lambda x, i: x[jnp.stack([0, i])], -5, 4),
    "get": (lambda x, i: x.at[i].get(), -5, 4),
    "promised get": (lambda x, i: x.at[i].get(mode="promise_in_bounds"), -5, 4),
    "get with no wrap": (lambda x, i: x.at[i].get(wrap_negative_indices=False), 0, 4),
    "set": (lambda x, i: x.at[i].set(0), -5, 4),
    "promised add": (lambda x, i: x.at[i].add(1, mode="promise_in_bounds"), -5, 4),
    "divide": (lambda x, i: x.at[i].divide(2), -5, 4),
    "apply": (lambda x, i: x.at[i].apply(jnp.sin), -5, 4),
    "ufunc": (lambda x, i: jnp.add.at(x, i, 1, inplace=False), -5, 4),
    "take": (lambda x, i: jnp.take(x, i), -5, 4),
    "take_along_axis": (lambda x, i: jnp.take_along_axis(x, vector(i), 0), -5, 4),
    "put": (lambda x, i: jnp.put(x, i, 0, inplace=False), -5, 4),
    "put_along_axis": (lambda x, i: jnp.put_along_axis(x, vector(i), 0, 0, inplace=False), -5, 4),
    "insert": (lambda x, i: jnp.insert(x, i, 0), -5, 5),
    "delete": (lambda x, i: jnp.delete(x, vector(i), assume_unique_indices=True), -5, 4),
    "unravel_index": (lambda x, i: jnp.unravel_index(i, (2, 3)), -6, 5),
    "dynamic_slice": (lambda x, i: lax.dynamic_slice(x, (i,), (2,)), -5, 3),
    "dynamic_index_in_dim": (lambda x, i: lax.dynamic_index_in_dim(x, i), -5, 4),
    "dynamic_update_slice": (lambda x, i: lax.dynamic_update_slice(x, x[:2], (i,)), -5, 3),
    "update in dim": (lambda x, i: lax.dynamic_update_slice_in_dim(x, x[:3], i, 0), -5, 2),
    "gather": (lambda x, i: lax.gather(x, vector(i)[None], WINDOW, (2,)), 0, 3),
    "scatter": (lambda x, i: lax.scatter_add(x, vector(i)[None], x[:1], PLACE), 0, 4),
    "promised segments": (
        lambda x, i: zyxf.ops.segment_sum(x[:1], vector(i), 3, mode="promise_in_bounds"),
        0,
        2,
    ),
    "switch": (lambda x, i: lax.switch(i, [jnp.sin, jnp.cos], x), 0, 1),
    "select_n": (lambda x, i: lax.select_n(i, x, -x, x * x), 0, 2),
    "embedding": (lambda x, i: zyxf.nn.Embedding(weight=x[:, None])(i), -5, 4),
}


@pytest.mark.parametrize("name", CHECKED)
def test_an_index_just_out_of_range_raises_with_its_value_and_line(name, host):
    function, least, greatest = CHECKED[name]
    x, jitted = host(X), zyxf.jit(function)
    forms = (
        lambda i: function(x, i),
        lambda i: jitted(x, i),
        lambda i: zyxf.jit(lambda x: function(x, i))(x),
        lambda i: zyxf.vmap(function, (None, 0))(x, jnp.array([0, i])),
    )
    for form in forms:
        assert_unchanged(form, least)
        assert_unchanged(form, greatest)
        for index in (least - 1, greatest + 1):
            with pytest.raises(
                IndexError, match=rf"ndex {index} is out .* at {re.escape(line_of(function))}\."
            ):
                form(index)


def test_what_the_caller_asked_for_is_not_flagged(host):
    def intended(x, i):
        modes = ("clip", "fill", "drop")
        return [
            *(x.at[i].get(mode=mode) for mode in modes),
            *(x.at[i].add(1, mode=mode) for mode in modes),
            *(jnp.take(x, i, mode=mode) for mode in ("clip", "fill", "wrap")),
            *(jnp.put(x, i, 0, mode, inplace=False) for mode in ("clip", "wrap")),
            *(lax.gather(x, i[:, None], ROW, (1,), mode=mode) for mode in modes),
            *(lax.scatter(x, i[:, None], x[:2], PLACE, mode=mode) for mode in modes),
            jnp.take(x, i, fill_value=0),
            jnp.take_along_axis(x, i, 0, fill_value=0),
            jnp.take_along_axis(x, i, 0, mode="one_hot"),
            zyxf.ops.segment_sum(x[:2], i, 3),
            jnp.bincount(i, length=3),
            zyxf.nn.one_hot(i, 3),
            x[3:99],
        ]

    for form in (intended, zyxf.jit(intended)):
        assert_unchanged(form, host(X), jnp.array([9, -9]))


def test_the_message(host):
    table = jnp.ones((2, 3))

    def look_up(i):
        return table[1, i]

    with pytest.raises(IndexError) as caught:
        zyxf.jit(look_up)(-4)
    assert str(caught.value) == (
        f"[index] Index -4 is out of bounds for axis 1 with size 3, at {line_of(look_up, 'table')}.\n"
        "    return table[1, i]"
    )
    with raises("Index 3 is out of bounds for axis 1 with size 3"):
        table[None, True, 0, 3]
    with raises(f"Index {2**40} is out of bounds for axis 0"):
        table[2**40]
    with raises("A slice of 2 from index -1 is out of bounds for axis 1 with size 3"):
        lax.dynamic_slice_in_dim(table, -1, 2, 1)
    with raises("A slice of 2 from index 1 is out of bounds for axis 0 with size 2"):
        lax.dynamic_slice(table, (1, 0), (2, 1))
    with pytest.raises(IndexError, match=r"Index -1 .* for 2 branches, .* does not count from the end"):
        lax.switch(-1, [jnp.sin, jnp.cos], 1.0)


def test_the_device_reports_the_first_offender_and_keeps_donated_arrays():
    def step(x, first, rows, last):
        x = x.at[first].add(1.0)
        total, _ = lax.scan(lambda total, row: (total + x[row].sum(), None), 0.0, rows)
        return x * lax.cond(last < 100, lambda: x[last], lambda: total)

    jitted, x = zyxf.jit(step, donate_argnums=0), jnp.array(X) + 0
    good, bad = np.int32([[0, 1], [2, 3]]), np.int32([[0, 1], [-6, 7]])
    compiled = jitted.lower(x, 0, good, 0).compile()
    for form in (jitted, compiled):
        with raises(f"Index 8 is out of bounds for axis 0 with size 5, at {line_of(step, 'add')}"):
            form(x, 8, bad, 9)
        with raises(f"Index -6 is out of bounds for axis 0 with size 5, at {line_of(step, 'scan')}"):
            form(x, 0, bad, 9)
        with raises(f"Index 9 is out of bounds for axis 0 with size 5, at {line_of(step, 'cond')}"):
            form(x, 0, good, 9)
        np.testing.assert_array_equal(form(x, 0, good, 100), np.float32([2, 2, 3, 4, 5]) * 11)


@pytest.mark.parametrize("index", [2**32, -(2**32) - 1, 2**70])
def test_a_python_index_beyond_int32_is_reported_on_an_axis_as_long(index):
    def last_of_many(x, i):
        return jnp.broadcast_to(x, (2**32,))[i]

    jitted = zyxf.jit(last_of_many, static_argnums=1)
    assert jitted(X[0], 2**32 - 1) == jitted(X[0], -(2**32)) == 1
    with raises(f"Index {index} is out of bounds for axis 0 with size {2**32}"):
        jitted(X[0], index)


def test_each_integer_dtype_is_reported_as_it_was_given():
    offenders = {"int8": -128, "uint8": 255, "uint32": 2**32 - 1, "int64": -(2**40), "uint64": 2**64 - 1}
    with zyxf.enable_x64():
        jitted = zyxf.jit(lambda x, indices: sum(x[i].sum() for i in indices.values()))
        good = {dtype: np.array([1, 4], dtype) for dtype in offenders}
        assert jitted(X, good) == 35
        for dtype, offender in offenders.items():
            with raises(f"Index {offender} is"):
                jitted(X, good | {dtype: np.array([1, offender], dtype)})


def test_a_narrow_index_of_a_long_axis_and_empty_arrays(host):
    pick = zyxf.jit(lambda x, i: x[i])
    assert pick(jnp.arange(300), np.int8([-128, 127])).tolist() == [172, 127]
    assert pick(X, np.int32([])).shape == pick(X[:0], np.int32([])).shape == (0,)
    assert zyxf.vmap(pick, (None, 0))(X, np.int32([])).shape == (0,)
    with raises("Index 0 is out of bounds for axis 0 with size 0"):
        zyxf.jit(lambda x, i: x.at[i].set(1.0))(X[:0], np.int32([0]))


def test_dynamic_axes_are_checked_at_each_size():
    traces = []

    def pick(x, i):
        traces.append(x)
        return x[i] + x[-1] + x[2]

    jitted = zyxf.jit(pick, dynamic_axes=({0: "n"}, {0: "m"}))
    assert jitted(X, np.int32([4, -5])).tolist() == [13, 9]
    with raises("Index 4 is out of bounds for axis 0 with size 4"):
        jitted(X[:4], np.int32([0, 1, 4]))
    with raises("Index 2 is out of bounds for axis 0 with size 2"):
        jitted(X[:2], np.int32([0, 1]))
    assert len(traces) == 1


def square(x, i):
    return x[i] ** 2


@zyxf.custom_jvp
def with_jvp(x, i):
    return square(x, i)


with_jvp.defjvp(lambda primals, tangents: (square(*primals), 2 * (primals[0] * tangents[0])[primals[1]]))


@zyxf.custom_vjp
def with_vjp(x, i):
    return square(x, i)


with_vjp.defvjp(
    lambda x, i: (square(x, i), (x, i)),
    lambda saved, ct: (jnp.zeros(5).at[saved[1]].add(2 * ct * saved[0][saved[1]]), None),
)

NESTINGS = {
    "plain": square,
    "jit": zyxf.jit(square),
    "checkpoint": zyxf.checkpoint(square),
    "custom_jvp": with_jvp,
    "custom_vjp": with_vjp,
    "scan": lambda x, i: lax.scan(lambda total, k: (total + square(x, k), None), 0.0, jnp.stack([0, i]))[0],
    "fori_loop": lambda x, i: lax.fori_loop(0, 2, lambda k, total: total * square(x, i), 1.0),
    "cond": lambda x, i: lax.cond(x[0] > 0, square, lambda x, i: x[99], x, i),
    "solve": lambda x, i: lax.custom_linear_solve(
        lambda v: v * square(x, i), x[0], lambda _, b: b / square(x, i), symmetric=True
    ),
}


@pytest.mark.parametrize("name", NESTINGS)
def test_under_transforms(name, host):
    function, x = NESTINGS[name], host(X)
    forms = [function, zyxf.grad(function), zyxf.jit(zyxf.grad(function)), zyxf.grad(zyxf.jit(function))]
    forms.append(lambda x, i: zyxf.vmap(zyxf.grad(function), (None, 0))(x, jnp.array([1, i, 2 * i])))
    if name != "custom_vjp":
        forms.append(zyxf.jacfwd(function))
    for form in forms:
        assert_unchanged(form, x, 2)
        with raises(f"Index 7 is out of bounds for axis 0 with size 5, at {line_of(square, 'return')}"):
            form(x, 7)


@pytest.mark.parametrize("name", NESTINGS)
def test_lanes_that_do_not_take_a_branch_never_raise(name, host):
    def lane(x, i):
        return lax.cond(i < 9, NESTINGS[name], lambda x, i: x[0], x, i)

    def total(x, i):
        return zyxf.vmap(lane, (None, 0))(x, i).sum()

    def nested(x, i):
        return zyxf.vmap(total, (None, 0))(x, jnp.stack([i, i]))

    for form in (total, nested, zyxf.jit(zyxf.grad(total)), zyxf.vmap(zyxf.grad(lane), (None, 0))):
        assert_unchanged(form, host(X), jnp.array([9, 2, 50]))
        with raises("Index 7 is"):
            form(host(X), jnp.array([9, 2, 7]))


def test_a_backward_rule_is_checked_only_in_its_own_lanes(host):
    @zyxf.custom_vjp
    def scaled(x, i):
        return x

    scaled.defvjp(lambda x, i: (x, i), lambda i, ct: (ct * jnp.asarray(X)[i], None))
    lanes = zyxf.vmap(lambda x, i: lax.cond(i < 9, scaled, lambda x, i: x, x, i))
    gradient = zyxf.grad(lambda x, i: lanes(x, i).sum())
    assert gradient(jnp.ones(2), jnp.array([9, 2])).tolist() == [1, 3]
    with raises("Index 7 is"):
        gradient(jnp.ones(2), jnp.array([9, 7]))


def sum_up_to(x, end):
    return lax.while_loop(lambda c: c[0] < end, lambda c: (c[0] + 1, c[1] + x[c[0]]), (0, 0.0))[1]


def test_lanes_of_a_loop_that_have_stopped_never_raise():
    def from_start(x, start, end):
        return lax.fori_loop(start, end, lambda i, total: total + x[i], 0.0)

    lanes = zyxf.jit(zyxf.vmap(from_start, (None, 0, 0)))
    assert lanes(X, np.int32([4, 0, 9]), np.int32([5, 5, 0])).tolist() == [5, 15, 0]
    with raises("Index 5 is"):
        lanes(X, np.int32([4, 0, 9]), np.int32([6, 5, 0]))


def test_loops_under_nested_maps_and_derivatives(host):
    grid = zyxf.vmap(
        zyxf.vmap(lambda start, end: sum_up_to(jnp.roll(X, start)[:3], end), (None, 0)), (0, None)
    )
    assert_unchanged(grid, jnp.arange(2), jnp.array([3, 1]))
    lanes = zyxf.vmap(lambda x, end: lax.cond(end < 9, sum_up_to, lambda x, _: x[0], x, end), (None, 0))

    def slopes(ends):
        return zyxf.jvp(lambda x: lanes(x, ends), (X,), (X,))

    assert_unchanged(slopes, jnp.array([5, 9, 1]))
    with raises("Index 5 is"):
        slopes(jnp.array([6, 9, 1]))


def test_a_loop_that_clamping_would_keep_going_stops(host):
    with raises("Index 5 is"):
        lax.while_loop(lambda i: jnp.asarray(X)[i] > 0, lambda i: i + 1, 0)


def test_a_call_that_recurs_outside_jit_is_still_checked(host):
    x = host(X)
    for _ in range(20):
        assert x[jnp.array(1)] == x.at[jnp.array(0)].add(1)[0]
    for _ in range(20):
        with raises("Index 5 is"):
            x[jnp.array(5)]


def test_a_loop_outside_jit_is_compiled_once(host, caplog):
    x = host(X)
    assert sum_up_to(x, 2) == 3
    with zyxf.log_compiles():
        assert sum_up_to(x, 2) == 3
    assert not caplog.messages


def test_only_indices_in_doubt_are_checked_and_only_with_the_option(host):
    def checks(function):
        return str(zyxf.make_jaxpr(function)(X, 0)).count("effect_callback")

    assert checks(lambda x, i: x[i]) == 1
    assert unchecked(checks, lambda x, i: x[i]) == 0
    assert checks(lambda x, i: (x[-1], x[np.int32([0, -5])], x[X > 2], lax.dynamic_slice(x, (1,), (2,)))) == 0
    jitted = zyxf.jit(square)
    assert unchecked(jitted, X, 7) == 25
    with raises("Index 7 is"):
        jitted(X, 7)
    assert unchecked(jitted, X, 7) == 25


def test_the_library_raises_no_false_alarm(host):
    def library(x, key):
        matrix, holes = jnp.outer(x, x) + jnp.eye(5), jnp.where(x > 0, jnp.nan, x)
        return [
            jnp.nanmedian(holes),
            jnp.quantile(x, jnp.array([0, 1.0]), method="inverted_cdf", weights=x),
            jnp.interp(jnp.array([-9, 9, jnp.nan]), x, x),
            jnp.histogram(x, jnp.array([2.0, 3.0])),
            jnp.unique(x, return_index=True, return_inverse=True, return_counts=True, size=8),
            jnp.setdiff1d(x, x, size=2),
            jnp.isin(x, x - 1, method="binary_search"),
            jnp.intersect1d(x, x - 1, return_indices=True, size=6),
            jnp.compress(x > 9, x, size=2),
            jnp.repeat(x, jnp.arange(5), total_repeat_length=3),
            jnp.lexsort([x, -x]),
            jnp.piecewise(x, [x > 2], [jnp.sin]),
            jnp.add.reduceat(x, jnp.array([0, 4])),
            jnp.linalg.inv(matrix),
            jnp.linalg.qr(matrix),
            zyxf.random.choice(key, x, (3,), p=x / x.sum()),
        ]

    for form in (library, zyxf.jit(library)):
        assert_unchanged(form, host(X), zyxf.random.key(0))
