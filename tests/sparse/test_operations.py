"""Each function of `experimental.sparse`, against JAX's and against the same operation on dense arrays."""

import inspect

import jax
import numpy as np
import pytest
import scipy.sparse
from jax.experimental import sparse as reference

import zyxf
import zyxf.numpy as jnp
from tests.sparse.test_bcoo import DENSE, X, Y, untidy
from zyxf import lax
from zyxf.experimental import sparse

MATMUL = (((1,), (0,)), ((), ()))
ROWS = np.int32([[2], [0], [2]])


def assert_same(ours, theirs):
    ours = zyxf.tree.leaves(ours, lambda x: isinstance(x, sparse.JAXSparse))
    theirs = jax.tree.leaves(theirs, lambda x: isinstance(x, reference.JAXSparse))
    for x, y in zip(ours, theirs, strict=True):
        y = y.todense() if hasattr(y, "todense") else y
        np.testing.assert_allclose(sparse.todense(x), np.asarray(y), atol=2e-5, rtol=1e-5, strict=True)


# Each is of the module `s`, a sparse `m` in either format, and a dense `d`, both (3, 4).
OF_BCOO = [
    "s.bcoo_dot_general(m, d.T, dimension_numbers=MATMUL)",
    "s.bcoo_dot_general(d.T, m, dimension_numbers=MATMUL)",
    "s.bcoo_dot_general(m, m.T, dimension_numbers=MATMUL)",
    "s.bcoo_dot_general_sampled(d[:, :2], d[:2], m.indices, dimension_numbers=MATMUL)",
    "s.bcoo_extract(m, d)",
    "s.bcoo_slice(m, start_indices=(1, 0), limit_indices=(3, 4), strides=(1, 3))",
    "s.bcoo_dynamic_slice(m, (1, 3), (2, 2))",
    "s.bcoo_rev(m, (1,))",
    "s.bcoo_gather(m, ROWS, lax.GatherDimensionNumbers((1,), (0,), (0,)), (1, 4))",
    "s.bcoo_conv_general_dilated(m.reshape(1, 1, 12), d[None, :1], window_strides=(1,), padding='SAME')",
    "s.bcoo_sort_indices(m.T).data",
    "s.todense(m**2)",
    "s.BCSR.from_bcoo(m)",
]
OF_BCSR = [
    "m @ d[0]",
    "s.bcsr_dot_general(m, d.T, dimension_numbers=MATMUL)",
    "s.bcsr_extract(m.indices, m.indptr, d)",
    "s.bcsr_todense(m)",
    "s.bcsr_concatenate([m, m], dimension=0)",
    "s.bcsr_broadcast_in_dim(m, shape=(2, 3, 4), broadcast_dimensions=(1, 2))",
    "s.bcsr_sum_duplicates(m, nse=9)",
]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "text"), [("BCOO", t) for t in OF_BCOO] + [("BCSR", t) for t in OF_BCSR])
def test_functions_under_each_transform(kind, text, host):
    def function(s, lax):
        return lambda m, d: eval(text, globals() | {"s": s, "lax": lax, "m": m, "d": d})

    ours, theirs = function(sparse, lax), function(reference, jax.lax)

    expected = jax.jit(lambda x, d: theirs(getattr(reference, kind).fromdense(x, nse=9), d))(X[0], DENSE[0])
    expected = np.asarray(expected.todense() if hasattr(expected, "todense") else expected)
    batch = getattr(sparse, kind).fromdense(X, nse=9, n_batch=1)
    m, other = (getattr(sparse, kind).fromdense(x, nse=9) for x in X)
    assert_same([ours(m, jnp.asarray(DENSE[0])), zyxf.jit(ours)(m, DENSE[0])], [expected] * 2)
    stacked = np.stack([expected, sparse.todense(ours(other, jnp.asarray(DENSE[1])))])
    assert_same(zyxf.vmap(ours)(batch, DENSE), stacked)
    # JAX cannot differentiate all of these, so the slopes are checked by differences.
    with zyxf.enable_x64():
        arguments = m.data.astype(float), jnp.asarray(DENSE[0], float)
        dense = zyxf.jit(lambda data, d: sparse.todense(ours(m.with_data(data), d)))
        zyxf.test_util.check_grads(dense, arguments, 1, ["rev"])


