"""`tridiagonal_solve` on the systems that need pivots, or have no solution."""

import numpy as np
import pytest

import zyxf
from tests.support import check, check_unjitted, sample
from zyxf.lax.linalg import tridiagonal_solve


def test_a_zero_diagonal_is_pivoted_and_the_unused_corners_are_not_read():
    lower, upper, b = 2 + sample(8) / 4, 1 + sample(8, seed=1) / 4, sample((8, 2), seed=2)
    dense = np.diag(lower[1:], -1) + np.diag(upper[:-1], 1)
    lower[0] = upper[-1] = np.nan
    found = zyxf.jit(tridiagonal_solve)(lower, np.zeros(8, np.float32), upper, b)
    np.testing.assert_allclose(found, np.linalg.solve(dense, b), rtol=1e-5)


def test_second_derivatives_and_a_shared_matrix():
    def program(m, diagonals, b):
        def total(diagonals):
            return m.numpy.sin(m.vmap(lambda b: m.lax.linalg.tridiagonal_solve(*diagonals, b))(b)).sum()

        return m.hessian(total)(diagonals)

    check_unjitted(program, sample((3, 4)) + np.float32([[0], [3], [0]]), sample((2, 4, 2), seed=1))


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_a_perturbed_singular_system_gives_a_null_vector(dtype, host):
    ones, b = np.ones(3, dtype), np.array([[1], [0], [0]], dtype)
    middle = np.array([1, 2, 1], dtype)
    assert not np.isfinite(tridiagonal_solve(-ones, middle, -ones, b)).any()
    found = np.asarray(tridiagonal_solve(-ones, middle, -ones, b, perturb_singular=True))
    assert abs(found[0, 0]) > 1e6
    np.testing.assert_allclose(found / found[0], 1, rtol=1e-5)


def test_perturbing_leaves_a_regular_system_alone():
    def program(m, diagonals, b):
        return m.lax.linalg.tridiagonal_solve(*diagonals, b, perturb_singular=True)

    check(program, sample((3, 2, 5)), sample((2, 5, 3), seed=1), tolerance=1e-4)


def test_shapes_must_agree():
    with pytest.raises(TypeError, match=r"\(3,\), \(3,\), \(2,\), \(3, 1\)"):
        tridiagonal_solve(sample(3), sample(3), sample(2), sample((3, 1)))
