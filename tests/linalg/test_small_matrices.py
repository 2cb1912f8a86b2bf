"""The templates for batches of small matrices, beside LAPACK."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import CPU, H100, NVIDIA_OPENCL, kernel_devices, lacks_float64
from tests.lower.harness import check_kernels, compile_cuda, graph_of, plan_of
from tests.support import assert_close, sample
from zyxf.lax import linalg

COUNT = 70


def kinds(names):
    return {"_".join(name.split("_")[:2]) for name in names}


def hard_matrices(m, n, dtype, symmetric=False):
    """Random, ill-conditioned, singular and clustered ones, at several scales. Then some special ones."""
    k, eps, random = min(m, n), np.finfo(dtype).eps, np.random.default_rng(m * n)
    spectra = [
        random.normal(size=k),
        np.geomspace(1, eps, k),
        np.arange(k) < k // 2,
        np.arange(k) == 0,
        1 + eps * np.arange(k),
        (-1.0) ** np.arange(k),
    ]
    stack = [np.zeros((m, n)), np.eye(m, n), np.ones((m, n)), -np.eye(m, n) * np.geomspace(1, 1e-20, n)]
    for number in range(COUNT - len(stack)):
        u, v = (np.linalg.qr(random.normal(size=(size, k)))[0] for size in (m, n))
        scale = [1, 1e-25, 1e30][number // len(spectra) % 3]
        stack.append(u * spectra[number % len(spectra)] @ (u if symmetric else v).T * scale)
    return np.stack(stack).astype(dtype)


def residuals(a, u, s, vh):
    """The worst errors of the product, and of the orthogonality of each side."""
    a, u, s, vh = (np.asarray(x, np.longdouble) for x in (a, u, s, vh))
    k, peak = s.shape[-1], np.maximum(abs(s).max(-1), 1e-300)[:, None, None]
    product = u[..., :k] * s[:, None] @ vh[:, :k]
    errors = (product - a) / peak, u.mT @ u - np.eye(u.shape[-1]), vh @ vh.mT - np.eye(vh.shape[1])
    return np.array([np.sqrt((error**2).sum((1, 2))).max() for error in errors], float)


def on_each_device(function, a):
    """LAPACK's results in the same dtype, and then those of each device's template."""
    with zyxf.config.override("device", "numpy"):
        yield function(a)
    for device in kernel_devices():
        yield zyxf.jit(function, device=device)(a)
    compile_cuda(graph_of(function, a))


@pytest.mark.parametrize(
    ("n", "dtype"),
    [(3, np.float32), (10, np.float32)]
    + [
        pytest.param(*case, marks=pytest.mark.slow)
        for case in [(1, np.float32), (32, np.float32), (7, np.float64)]
    ],
)
def test_eigh_is_as_accurate_as_lapack(n, dtype):
    a = hard_matrices(n, n, dtype, symmetric=True)
    a = np.tril(a) + np.tril(a, -1).mT
    with zyxf.enable_x64(dtype == np.float64):
        theirs, *ours = on_each_device(
            lambda a: linalg.eigh(jnp.triu(a), lower=False, symmetrize_input=False), a
        )
    limit = 4 * residuals(a, theirs[0], theirs[1], np.asarray(theirs[0]).mT)
    for v, w in ours:
        assert (np.diff(w) >= 0).all()
        assert (residuals(a, v, w, np.asarray(v).mT) <= limit).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("m", "n", "full", "dtype"),
    [(3, 3, True, np.float32), (4, 9, True, np.float32)]
    + [
        pytest.param(*case, marks=pytest.mark.slow)
        for case in [(40, 32, False, np.float32), (5, 1, True, np.float32), (6, 7, False, np.float64)]
    ],
)
def test_svd_is_as_accurate_as_lapack(m, n, full, dtype):
    a = hard_matrices(m, n, dtype)
    with zyxf.enable_x64(dtype == np.float64):
        theirs, *ours = on_each_device(
            lambda a: (linalg.svd(a, full_matrices=full), linalg.svd(a, compute_uv=False)), a
        )
    for (u, s, vh), alone in ours:
        assert (np.diff(s) <= 0).all() and (np.asarray(s) >= 0).all()
        assert (residuals(a, u, s, vh) <= 4 * residuals(a, *theirs[0])).all()
        assert (np.asarray(alone) == s).all()


def test_a_matrix_that_is_not_finite_spoils_only_its_own_results():
    a = sample((COUNT, 3, 3))
    spoilt = a.copy()
    spoilt[1, 2, 0], spoilt[17, 0, 0] = np.nan, np.inf
    for device in kernel_devices():
        function = zyxf.jit(lambda a: (*linalg.svd(a), *linalg.eigh(a)), device=device)
        for clean, found in zip(function(a), map(np.asarray, function(spoilt))):
            assert np.isnan(found[[1, 17]]).all()
            assert (np.delete(found, [1, 17], 0) == np.delete(clean, [1, 17], 0)).all()


def factorisations(a, b):
    square = a[..., : min(a.shape[-2:]), : min(a.shape[-2:])]
    definite = square @ square.mT / 8 + jnp.eye(square.shape[-1], dtype=a.dtype)
    # One that has no factor.
    definite = definite.at[(0,) * (a.ndim - 2) + (1, 1)].set(-1 if a.ndim > 2 else 9)
    near_identity = square / 16 + jnp.eye(square.shape[-1], dtype=a.dtype) * 2
    return {
        "cholesky": linalg.cholesky(definite),
        "lu": linalg.lu(a.at[..., 1].set(0)),
        "qr": linalg.qr(a, full_matrices=a.ndim > 3),
        "raw": jnp.linalg.qr(a, "raw"),
        "lower": linalg.triangular_solve(near_identity, b, left_side=True, lower=True, unit_diagonal=True),
        "upper": linalg.triangular_solve(near_identity, b.mT),
    }


@pytest.mark.parametrize(
    ("shape", "sides"),
    [((37, 5, 7), 3)]
    + [
        pytest.param(*case, marks=pytest.mark.slow)
        for case in [((3, 2, 45, 33), 1), ((19, 19), 40), ((300, 2, 2), 1)]
    ],
)
def test_factorisations_and_solves(shape, sides):
    a, b = sample(shape), sample((*shape[:-2], min(shape[-2:]), sides), seed=1)
    names = check_kernels(factorisations, a, b, tolerance=1e-4)
    if zyxf.devices()[0].backend != "numpy":
        assert kinds(names) >= {"matrix_cholesky", "matrix_lu", "matrix_qr", "matrix_solve"}


@pytest.mark.slow
def test_any_number_of_matrices_in_float64():
    if lacks_float64():
        pytest.skip("The device has no float64.")
    with zyxf.enable_x64():
        for device in kernel_devices():
            invert = zyxf.jit(jnp.linalg.inv, dynamic_axes=({0: "count"},), device=device)
            for count in (21, 1, 100):
                a = sample((count, 6, 6), np.float64)
                assert_close(invert(a), np.linalg.inv(a), 1e-9)


def test_who_does_the_work():
    def chosen(function, *shape, target):
        plan = plan_of(function, zyxf.ShapeDtypeStruct(shape, np.float32), target=target)
        return kinds(kernel.name for kernel in plan.kernels)

    def repeated(function):
        return lambda a: zyxf.lax.fori_loop(0, 9, lambda _, a: function(a), a)

    assert chosen(linalg.cholesky, 2048, 64, 64, target=H100) == {"matrix_cholesky"}
    assert chosen(linalg.svd, 1000, 3, 3, target=CPU) == {"matrix_svd"}
    assert "lapack_potrf" in chosen(linalg.cholesky, 200, 200, target=CPU)
    assert "lapack_potrf" not in chosen(linalg.cholesky, 200, 200, target=NVIDIA_OPENCL)
    # A few matrices keep LAPACK's signs, unless that would bring a GPU's loop back to the host.
    assert "lapack_syevd" in chosen(linalg.eigh, 4, 4, target=H100)
    assert "matrix_eigh" in chosen(repeated(lambda a: linalg.eigh(a)[0]), 4, 4, target=H100)
    assert chosen(repeated(linalg.cholesky), 1000, 3, 3, target=H100) == {"scan_loop"}
