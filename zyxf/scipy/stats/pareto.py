"""The Pareto distribution of shape `b`, from `loc + scale` on."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.numpy.promotion import promote_for_formula, promote_inexact
from zyxf.typing import ArrayLike

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


def logpdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, b, loc, scale = promote_for_formula("pareto.logpdf", x, b, loc, scale)
    z = (x - loc) / scale
    return jnp.where(z < 1, -math.inf, jnp.log(b / scale) - (b + 1) * jnp.log(jnp.where(z < 1, 1, z)))


def _log_tail(x: Array, b: Array, loc: Array, scale: Array) -> Array:
    z = (x - loc) / scale
    return -b * jnp.log(jnp.where(z < 1, 1, z))


def logsf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    return _log_tail(*promote_for_formula("pareto.logsf", x, b, loc, scale))


def sf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    return jnp.exp(logsf(x, b, loc, scale))


def cdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    return -jnp.expm1(logsf(x, b, loc, scale))


def logcdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    return jnp.log(-jnp.expm1(_log_tail(*promote_inexact("pareto.logcdf", x, b, loc, scale))))


def ppf(q: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    q, b, loc, scale = promote_for_formula("pareto.ppf", q, b, loc, scale)
    return jnp.where((q >= 0) & (q <= 1), loc + scale * jnp.exp(-jnp.log1p(-q) / b), math.nan)


def pdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    return jnp.exp(logpdf(x, b, loc, scale))