@pytest.mark.parametrize("layout", [(0, 0), (1, 0), (1, 1)])
@pytest.mark.parametrize(
    "index",
    [
        1,
        (-1, 2, 3),
        np.s_[:, ::-2, 1:3],
        np.s_[None, ..., 9],
        np.s_[::-1, None],
        np.array([1, 1, 0]),
        np.s_[:, [2, -3], None],
        np.s_[[[0], [1]], :, [3, 1]],
        np.s_[1, 2:2],
        X[:, :, 0] > 0,
        True,
    ],
    ids=repr,
)
def test_indexing_is_that_of_dense_arrays(index, layout, host):
    assert_same(untidy(X, *layout)[index], np.asarray(jnp.asarray(X)[index]))


def test_whole_batches_are_taken_as_they_are(host):
    rows = zyxf.jit(lambda m, picks: m[picks])(
        sparse.BCOO.fromdense(X, n_batch=1, nse=9), np.int32([1, 1, 0])
    )
    assert repr(rows) == "BCOO(float32[3, 3, 4], nse=9, n_batch=1)"
    assert_same(list(rows), list(X[[1, 1, 0]]))
    assert_same(sparse.sparsify(lambda x: x[1, ::-2, 1:])(untidy(X)), X[1, ::-2, 1:])


@pytest.mark.parametrize(
    "numbers",
    [
        (((2,), (2,)), ((0,), (0,))),
        (((1, 0), (1, 0)), ((), ())),
        (((), ()), ((2,), (2,))),
        (((), ()), ((), ())),
    ],
)
def test_products_over_any_axes(numbers, host):
    x, y, expected = untidy(X, 1), untidy(Y, 0, 1), np.asarray(lax.dot_general(X, Y, numbers))
    for factors in [(x, Y), (X, y), (x, y)]:
        assert_same(sparse.bcoo_dot_general(*factors, dimension_numbers=numbers), expected)
    places = sparse.BCOO.fromdense(expected, n_batch=1)
    assert_same(
        sparse.bcoo_dot_general_sampled(X, Y, places.indices, dimension_numbers=numbers),
        np.asarray(places.data),
    )


@pytest.mark.parametrize(
    ("kernel", "options"),
    [
        (Y[:, :, :2], {"window_strides": (2,), "padding": "SAME", "rhs_dilation": (2,)}),
        (Y[:, :, 1:], {"padding": [(-1, 3)], "lhs_dilation": (2,), "batch_group_count": 2}),
        (Y.reshape(6, 1, 4), {"padding": "SAME_LOWER", "feature_group_count": 3}),
        (Y, {"padding": "VALID", "dimension_numbers": ("NHC", "HOI", "CHN")}),
    ],
)
def test_convolutions_are_those_of_dense_arrays(kernel, options, host):
    options = {"window_strides": (1,)} | options
    expected, stored = jax.lax.conv_general_dilated(X, kernel, **options), sparse.BCOO.fromdense(kernel)
    for factors in [(untidy(X, 1), kernel), (X, stored), (untidy(X, 0, 1), stored)]:
        assert_same(sparse.bcoo_conv_general_dilated(*factors, **options), expected)


def test_a_gather_pairs_its_batching_axes(host):
    starts, numbers = np.int32([[[2], [0]], [[1], [3]], [[0], [1]]]), ((1,), (0,), (2,), (1,), (0,))
    expected = jax.lax.gather(X[:1], starts, jax.lax.GatherDimensionNumbers(*numbers), (1, 1, 2), mode="clip")
    found = sparse.bcoo_gather(untidy(X)[:1], starts, lax.GatherDimensionNumbers(*numbers), (1, 1, 2))
    assert_same(found, expected)


def test_a_repeated_index_is_extracted_once(host):
    assert_same(sparse.bcoo_extract(untidy(X, 1), DENSE), DENSE * (X != 0))


def test_products_of_16_bits_are_summed_in_32():
    row = sparse.BCSR.fromdense(jnp.ones((1, 600), jnp.bfloat16))
    assert (row @ jnp.ones(600, jnp.bfloat16)).tolist() == [600]


def test_compressed_rows_are_stored_as_in_jax_and_scipy(host):
    ours, theirs = (s.BCSR.fromdense(X, nse=9, n_batch=1) for s in (sparse, reference))
    assert_same([ours.data, ours.indices, ours.indptr], [theirs.data, theirs.indices, theirs.indptr])
    matrix = scipy.sparse.csr_array(np.pad(X[0], ((2, 2), (0, 0))))
    m = sparse.BCSR.from_scipy_sparse(matrix)
    assert_same(sparse.BCSR.from_bcoo(untidy(matrix.toarray())).sum_duplicates().indptr, matrix.indptr)
    assert isinstance(-2 * m.T, sparse.BCSR)
    assert_same(
        [-2 * m.T, m[2], DENSE[0] @ m.T], [-2 * matrix.toarray().T, X[0, 0], DENSE[0] @ matrix.toarray().T]
    )


