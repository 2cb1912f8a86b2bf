"""The Bernoulli distribution."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.special.ratios import xlog1py, xlogy
from zyxf.scipy.stats.formulas import evaluate, exp_of
from zyxf.typing import ArrayLike

__all__ = ["cdf", "logpmf", "pmf", "ppf"]


def _logpmf(k: Array, p: Array, loc: Array) -> Array:
    z = k - loc
    return jnp.where((z < 0) | (z > 1), -math.inf, xlogy(z, p) + xlog1py(1 - z, -p))


def _cdf(k: Array, p: Array) -> Array:
    below = jnp.where(k < 0, 0, jnp.where(k < 1, 1 - p, 1))
    return jnp.where((p >= 0) & (p <= 1) & ~jnp.isnan(k), below, math.nan)


def _ppf(q: Array, p: Array) -> Array:
    # Of the two complements, that of the greater number is exact.
    succeeds = jnp.where(q > p, p > 1 - q, q > 1 - p)
    return jnp.where((p >= 0) & (p <= 1) & (q >= 0) & (q <= 1), succeeds.astype(q.dtype), math.nan)


def logpmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The log-probability that a Bernoulli variable, 1 with probability `p`, equals `k`."""
    return evaluate("bernoulli.logpmf", _logpmf, k, p, loc)


def pmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability that a Bernoulli variable, 1 with probability `p`, equals `k`."""
    return evaluate("bernoulli.pmf", exp_of(_logpmf), k, p, loc)


def cdf(k: ArrayLike, p: ArrayLike) -> Array:
    """The probability that a Bernoulli variable, 1 with probability `p`, is at most `k`."""
    return evaluate("bernoulli.cdf", _cdf, k, p)


def ppf(q: ArrayLike, p: ArrayLike) -> Array:
    """The quantile `q` of a Bernoulli variable, 1 with probability `p`: the inverse of `cdf`."""
    return evaluate("bernoulli.ppf", _ppf, q, p, weak="never")
