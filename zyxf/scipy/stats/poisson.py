"""The Poisson distribution of mean `mu`."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.numpy.promotion import promote_for_formula, promote_inexact
from zyxf.scipy import special
from zyxf.typing import ArrayLike

__all__ = ["cdf", "logpmf", "pmf"]


def logpmf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    k, mu, loc = promote_inexact("poisson.logpmf", k, mu, loc)
    z = k - loc
    return jnp.where(
        (z < 0) | (z != jnp.floor(z)), -math.inf, special.xlogy(z, mu) - special.gammaln(z + 1) - mu
    )


def cdf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    k, mu, loc = promote_for_formula("poisson.cdf", k, mu, loc)
    z = k - loc
    return jnp.where(z < 0, 0, special.gammaincc(jnp.floor(jnp.maximum(z, 0)) + 1, mu))


def pmf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    return jnp.exp(logpmf(k, mu, loc))