def test_a_solver_runs_on_a_compressed_matrix():
    matrix = sparse.BCSR.from_scipy_sparse(
        scipy.sparse.diags_array([-1.0, 3, -1], offsets=[-1, 0, 1], shape=(20, 20))
    )
    x = zyxf.jit(lambda m, b: zyxf.scipy.sparse.linalg.cg(lambda v: m @ v, b, tol=1e-7)[0])(
        matrix, jnp.ones(20)
    )
    assert_same(np.asarray(matrix.todense()) @ np.asarray(x), np.ones(20, np.float32))


def test_vmap_moves_batch_axes_and_broadcasts_shared_indices(host):
    m = sparse.BCOO.fromdense(X, n_batch=2)
    assert_same(zyxf.vmap(lambda m, k: m * k, (1, None), 0)(m, 2), 2 * X.swapaxes(0, 1))
    assert_same(zyxf.vmap(lambda m: {"m": m}, 0, 1)(m), X.swapaxes(0, 1))
    shared = sparse.BCOO((X[0, :, :2], [[[0], [3]]]), shape=(3, 4))
    assert_same(zyxf.vmap(lambda m, row: m @ row, (None, 0))(shared, DENSE[0]), DENSE[0] @ shared.todense().T)
    assert_same(zyxf.vmap(sparse.todense)(shared), shared.todense())


@pytest.mark.parametrize("name", ["grad", "value_and_grad", "jacfwd", "jacrev", "jacobian"])
def test_derivatives_are_sparse(name, host):
    def f(scale, arrays):
        y = scale * (arrays["m"] @ arrays["v"]) ** 2
        return y.sum() if "grad" in name else y, arrays["v"]

    def run(s):
        return getattr(s, name)(f, 1, has_aux=True)(
            2.0, {"m": s.BCOO.fromdense(X[0], nse=9), "v": DENSE[0, 0]}
        )

    assert_same(run(sparse), jax.jit(lambda: run(reference))())
    slopes = getattr(sparse, name)(lambda m, v: (m @ v).sum(), (0, 1))(
        sparse.BCSR.fromdense(X[0]), DENSE[0, 0]
    )
    slopes = slopes[1] if name == "value_and_grad" else slopes
    assert isinstance(slopes[0], sparse.BCSR)
    assert_same(slopes, [(X[0] != 0) * DENSE[0, 0], X[0].sum(0)])


@pytest.mark.parametrize(
    "text",
    [
        "[s.eye(3, 4, k, n_batch=n) for k in (-1, 2, 5, -5) for n in (0, 1)]",
        "s.empty((2, 3), 'int32', nse=2).indices",
        "s.random_bcoo(key, (3, 4), dtype='float32', nse=5, sorted_indices=True)",
        "s.random_bcoo(key, (2, 7, 2), dtype='float32', n_batch=1, n_dense=1, nse=0.3, unique_indices=False)",
    ],
)
def test_new_arrays(text, host):
    expected = jax.jit(lambda key: eval(text, {"s": reference, "key": key}))(jax.random.key(0))
    assert_same(eval(text, {"s": sparse, "key": zyxf.random.key(0)}), expected)


def test_each_name_has_a_docstring_and_the_parameters_of_jax():
    for name in sparse.__all__:
        ours, theirs = getattr(sparse, name), getattr(reference, name)
        assert ours.__doc__, name
        if inspect.isfunction(ours):
            wanted = [parameter for parameter in inspect.signature(theirs).parameters if parameter != "kwds"]
            assert list(inspect.signature(ours).parameters)[: len(wanted)] == wanted, name


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda m: sparse.BCSR((m.data, m.indices, m.indptr[1:]), shape=m.shape), "indptr of shape"),
        (lambda m: sparse.BCSR.fromdense(X), "2 sparse axes"),
        (lambda m: sparse.bcsr_dot_general(m, X[0], dimension_numbers=MATMUL), "equal sizes"),
        (lambda m: zyxf.vmap(sparse.todense)(m), "larger n_batch"),
        (lambda m: sparse.eye(2, sparse_format="csc"), "'bcoo' or 'bcsr'"),
        (lambda m: sparse.grad(sparse.todense, 1)(m), "argnums"),
    ],
)
def test_misuse_is_explained(use, message, host):
    with pytest.raises((TypeError, ValueError, NotImplementedError), match=message):
        use(sparse.BCSR.fromdense(X[0]))
