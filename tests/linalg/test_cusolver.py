"""Factorisations through cuSOLVER and cuBLAS: the real ones on CUDA, and elsewhere a mock."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
import zyxf.scipy
from tests.linalg.test_small_matrices import hard_matrices, residuals
from tests.lower.harness import plan_of
from tests.marks import needs_kernels, needs_nvrtc
from tests.support import assert_close, assert_trees_close, sample
from zyxf.lax import linalg
from zyxf.lax.linalg import cusolver

pytestmark = [needs_kernels, needs_nvrtc]
slow = pytest.mark.slow
# Past the templates for small matrices, and odd, so that every other matrix of a stack is not aligned.
N = 101


@pytest.fixture
def device(monkeypatch):
    from tests.runtime.cuda.mock_libraries import cusolver_device

    for limit in ("_LEAST_FOR_EIG", "_LARGE"):
        monkeypatch.setattr(cusolver, limit, N)
    monkeypatch.setitem(cusolver._ROWS_FOR_EACH_MATRIX, "qr", 64)
    zyxf.clear_caches()
    yield cusolver_device()
    zyxf.clear_caches()


def matrices(shape, dtype):
    x = sample(shape, np.float64)
    return (x + 1j * sample(shape, np.float64, 1) if np.dtype(dtype).kind == "c" else x).astype(dtype)


def routines_of(kernels):
    return {"_".join(kernel.name.split("_")[:2]) for kernel in kernels if kernel.library}


def beside_lapack(device, function, *arguments, kernels=True):
    """The results of the libraries and of LAPACK, and the routines that were called.

    Without `kernels`, the evaluator does the work around a mock's calls.
    """
    from tests.runtime.cuda.mock_libraries import evaluating_cusolver

    with zyxf.enable_x64(arguments[0].real.dtype == np.float64):
        with zyxf.config.override("device", "numpy"):
            theirs = zyxf.tree.map(np.asarray, function(*arguments))
        if not kernels and device.backend != "cuda":
            with evaluating_cusolver():
                ours = zyxf.tree.map(np.asarray, function(*arguments))
            return ours, theirs, routines_of(plan_of(function, *arguments).kernels)
        compiled = zyxf.jit(function, device=device).lower(*arguments).compile()
        ours, *again = (zyxf.tree.map(np.asarray, compiled(*arguments)) for _ in range(3))
    for other in again:
        assert [x.tobytes() for x in zyxf.tree.leaves(other)] == [x.tobytes() for x in zyxf.tree.leaves(ours)]
    return ours, theirs, routines_of(compiled.kernels)


def factorisations(a):
    a = a / 32 + 2 * jnp.eye(N, dtype=a.dtype)
    factor = linalg.cholesky(a)
    solves = [
        linalg.triangular_solve(x, b, left_side=True, lower=True, transpose_a=turned, unit_diagonal=x is a)
        for x, b in ((factor, a[..., :1]), (a, a[..., :5]), (factor, a[..., :50, :].mT))
        for turned in (False, True)
    ]
    return factor, solves, linalg.lu(a[..., ::-1, :]), linalg.lu(a[..., ::-1, 2:]), linalg.qr(a[..., 2:])


def spectra(a):
    """Each product undoes its factorisation, whatever the signs and the order."""
    v, w = linalg.eigh(a, lower=False, symmetrize_input=False)
    found = [w, v * w[..., None, :] @ v.conj().mT, linalg.svd(a[..., 3:, :], compute_uv=False)]
    for x, full in ((a[..., 3:], True), (a[..., 3:, :], False)):
        u, s, vh = linalg.svd(x, full_matrices=full)
        found += [u[..., : N - 3] * s[..., None, :] @ vh, u.conj().mT @ u]
    w, v = jnp.linalg.eig(a)
    moduli = jnp.sort(abs(jnp.linalg.eigvals(a)))
    return *found, 1 + a @ v - v * w[..., None, :], jnp.linalg.norm(v, axis=-2), moduli


@slow
@pytest.mark.parametrize(("batch", "dtype"), [((), np.float32), ((2,), np.complex128)])
def test_factors_are_lapacks(device, batch, dtype):
    ours, theirs, called = beside_lapack(device, factorisations, matrices((*batch, N, N), dtype))
    assert_trees_close(ours, theirs, 500 * np.finfo(dtype).eps)
    assert called >= {"cusolver_potrf", "cusolver_getrf", "cusolver_trsm"}


@slow
@pytest.mark.parametrize("dtype", [np.complex64, np.float64])
def test_spectra_are_lapacks(device, dtype):
    with zyxf.default_matmul_precision("highest"):
        ours, theirs, called = beside_lapack(device, spectra, matrices((N, N), dtype) / 8, kernels=False)
    assert_trees_close(ours, theirs, 500 * np.finfo(dtype).eps)
    by_squares = {"cusolver_geqrf", "cusolver_orgqr"}
    assert called - {"cusolver_syevd", "cusolver_geev"} == (
        by_squares if dtype == np.complex64 else {"cusolver_gesvd"}
    )


@pytest.mark.parametrize(("dtype", "lower", "scale"), [(np.float64, True, 1e200), (np.complex128, False, 1)])
def test_tridiagonal_forms_are_lapacks(device, dtype, lower, scale):
    a = matrices((2, N, N), dtype) * scale
    a = np.where(np.eye(N), a.real, a)
    ours, theirs, called = beside_lapack(
        device, lambda a: linalg.tridiagonal(a, lower=lower), a, kernels=False
    )
    assert called == {"cusolver_sytrd"}
    for x, y in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(x, y, 1e-7)


@slow
@pytest.mark.parametrize(("n", "dtype"), [(40, np.float32), (100, np.float64)])
def test_the_eigenvectors_of_constant_matrices_are_orthogonal(device, n, dtype):
    for value in (1 / 3, 0.1):
        ours, theirs, called = beside_lapack(
            device, linalg.eigh, np.full((n, n), value, dtype), kernels=False
        )
        errors = [np.linalg.norm(v.T @ v - np.eye(n)) for v, _ in (ours, theirs)]
        assert called == {"cusolver_syevd"} and errors[0] <= 4 * errors[1]


@slow
def test_residuals_are_within_four_times_lapacks(device):
    def errors(a, results):
        (v, w), singular = results
        return np.concatenate([residuals(a[0], v, w, v.mT), residuals(a[1], *singular)])

    a = np.stack([hard_matrices(N, N, np.float32, symmetric)[:22] for symmetric in (True, False)])
    a[0] = np.tril(a[0]) + np.tril(a[0], -1).mT
    ours, theirs, _ = beside_lapack(device, lambda a: (linalg.eigh(a[0]), linalg.svd(a[1])), a, kernels=False)
    assert (errors(a, ours) <= 4 * errors(a, theirs)).all()
    assert (np.diff(ours[1][1]) <= 0).all() and not np.signbit(ours[1][1]).any()


@slow
def test_derivatives_of_the_first_and_second_order(device):
    def loss(a):
        factor = linalg.cholesky(a / 32 + 2 * jnp.eye(N))
        return jnp.sin(factor).sum() + jnp.linalg.solve(factor + a / 64, a[0]).sum()

    def slopes(a):
        return zyxf.jvp(zyxf.grad(loss), (a,), (a.T,))

    ours, theirs, called = beside_lapack(device, slopes, matrices((N, N), np.float64))
    assert_trees_close(ours, theirs, 1e-12)
    assert "cusolver_trmm" in called
    with zyxf.enable_x64(), zyxf.config.override("device", "numpy"):
        a = matrices((N, N), np.float64)
        ahead, behind = (zyxf.value_and_grad(loss)(a + step * a.T) for step in (1e-5, -1e-5))
        assert_close((ours[0] * a.T).sum(), np.asarray(ahead[0] - behind[0]) / 2e-5, 1e-7)
        assert_close(ours[1], np.asarray(ahead[1] - behind[1]) / 2e-5, 1e-7)


@slow
def test_each_matrix_fails_alone(device):
    a = np.stack([np.eye(N, dtype=np.float32) * scale for scale in (4, -1, 1, 9, 0, 1)])
    a[2, 3, 3], a[5, 7, 0] = np.nan, np.inf

    def results(a):
        spectral = *linalg.eigh(a), *linalg.svd(a), jnp.linalg.eigvals(a)
        return linalg.cholesky(a), jnp.linalg.solve(a, a[0, 0] + 1), linalg.lu(a)[0], *spectral

    ours, *_ = beside_lapack(device, lambda a: (results(a), linalg.lu(a)[2]), a, kernels=False)
    failed = [np.flatnonzero(~np.isfinite(x).reshape(6, -1).all(1)).tolist() for x in ours[0]]
    assert failed[0] == [1, 2, 4, 5] and set(failed[1]) - {5} == {2, 4} and failed[2:] == [[2, 5]] * 7
    assert (np.sort(ours[1]) == np.arange(N)).all()


@slow
def test_a_symbolic_number_of_matrices_and_of_right_sides(device):
    def program(x):
        a = x[:, None, None] * jnp.eye(N)
        return linalg.cholesky(a)[:, 5, 5], jnp.linalg.solve(2 * jnp.eye(N), a[:, 0].T)[0]

    jitted = zyxf.jit(program, dynamic_axes=({0: "n"},), device=device)
    for n in (3, 1, 8):
        x = np.arange(1, n + 1, dtype=np.float32)
        assert_trees_close(jitted(x), (np.sqrt(x), x / 2), 1e-6)


@slow
def test_the_rows_of_a_scan_are_used_where_they_lie_and_the_program_is_saved(device, tmp_path):
    def program(stack):
        return zyxf.lax.scan(lambda _, a: (None, zyxf.scipy.linalg.solve_triangular(a, a[0])), None, stack)[1]

    stack = sample((3, N, N)) / 32 + np.eye(N, dtype=np.float32)
    zyxf.jit(program, device=device).lower(stack).compile().save(tmp_path / "program")
    loaded = zyxf.load_compiled(tmp_path / "program", device=device)
    assert routines_of(loaded.kernels) == {"cusolver_trsm"}
    for _ in range(3):
        assert_close(loaded(stack), np.linalg.solve(np.triu(stack), stack[:, 0, :, None])[..., 0], 1e-5)


@pytest.mark.parametrize(
    ("function", "shape", "dtype", "routines"),
    [
        (linalg.svd, (99, 4, 4), "f4", ""),
        (linalg.svd, (99, 4, 4), "c8", "syevd"),
        (linalg.svd, (600, 1900), "f4", "syevd geqrf orgqr"),
        (jnp.linalg.qr, (10**6, 5), "f4", ""),
        (jnp.linalg.qr, (10**5, 64), "f4", "geqrf orgqr"),
        (linalg.eigh, (300, 300), "f4", "syevd"),
        (jnp.linalg.eig, (300, 300), "f4", "geev"),
        (jnp.linalg.inv, (50, 128, 128), "f4", "getrf trsm"),
        (linalg.lu, (50, 500, 500), "f4", ""),
    ],
)
def test_cuda_leaves_the_host_out(function, shape, dtype, routines):
    called = routines_of(plan_of(function, zyxf.ShapeDtypeStruct(shape, dtype)).kernels)
    assert called == {f"cusolver_{name}" for name in routines.split()}
