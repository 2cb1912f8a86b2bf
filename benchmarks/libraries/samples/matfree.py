"""A trace and a log-determinant from products with a matrix"""

import jax
import jax.numpy as jnp
from matfree import decomp, funm, stochtrace

from benchmarks.libraries.job import normal


def run() -> dict:
    factor, key = normal(12, 8), jax.random.PRNGKey(0)
    sampler = stochtrace.sampler_normal(jnp.ones(8), num=50)
    integrands = {
        "trace": stochtrace.monte_carlo_trace(),
        "determinant": funm.monte_carlo_funm_sym_logdet(decomp.tridiag_sym(4)),
    }
    return {
        name: stochtrace.estimator_monte_carlo(integrand, sampler)(lambda x: factor.T @ (factor @ x), key)
        for name, integrand in integrands.items()
    }
