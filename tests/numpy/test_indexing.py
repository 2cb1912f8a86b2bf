import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.support import JAX_IS_REFERENCE, assert_close, check, sample
from zyxf.errors import NonConcreteBooleanIndexError
from zyxf.graph import dims

X = sample((3, 4, 5))
ROWS, COLUMN = np.int32([2, -1, 0]), np.int32([[1], [-3]])
MASK = np.array([True, False, True])
BASIC = [
    (),
    1,
    np.s_[-1, 2, -5],
    np.s_[1:, ::2],
    np.s_[::-1, -1:0:-2, 9:-9:-3],
    np.s_[None, ..., None, 1],
    np.s_[2:1],
]
ADVANCED = [
    ROWS,
    np.s_[:, COLUMN],
    np.s_[1:, COLUMN, ROWS],
    np.s_[ROWS, ::-2, COLUMN],
    np.s_[1, :, ROWS],
    np.s_[:, ROWS, None, ROWS],
    np.s_[:, ROWS, ..., ROWS],
    np.s_[[0, 2], (1, 3)],
    np.s_[[], :],
    np.s_[MASK, :, [0, 1]],
    np.s_[:, X[0] > 0],
    np.s_[:, True, 0],
    False,
]


def test_reads():
    check(lambda m, x: [x[index] for index in BASIC + ADVANCED], X)


def test_writes():
    def program(m, x):
        return [x.at[index].add(sample(X[index].shape, seed=1)) for index in BASIC + ADVANCED]

    check(program, X)


def test_traced_indices_of_every_dtype():
    def program(m, x, i, rows):
        narrow = [x[rows.astype(dtype)] for dtype in (np.int8, np.uint8, np.int16, np.uint32, np.int64)]
        return narrow, x[i], x[i, 1:, -i], x[:, [i, 0]], x.at[i, ::2].set(0), x.at[:, i, rows].max(0)

    check(program, X, np.int32(1), ROWS, x64=True)


def test_an_axis_longer_than_the_index_dtype_counts():
    assert jnp.arange(300)[np.int8([-1, 100])].tolist() == [299, 100]


@pytest.mark.parametrize("mode", [None, "clip", "fill"])
def test_out_of_range_values_and_gradients(mode):
    def program(m, x, far, several):
        def read(index):
            values, pull_back = m.vjp(lambda x: x.at[index].get(mode=mode), x)
            return values, pull_back(m.numpy.ones_like(values))

        def write(x, values):
            return (x.at[several].set(values, mode=mode) * x).sum()

        reads = [read(index) for index in (7, far, np.s_[far, ::2], several)]
        return reads, x.at[-7].add(1, mode=mode), m.grad(write, (0, 1))(x, sample((4, 4)))

    check(program, X[..., 0], np.int32(-7), np.int32([7, 1, -7, -1]))


def test_fill_values_and_negative_indices():
    def program(m, x, index):
        fills = [x.astype(dtype).at[index].get(mode="fill") for dtype in (bool, np.int8, np.uint16)]
        plain = {"wrap_negative_indices": False}
        return (
            fills,
            x.at[index].get(mode="drop", fill_value=3, **plain),
            x.at[index].set(9, **plain),
            x.at[-1].get(**plain),
        )

    check(program, np.float32([1, 2, 3]), np.int32([-1, 0, 3]))


def test_every_update_with_repeated_indices():
    def program(m, x, index, values):
        methods = ["set", "add", "subtract", "multiply", "divide", "power", "min", "max"]
        return {
            "methods": {name: getattr(x.at[index], name)(values) for name in methods},
            "apply": x.at[np.int32([0, 0, 2, 0])].apply(lambda element: 3 * element + 1),
            "apply traced": m.jit(lambda i: m.lax.stop_gradient(x).at[i].apply(m.numpy.sin))(
                np.int32([2, 0, 2])
            ),
            "apply unique": x.at[index[1:]].apply(m.numpy.sin, unique_indices=True),
            "whole": [x.at[:].set(2), x.at[...].multiply(x)],
            "integers": [index.at[0].divide(2), index.at[1:].set([4, 5])],
            "weak": m.numpy.full(3, 1.0).at[0].set(values[0]),
        }

    check(program, np.float32([1, 2, 3, 4]), np.int32([1, 1, 3]), np.float32([2, 3, 0.5]))


def test_values_that_may_not_fit_warn():
    with pytest.warns(FutureWarning, match="may not fit in int32") as caught:
        assert jnp.arange(3).at[:].multiply(1.5).tolist() == [0, 1, 3]
    assert caught[0].filename == __file__


