"""Values and two derivatives in float32, against SciPy in float64, where a plain formula would fail."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.signal

import zyxf
import zyxf.scipy
from tests.devices import CPU, H100
from tests.lower.harness import plan_of
from tests.support import sample
from zyxf import numpy as jnp

la, sla, sparse = jnp.linalg, zyxf.scipy.linalg, zyxf.scipy.sparse.linalg
OURS = SimpleNamespace(np=jnp, la=la, sla=sla, fft=zyxf.scipy.fft, signal=zyxf.scipy.signal)
OURS.cg, OURS.bicgstab = (lambda a, b, f=f: f(a, b, tol=1e-7)[0] for f in (sparse.cg, sparse.bicgstab))
SCIPY = SimpleNamespace(np=np, la=np.linalg, sla=scipy.linalg, fft=scipy.fft, signal=scipy.signal)
SCIPY.cg = SCIPY.bicgstab = np.linalg.solve


def hermitian(a):
    return a / 2 + a.conj().T / 2


def polar(a, la):
    u, _, vh = la.svd(a, full_matrices=False)
    return u @ vh


def projector(v):
    return v @ v.conj().T


class Case(NamedTuple):
    code: str
    a: Any
    # The size of a step along each element.
    step: Any = None
    # The derivatives to check: forward, reverse, and second in both modes.
    modes: str = "fwd rev second"
    # What errors are measured against, if not the largest value.
    size: Any = None


def regular(n, kind, seed=0):
    noise = sample((n, n), np.float64, seed) + (
        1j * sample((n, n), np.float64, seed + 1) if kind == "c" else 0
    )
    return noise / 3 + np.diag(2.0 + np.arange(n))


# Each with the power of the scale that it grows by.
HOMOGENEOUS = {
    **{f"la.norm(a[0], {p})": 1 for p in (None, 1, 3, 0.5, -2, 9, "np.inf")},
    **{f"la.norm(a[:3], {p})": 1 for p in (None, 1, 2, -2, "'nuc'")},
    **{f"la.cond(a, {p})": 0 for p in (None, 1, "'fro'")},
    "a / la.norm(a, axis=1, keepdims=True)": 0,
    "la.det(a[:2, :2])": 2,
    "la.det(a[:3, :3])": 3,
    "la.det(a)": 5,
    "la.slogdet(a)[1]": 0,
    "la.inv(a)": -1,
    "la.solve(a, a.T)": 0,
    "la.pinv(a[:3])": -1,
    "la.lstsq(a[:, :3], a[:, 3])[0]": 0,
    "la.cholesky(hermitian(a))": 0.5,
    "sla.solve(hermitian(a), a[0], assume_a='pos')": 0,
    "sla.solve_triangular(a, a.T)": 0,
    "sla.lu(a)[2]": 1,
    "la.qr(a[:, :3])[0]": 0,
    "la.qr(a)[1]": 1,
    "la.eigvalsh(hermitian(a))": 1,
    "projector(la.eigh(hermitian(a))[1][:, :2])": 0,
    "np.sort(abs(la.eigvals(a)))": 1,
    "polar(a[:3], la)": 0,
    "cg(hermitian(a), a[0])": 0,
    "bicgstab(a, a[0])": 0,
    "np.sort(abs(np.roots(a[0])))": 0,
    "np.polyfit(a.diagonal(), a[0], 1)[0]": 0,
    "np.fft.ifft2(a)": 1,
    "fft.dct(a, norm='ortho')": 1,
    "signal.convolve(a[0], a[1])": 2,
}


def at_scale(kind, digits, modes):
    for code, power in HOMOGENEOUS.items():
        yield Case(code, regular(5, kind) * 10.0 ** int(digits / max(abs(power), 1)), modes=modes)


def scaled(kind):
    """At the widest scales, a Hessian is out of range."""
    for digits, modes in (30, "fwd rev"), (-30, "fwd rev"), (12, "second"), (-12, "second"):
        yield from at_scale(kind, digits, modes)


def of_rank(n, rank, kind):
    return np.round(3 * regular(n, kind)[:, :rank]) @ np.round(3 * regular(n, kind, 2)[:rank]) / 64


def degenerate(kind):
    eye, graded = np.eye(5) * (1j if kind == "c" else 1), np.array([1e30, 1e-30, 1e15, 1e-15, 1])[:, None]
    tied, a = eye * [3, 1, 1, 1, 0.5], regular(5, kind)
    rotation = np.linalg.qr(a)[0]
    for n, rank in (2, 1), (3, 1), (4, 3), (5, 4), (5, 3), (6, 2):
        yield Case("la.det(a)", of_rank(n, rank, kind), 1, size=100)
    yield Case("la.det(a)", np.roll(eye, 1, 1) * (np.arange(5) > 0), 1, size=1)
    for n in 2, 3, 5:
        rows = graded[:n] if n != 3 else np.array([[1e-30], [1e20], [1e15]])
        for scale in rows, rows.T:
            yield Case("la.det(a)", a[:n, :n] * scale, scale, "fwd rev" if n == 3 else "fwd rev second")
    yield Case("la.det(a)", np.array([[4097.0, 4096], [4096, 4095]]), 1)
    yield Case("la.det(a)", np.round(4 * a[:3, :3]) + 4000, 1)
    yield Case("la.det(a)", np.diag([1e10] * 40 + [1e-10] * 40), modes="")
    yield Case("la.slogdet(a)[1]", a * graded, graded)
    yield Case("la.solve(a[:, :4][:4], a[:4, 4])", a * graded, graded)
    yield Case("la.solve(a[:, :2], a[:, 2])", np.array([[2, 1e10, 1e10], [1, 1, 2]]), modes="")
    for code in "la.pinv(a[:, :3])", "la.lstsq(a[:, :3], a[:, 3] + 1)[0]", "la.norm(a[:4], 'nuc')":
        yield from (Case(code, x) for x in (eye, rotation))
    yield Case("la.pinv(a[:4], 0.5)", eye * [3, 3, 1, 1, 0])
    yield Case("la.lstsq(a[:, :4], a[:, 4], 0.7)[0]", a)
    yield Case("la.norm(a, 2)", tied, 1)
    yield Case("la.cond(a)", tied, 1)
    yield from (Case("polar(a, la)", x, modes="rev") for x in (eye, rotation))
    yield Case(
        "projector(la.eigh(hermitian(a))[1][:, 1:4])", rotation @ abs(tied) @ rotation.conj().T, modes="rev"
    )
    yield Case("projector(la.eigh(hermitian(a))[1][:, -1:])", abs(tied), modes="fwd rev")
    yield Case("(lambda u, s, vh: u[:, :1] @ vh[:1])(*la.svd(a))", tied, modes="fwd rev")
    yield Case("sla.lu(a)[2]", np.triu(a) * (np.arange(5) < 4)[:, None], 1)
    yield Case("la.qr(a.real)[1][:4]", np.round(3 * a) * (np.arange(5) < 4), 1)
    yield Case("la.norm(a) ** 2 + a.sum()", 0 * a, 1, "fwd rev", size=1)
    yield Case("la.norm(a[:, None] - a, axis=-1)", a, modes="fwd rev")
    yield Case("sla.expm(a)", a / 2)
    yield Case("sla.expm(a)", a - 60 * np.eye(5), 1)
    yield Case("sla.expm(a)", 0 * a, 1)
    yield Case("sla.expm(a)", np.array([[-1e6, 1e6], [0, -1]]), np.array([[1e6, 1e6], [1, 1]]))
    yield Case("sla.expm(a)", np.array([[1, 1e10], [0, -1]]), modes="")
    yield Case("np.sort(abs(np.roots(a)))", np.array([1e-30, 1, 1e30]), modes="")
    yield Case("np.sort(abs(np.roots(a)))", np.array([1e30, 1, 1e-30]), modes="")
    years = np.arange(2000.0, 2020)
    yield Case("np.polyfit(a[0], a[1], 2)", np.stack([years, (years - 2008) ** 2]), 1)
    yield Case("np.polyfit(a[0], a[1], 1, cov=True)[1]", np.stack([years + 1e4, np.sin(years)]), 1)
    yield Case(
        "np.polyfit(a[0], a[1], 2)[0]", np.stack([years - 2005, years**2 - 4e6]) * [[1e20], [1e25]], modes=""
    )
    yield Case(
        "np.polyfit(a[0], a[1], 1, w=a[2])", np.array([[0, 1, 2, 1e9], [1, 2, 4, 7], [1, 1, 1, 0]]), modes=""
    )


def errors(case, wrap=lambda f: f):
    """The relative error of the value and of each derivative, along one direction."""
    single, double = (np.complex64, complex) if np.iscomplexobj(case.a) else (np.float32, float)
    a = case.a.astype(single)
    step = abs(a).max() / 8 if case.step is None else case.step
    direction = (regular(max(a.shape), a.dtype.kind, 5) - np.diag(2.0 + np.arange(max(a.shape)))).ravel()
    direction = (direction[: a.size].reshape(a.shape) * step).astype(single)

    def call(module, a):
        return eval(case.code, globals() | vars(module) | {"a": a})

    def exact(t):
        return call(SCIPY, a.astype(double) + t * direction.astype(double))

    value = exact(0)
    size = case.size or abs(value).max()
    weights = np.cos(np.arange(value.size)).reshape(value.shape) / size

    def loss(a):
        return (call(OURS, a).real * weights.astype(np.float32)).sum()

    def slope(a):
        return (zyxf.grad(loss)(a) * direction).sum().real

    ours = {
        "value": lambda a: call(OURS, a),
        "fwd": lambda a: zyxf.jvp(loss, (a,), (direction,))[1],
        "rev": slope,
        "second fwd": lambda a: zyxf.jvp(slope, (a,), (direction,))[1],
        "second rev": lambda a: (zyxf.grad(slope)(a) * direction).sum().real,
    }
    h = 2.0**-7
    samples = (
        np.array([(exact(k * h).real * weights).sum() for k in range(-2, 3)]) if case.modes else np.zeros(5)
    )
    first, second = samples @ [1, -8, 0, 8, -1] / (12 * h), samples @ [-1, 16, -30, 16, -1] / (12 * h * h)
    theirs = dict(zip(ours, (value, first, first, second, second)))
    names = [name for name in ours if name.split()[0] in ("value", *case.modes.split())]
    found = wrap(lambda a: {name: ours[name](a) for name in names})(jnp.asarray(a))
    return {
        name: abs(np.asarray(found[name]) - theirs[name]).max()
        / (size if name == "value" else abs(theirs[name]) + 0.1)
        for name in names
    }


def failures(cases, wrap=lambda f: f):
    return [
        (case.code, case.a.shape, f"{abs(case.a).max():.0e}", name, error)
        for case in cases
        for name, error in errors(case, wrap).items()
        if not error < 2e-4
    ]


@pytest.mark.parametrize("kind", ["f", pytest.param("c", marks=pytest.mark.slow)])
def test_ties_zeros_and_cancellation(kind, host):
    assert failures(degenerate(kind)) == []


def test_large_and_small_scales(host):
    assert failures([*at_scale("f", 30, "rev"), *at_scale("f", -30, "rev")]) == []


@pytest.mark.slow
@pytest.mark.parametrize("kind", "fc")
def test_every_derivative_at_every_scale(kind, host):
    assert failures(scaled(kind)) == []


@pytest.mark.slow
def test_kernels_keep_the_scales():
    @zyxf.jit
    def program(a):
        small = a[:3, :3]
        return la.norm(a, axis=1), zyxf.grad(la.norm)(a), la.norm(a[0], 3), la.det(small), la.slogdet(a)[1]

    a = regular(5, "f")
    rows = np.array([1e30, 1e-30, 1, 1e-15, 1e15])[:, None]
    for x in a * rows, a * 1e12, a * 1e-12, np.round(4 * a) + 4000:
        x, norm = x.astype(np.float32).astype(float), np.linalg.norm
        right = norm(x, axis=1), x / norm(x), norm(x[0], 3), np.linalg.det(x[:3, :3]), np.linalg.slogdet(x)[1]
        for ours, theirs in zip(program(x), right, strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-4, 1e-44)


def test_the_gradient_of_a_singular_determinant(host):
    slopes = zyxf.vmap(zyxf.grad(la.det))(jnp.stack([jnp.eye(4, k=1), 2 * jnp.eye(4)]))
    np.testing.assert_array_equal(slopes, [-np.eye(4, k=-3), 8 * np.eye(4)])


def test_the_exponential_of_a_stiff_matrix(host):
    a = jnp.array([[-2e6, 1e6], [1e6, -2e6]])
    np.testing.assert_array_equal([sla.expm(a), zyxf.grad(lambda a: sla.expm(a).sum())(a)], 0)
    assert np.isnan(sla.expm(a, max_squarings=16)).all()


def test_a_slope_that_a_tie_hides_is_not_taken_for_zero(host):
    def logarithm(a):
        w, v = la.eigh(a)
        return (v * jnp.log(w) @ v.T)[0, 1]

    assert np.isnan(zyxf.grad(logarithm)(jnp.eye(2))[0, 1])


def test_many_rows_keep_their_rank(host):
    x = np.linspace(0, 1, 10**6, dtype=np.float32)
    a = np.stack([x, np.ones_like(x)], 1) * np.float32([0.1, 1])
    assert la.matrix_rank(a) == 2
    np.testing.assert_allclose([la.lstsq(a, x + 2)[0], la.pinv(a) @ (x + 2)], [[10, 2]] * 2, 1e-3)


SIXTEEN_BITS = {
    "la.norm(a)": [300, 400, 1200],
    "la.norm(a / 1024)": [0.03, 0.04, 0.12],
    "la.norm(a, 4)": [30, 40, 120],
    "la.det(a.reshape(2, 2))": [256, 258, 258, 256],
    "la.cross(a[:3], a[3:])": [256, 258, 260, 258, 256, 260],
    "np.fft.fftfreq(70000, a[0])[30000:30002]": [2],
    "np.polyval(a[:3], a[3])": [1, -200, 10000, 101],
    "np.polyval(a[:2], a[2])": [300, -60000, 300],
    "np.poly(a)[3]": [300, 300, 2**-10],
    "np.polydiv(a[:3], a[3:])[0]": [3, 103, 104, 7, 240],
}


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
@pytest.mark.parametrize("code", SIXTEEN_BITS)
def test_16_bit_results_are_rounded_once(code, dtype, host):
    a = jnp.array(SIXTEEN_BITS[code], dtype)
    ours, theirs = eval(code, vars(OURS) | {"a": a}), eval(code, vars(SCIPY) | {"a": np.asarray(a, float)})
    np.testing.assert_allclose(np.asarray(ours, float), theirs, float(jnp.finfo(dtype).eps))


@pytest.mark.parametrize("target", [CPU, H100])
def test_a_norm_and_its_gradient_are_one_kernel(target):
    rows = zyxf.ShapeDtypeStruct((4096, 512), np.float32)
    for f in lambda x: x / la.norm(x, axis=1, keepdims=True), zyxf.grad(lambda x: la.norm(x, axis=1).sum()):
        assert len(plan_of(f, rows, target=target).kernels) == 1


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_singular_value_overflows_without_a_warning():
    x = np.full((1, 2), np.finfo(np.float32).max)
    assert zyxf.jit(jnp.linalg.svdvals)(x).tolist() == [np.inf]


@pytest.mark.parametrize("time", [1e3, 1e7, 1e20])
def test_the_exponential_of_a_markov_chain_at_a_long_time(host, time):
    found = zyxf.scipy.linalg.expm(np.float32(time) * np.float32([[-1, 1], [2, -2]]))
    np.testing.assert_allclose(found, [[2 / 3, 1 / 3]] * 2, rtol=1e-5)
