"""The normal distribution, cut off `a` and `b` standard deviations from `loc`."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.numpy.promotion import promote_inexact
from zyxf.scipy import special
from zyxf.scipy.stats import norm
from zyxf.typing import ArrayLike

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


def logpdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, a, b, loc, scale = promote_inexact("truncnorm.logpdf", x, a, b, loc, scale)
    z = (x - loc) / scale
    inside = norm.logpdf(x, loc, scale) - _log_mass(a, b)
    return jnp.where(a < b, jnp.where((z < a) | (z > b), -math.inf, inside), math.nan)


def logcdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, a, b, loc, scale = promote_inexact("truncnorm.logcdf", x, a, b, loc, scale)
    z = (x - loc) / scale
    # The mass of a reversed interval is NaN, which `debug_nans` would report although it is dropped.
    mass = _log_mass(a, jnp.where(z <= a, b, jnp.minimum(z, b)))
    return jnp.where(a < b, jnp.where(z <= a, -math.inf, mass - _log_mass(a, b)), math.nan)


def logsf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, a, b, loc, scale = promote_inexact("truncnorm.logsf", x, a, b, loc, scale)
    z = (x - loc) / scale
    mass = _log_mass(jnp.where(z >= b, a, jnp.maximum(z, a)), b)
    return jnp.where(a < b, jnp.where(z >= b, -math.inf, mass - _log_mass(a, b)), math.nan)


def cdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    return jnp.exp(logcdf(x, a, b, loc, scale))


def sf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    return jnp.exp(logsf(x, a, b, loc, scale))


def pdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    return jnp.exp(logpdf(x, a, b, loc, scale))


def _log_mass(a: Array, b: Array) -> Array:
    """`log(ndtr(b) - ndtr(a))`, mirrored into the left tail, where the difference does not cancel."""
    low, high = jnp.where(a > 0, -b, a), jnp.where(a > 0, -a, b)
    # The infinite slope at an open end would make the gradient NaN.
    unbounded, upper = low == -math.inf, special.log_ndtr(high)
    gap = jnp.where(unbounded, -math.inf, special.log_ndtr(jnp.where(unbounded, 0, low)) - upper)
    return upper + jnp.log(-jnp.expm1(gap))
