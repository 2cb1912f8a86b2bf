"""BCOO arrays, against the same operations on dense ones and against JAX's storage."""

import numpy as np
import pytest
import scipy.sparse
from jax.experimental import sparse as reference

import zyxf
import zyxf.numpy as jnp
from zyxf.experimental import sparse
from zyxf.experimental.sparse import BCOO, sparsify

RANDOM = np.random.default_rng(0)
X, Y = (RANDOM.normal(size=(2, 2, 3, 4)) * (RANDOM.random((2, 2, 3, 4)) < 0.4)).astype(np.float32)
DENSE = 3 + RANDOM.random((2, 3, 4), np.float32)
LAYOUTS = [(0, 0), (1, 0), (1, 1), (0, 3), (3, 0)]


def untidy(x, n_batch=0, n_dense=0):
    """Each entry is stored twice, once with a negative index, and the padding holds NaN."""
    tidy = reference.BCOO.fromdense(x, n_batch=n_batch, n_dense=n_dense)
    data, indices = np.asarray(tidy.data), np.asarray(tidy.indices)
    sizes = np.array(x.shape[n_batch : x.ndim - n_dense], np.int32)
    parts = [(3 * data, indices), (-2 * data, np.where(indices < sizes, indices - sizes, indices))]
    if sizes.size:
        parts.append((data * np.nan, indices + sizes))
    return BCOO([np.concatenate(arrays, n_batch) for arrays in zip(*parts)], shape=x.shape)


def assert_means(result, expected):
    result = result.todense() if isinstance(result, BCOO) else result
    np.testing.assert_allclose(result, np.asarray(expected), atol=2e-5, rtol=1e-5, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize(("n_batch", "n_dense"), LAYOUTS)
def test_storage_is_as_in_jax(n_batch, n_dense):
    layout = {"n_batch": n_batch, "n_dense": n_dense}
    expected = reference.BCOO.fromdense(X, **layout)
    for made in (BCOO.fromdense(X, **layout), untidy(X, **layout).sum_duplicates()):
        assert_means(made.data, expected.data)
        np.testing.assert_array_equal(made.indices, expected.indices, strict=True)
        assert_means(made, X)
    assert_means(untidy(X, 1).update_layout(**layout, on_inefficient=None), X)


@pytest.mark.parametrize("nse", [2, 30])
def test_nse_cuts_or_pads(nse):
    made = zyxf.jit(lambda x: BCOO.fromdense(x, nse=nse))(X)
    np.testing.assert_array_equal(made.indices, reference.BCOO.fromdense(X, nse=nse).indices)


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS[:3:2])
@pytest.mark.parametrize(
    ("f", "is_sparse"),
    [
        (lambda x, y: x - y, True),
        (lambda x, y: x * y + x.sum(0), True),
        (lambda x, y: x + DENSE, False),
        (lambda x, y: 2 * -x * DENSE[0] / DENSE, True),
        (lambda x, y: jnp.tanh(abs(x)) ** 2, True),
        (lambda x, y: (4.5 * x).astype(int), True),
        (lambda x, y: x.reshape(2, 1, 4, 3).transpose(2, 1, 0, 3), True),
        (lambda x, y: jnp.concatenate([x.ravel(), y.ravel()]), True),
        (lambda x, y: x.mean(), False),
        (lambda x, y: x @ DENSE.mT, False),
        (lambda x, y: DENSE[0, :, 0] @ x, False),
        (lambda x, y: x @ y.mT, True),
    ],
)
def test_sparsify_gives_the_dense_result(f, is_sparse, layout):
    result = zyxf.jit(sparsify(f))(untidy(X, *layout), untidy(Y))
    assert isinstance(result, BCOO) == is_sparse
    assert_means(result, f(jnp.asarray(X), jnp.asarray(Y)))


