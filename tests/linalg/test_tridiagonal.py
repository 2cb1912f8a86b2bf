"""`tridiagonal_solve` on the systems that need pivots, or have no solution."""

import numpy as np
import pytest

import zyxf
from tests.devices import gpu_shaped
from tests.marks import needs_kernels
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


@needs_kernels
@pytest.mark.slow
@pytest.mark.parametrize(("m", "dtype"), [(1000, np.float32), (515, np.complex64)])
def test_a_gpu_solves_long_systems_in_chains_with_small_residuals(m, dtype):
    def error(x):
        x = np.pad(np.asarray(x, complex), [(0, 0), (1, 1), (0, 0)])
        terms = [np.nan_to_num(band)[..., None] * x[:, at : at + m] for at, band in enumerate(bands)]
        rows = sum(map(abs, map(np.nan_to_num, bands)))[..., None]
        return (abs(sum(terms) - b) / rows).max((1, 2)) / abs(x).max((1, 2))

    ones, random = np.ones(m), np.random.default_rng(0)
    normal = random.normal(size=(3, m)) * (1j ** random.random((3, m)) if dtype == np.complex64 else 1)
    systems = [
        normal,
        normal + np.outer([0, 9, 0], ones),
        np.outer([-1, 2, -1], ones),
        np.outer([1, 1e-3, 1], ones),
        (normal + np.outer([0, 9, 0], ones)) * 10.0 ** random.integers(-12, 12, m),
    ]
    bands = np.stack(systems, 1).astype(dtype)
    bands[0, :, 0] = bands[2, :, -1] = np.nan
    b = (sample((len(systems), m, 2)) * abs(bands[1, ..., None])).astype(dtype)
    solve = zyxf.lax.linalg.tridiagonal_solve
    with zyxf.config.override("device", "numpy"):
        in_turn = solve(*bands, b)
    compiled = zyxf.jit(solve, device=gpu_shaped()).lower(*bands, b).compile()
    assert sum("loop" in kernel.name for kernel in compiled.kernels) > 2
    assert (error(compiled(*bands, b)) <= 4 * np.maximum(error(in_turn), np.finfo(dtype).eps)).all()
