"""Ragged products against a loop over the groups."""

import functools

import numpy as np
import pytest

import zyxf
from zyxf import lax

RANDOM = np.random.default_rng(0)
X, Y = (
    RANDOM.integers(-4, 5, (2, 7, 3)).astype(np.float32),
    RANDOM.integers(-4, 5, (3, 2, 3, 4)).astype(np.float32),
)


def memberships(sizes):
    """Whether each row is in each group."""
    ends = np.cumsum(sizes, -1)[..., None]
    return np.float32((ends - np.array(sizes)[..., None] <= np.arange(7)) & (np.arange(7) < ends))


@pytest.mark.parametrize(
    "sizes", [[7, 0, 0], [0, 0, 7], [1, 1, 5], [4, 2, 1], [0, 0, 0], [2, 0, 1], [5, 5, 5]]
)
def test_each_group_meets_its_matrix(sizes, host):
    expected = np.einsum("gm,mk,gkn->mn", memberships(sizes), X[0], Y[:, 0])
    np.testing.assert_array_equal(lax.ragged_dot(X[0], Y[:, 0], np.array(sizes)), expected)


def test_sizes_that_vary_along_other_axes(host):
    sizes = np.array([[1, 4, 2], [0, 3, 3]])
    inside = memberships(sizes)
    for rhs, numbers, formula in [
        (Y, ((([2], [2]), ([0], [1])), [1], [0]), "bgm,bmk,gbkn->bmn"),
        (Y[:, 0], ((([2], [1]), ([], [])), [1], [0]), "bgm,bmk,gkn->bmn"),
        (X, ((([1], [1]), ([0], [0])), [1], []), "bgm,bmk,bmn->gbkn"),
        (X, ((([0, 1], [0, 1]), ([], [])), [1], []), "bgm,bmk,bmn->gkn"),
    ]:
        actual = lax.ragged_dot_general(X, rhs, sizes, lax.RaggedDotDimensionNumbers(*numbers))
        np.testing.assert_array_equal(actual, np.einsum(formula, inside, X, rhs), formula)


def test_a_nan_stays_in_its_group(host):
    x, y = X[0].copy(), Y[:, 0].copy()
    x[0], y[0] = np.nan, np.nan
    result, pull_back = zyxf.vjp(lambda x, y: lax.ragged_dot(x, y, np.array([2, 1, 3])), x, y)
    x_change, y_change = pull_back(np.ones((7, 4), np.float32))
    assert all(np.isfinite(part).all() for part in (result[2:], x_change[2:], y_change[1:]))


def test_bad_arguments():
    with pytest.raises(TypeError, match="a size for each group"):
        lax.ragged_dot(X[0], Y[:, 0], np.array([3, 4]))
    with pytest.raises(TypeError, match="differ in size"):
        lax.ragged_dot(X[0].T, Y[:, 0], np.array([1, 1, 1]))


def test_no_rows_and_a_ragged_batch_axis(host):
    assert lax.ragged_dot(X[0, :0], Y[:, 0], np.zeros(3, int)).shape == (0, 4)
    numbers = lax.RaggedDotDimensionNumbers((([2], [1]), ([0], [0])), [0], [])
    np.testing.assert_array_equal(lax.ragged_dot_general(X, Y[0], np.array([1, 1]), numbers), X @ Y[0])


@pytest.mark.slow
def test_derivatives_of_any_order():
    sizes = np.array([2, 0, 4])

    def loss(product, x, y):
        return (product(x, y) ** 2).sum()

    def derivatives(product, x, y):
        gradients = zyxf.grad(functools.partial(loss, product), (0, 1))
        second = zyxf.grad(lambda x, y: sum((part**2).sum() for part in gradients(x, y)), (0, 1))
        return gradients(x, y), second(x, y), zyxf.vmap(gradients, (0, None))(X, y)

    def dense(x, y):
        return zyxf.numpy.einsum("gm,mk,gkn->mn", memberships(sizes), x, y)

    grouped = functools.partial(derivatives, lambda x, y: lax.ragged_dot(x, y, sizes))
    expected = derivatives(dense, X[0], Y[:, 0])
    zyxf.tree.map(np.testing.assert_array_equal, zyxf.jit(grouped)(X[0], Y[:, 0]), expected)
