import functools
import inspect
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.linalg

import zyxf
import zyxf.numpy as jnp
import zyxf.scipy
from tests.devices import CPU, kernel_devices
from tests.lower.harness import plan_of
from tests.support import assert_close, assert_trees_close, check, check_unjitted, sample
from zyxf.graph.evaluator import evaluate
from zyxf.graph.libraries import DELEGABLE
from zyxf.test_util import check_grads

la, sla = zyxf.numpy.linalg, zyxf.scipy.linalg


def matrix(shape, dtype, seed=0):
    x = sample(shape, np.float64, seed)
    return (x + 1j * sample(shape, np.float64, seed + 9) if np.dtype(dtype).kind == "c" else x).astype(dtype)


def gram(a):
    return a @ a.conj().swapaxes(-1, -2) + np.eye(a.shape[-2], dtype=a.dtype)


@pytest.fixture(params=["library", "body"])
def either_way(request, monkeypatch, host):
    """The evaluator calls LAPACK, and then runs the steps that become general kernels."""
    monkeypatch.setattr(
        DELEGABLE, "evaluate", lambda *xs, **params: evaluate(params[request.param], xs), False
    )


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("shape", [(1, 1), (5, 3), (3, 5), (32, 32), (70, 70), (40, 70), (70, 40)])
def test_factors_are_lapacks(shape, dtype, either_way):
    a = matrix(shape, dtype)
    p = gram(a)
    with zyxf.enable_x64():
        ours = *sla.lu(a), *la.qr(a), *la.qr(a, "complete"), la.cholesky(p), la.solve(p, a), *la.slogdet(p)
    nl = np.linalg
    theirs = (
        *scipy.linalg.lu(a),
        *nl.qr(a),
        *nl.qr(a, "complete"),
        nl.cholesky(p),
        nl.solve(p, a),
        *nl.slogdet(p),
    )
    for place, (x, y) in enumerate(zip(ours, theirs, strict=True)):
        # SciPy's permutation is real, except for a complex matrix of one element.
        assert_close(x, y if place else y.real, 1e-10, str(place))


def signed(values, vectors):
    """LAPACK may flip an eigenvector's sign between the two sides of a finite difference."""
    return values, vectors * zyxf.numpy.sign(vectors[0].real)


FUNCTIONS = {
    "cholesky": lambda a: la.cholesky(gram(a)),
    "solve": lambda a: (la.solve(a, a.T), sla.solve(gram(a), a[0], assume_a="pos")),
    "triangular": lambda a: sla.solve_triangular(a, a.T, trans=2, unit_diagonal=True),
    "det": lambda a: (la.det(a), *la.slogdet(a)),
    "lu": lambda a: (sla.lu_factor(a[:3])[0], sla.lu_factor(a[:, :3])[0]),
    "qr": lambda a: (la.qr(a[:3]), la.qr(a[:, :3])),
    "full qr": lambda a: la.qr(a[:, :2], "complete"),
    "eigh": lambda a: (la.eigvalsh(a), abs(la.eigh(a)[1])),
    "svd": lambda a: [u @ vh * s[0] for u, s, vh in (la.svd(a[:3], False), la.svd(a[:, :3], False))],
    "pinv": lambda a: la.pinv(a[:3]),
    "eig": lambda a: signed(
        *zyxf.lax.linalg.eig(a, compute_left_eigenvectors=False, enable_eigvec_derivs=True)
    ),
    "left eig": lambda a: signed(*zyxf.lax.linalg.eig(a, enable_eigvec_derivs=True)[:2]),
    "expm": sla.expm,
}


