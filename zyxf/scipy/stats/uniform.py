"""The uniform distribution from `loc` to `loc + scale`."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.numpy.promotion import promote_inexact
from zyxf.typing import ArrayLike

__all__ = ["cdf", "logpdf", "pdf", "ppf"]


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, loc, scale = promote_inexact("uniform.logpdf", x, loc, scale)
    return jnp.where((x < loc) | (x > loc + scale), -math.inf, -jnp.log(scale))


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, loc, scale = promote_inexact("uniform.cdf", x, loc, scale)
    z = (x - loc) / scale
    # Unlike `clip`, this has the density's slope at both ends.
    return jnp.where(z < 0, 0, jnp.where(z > 1, 1, z)).astype(z.dtype)


def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    q, loc, scale = promote_inexact("uniform.ppf", q, loc, scale)
    return jnp.where((q >= 0) & (q <= 1), loc + scale * q, math.nan)


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    return jnp.exp(logpdf(x, loc, scale))
