"""The logistic distribution."""

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.special.tools import refined, with_slopes
from zyxf.scipy import special
from zyxf.scipy.stats.formulas import evaluate, exp_of
from zyxf.typing import ArrayLike

__all__ = ["cdf", "isf", "logpdf", "pdf", "ppf", "sf"]


# The slopes of `expit` and `tanh` come from their results, which round to 1 in a tail.
@with_slopes(lambda _, z: _density(z))
def _below(z: Array) -> Array:
    return special.expit(z)


def _log_slope(z: Array) -> Array:
    return refined(1 - 2 * _below(z), -jnp.tanh(z / 2))


@with_slopes(lambda density, z: density * _log_slope(z))
def _density(z: Array) -> Array:
    odds = jnp.exp(-abs(z))
    return odds / (1 + odds) ** 2


@with_slopes(lambda _, z: _log_slope(z))
def _standard_logpdf(z: Array) -> Array:
    return -2 * jnp.logaddexp(z / 2, -z / 2)


def _logpdf(x: Array, loc: Array, scale: Array) -> Array:
    return _standard_logpdf((x - loc) / scale) - jnp.log(scale)


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-density at `x` of a logistic variable."""
    return evaluate("logistic.logpdf", _logpdf, x, loc, scale)


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x` of a logistic variable."""
    return evaluate("logistic.pdf", exp_of(_logpdf), x, loc, scale)


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability that a logistic variable is at most `x`."""
    return evaluate(
        "logistic.cdf", lambda x, loc, scale: _below((x - loc) / scale), x, loc, scale, weak="always"
    )


def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability that a logistic variable exceeds `x`.

    It is accurate even where `1 - cdf(x)` would round to 0.
    """
    return evaluate(
        "logistic.sf", lambda x, loc, scale: _below((loc - x) / scale), x, loc, scale, weak="always"
    )


def ppf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile: the value that a logistic variable is at most with probability `x`."""
    return evaluate("logistic.ppf", lambda q, loc, scale: loc + scale * special.logit(q), x, loc, scale)


def isf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The value that a logistic variable exceeds with probability `x`: the inverse of `sf`."""
    return evaluate("logistic.isf", lambda q, loc, scale: loc - scale * special.logit(q), x, loc, scale)
