"""The binomial distribution."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.special.densities import binomial_gap, log_binomial
from zyxf.scipy.stats.formulas import evaluate, exp_of
from zyxf.typing import ArrayLike

__all__ = ["logpmf", "pmf"]


def _logpmf(k: Array, n: Array, p: Array, loc: Array) -> Array:
    z = k - loc
    outside = (z < 0) | (z > n)
    z = jnp.where(outside, 0, z)
    return jnp.where(outside, -math.inf, log_binomial(z, n - z, p, binomial_gap(z, n - z, p, n), n))


def logpmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The log-probability of `k` successes in `n` trials that each succeed with probability `p`."""
    return evaluate("binom.logpmf", _logpmf, k, n, p, loc, weak="always")


def pmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of `k` successes in `n` trials that each succeed with probability `p`."""
    return evaluate("binom.pmf", exp_of(_logpmf), k, n, p, loc, weak="always")
