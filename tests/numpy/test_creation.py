import jax
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.support import DTYPES, assert_trees_close, check, listed, sample


def test_filled_arrays():
    def program(m, x):
        jnp = m.numpy
        return {
            "shapes": (jnp.zeros(3), jnp.ones((), bool), jnp.empty([0, 2], int), jnp.ones(np.array([2, 1]))),
            "full": (jnp.full(2, 1.5), jnp.full(2, 1, float), jnp.full((2, 5), x), jnp.full(2, 2.5, int)),
            "like": (jnp.zeros_like(x), jnp.ones_like(1.0), jnp.full_like(x, 2.5, int, (2, 2))),
            "like a struct": jnp.zeros_like(m.ShapeDtypeStruct((2,), "int8")),
        }

    check(program, sample((5,)))


@pytest.mark.parametrize("x64", [False, True])
def test_ranges(x64):
    def program(m, x):
        jnp = m.numpy
        bounds = [(5,), (2.5,), (np.int8(3),), (10, 1, -3), (5, 1), (1000, 1001, 0.001), (5, 0, -1, "uint8")]
        return {
            "arange": [jnp.arange(*arguments) for arguments in bounds],
            "linspace": [jnp.linspace(-1, 2, count) for count in (0, 1, 7)],
            "open": jnp.linspace(0, 1, 7, endpoint=False, retstep=True),
            "arrays": jnp.linspace(x, x[:, None], 4, axis=-1),
            "integers": jnp.linspace(-3, 2, 4, dtype=int),
        }

    check(program, sample((3,)), x64=x64)


def test_integer_linspace_loses_no_whole_number():
    assert jnp.linspace(0, 41, 42, dtype=int).tolist() == list(range(42))


def test_grids_and_diagonals():
    def program(m, v, t, k):
        jnp = m.numpy
        return {
            "meshgrid": listed(jnp.meshgrid(v, v[:2], v[:3])),
            "sparse meshgrid": listed(jnp.meshgrid(v, v[:2], sparse=True, indexing="ij")),
            "eye": (jnp.eye(3, 4, -1, int), jnp.eye(3, k=k), jnp.identity(0), jnp.tri(3, 4, 1)),
            "triangles": (jnp.tril(t), jnp.tril(t, -1), jnp.triu(t > 0, 2), jnp.triu(t, -1)),
            "diag": (jnp.diag(v), jnp.diag(v, -2), jnp.diag(v[:0], 1), jnp.diag(t[0], 1), jnp.diag(t[0], 9)),
            "diagonal": (t.diagonal(), t.diagonal(-1, 2, 0), t.trace(1, 1, 2), jnp.trace(t > 0)),
            "gradient": m.grad(lambda t: (jnp.diag(t[0], 1) ** 2).sum())(t),
        }

    check(program, sample((5,)), sample((2, 3, 5)), 1)


def test_arrays_of_traced_values():
    def program(m, x):
        jnp = m.numpy
        return {
            "nested": jnp.array([[x[0], 1], [2.5, True]]),
            "with numpy": jnp.array([x, np.ones(3)]),
            "many": jnp.array([x[0] + i for i in range(70)], "float32"),
            "ndmin": jnp.array(x, ndmin=3),
            "astype": (x.astype(None), (x * 1000).astype("int8"), jnp.asarray(x, bool)),
            "view": (x.view("int16"), x.view("uint8"), x[:2].view("int32"), (x > 0).view("int8")),
            "gradient": m.grad(lambda x: jnp.array([x[0] * x[1], 1.0]).sum())(x),
        }

    check(program, sample((3,), np.float16))


@pytest.mark.parametrize(
    "arguments",
    [
        (1.0,),
        (1, float),
        ([],),
        ([[], []],),
        ([[1, 2.0], (True, 3)],),
        ([np.int8(1), 2],),
        ([range(2), range(2)],),
        (2**31, "uint32"),
        (np.array([2**40]), "float32"),
        (np.ones(2),),
        ([1.7, -1.7], int),
    ],
    ids=str,
)
def test_arrays_of_host_values(arguments):
    assert_trees_close(jnp.array(*arguments), jax.numpy.array(*arguments))


def test_an_array_does_not_follow_its_source():
    source = np.zeros(2, np.float32)
    x = jnp.asarray(source)
    source += 1
    copies = jnp.array(x), x.copy(), x.astype(x.dtype, copy=True), jnp.reshape(x, 2, copy=True)
    assert jnp.asarray(x) is x
    x.delete()
    assert [copy.tolist() for copy in copies] == [[0, 0]] * 4


@pytest.mark.parametrize("dtype", DTYPES)
def test_scalar_types(dtype):
    scalar_type = getattr(jnp, np.dtype(dtype).name)
    assert scalar_type == dtype
    assert {dtype: "found"}[scalar_type] == "found"
    assert np.dtype(scalar_type) == dtype
    assert isinstance(dtype(1), scalar_type)
    with zyxf.enable_x64():
        x = scalar_type(1)
    assert isinstance(x, jnp.ndarray)
    assert (x.dtype, x.weak_type, x.item()) == (scalar_type, False, 1)


def test_narrowing_a_requested_dtype_warns():
    with pytest.warns(UserWarning, match="float64 is narrowed to float32"):
        assert jnp.zeros(2, jnp.float64).dtype == jnp.float32


def test_descriptions():
    def describe(jnp):
        x = jnp.ones((2, 3), jnp.bfloat16)
        sizes = jnp.shape(x), jnp.ndim(1.0), jnp.size(x), jnp.size(x, -1), jnp.broadcast_shapes((2, 1), (3,))
        kinds = jnp.isscalar(x[0, 0]), jnp.isscalar(x), jnp.iscomplexobj(x), jnp.iscomplexobj(1j)
        limits = jnp.finfo(x.dtype).eps, jnp.finfo(jnp.float32).max, jnp.iinfo(jnp.int8).min
        return sizes, kinds, limits, jnp.issubdtype(x.dtype, jnp.floating)

    assert describe(jnp) == describe(jax.numpy)
