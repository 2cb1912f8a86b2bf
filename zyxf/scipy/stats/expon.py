"""The exponential distribution."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.special.ratios import complement, log_complement
from zyxf.scipy.stats.formulas import evaluate, exp_of, positive
from zyxf.typing import ArrayLike

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


def _logpdf(x: Array, loc: Array, scale: Array) -> Array:
    z = (x - loc) / positive(scale)
    return jnp.where(z < 0, -math.inf, -z - jnp.log(scale))


def _logsf(x: Array, loc: Array, scale: Array) -> Array:
    z = (x - loc) / positive(scale)
    return jnp.where(z < 0, 0, -z)


def _ppf(q: Array, loc: Array, scale: Array) -> Array:
    return jnp.where((q >= 0) & (q <= 1), loc - positive(scale) * jnp.log1p(-q), math.nan)


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-density at `x` of an exponential variable that starts at `loc`, with rate `1 / scale`."""
    return evaluate("expon.logpdf", _logpdf, x, loc, scale, weak="always")


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x` of an exponential variable that starts at `loc`, with rate `1 / scale`."""
    return evaluate("expon.pdf", exp_of(_logpdf), x, loc, scale, weak="always")


def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-probability that an exponential variable exceeds `x`.

    It is accurate even where the probability rounds to 0 or 1.
    """
    return evaluate("expon.logsf", _logsf, x, loc, scale, weak="always")


def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability that an exponential variable exceeds `x`.

    It is accurate even where `1 - cdf(x)` would round to 0.
    """
    return evaluate("expon.sf", exp_of(_logsf), x, loc, scale, weak="always")


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability that an exponential variable is at most `x`."""
    return evaluate(
        "expon.cdf", lambda *operands: complement(_logsf(*operands)), x, loc, scale, weak="always"
    )


def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-probability that an exponential variable is at most `x`.

    It is accurate even where the probability rounds to 0 or 1.
    """
    return evaluate(
        "expon.logcdf", lambda *operands: log_complement(_logsf(*operands)), x, loc, scale, weak="always"
    )


def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile: the value that an exponential variable is at most with probability `q`."""
    return evaluate("expon.ppf", _ppf, q, loc, scale, weak="always")
