"""Fits, differentiates and evaluates series of orthogonal polynomials"""

import jax.numpy as jnp
from orthax import chebyshev, legendre


def run() -> dict:
    x = jnp.linspace(-1, 1, 20)
    series = chebyshev.chebfit(x, jnp.exp(x), 4)
    return {"slope": chebyshev.chebval(x, chebyshev.chebder(series)), "rule": legendre.leggauss(5)}
