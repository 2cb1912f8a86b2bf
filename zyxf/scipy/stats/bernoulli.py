"""The Bernoulli distribution."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.numpy.promotion import promote_for_formula, promote_inexact
from zyxf.scipy import special
from zyxf.typing import ArrayLike

__all__ = ["cdf", "logpmf", "pmf", "ppf"]


def logpmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    k, p, loc = promote_for_formula("bernoulli.logpmf", k, p, loc)
    z = k - loc
    return jnp.where((z < 0) | (z > 1), -math.inf, special.xlogy(z, p) + special.xlog1py(1 - z, -p))


def cdf(k: ArrayLike, p: ArrayLike) -> Array:
    k, p = promote_for_formula("bernoulli.cdf", k, p)
    return jnp.where(
        (p >= 0) & (p <= 1) & ~jnp.isnan(k), jnp.where(k < 0, 0, jnp.where(k < 1, 1 - p, 1)), math.nan
    )


def ppf(q: ArrayLike, p: ArrayLike) -> Array:
    q, p = promote_inexact("bernoulli.ppf", q, p)
    return jnp.where((p >= 0) & (p <= 1) & (q >= 0) & (q <= 1), (q > 1 - p).astype(q.dtype), math.nan)


def pmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    return jnp.exp(logpmf(k, p, loc))
