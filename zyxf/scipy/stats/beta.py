"""The beta distribution of shapes `a` and `b`."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.numpy.promotion import promote_for_formula
from zyxf.scipy import special
from zyxf.scipy.stats.tails import log_of_tail
from zyxf.typing import ArrayLike

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


def logpdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, a, b, loc, scale = promote_for_formula("beta.logpdf", x, a, b, loc, scale)
    z = (x - loc) / scale
    outside = (z < 0) | (z > 1)
    z = jnp.where(outside, 0.5, z)
    inside = special.xlogy(a - 1, z) + special.xlog1py(b - 1, -z) - special.betaln(a, b) - jnp.log(scale)
    return jnp.where((a > 0) & (b > 0) & (scale > 0), jnp.where(outside, -math.inf, inside), math.nan)


def _within_support(z: Array) -> Array:
    """`clip` would pass on the infinite slope of `log(0)`, as NaN."""
    return jnp.where(z <= 0, 0, jnp.where(z >= 1, 1, z))


def cdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, a, b, loc, scale = promote_for_formula("beta.cdf", x, a, b, loc, scale)
    z = (x - loc) / scale
    return special.betainc(a, b, _within_support(z))


def sf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, a, b, loc, scale = promote_for_formula("beta.sf", x, a, b, loc, scale)
    z = (x - loc) / scale
    return special.betainc(b, a, 1 - _within_support(z))


def logcdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, a, b, loc, scale = promote_for_formula("beta.logcdf", x, a, b, loc, scale)
    return log_of_tail(cdf(x, a, b, loc, scale), x <= loc)


def logsf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, a, b, loc, scale = promote_for_formula("beta.logsf", x, a, b, loc, scale)
    return log_of_tail(sf(x, a, b, loc, scale), x >= loc + scale)


def pdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    return jnp.exp(logpdf(x, a, b, loc, scale))
