"""Schur forms and what is built on them, and the structured matrices, against SciPy."""

import numpy as np
import pytest
import scipy.linalg

import zyxf
import zyxf.numpy as jnp
from zyxf import lax
from zyxf.scipy import linalg
from zyxf.test_util import check_grads

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(2, 6, 6))
C, V = A + 1j * B, A[0]
CALLS = [
    "m.sqrtm(A + 4 * np.eye(6))",
    "m.sqrtm(C)",
    "m.sqrtm(np.array([[4.0, 1], [0, 4]]))",
    "m.schur(A)",
    "m.schur(A, 'complex')",
    "m.rsf2csf(*scipy.linalg.schur(A))",
    "m.hessenberg(C, calc_q=True)",
    "m.qr(C[:, :4], mode='economic', pivoting=True)",
    "m.qr(A[:4], mode='r', pivoting=True)",
    "m.qr_multiply(C[:, :4], C[:4], 'left', conjugate=True)",
    "m.polar(C[:4]) + m.polar(A[:, :4], 'left')",
    "m.solve_sylvester(A, B[:3, :3], A[:, :3])",
    "m.solve_sylvester(C, C.T, C)",
    "m.expm_frechet(A, B)",
    "m.eigh_tridiagonal(V, B[0, 1:], eigvals_only=True)",
    "[abs(x) for x in m.eigh_tridiagonal(V, B[0, 1:], select='i', select_range=(1, 3))]",
    "m.hankel(V, V[:3]), m.hankel(V), m.circulant(V), m.fiedler(V), m.companion(V), m.leslie(V, V[1:])",
    "[m.fiedler_companion(V[:n]) for n in range(2, 7)]",
    "[m.convolution_matrix(V[:4], n, mode) for n in (1, 2, 7) for mode in ('full', 'same', 'valid')]",
]


@pytest.fixture(autouse=True)
def in_float64(host):
    with zyxf.enable_x64():
        yield


@pytest.mark.parametrize("call", CALLS)
def test_against_scipy(call):
    ours, theirs = (zyxf.tree.leaves(eval(call, globals() | {"m": m})) for m in (linalg, scipy.linalg))
    for actual, expected in zip(ours, theirs, strict=True):
        assert actual.shape == expected.shape
        np.testing.assert_allclose(actual, expected, 1e-10, 1e-11)


def test_the_root_of_a_singular_diagonal():
    np.testing.assert_array_equal(linalg.sqrtm(np.diag([0.0, 0, 4])), np.diag([0.0, 0, 2]))


def test_matrices_of_a_size():
    np.testing.assert_allclose(linalg.hilbert(4) @ linalg.invhilbert(4), np.eye(4), atol=1e-12)
    np.testing.assert_allclose(linalg.pascal(4) @ linalg.invpascal(4), np.eye(4), atol=1e-12)
    assert linalg.pascal(3, "lower").tolist() == [[1, 0, 0], [1, 1, 0], [1, 2, 1]]
    np.testing.assert_allclose(linalg.helmert(4) @ np.ones(4), np.zeros(3), atol=1e-15)
    assert linalg.hadamard(2).tolist() == [[1, 1], [1, -1]]
    np.testing.assert_allclose(linalg.dft(6, "n") @ V, np.fft.fft(V) / 6)


def test_funm_is_right_or_nan_at_equal_eigenvalues():
    for a in (A, np.eye(3), np.ones((4, 4))):
        result, error = linalg.funm(a, jnp.exp, disp=False)
        np.testing.assert_allclose(result, scipy.linalg.expm(a), 1e-11, 1e-12)
        assert error < 1e-13
    result, error = linalg.funm(np.array([[1.0, 1], [0, 1]]), jnp.exp, disp=False)
    assert np.isnan(result).any() and error == 1


def test_a_singular_sylvester_equation_gives_nan():
    turn = np.array([[0.0, 2], [-2, 0]])
    assert np.isnan(linalg.solve_sylvester(turn, turn, np.eye(2))).all()
    assert np.isfinite(linalg.solve_sylvester(turn, 2 * turn, np.eye(2))).all()


@pytest.mark.parametrize(
    "function",
    [
        lambda a: linalg.sqrtm(a + 4 * np.eye(3)).real,
        lambda a: linalg.solve_sylvester(a, a @ a, a.T),
        lambda a: [x**2 for x in linalg.eigh_tridiagonal(a[0], a[1, 1:])],
        lambda a: linalg.eigh_tridiagonal(a[0], a[1, 1:], eigvals_only=True),
        lambda a: lax.linalg.cholesky_update(a, a[2]),
    ],
)
def test_derivatives(function):
    check_grads(function, (A[:3, :3],), 1)


def test_subsets_and_the_polynomial_of_a_matrix():
    method = lax.linalg.EighImplementation.QR
    v, w = lax.linalg.eigh(A + A.T, subset_by_index=(1, 3), implementation=method)
    np.testing.assert_allclose(w, np.linalg.eigvalsh(A + A.T)[1:3])
    np.testing.assert_allclose((A + A.T) @ v, v * w[None])
    u, s, vh = lax.linalg.svd(A[:4], full_matrices=False, subset_by_index=(0, 2))
    np.testing.assert_allclose(u.T @ A[:4] @ vh.T, np.diag(scipy.linalg.svdvals(A[:4])[:2]), atol=1e-13)
    assert s.shape == (2,)
    np.testing.assert_allclose(jnp.poly(A), np.poly(A), 1e-11)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lax.linalg.svd(A, algorithm=lax.linalg.SvdAlgorithm.JACOBI), NotImplementedError, "JACOBI"),
        (lambda: lax.linalg.eigh(A, subset_by_index=(2, 9)), ValueError, "stop <= 6"),
        (lambda: zyxf.jacfwd(linalg.schur)(A), NotImplementedError, r"\[schur\].*no derivative"),
        (lambda: linalg.solve_sylvester(A, B, A[:2]), ValueError, "rows"),
        (lambda: linalg.eigh_tridiagonal(V, V), ValueError, "one entry fewer"),
        (lambda: linalg.hadamard(3), ValueError, "power of 2"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize(("side", "left"), [(6, True), (70, False)])
@pytest.mark.parametrize("power", [-0.8, 0.8])
def test_eigenvalues_of_a_huge_or_tiny_matrix(dtype, side, left, power):
    a, scale = RANDOM.normal(size=(side, side)).astype(dtype), float(np.finfo(dtype).max) ** power
    values = lax.linalg.eig(a * scale, compute_left_eigenvectors=left)[0]
    expected = np.sort(abs(np.linalg.eigvals(a)))
    np.testing.assert_allclose(np.sort(abs(np.asarray(values) / scale)), expected, atol=1e-4)


def test_the_derivative_of_a_pivoted_qr():
    check_grads(lambda a: linalg.qr(a, mode="economic", pivoting=True)[:2], (A[:, :4],), 2)
