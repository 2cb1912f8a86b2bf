"""A Gaussian process's likelihood, gradient and prediction, dense and quasiseparable"""

import jax
import jax.numpy as jnp
from tinygp import GaussianProcess, kernels


def regression(kernel: type) -> tuple:
    times = jnp.linspace(0, 10, 30)

    def process(scale: float) -> GaussianProcess:
        return GaussianProcess(1.5 * kernel(scale), times, diag=0.1)

    seen = process(2.0).sample(jax.random.key(0))
    predicted = process(2.0).condition(seen, times[::3] + 0.1).gp
    fit = jax.value_and_grad(lambda scale: process(scale).log_probability(seen))(1.0)
    return fit, predicted.loc, predicted.variance


def run() -> dict:
    return {"dense": regression(kernels.ExpSquared), "banded": regression(kernels.quasisep.Matern32)}
