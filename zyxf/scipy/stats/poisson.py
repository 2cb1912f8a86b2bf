"""The Poisson distribution of mean `mu`."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.special.densities import log_poisson
from zyxf.scipy import special
from zyxf.scipy.stats.formulas import evaluate, exp_of
from zyxf.typing import ArrayLike

__all__ = ["cdf", "logpmf", "pmf"]


def _logpmf(k: Array, mu: Array, loc: Array) -> Array:
    z = k - loc
    return jnp.where((z < 0) | (z != jnp.floor(z)), -math.inf, log_poisson(jnp.where(z < 0, 0, z), mu))


def _cdf(k: Array, mu: Array, loc: Array) -> Array:
    z = k - loc
    return jnp.where(z < 0, 0, special.gammaincc(jnp.floor(jnp.maximum(z, 0)) + 1, mu))


def logpmf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The log-probability that a Poisson variable of mean `mu` equals `k`."""
    return evaluate("poisson.logpmf", _logpmf, k, mu, loc, weak="always")


def pmf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability that a Poisson variable of mean `mu` equals `k`."""
    return evaluate("poisson.pmf", exp_of(_logpmf), k, mu, loc, weak="always")


def cdf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability that a Poisson variable of mean `mu` is at most `k`."""
    return evaluate("poisson.cdf", _cdf, k, mu, loc)
