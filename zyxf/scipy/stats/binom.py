"""The binomial distribution."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.numpy.promotion import promote_inexact
from zyxf.scipy import special
from zyxf.typing import ArrayLike

__all__ = ["logpmf", "pmf"]


def logpmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    k, n, p, loc = promote_inexact("binom.logpmf", k, n, p, loc)
    z = k - loc
    outside = (z < 0) | (z > n)
    z = jnp.where(outside, 0, z)
    ways = -jnp.log1p(n) - special.betaln(z + 1, n - z + 1)
    return jnp.where(outside, -math.inf, ways + special.xlogy(z, p) + special.xlog1py(n - z, -p))


def pmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    return jnp.exp(logpmf(k, n, p, loc))
