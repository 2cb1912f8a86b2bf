"""The multinomial distribution. The categories are the last axis."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_dtypes
from zyxf.graph import dtypes
from zyxf.numpy.promotion import as_array, promote_inexact
from zyxf.scipy import special
from zyxf.typing import ArrayLike

__all__ = ["logpmf", "pmf"]


@mixes_dtypes
def logpmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    x, n = (as_array("multinomial.logpmf", count) for count in (x, n))
    if not (dtypes.is_integer(x.dtype) and dtypes.is_integer(n.dtype)):
        raise ValueError(f"[multinomial.logpmf] x and n must be integers, but got {x.aval} and {n.aval}.")
    possible = (x.sum(-1) == n) & (x >= 0).all(-1)
    x, n, p = promote_inexact("multinomial.logpmf", x, n, p)
    inside = special.gammaln(n + 1) + (special.xlogy(x, p) - special.gammaln(x + 1)).sum(-1)
    return jnp.where(possible, inside, -math.inf)


def pmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    return jnp.exp(logpmf(x, n, p))
