"""The Poisson distribution of mean `mu`."""

import math

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.special.densities import log_poisson
from zyxf.lax.special.tools import by_forward_mode, by_width, polynomial
from zyxf.scipy import special
from zyxf.scipy.stats.formulas import evaluate, exp_of
from zyxf.typing import ArrayLike

__all__ = ["cdf", "entropy", "logpmf", "pmf"]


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


@by_forward_mode
def _entropy(mu: Array) -> Array:
    def add(total: Array, k: Array) -> tuple[Array, None]:
        log_p = log_poisson(k, mu)
        return total - jnp.where(log_p == -math.inf, 0, jnp.exp(log_p) * log_p), None

    reach, terms = by_width(mu, (15, 50), (200, 350))
    near, _ = lax.scan(add, jnp.zeros_like(mu), lax.iota(mu.dtype, terms))
    far = (jnp.log(mu) + math.log(2 * math.pi) + 1) / 2
    far = far - polynomial(1 / mu, [0, 1 / 12, 1 / 24, 19 / 360, 9 / 80, 863 / 2520])
    return jnp.where(mu < 0, math.nan, jnp.where(mu < reach, near, far))


def entropy(mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The entropy, in nats, of a Poisson variable of mean `mu`. `loc` only broadcasts."""
    return evaluate("poisson.entropy", lambda *both: _entropy(jnp.broadcast_arrays(*both)[0]), mu, loc)
