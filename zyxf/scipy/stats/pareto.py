"""The Pareto distribution of shape `b`, from `loc + scale` on."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.special.ratios import complement, log_complement, log_ratio
from zyxf.scipy.stats.formulas import evaluate, exp_of
from zyxf.typing import ArrayLike

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


def _log_point(x: Array, loc: Array, scale: Array) -> Array:
    """The logarithm of the standardised point, or 0 below the support."""
    outside = (x - loc) / scale < 1
    return jnp.where(outside, 0, log_ratio(jnp.where(outside, scale, x - loc), scale))


def _logpdf(x: Array, b: Array, loc: Array, scale: Array) -> Array:
    inside = log_ratio(b, scale) - (b + 1) * _log_point(x, loc, scale)
    return jnp.where((x - loc) / scale < 1, -math.inf, inside)


def _logsf(x: Array, b: Array, loc: Array, scale: Array) -> Array:
    return -b * _log_point(x, loc, scale)


def _ppf(q: Array, b: Array, loc: Array, scale: Array) -> Array:
    return jnp.where((q >= 0) & (q <= 1), loc + scale * jnp.exp(-jnp.log1p(-q) / b), math.nan)


def logpdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-density at `x` of a Pareto variable of shape `b`."""
    return evaluate("pareto.logpdf", _logpdf, x, b, loc, scale)


def pdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x` of a Pareto variable of shape `b`."""
    return evaluate("pareto.pdf", exp_of(_logpdf), x, b, loc, scale)


def logsf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-probability that a Pareto variable of shape `b` exceeds `x`.

    It is accurate even where the probability rounds to 0 or 1.
    """
    return evaluate("pareto.logsf", _logsf, x, b, loc, scale)


def sf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability that a Pareto variable of shape `b` exceeds `x`.

    It is accurate even where `1 - cdf(x)` would round to 0.
    """
    return evaluate("pareto.sf", exp_of(_logsf), x, b, loc, scale)


def cdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability that a Pareto variable of shape `b` is at most `x`."""
    return evaluate("pareto.cdf", lambda *operands: complement(_logsf(*operands)), x, b, loc, scale)


def logcdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-probability that a Pareto variable of shape `b` is at most `x`.

    It is accurate even where the probability rounds to 0 or 1.
    """
    return evaluate(
        "pareto.logcdf", lambda *operands: log_complement(_logsf(*operands)), x, b, loc, scale, weak="always"
    )


def ppf(q: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile: the value that a Pareto variable of shape `b` is at most with probability `q`."""
    return evaluate("pareto.ppf", _ppf, q, b, loc, scale)
