"""Linear algebra and FFTs."""

import math
from typing import Any

import ml_dtypes
import numpy as np

from benchmarks.inputs import Definite, Normal, Regular, Setting
from benchmarks.workloads import Family, Program

LINALG = Family()


def _product(fw: Any, x: Normal, into: Any, **options: bool) -> Program:
    return Program(lambda a, b: fw.numpy.matmul(a, b, preferred_element_type=into), (x, x), **options)


@LINALG.add
def matmul_int8(fw: Any, setting: Setting) -> Program:
    shape = setting.sizes(gpu=(4096, 4096), cpu=(1024, 1024))
    return _product(fw, Normal(*shape, dtype=np.int8, scale=18), np.int32)


@LINALG.add
def matmul_float8(fw: Any, setting: Setting) -> Program:
    shape = setting.sizes(gpu=(4096, 4096), cpu=(1024, 1024))
    return _product(fw, Normal(*shape, dtype=ml_dtypes.float8_e4m3fn), np.float32, reduced_precision=True)


@LINALG.add
def matmul_f64(fw: Any, setting: Setting) -> Program:
    shape = setting.sizes(gpu=(4096, 4096), cpu=(1024, 1024))
    return _product(fw, Normal(*shape, dtype=np.float64), np.float64, x64=True)


@LINALG.add
def gaussian_process_grad(fw: Any, setting: Setting) -> Program:
    jnp = fw.numpy
    (count,), features = setting.sizes(gpu=(4096,), cpu=(768,)), 4

    def log_likelihood(log_params: Any, x: Any, y: Any) -> Any:
        length, amplitude, noise = jnp.exp(log_params)
        squared_distances = (((x[:, None] - x) / length) ** 2).sum(-1)
        factor = jnp.linalg.cholesky(amplitude * jnp.exp(-squared_distances / 2) + noise * jnp.eye(count))
        fit = y @ fw.scipy.linalg.cho_solve((factor, True), y)
        return -fit / 2 - jnp.log(jnp.diag(factor)).sum() - count / 2 * math.log(2 * math.pi)

    log_params = Normal(3, dtype=np.float64, scale=0.1)
    inputs = log_params, Normal(count, features, dtype=np.float64), Normal(count, dtype=np.float64)
    return Program(fw.value_and_grad(log_likelihood), inputs, x64=True)


@LINALG.add
def solve_large(fw: Any, setting: Setting) -> Program:
    (size,) = setting.sizes(gpu=(4096,), cpu=(1024,))
    return Program(lambda a, b: fw.numpy.linalg.solve(a, b), (Regular(size=size), Normal(size, 8)))


@LINALG.add
def eigh_large(fw: Any, setting: Setting) -> Program:
    def invariants(result: Any) -> Any:
        values, vectors = result
        return values, vectors * values @ vectors.T

    (size,) = setting.sizes(gpu=(2048,), cpu=(512,))
    return Program(lambda a: tuple(fw.numpy.linalg.eigh(a)), (Definite(size=size),), compared=invariants)


@LINALG.add
def svd_small_batched(fw: Any, setting: Setting) -> Program:
    def invariants(result: Any) -> Any:
        left, values, right = result
        return values, left * values[:, None] @ right

    x = Normal(*setting.sizes(gpu=(100_000,), cpu=(10_000,)), 3, 3)
    return Program(lambda a: tuple(fw.numpy.linalg.svd(a)), (x,), compared=invariants)


@LINALG.add
def cholesky_batched(fw: Any, setting: Setting) -> Program:
    batch, size = setting.sizes(gpu=(2048, 64), cpu=(256, 64))
    return Program(lambda a: fw.numpy.linalg.cholesky(a), (Definite(batch, size=size),))


@LINALG.add
def fft_rows(fw: Any, setting: Setting) -> Program:
    x = Normal(*setting.sizes(gpu=(16384, 4096), cpu=(1024, 4096)))
    return Program(lambda x: abs(fw.numpy.fft.rfft(x)), (x,))


@LINALG.add
def spectral_flow(fw: Any, setting: Setting) -> Program:
    """Vorticity in a periodic square, with the two-thirds rule against aliasing."""
    jnp, fft = fw.numpy, fw.numpy.fft
    (side,) = setting.sizes(gpu=(512,), cpu=(128,))
    steps, time_step, viscosity = 50, 0.01, 1e-3

    def flow(vorticity: Any) -> Any:
        kx, ky = fft.fftfreq(side, 1 / side)[:, None], fft.rfftfreq(side, 1 / side)
        squared = kx**2 + ky**2
        inverse = jnp.where(squared > 0, 1 / jnp.maximum(squared, 1), 0)
        kept = (abs(kx) < side / 3 - 0.1) & (ky < side / 3 - 0.1)

        def on_grid(spectrum: Any) -> Any:
            return fft.irfft2(spectrum, (side, side))

        def step(spectrum: Any, _: None) -> Any:
            stream = spectrum * inverse
            u, v = on_grid(1j * ky * stream), on_grid(-1j * kx * stream)
            advection = fft.rfft2(u * on_grid(1j * kx * spectrum) + v * on_grid(1j * ky * spectrum))
            return (spectrum - time_step * kept * advection) / (1 + time_step * viscosity * squared), None

        return on_grid(fw.lax.scan(step, kept * fft.rfft2(vorticity), length=steps)[0])

    return Program(flow, (Normal(side, side),))