def test_the_functions_of_one_operation():
    x, row = untidy(X), untidy(Y[:1, :1])
    assert_means(sparse.bcoo_squeeze(row, dimensions=[0, -2]), Y[0, 0])
    assert_means(
        sparse.bcoo_reshape(x, new_sizes=(4, 6), dimensions=(2, 0, 1)), X.transpose(2, 0, 1).reshape(4, 6)
    )
    assert_means(sparse.bcoo_multiply_sparse(x, row), X * Y[:1, :1])
    assert_means(x.with_data(sparse.bcoo_multiply_dense(x, DENSE[0, :, :1])), X * DENSE[0, :, :1])
    assert_means(BCOO.from_scipy_sparse(scipy.sparse.csr_array(X[0])).T, X[0].T)
    assert_means(BCOO.fromdense(X > 0) + BCOO.fromdense(Y > 0), (X > 0) | (Y > 0))
    assert_means(BCOO.fromdense(0 * X) @ DENSE[0, 0], np.zeros((2, 3), np.float32))
    assert_means(DENSE[0].T @ untidy(X[0]), DENSE[0].T @ X[0])
    assert_means(jnp.asarray(DENSE) * x, DENSE * X)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sums_and_products_keep_a_common_layout(layout):
    x, y = untidy(X, *layout), untidy(Y, *layout)
    for result, expected in [(x - y, X - Y), (x * y, X * Y)]:
        assert (result.n_batch, result.n_dense) == layout
        assert_means(result, expected)


def test_a_batch_may_share_its_entries():
    x = BCOO(([[1.0, 2.0]], [[[2], [2]]]), shape=(2, 3))
    assert x.sum_duplicates().data.shape == (1, 1)
    assert_means(x + BCOO.fromdense(X[0, :2, :3], n_batch=1), X[0, :2, :3] + np.float32([0, 0, 3]))


def test_a_huge_matrix_is_never_stored():
    size = 10**6
    x = BCOO(([2.0, 3.0], [[0, size - 1], [size - 1, 5]]), shape=(size, size))
    product = (x + x.T) / 2 @ jnp.arange(size, dtype=float)
    assert_means(product[np.array([0, 5, size - 1])], np.float32([size - 1, 1.5 * (size - 1), 7.5]))
    with pytest.raises(ValueError, match="int64"):
        x.reshape(size // 2, 2 * size)


def test_gradients_reach_the_data_and_the_dense_factor():
    x = BCOO.fromdense(X[0], nse=20)
    of_data, of_vector = zyxf.grad(lambda data, v: (x.with_data(data) @ v).sum(), (0, 1))(x.data, DENSE[0, 0])
    assert_means(x.with_data(of_data), (X[0] != 0) * DENSE[0, 0])
    assert_means(of_vector, X[0].sum(0))
    of_column = zyxf.grad(lambda v: sparse.bcoo_multiply_dense(x, v).sum())(DENSE[0, :, :1])
    assert_means(of_column, X[0].sum(1, keepdims=True))


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda x: sparsify(jnp.exp)(x), NotImplementedError, "rule for `exp`"),
        (lambda x: 1 / x, NotImplementedError, "rule for `div`"),
        (lambda x: BCOO((x.data[:, 1:], x.indices), shape=x.shape), ValueError, "cannot have data of shape"),
        (lambda x: BCOO((x.data, 1.0 * x.indices), shape=x.shape), TypeError, "must be integers"),
        (lambda x: zyxf.vmap(BCOO.todense, 1)(x), ValueError, "only a batch axis"),
        (lambda x: zyxf.jit(BCOO.fromdense)(X), ValueError, "Pass it as `nse`"),
        (lambda x: BCOO.fromdense(np.ones(200), index_dtype=np.int8), ValueError, "too narrow"),
        (lambda x: x.update_layout(n_batch=2), sparse.SparseEfficiencyError, "much more memory"),
    ],
)
def test_misuse_is_explained(use, error, message):
    with pytest.raises(error, match=message):
        use(BCOO.fromdense(X, n_batch=1))
