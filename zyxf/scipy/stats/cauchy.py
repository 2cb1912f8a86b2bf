"""The Cauchy distribution."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.special.ratios import log1p_square
from zyxf.lax.special.tools import Function, with_slopes
from zyxf.scipy.stats.formulas import evaluate, exp_of
from zyxf.typing import ArrayLike

__all__ = ["cdf", "isf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


def _logpdf(x: Array, loc: Array, scale: Array) -> Array:
    return -(jnp.log(scale) + math.log(math.pi)) - log1p_square((x - loc) / scale)


def _below(z: Array) -> Array:
    return jnp.arctan2(1, -z) / math.pi


def _log_below_slope(_: Array, z: Array) -> Array:
    # The density underflows before its ratio to the tail does.
    size = jnp.maximum(abs(z), 1)
    spread = size * (jnp.square(1 / size) + jnp.square(z / size))
    return jnp.where(jnp.isinf(z), 0, 1 / spread / (size * jnp.arctan2(1, -z)))


@with_slopes(_log_below_slope)
def _log_below(z: Array) -> Array:
    lesser = _below(-abs(z))
    return jnp.where(z > 0, jnp.log1p(-lesser), jnp.log(lesser))


def _located(tail: Function, side: int) -> Function:
    return lambda x, loc, scale: tail(side * (x - loc) / scale)


@with_slopes(lambda z, _: math.pi * (1 + z * z))
def _quantile(q: Array) -> Array:
    # The angle is measured from the nearer of the centre and the pole, so that it keeps its digits.
    lesser = jnp.minimum(q, 1 - q)
    far = jnp.sign(q - 0.5) / jnp.tan(math.pi * abs(lesser))
    return jnp.where(lesser >= 0.25, jnp.tan(math.pi * (q - 0.5)), jnp.where(lesser >= 0, far, math.nan))


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-density at `x` of a Cauchy variable."""
    return evaluate("cauchy.logpdf", _logpdf, x, loc, scale)


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x` of a Cauchy variable."""
    return evaluate("cauchy.pdf", exp_of(_logpdf), x, loc, scale)


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability that a Cauchy variable is at most `x`."""
    return evaluate("cauchy.cdf", _located(_below, 1), x, loc, scale)


def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability that a Cauchy variable exceeds `x`.

    It is accurate even where `1 - cdf(x)` would round to 0.
    """
    return evaluate("cauchy.sf", _located(_below, -1), x, loc, scale)


def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-probability that a Cauchy variable is at most `x`.

    It is accurate even where the probability rounds to 0 or 1.
    """
    return evaluate("cauchy.logcdf", _located(_log_below, 1), x, loc, scale)


def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-probability that a Cauchy variable exceeds `x`.

    It is accurate even where the probability rounds to 0 or 1.
    """
    return evaluate("cauchy.logsf", _located(_log_below, -1), x, loc, scale)


def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile: the value that a Cauchy variable is at most with probability `q`."""
    return evaluate("cauchy.ppf", lambda q, loc, scale: loc + scale * _quantile(q), q, loc, scale)


def isf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The value that a Cauchy variable exceeds with probability `q`: the inverse of `sf`."""
    return evaluate("cauchy.isf", lambda q, loc, scale: loc - scale * _quantile(q), q, loc, scale)
