"""The beta distribution of shapes `a` and `b`."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.numpy.promotion import promote_inexact
from zyxf.scipy import special
from zyxf.typing import ArrayLike

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


def logpdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, a, b, loc, scale = promote_inexact("beta.logpdf", x, a, b, loc, scale)
    z = (x - loc) / scale
    inside = special.xlogy(a - 1, z) + special.xlog1py(b - 1, -z) - special.betaln(a, b) - jnp.log(scale)
    return jnp.where(
        (a > 0) & (b > 0) & (scale > 0), jnp.where((z < 0) | (z > 1), -math.inf, inside), math.nan
    )


def cdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, a, b, loc, scale = promote_inexact("beta.cdf", x, a, b, loc, scale)
    z = (x - loc) / scale
    return special.betainc(a, b, jnp.clip(z, 0, 1))


def sf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, a, b, loc, scale = promote_inexact("beta.sf", x, a, b, loc, scale)
    z = (x - loc) / scale
    return special.betainc(b, a, 1 - jnp.clip(z, 0, 1))


def logcdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    return jnp.log(cdf(x, a, b, loc, scale))


def logsf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    return jnp.log(sf(x, a, b, loc, scale))


def pdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    return jnp.exp(logpdf(x, a, b, loc, scale))
