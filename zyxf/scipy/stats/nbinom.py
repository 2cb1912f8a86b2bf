"""The negative binomial distribution: the number of failures before the `n`th success."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.numpy.promotion import promote_for_formula
from zyxf.scipy import special
from zyxf.typing import ArrayLike

__all__ = ["logpmf", "pmf"]


def logpmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    k, n, p, loc = promote_for_formula("nbinom.logpmf", k, n, p, loc)
    z = k - loc
    ways = -jnp.log(n + z) - special.betaln(z + 1, n)
    return jnp.where(z < 0, -math.inf, ways + special.xlogy(n, p) + special.xlog1py(z, -p))


def pmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    return jnp.exp(logpmf(k, n, p, loc))
