"""The negative binomial distribution: the number of failures before the `n`th success."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.special.densities import binomial_gap, log_binomial
from zyxf.scipy.stats.formulas import evaluate, exp_of
from zyxf.typing import ArrayLike

__all__ = ["logpmf", "pmf"]


def _logpmf(k: Array, n: Array, p: Array, loc: Array) -> Array:
    outside = k < loc
    z = jnp.where(outside, 0, k - loc)
    return jnp.where(outside, -math.inf, log_binomial(n, z, p, binomial_gap(n, z, p)) - jnp.log1p(z / n))


def logpmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The log-probability of `k` failures before success `n`, if a trial succeeds with probability `p`."""
    return evaluate("nbinom.logpmf", _logpmf, k, n, p, loc)


def pmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of `k` failures before success `n`, if a trial succeeds with probability `p`."""
    return evaluate("nbinom.pmf", exp_of(_logpmf), k, n, p, loc)
