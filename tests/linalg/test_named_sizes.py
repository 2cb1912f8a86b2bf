"""Factorisations and transforms along named sizes: one trace gives what a trace for each size would."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import H100
from zyxf import lax, scipy
from zyxf.lower.pipeline import lower
from zyxf.numpy import fft, linalg


def definite(a):
    return a @ a.T + jnp.eye(a.shape[0])


def rebuilt(u, s, vh):
    return u * s**2 @ vh


SQUARE = {
    "cholesky": lambda a: linalg.cholesky(definite(a)),
    "solve": lambda a: linalg.solve(a, a[0] + 1),
    "inv": linalg.inv,
    "cho_solve": lambda a: scipy.linalg.cho_solve(scipy.linalg.cho_factor(definite(a)), a),
    "lu_solve": lambda a: scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), a[0] + 1),
    "solve_triangular": lambda a: scipy.linalg.solve_triangular(a, a.T),
    "det": linalg.det,
    "slogdet": lambda a: linalg.slogdet(a)[1],
    "eigh": lambda a: (lambda w, v: rebuilt(v, w, v.T))(*linalg.eigh(a)),
    "eigvals": lambda a: (linalg.eigvals(a) ** 2).sum().real,
    "expm": scipy.linalg.expm,
    "matrix_power": lambda a: linalg.matrix_power(a, -2),
}
ANY_SHAPE = {
    "lu": lambda a: scipy.linalg.lu(a)[2],
    "qr": lambda a: linalg.qr(a)[1],
    "svd": lambda a: rebuilt(*linalg.svd(a, full_matrices=False)),
    "norm": lambda a: linalg.norm(a, "nuc") + linalg.cond(a) + linalg.matrix_rank(a),
    "fft": lambda a: abs(fft.fft(a, norm="ortho")) + fft.ifft2(a * 1j).real,
    "rfft": lambda a: abs(fft.fftshift(fft.rfft2(a))),
    "irfft": lambda a: fft.irfft(fft.rfft(a, axis=0) ** 2, a.shape[0], 0) + fft.irfft2(a * (1 + 2j), a.shape),
    "cut or padded": lambda a: fft.fft(a, 8).real.sum() * fft.rfft(a, 2 * a.shape[1] + 1).imag,
    "lax.fft": lambda a: lax.fft(lax.fft(a, "RFFT", a.shape), "IRFFT", a.shape),
    "dct": lambda a: scipy.fft.idct(scipy.fft.dct(a) ** 2, norm="ortho"),
    "fftconvolve": lambda a: scipy.signal.fftconvolve(a[0], a[:, 0]),
    "associative_scan": lambda a: lax.associative_scan(jnp.add, a),
}
CASES = {name: (f, "nn", [(5, 5), (8, 8)]) for name, f in SQUARE.items()}
CASES |= {name: (f, "mn", [(5, 9), (10, 6)]) for name, f in ANY_SHAPE.items()}
CASES["pinv"] = linalg.pinv, "mn", [(9, 5), (10, 6)]
CASES["lstsq"] = lambda a: linalg.lstsq(a, a.sum(1) + 1)[0], "m", [(9, 3), (12, 3)]


def compare(function, names, shapes, with_gradient):
    traces = []

    def program(a):
        traces.append(a.shape)
        return function(a), with_gradient and zyxf.grad(lambda a: jnp.sin(function(a)).sum())(a)

    general = zyxf.jit(program, dynamic_axes=(dict(enumerate(names)),))
    inputs = [
        np.float32(np.random.default_rng(0).normal(size=shape) / 4 + np.eye(*shape)) for shape in shapes
    ]
    results = list(map(general, inputs))
    assert len(traces) == 1
    with zyxf.default_device(zyxf.devices("numpy")[0]):
        for a, result in zip(inputs, results):
            for actual, expected in zip(result, program(jnp.asarray(a))):
                np.testing.assert_allclose(actual, expected, atol=2e-4 * np.max(np.abs(np.float32(expected))))
    return general.trace(inputs[0]).closed.graph


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, host):
    compare(*CASES[name], with_gradient=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cho_solve", "solve", "slogdet", "eigh", "qr", "svd", "irfft"])
def test_one_plan_serves_every_size(name):
    plan = lower(compare(*CASES[name], with_gradient=False), H100)
    assert any(kernel.library for kernel in plan.kernels)


def test_a_long_diagonal_does_not_overflow(host):
    logarithm = zyxf.jit(lambda a: linalg.slogdet(a)[1], dynamic_axes=({0: "n", 1: "n"},))
    assert logarithm(np.float32(np.eye(300) * 1e-9)) == pytest.approx(300 * np.log(1e-9))


def test_a_wide_pseudoinverse_is_traced_at_its_own_shape(host):
    def total(a):
        return jnp.sin(linalg.lstsq(a, a[:, 0] + 1)[0]).sum() + linalg.pinv(a).sum()

    a = np.float32(np.random.default_rng(0).normal(size=(3, 5)))
    general = zyxf.jit(total, dynamic_axes=({0: "m", 1: "n"},))
    np.testing.assert_allclose(zyxf.grad(general)(a), zyxf.grad(total)(a), atol=1e-5)
