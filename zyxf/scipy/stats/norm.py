"""The normal distribution, with mean `loc` and standard deviation `scale`."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.special.tools import Function
from zyxf.scipy import special
from zyxf.scipy.stats.formulas import evaluate, exp_of
from zyxf.typing import ArrayLike

__all__ = ["cdf", "isf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


def _logpdf(x: Array, loc: Array, scale: Array) -> Array:
    z = (x - loc) / scale
    return -0.5 * z * z - (jnp.log(abs(scale)) + math.log(2 * math.pi) / 2)


def _below(tail: Function) -> Function:
    return lambda x, loc, scale: tail((x - loc) / scale)


def _above(tail: Function) -> Function:
    return lambda x, loc, scale: tail((loc - x) / scale)


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-density at `x` of a normal variable with mean `loc` and standard deviation `scale`."""
    return evaluate("norm.logpdf", _logpdf, x, loc, scale)


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x` of a normal variable with mean `loc` and standard deviation `scale`."""
    return evaluate("norm.pdf", exp_of(_logpdf), x, loc, scale)


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability that a normal variable is at most `x`."""
    return evaluate("norm.cdf", _below(special.ndtr), x, loc, scale, weak="never")


def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability that a normal variable exceeds `x`.

    It is accurate even where `1 - cdf(x)` would round to 0.
    """
    return evaluate("norm.sf", _above(special.ndtr), x, loc, scale, weak="never")


def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-probability that a normal variable is at most `x`.

    It is accurate even where the probability rounds to 0 or 1.
    """
    return evaluate("norm.logcdf", _below(special.log_ndtr), x, loc, scale, weak="never")


def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-probability that a normal variable exceeds `x`.

    It is accurate even where the probability rounds to 0 or 1.
    """
    return evaluate("norm.logsf", _above(special.log_ndtr), x, loc, scale, weak="never")


def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile: the value that a normal variable is at most with probability `q`."""
    return evaluate(
        "norm.ppf", lambda q, loc, scale: loc + scale * special.ndtri(q), q, loc, scale, weak="never"
    )


def isf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The value that a normal variable exceeds with probability `q`: the inverse of `sf`."""
    return evaluate(
        "norm.isf", lambda q, loc, scale: loc - scale * special.ndtri(q), q, loc, scale, weak="never"
    )