@pytest.mark.parametrize("dtype", [np.float64, pytest.param(np.complex128, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_and_batching(name, dtype, host):
    f, stack = FUNCTIONS[name], matrix((2, 4, 4), dtype)
    with zyxf.enable_x64():
        check_grads(f, (zyxf.numpy.asarray(stack[0]),), 2, atol=1e-5, rtol=1e-5, eps=1e-6)
        alone = f(zyxf.numpy.asarray(stack[1]))
        zyxf.tree.map(lambda x, y: assert_close(x[1], y, 1e-10), zyxf.vmap(f)(stack), alone)


@pytest.mark.slow
def test_every_form_agrees_with_jax(host):
    def program(m, a, b):
        nl, sl, ll, p, key = m.numpy.linalg, m.scipy.linalg, m.lax.linalg, gram(a), m.random.key(0)
        packed, taus = nl.qr(b, "raw")
        singular, init = m.numpy.diag(m.numpy.arange(4.0)[::-1]), m.nn.initializers
        orders = None, 1, -1, 2, -2, np.inf, -np.inf
        return {
            "norms": [(nl.norm(b, o), nl.norm(b, o, 0), nl.cond(p, o)) for o in orders],
            "other norms": (nl.matrix_norm(b, ord="nuc", keepdims=True), nl.vector_norm(b, ord=3)),
            "failure": (
                nl.cholesky(-p),
                *nl.slogdet(singular),
                m.grad(nl.det)(singular),
                nl.eigvalsh(a * np.nan),
            ),
            "det": (nl.det(a[:2, :2]), nl.det(a[:3, :3]), nl.det(a), *nl.slogdet(a, method="qr")),
            "least squares": (nl.lstsq(b, a), nl.matrix_rank(singular), nl.pinv(p, hermitian=True)),
            "spectra": (*nl.svd(p, hermitian=True), sl.svd(b), sl.eigh(a), ll.eig(a), nl.eigvals(a)),
            "powers": (nl.matrix_power(a, 5), nl.matrix_power(p, -2), sl.expm(a * 2), sl.inv(p)),
            "tensors": (nl.tensorinv(p.reshape(2, 2, 4)), nl.tensorsolve(p.reshape(4, 2, 2), a[0])),
            "products": (nl.multi_dot([a[0], a, b]), nl.cross(b, b[0]), nl.trace(a), nl.diagonal(b)),
            "reflections": (ll.householder_product(packed.T, taus), ll.ormqr(packed.T, taus, a, left=False)),
            "solves": [sl.lu_solve(sl.lu_factor(a), b, t) for t in (0, 1)]
            + [sl.cho_solve(sl.cho_factor(p), b)],
            "shared": (m.vmap(nl.solve, (None, 0))(p, a), nl.solve(p, m.numpy.stack([b, b]))),
            "right": (ll.triangular_solve(p, b.T, transpose_a=True), ll.lu(b), sl.qr(b, mode="r")),
            "integers": (ll.cholesky(np.int32([[4, 1], [2, 5]])), ll.eigh(np.int8([[4, 1], [2, 5]]))[1]),
            "patterns": (sl.block_diag(a, b[0], 2), sl.toeplitz(a, b[0]), nl.inv(a[:0, :0])),
            "orthogonal": (init.orthogonal(2.0)(key, (3, 5)), init.delta_orthogonal()(key, (3, 2, 2))),
        }

    check_unjitted(program, sample((4, 4)), sample((4, 3), seed=1), tolerance=1e-4)


@pytest.mark.slow
def test_kernels():
    def program(m, a):
        nl, p = m.numpy.linalg, gram(a) / 66 + np.eye(66, dtype=np.float32)
        gradient = m.grad(lambda p: nl.solve(p, a).sum())(p)
        return nl.cholesky(p), m.lax.linalg.lu(a), *nl.qr(a), gradient, nl.eigvalsh(p)

    check(program, sample((2, 66, 66)), tolerance=2e-4)


@pytest.mark.parametrize("shape", [(1000, 8, 8), (2, 66, 66), (1001, 1001)])
def test_an_inverse_is_little_code_at_any_size(shape):
    plan = plan_of(la.inv, zyxf.ShapeDtypeStruct(shape, np.float32), target=CPU)
    lines = [line.strip() for kernel in plan.kernels for line in kernel.source.splitlines()]
    assert sum(not line.startswith("//") for line in lines) < 2500


@pytest.mark.slow
def test_kernels_on_matrices_that_have_no_factors():
    def program(m, a):
        nl, finite = m.numpy.linalg, m.numpy.isfinite
        whole = [finite(x).all((1, 2)) for x in (nl.inv(a), nl.qr(a)[1])]
        return whole, finite(nl.cholesky(a))[:, -1, -1], nl.slogdet(a)[1], m.lax.linalg.lu(a[:4])[1:]

    n = 33
    good = gram(sample((n, n))) / n + np.eye(n, dtype=np.float32)
    singular, with_nan = good.copy(), good.copy()
    singular[2] = singular[:, 2] = 0
    with_nan[1, 1] = np.nan
    stack = np.stack([good, -good, singular, good * 0, with_nan])
    assert_trees_close(*(m.jit(functools.partial(program, m))(stack) for m in (zyxf, jax)), 1e-4)


@pytest.mark.parametrize("shape", [(33, 33), (50, 33), (33, 50)])
def test_padding_is_never_a_pivot(shape, either_way):
    a = sample(shape)
    a[5, 30:] = np.inf
    assert sorted(zyxf.lax.linalg.lu(a)[2].tolist()) == list(range(shape[0]))


@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (2, 0, 0)])
def test_empty_matrices(shape):
    def program(m, a):
        nl = m.numpy.linalg
        return nl.cholesky(a), nl.inv(a), nl.det(a), *nl.qr(a), nl.solve(a, a), m.lax.linalg.lu(a)

    check(program, np.zeros(shape, np.float32))


def test_scipys_hints_are_documented_and_change_nothing(host):
    page = (Path(__file__).parents[2] / "docs/reference/jax.md").read_text()
    documented = page.partition("## Arguments that change nothing")[2].partition("\n## ")[0]
    hints = {"overwrite_a": True, "overwrite_b": True, "check_finite": False}
    hints |= {"lwork": 64, "turbo": False, "debug": True}
    assert all(f"`{hint}`" in documented for hint in hints)

    original = gram(matrix((3, 3), np.float32))
    a, b = host(original), host(original[0])
    calls = dict.fromkeys(
        ["cholesky", "cho_factor", "lu", "lu_factor", "qr", "eigh", "svd", "inv", "det"], (a,)
    )
    calls |= {"solve": (a, b), "solve_triangular": (a, b)}
    calls |= {"hessenberg": (a,), "qr_multiply": (a, b), "rsf2csf": sla.schur(a)}
    calls |= {"cho_solve": (sla.cho_factor(a), b), "lu_solve": (sla.lu_factor(a), b)}
    for name in sla.__all__:
        function = getattr(sla, name)
        if given := {key: hints[key] for key in inspect.signature(function).parameters if key in hints}:
            results = function(*calls[name], **given), function(*calls[name])
            zyxf.tree.map(np.testing.assert_array_equal, *results)
    assert (a.tolist(), b.tolist()) == (original.tolist(), original[0].tolist())
    assert np.isnan(sla.solve(a, b * np.nan, check_finite=True)).all()


def test_bad_input(host):
    with pytest.raises(ValueError, match=r"\[inv\].*\(2, 3\)"):
        la.inv(np.ones((2, 3)))
    with pytest.raises(ValueError, match="right-hand side"):
        la.solve(np.eye(2), np.ones(3))
    with pytest.raises(NotImplementedError, match="float16"):
        la.cholesky(np.eye(2, dtype=np.float16))
    with pytest.raises(NotImplementedError, match="max_iterations"):
        sla.polar(np.eye(2), max_iterations=3)


def test_the_largest_magnitude_has_jaxs_slope_at_zero():
    def slopes(fw, x):
        def slope(x, ord):
            return fw.grad(lambda x: fw.numpy.linalg.norm(x, ord))(x)

        return slope(x[0], np.inf), slope(x, np.inf), slope(x, 1)

    check_unjitted(slopes, np.zeros((2, 3), np.float32))


def _spectra(x):
    a = x[:, None, None] * jnp.diag(jnp.array([1.0, 2.0]))
    return jnp.linalg.eigvalsh(a), jnp.linalg.svd(a)[1][:, ::-1], zyxf.vmap(jnp.linalg.eigvals)(a)


def test_lapack_takes_a_symbolic_number_of_right_sides():
    a = np.tri(60, dtype=np.float32)
    jitted = zyxf.jit(lambda b: jnp.linalg.solve(a, b.T), dynamic_axes=({0: "n"},))
    for n in (3, 1, 8):
        x = np.arange(60 * n, dtype=np.float32).reshape(60, n)
        np.testing.assert_array_equal(jitted((a @ x).T), x)


def test_lapack_takes_a_symbolic_number_of_matrices():
    for device in kernel_devices():
        jitted = zyxf.jit(_spectra, dynamic_axes=({0: "n"},), device=device)
        for n in (3, 1, 8):
            x = np.arange(1, n + 1, dtype=np.float32)
            for values in jitted(x):
                np.testing.assert_allclose(values, np.outer(x, [1, 2]), rtol=1e-6)


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("unit", [False, True])
def test_a_tiny_system_with_many_right_sides(lower, unit):
    random = np.random.default_rng(0)
    a, b = random.random((2, 4, 4), np.float32) + 2 * np.eye(4, dtype=np.float32), random.random((2, 4, 9001))
    triangle = np.tril(a) if lower else np.triu(a)
    triangle = np.where(np.eye(4) * unit, 1, triangle)
    x = zyxf.scipy.linalg.solve_triangular(a, b, lower=lower, unit_diagonal=unit)
    np.testing.assert_allclose(x, np.linalg.solve(triangle, b), atol=1e-5)
