"""The gamma distribution of shape `a`."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.numpy.promotion import promote_for_formula, promote_inexact
from zyxf.scipy import special
from zyxf.scipy.stats.tails import log_of_tail
from zyxf.typing import ArrayLike

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


def logpdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, a, loc, scale = promote_for_formula("gamma.logpdf", x, a, loc, scale)
    z = (x - loc) / scale
    inside = jnp.where(z < 0, 1, z)
    return jnp.where(
        z < 0, -math.inf, special.xlogy(a - 1, inside) - inside - special.gammaln(a) - jnp.log(scale)
    )


def cdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, a, loc, scale = promote_for_formula("gamma.cdf", x, a, loc, scale)
    z = (x - loc) / scale
    return special.gammainc(a, jnp.where(z <= 0, 0, z))


def sf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, a, loc, scale = promote_inexact("gamma.sf", x, a, loc, scale)
    z = (x - loc) / scale
    return special.gammaincc(a, jnp.where(z < 0, 0, z))


def logcdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, a, loc, scale = promote_for_formula("gamma.logcdf", x, a, loc, scale)
    return log_of_tail(cdf(x, a, loc, scale), x <= loc)


def logsf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    return jnp.log(sf(x, a, loc, scale))


def pdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    return jnp.exp(logpdf(x, a, loc, scale))
