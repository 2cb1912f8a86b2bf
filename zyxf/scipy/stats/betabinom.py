"""The successes in `n` trials, whose one probability is drawn from `beta(a, b)`."""

import math

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.special.densities import binomial_gap, log_beta_density, log_binomial
from zyxf.lax.special.tools import by_forward_mode
from zyxf.scipy.stats.formulas import evaluate, exp_of
from zyxf.typing import ArrayLike

__all__ = ["logpmf", "pmf"]


@by_forward_mode
def _logpmf(k: Array, n: Array, a: Array, b: Array, loc: Array) -> Array:
    z = k - loc
    outside = (z < 0) | (z > n) | (z != jnp.floor(z))
    z = jnp.where(outside, 0, z)
    # By Bayes's rule, which holds at any probability. At the posterior's mean no term is large.
    eps = jnp.finfo(z.dtype).eps
    p = lax.stop_gradient(jnp.clip((z + a) / (n + a + b), eps, 1 - eps))
    likelihood = log_binomial(z, n - z, p, binomial_gap(z, n - z, p, n), n)
    mass = likelihood + log_beta_density(a, b, p) - log_beta_density(z + a, n - z + b, p)
    is_valid = (n >= 0) & (a > 0) & (b > 0) & ~jnp.isnan(k - loc)
    return jnp.where(is_valid, jnp.where(outside, -math.inf, mass), math.nan)


def logpmf(k: ArrayLike, n: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The log-probability that a beta-binomial variable equals `k`."""
    return evaluate("betabinom.logpmf", _logpmf, k, n, a, b, loc)


def pmf(k: ArrayLike, n: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability that a beta-binomial variable equals `k`."""
    return evaluate("betabinom.pmf", exp_of(_logpmf), k, n, a, b, loc)
