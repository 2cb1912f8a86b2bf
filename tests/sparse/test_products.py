"""Products with many entries, which sum segments where the rows are in order."""

import numpy as np
import pytest
import scipy.sparse

import zyxf
import zyxf.numpy as jnp
from tests.lower.harness import check_kernels, plan_of
from tests.support import assert_close
from zyxf.core import ops
from zyxf.experimental import sparse
from zyxf.experimental.sparse import products

RANDOM = np.random.default_rng(0)
# Empty rows, and rows that start, end or lie on the edges of chunks.
LENGTHS = [0, 3, 125, 128, 0, 0, 1, 255, 33_000, 31, 1, 2_100, 7, 0]


def whole(*shape, dtype=np.float32):
    return RANDOM.integers(-4, 5, shape).astype(dtype)


def uneven(lengths, columns=50):
    starts = np.cumsum([0, *lengths])
    arrays = whole(starts[-1]), RANDOM.integers(0, columns, starts[-1]), starts
    return scipy.sparse.csr_array(arrays, (len(lengths), columns))


def padded(matrix, form):
    """Its last entries are padding, whose NaNs must reach nothing."""
    data, columns = np.append(matrix.data, np.float32([np.nan] * 2)), np.append(matrix.indices, [0, 50])
    if form == "BCSR":
        return sparse.BCSR((data, columns, matrix.indptr), shape=matrix.shape)
    indices = np.stack([np.append(matrix.tocoo().row, [len(matrix.indptr), 0]), columns], 1)
    order = RANDOM.permutation(len(data)) if form == "shuffled" else slice(None)
    return sparse.BCOO((data[order], indices[order]), shape=matrix.shape)


@pytest.mark.parametrize(
    ("width", "dtype"),
    [
        (1, np.float32),
        (12, np.int32),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (64, np.float32),
                (75, np.float32),
                (3, np.complex64),
                (6, jnp.bfloat16),
                (2, np.int8),
            ]
        ),
    ],
)
def test_the_kernels_sum_segments_of_any_length(width, dtype):
    bounds = np.int32([-5, *np.cumsum(LENGTHS), 10**6])
    check_kernels(ops.segment_sum, bounds, whole(sum(LENGTHS) + 9, width, dtype=dtype), tolerance=0)


def test_a_long_segment_is_summed_accurately():
    total = zyxf.jit(ops.segment_sum)(np.int32([1, 2**21]), np.full(2**21, 0.1, np.float32))
    np.testing.assert_allclose(total, [(2**21 - 1) * float(np.float32(0.1))], rtol=1e-5)


@pytest.mark.parametrize("form", ["BCSR", "BCOO", "shuffled"])
def test_products_and_their_derivatives(form, host):
    matrix, x, weights = uneven(LENGTHS), whole(50, 3), whole(len(LENGTHS), 3)
    m = padded(matrix, form)
    assert_close(m @ x, matrix @ x, 0)
    assert_close(m @ x[:, 0], matrix @ x[:, 0], 0)
    assert_close(weights.T @ m, weights.T @ matrix, 0)
    assert_close(zyxf.vmap(lambda v: m @ v, 1, 1)(x), matrix @ x, 0)
    slopes = zyxf.grad(lambda data, x: (m.with_data(data) @ x * weights).sum(), (0, 1))(m.data, x)
    rows, columns = np.asarray((m.to_bcoo() if form == "BCSR" else m).indices).T
    expected = np.pad(weights @ x.T, (0, 2))[rows, columns]
    assert_close(slopes[0], expected, 0)
    assert_close(slopes[1], matrix.T @ weights, 0)


@pytest.mark.parametrize("kind", [sparse.BCSR, sparse.BCOO])
def test_each_matrix_of_a_batch_has_its_own_rows(kind, host, monkeypatch):
    monkeypatch.setattr(products, "_MANY_ENTRIES", 1)
    dense, x = whole(3, 5, 7) * (RANDOM.random((3, 5, 7)) < 0.5), whole(7)
    batch = kind.fromdense(dense, n_batch=1)
    assert_close(zyxf.vmap(lambda m: m @ x)(batch), dense @ x, 0)
    assert_close(batch @ x, dense @ x, 0)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["BCSR", "BCOO", "shuffled"])
def test_compiled_products_are_right(form):
    matrix, x = uneven([9000, 0, 40, *RANDOM.integers(0, 9, 300)]), whole(50, 16)
    check_kernels(lambda m, x: (m @ x, m @ x[:, 0]), padded(matrix, form), x, tolerance=0)


def test_compressed_rows_are_never_expanded_and_the_terms_never_stored():
    m, x = padded(uneven(LENGTHS), "BCSR"), whole(50, 64)
    kernels = plan_of(lambda m, x: m @ x, m, x).kernels
    assert not any("scatter" in kernel.name or f"[{m.nse}, 64]" in kernel.source for kernel in kernels)
    assert kernels[-1].name.startswith("segment_sum")


def test_the_number_of_columns_may_be_named():
    matrix = uneven([9000, 0, 40])
    product = zyxf.jit(lambda m, x: m @ x, dynamic_axes=(None, {1: "n"}))
    for x in (whole(50, 3), whole(50, 8)):
        assert_close(product(sparse.BCSR.from_scipy_sparse(matrix), x), matrix @ x, 0)
