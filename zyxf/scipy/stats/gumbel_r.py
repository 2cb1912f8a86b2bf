"""Gumbel's distribution of maxima, whose long tail is on the right."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.special.ratios import complement, log_complement
from zyxf.lax.special.tools import by_forward_mode
from zyxf.scipy.stats.formulas import evaluate, exp_of, positive
from zyxf.typing import ArrayLike

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


def log_density(x: Array, loc: Array, scale: Array) -> Array:
    z = (x - loc) / positive(scale)
    return jnp.where(z == -math.inf, z, -z - jnp.exp(-z)) - jnp.log(scale)


def log_below(x: Array, loc: Array, scale: Array) -> Array:
    return -jnp.exp((loc - x) / positive(scale))


def above(x: Array, loc: Array, scale: Array) -> Array:
    return complement(log_below(x, loc, scale))


@by_forward_mode
def _log_tail(z: Array) -> Array:
    # Far out the exponential underflows, and before that its slope cancels.
    t = jnp.exp(-z)
    return jnp.where(t < 0.03, -z - t / 2 + t**2 / 24 - t**4 / 2880 + t**6 / 181440, log_complement(-t))


def log_above(x: Array, loc: Array, scale: Array) -> Array:
    return _log_tail((x - loc) / positive(scale))


def _ppf(p: Array, loc: Array, scale: Array) -> Array:
    return loc - positive(scale) * jnp.log(-jnp.log(p))


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-density at `x` of a Gumbel variable."""
    return evaluate("gumbel_r.logpdf", log_density, x, loc, scale, weak="always")


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x` of a Gumbel variable."""
    return evaluate("gumbel_r.pdf", exp_of(log_density), x, loc, scale, weak="always")


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability that a Gumbel variable is at most `x`."""
    return evaluate("gumbel_r.cdf", exp_of(log_below), x, loc, scale, weak="always")


def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`, accurate far into both tails."""
    return evaluate("gumbel_r.logcdf", log_below, x, loc, scale, weak="always")


def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability that a Gumbel variable exceeds `x`."""
    return evaluate("gumbel_r.sf", above, x, loc, scale)


def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`, accurate far into both tails."""
    return evaluate("gumbel_r.logsf", log_above, x, loc, scale, weak="always")


def ppf(p: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile: the value that a Gumbel variable is at most with probability `p`."""
    return evaluate("gumbel_r.ppf", _ppf, p, loc, scale, weak="always")
