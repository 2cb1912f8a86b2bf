"""`gmres` solves systems that need restarts, a preconditioner, or an early end."""

import numpy as np
import pytest

import zyxf
from tests.support import sample
from zyxf.scipy.sparse.linalg import gmres

MATRIX, SIDE = sample((30, 30)) + 12 * np.eye(30, dtype=np.float32), sample(30, seed=1)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["batched", "incremental"])
@pytest.mark.parametrize("scale", [1, 1e-20, 1 + 1j])
def test_restarts_reach_the_solution(method, scale):
    x, info = zyxf.jit(lambda a, b: gmres(a, b, restart=4, tol=1e-6, solve_method=method))(
        scale * MATRIX, SIDE
    )
    np.testing.assert_allclose(scale * np.asarray(x), np.linalg.solve(MATRIX, SIDE), atol=1e-5)
    assert info == 0


def test_one_cycle_minimises_the_residual(host):
    space = np.stack([np.linalg.matrix_power(MATRIX.astype(float), n) @ SIDE for n in range(3)], 1)
    best = space @ np.linalg.lstsq(MATRIX @ space, SIDE)[0]
    np.testing.assert_allclose(gmres(MATRIX, SIDE, restart=3, maxiter=1)[0], best, atol=1e-5)


def test_an_exact_preconditioner_needs_one_product(host):
    x, _ = gmres(MATRIX, SIDE, restart=1, maxiter=1, M=np.linalg.inv(MATRIX))
    np.testing.assert_allclose(x, np.linalg.solve(MATRIX, SIDE), atol=1e-5)


def test_a_space_that_runs_out(host):
    side = {"a": SIDE, "b": np.float32(2)}
    assert gmres(lambda x: zyxf.tree.map(lambda leaf: 2 * leaf, x), side)[0]["b"] == pytest.approx(1)
    assert not gmres(MATRIX, 0 * SIDE)[0].any()
    assert np.isfinite(gmres(np.diag(np.float32([1, 0])), np.float32([1, 1]))[0]).all()
