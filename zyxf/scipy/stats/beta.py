"""The beta distribution of shapes `a` and `b`."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.special.densities import log_beta_density
from zyxf.lax.special.incomplete import LOWER_BETA, UPPER_BETA
from zyxf.lax.special.tools import Function
from zyxf.scipy.stats.formulas import evaluate, exp_of
from zyxf.typing import ArrayLike

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


def _logpdf(x: Array, a: Array, b: Array, loc: Array, scale: Array) -> Array:
    z = (x - loc) / scale
    outside = (z < 0) | (z > 1)
    inside = log_beta_density(a, b, jnp.where(outside, 0.5, z)) - jnp.log(scale)
    return jnp.where((a > 0) & (b > 0) & (scale > 0), jnp.where(outside, -math.inf, inside), math.nan)


def _located(tail: Function) -> Function:
    def formula(x: Array, a: Array, b: Array, loc: Array, scale: Array) -> Array:
        z = (x - loc) / scale
        # `clip` would pass on an infinite slope at an end, as NaN.
        return tail(*jnp.broadcast_arrays(a, b, jnp.where(z <= 0, 0, jnp.where(z >= 1, 1, z))))

    return formula


def logpdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-density at `x` of a beta variable of shapes `a` and `b`."""
    return evaluate("beta.logpdf", _logpdf, x, a, b, loc, scale)


def pdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x` of a beta variable of shapes `a` and `b`."""
    return evaluate("beta.pdf", exp_of(_logpdf), x, a, b, loc, scale)


def cdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability that a beta variable of shapes `a` and `b` is at most `x`."""
    return evaluate("beta.cdf", _located(LOWER_BETA.probability), x, a, b, loc, scale)


def sf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability that a beta variable of shapes `a` and `b` exceeds `x`.

    It is accurate even where `1 - cdf(x)` would round to 0.
    """
    return evaluate("beta.sf", _located(UPPER_BETA.probability), x, a, b, loc, scale)


def logcdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-probability that a beta variable of shapes `a` and `b` is at most `x`.

    It is accurate even where the probability rounds to 0 or 1.
    """
    return evaluate("beta.logcdf", _located(LOWER_BETA.logarithm), x, a, b, loc, scale)


def logsf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-probability that a beta variable of shapes `a` and `b` exceeds `x`.

    It is accurate even where the probability rounds to 0 or 1.
    """
    return evaluate("beta.logsf", _located(UPPER_BETA.logarithm), x, a, b, loc, scale)
