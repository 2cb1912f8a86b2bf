"""Gumbel's distribution of minima, which is the mirror image of `gumbel_r`."""

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.special.tools import Function
from zyxf.scipy.stats.formulas import evaluate, exp_of, positive
from zyxf.scipy.stats.gumbel_r import above, log_above, log_below, log_density
from zyxf.typing import ArrayLike

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


def _mirrored(formula: Function) -> Function:
    return lambda x, loc, scale: formula(-x, -loc, scale)


def _ppf(p: Array, loc: Array, scale: Array) -> Array:
    return loc + positive(scale) * jnp.log(-jnp.log1p(-p))


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-density at `x` of a Gumbel variable."""
    return evaluate("gumbel_l.logpdf", _mirrored(log_density), x, loc, scale, weak="always")


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x` of a Gumbel variable."""
    return evaluate("gumbel_l.pdf", exp_of(_mirrored(log_density)), x, loc, scale, weak="always")


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability that a Gumbel variable is at most `x`."""
    return evaluate("gumbel_l.cdf", _mirrored(above), x, loc, scale, weak="always")


def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`, accurate far into both tails."""
    return evaluate("gumbel_l.logcdf", _mirrored(log_above), x, loc, scale, weak="always")


def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability that a Gumbel variable exceeds `x`."""
    return evaluate("gumbel_l.sf", exp_of(_mirrored(log_below)), x, loc, scale, weak="always")


def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`, accurate far into both tails."""
    return evaluate("gumbel_l.logsf", _mirrored(log_below), x, loc, scale, weak="always")


def ppf(p: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile: the value that a Gumbel variable is at most with probability `p`."""
    return evaluate("gumbel_l.ppf", _ppf, p, loc, scale, weak="always")
