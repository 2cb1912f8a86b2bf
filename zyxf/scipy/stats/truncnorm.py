"""The normal distribution, cut off `a` and `b` standard deviations from `loc`."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.special.normal import fall, log_relative_mass, mode_within
from zyxf.lax.special.ratios import log_complement
from zyxf.lax.special.tools import by_forward_mode
from zyxf.scipy.stats.formulas import evaluate, exp_of
from zyxf.typing import ArrayLike

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


def _logpdf(x: Array, a: Array, b: Array, loc: Array, scale: Array) -> Array:
    z, mode = (x - loc) / scale, mode_within(a, b)
    inside = -fall(mode, z - mode) - (log_relative_mass(a, b) + jnp.log(abs(scale)))
    return jnp.where(a < b, jnp.where((z < a) | (z > b), -math.inf, inside), math.nan)


def _log_share(low: Array, high: Array, a: Array, b: Array) -> Array:
    """The logarithm of the share of the probability from `a` to `b` that is between `low` and `high`."""
    mode = mode_within(a, b)
    return log_relative_mass(low, high) - log_relative_mass(a, b) - fall(mode, mode_within(low, high) - mode)


@by_forward_mode
def _log_below(z: Array, a: Array, b: Array) -> Array:
    below, above = _log_share(a, z, a, b), _log_share(z, b, a, b)
    inside = jnp.where(above < below, log_complement(above), below)
    return jnp.where(a < b, jnp.where(z <= a, -math.inf, jnp.where(z >= b, 0, inside)), math.nan)


def _logcdf(x: Array, a: Array, b: Array, loc: Array, scale: Array) -> Array:
    return _log_below((x - loc) / scale, a, b)


def _logsf(x: Array, a: Array, b: Array, loc: Array, scale: Array) -> Array:
    return _log_below((loc - x) / scale, -b, -a)


def logpdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-density at `x` of a normal variable cut off `a` and `b` standard deviations from `loc`."""
    return evaluate("truncnorm.logpdf", _logpdf, x, a, b, loc, scale, weak="never")


def pdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x` of a normal variable cut off `a` and `b` standard deviations from `loc`."""
    return evaluate("truncnorm.pdf", exp_of(_logpdf), x, a, b, loc, scale, weak="never")


def logcdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-probability that a truncated normal variable is at most `x`.

    It is accurate even where the probability rounds to 0 or 1.
    """
    return evaluate("truncnorm.logcdf", _logcdf, x, a, b, loc, scale, weak="never")


def logsf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-probability that a truncated normal variable exceeds `x`.

    It is accurate even where the probability rounds to 0 or 1.
    """
    return evaluate("truncnorm.logsf", _logsf, x, a, b, loc, scale, weak="never")


def cdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability that a truncated normal variable is at most `x`."""
    return evaluate("truncnorm.cdf", exp_of(_logcdf), x, a, b, loc, scale, weak="never")


def sf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability that a truncated normal variable exceeds `x`.

    It is accurate even where `1 - cdf(x)` would round to 0.
    """
    return evaluate("truncnorm.sf", exp_of(_logsf), x, a, b, loc, scale, weak="never")