def test_take():
    # Out of bounds, a broken promise gives other elements in a later JAX.
    modes = [None, "clip", "one_hot", *["promise_in_bounds"] * JAX_IS_REFERENCE]

    def program(m, x, index):
        take, along = m.numpy.take, m.numpy.take_along_axis
        return {
            "take": [take(x, index, 1, mode=mode) for mode in (None, "clip", "wrap")],
            "flat": [take(x, index, fill_value=0), take(x, 5)],
            "along": [along(x, index, 1, mode) for mode in modes],
            "broadcast": [along(x[:1], index), along(x, index[:1]), along(x, index[0], None)],
            "gradient": m.grad(lambda x: along(x, index[:, :1], 1).sum())(x),
        }

    check(program, X[..., 0], np.int32([[0, 0], [-1, 9], [3, -20]]))


def test_arrays_of_keys():
    def program(m, index):
        keys = m.random.split(m.random.key(0), 3)
        picked = [keys[::-1], keys[index], keys.at[0].set(keys[2]), keys.at[index].get(mode="fill")]
        return [m.random.key_data(keys) for keys in picked]

    check(program, np.int32([2, 5]))


def test_a_mask_is_concrete_under_grad():
    assert zyxf.grad(lambda x: x[x > 1].sum())(jnp.arange(4.0)).tolist() == [0, 0, 1, 1]


def test_static_indices_need_no_gather():
    assert "gather" not in str(zyxf.make_jaxpr(lambda x: [x[index] for index in BASIC])(X))


@pytest.mark.parametrize("index", [np.s_[1:, ::2], np.s_[0, :, 1], MASK, np.s_[:, np.int32([2])]])
def test_updates_are_unique_where_that_is_known(index):
    assert "unique=True" in str(zyxf.make_jaxpr(lambda x: x.at[index].add(1))(X))


def test_an_axis_of_symbolic_size():
    def program(x):
        return x[1:], x[-1], x[::-2], x[:2], x.at[-1].set(0), x.at[1:].add(1)

    compiled = zyxf.jit(program).lower(zyxf.ShapeDtypeStruct((dims.named("n"), 2), np.float32)).compile()
    for rows in (1, 2, 5):
        x = jnp.asarray(sample((rows, 2)))
        for actual, expected in zip(compiled(x), program(x)):
            assert_close(actual, expected)


BAD_INDEXING = [
    (lambda x: x[0, 0, 0, 0], IndexError, r"Too many indices.*\(3, 4, 5\)"),
    (lambda x: x[..., ...], IndexError, "one '...'"),
    (lambda x: x[[0, 1]], TypeError, r"list.*zyxf.numpy.array"),
    (lambda x: x[1.0], TypeError, "must be an integer"),
    (lambda x: x[x], TypeError, "array of float32"),
    (lambda x: x[1.0:], TypeError, "bounds of a slice"),
    (lambda x: x[::0], ValueError, "cannot be zero"),
    (lambda x: x[:, MASK], IndexError, r"must have shape \(4,\), but got \(3,\)"),
    (lambda x: x[ROWS, ROWS[:2]], ValueError, r"\(3,\) and \(2,\) do not broadcast"),
    (lambda x: x[:0][0], IndexError, "out of bounds"),
    (zyxf.jit(lambda x: x[x > 0]), NonConcreteBooleanIndexError, r"test_indexing.py:\d+.*where"),
    (lambda x: zyxf.jit(lambda i: x[i:])(1), IndexError, "cannot be traced.*arange"),
    (lambda x: x.at[0].set(x), ValueError, r"\(3, 4, 5\) do not broadcast to \(4, 5\)"),
    (lambda x: x.at[0].get(mode="wrap"), ValueError, "mode must be"),
    (lambda x: x.at[0].apply(lambda element: element > 0), ValueError, "must return a float32 scalar"),
    (lambda x: jnp.take(x, ROWS, 3), ValueError, "from -3 to 2"),
    (lambda x: jnp.take(x, ROWS, mode="raise"), NotImplementedError, "mode must be"),
    (lambda x: jnp.take_along_axis(x, ROWS, 0), ValueError, r"\(3, 4, 5\) and \(3,\)"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_INDEXING)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(jnp.asarray(X))


def test_updates_may_be_computed_from_the_constant_that_they_update():
    def program(fw, values, positions):
        zeros, ones = fw.numpy.zeros(3), fw.numpy.ones(3)
        return (
            zeros.at[positions].add(values),
            zeros.at[positions].add(zeros * values),
            ones.at[positions].add(ones + values),
        )

    check(program, sample(3), np.int32([2, 0, 1]))
