"""The generalised normal distribution, whose density falls as `exp(-abs(x)**beta)`."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.special.tools import forward_slopes, with_slopes
from zyxf.scipy import special
from zyxf.scipy.stats.formulas import evaluate, exp_of, positive
from zyxf.typing import ArrayLike

__all__ = ["cdf", "logpdf", "pdf"]


def _logpdf(x: Array, beta: Array) -> Array:
    return -math.log(2) - special.gammaln(1 + 1 / positive(beta)) - abs(x) ** beta


def _by_tails(x: Array, beta: Array) -> Array:
    power = abs(x) ** beta
    tail = special.gammaincc(1 / positive(beta), power) / 2
    # The power may underflow well away from 0, where the density is flat.
    flat = 0.5 + x * jnp.exp(_logpdf(jnp.zeros_like(x), beta))
    return jnp.where(power < 1e-20, flat, jnp.where(x < 0, tail, 1 - tail))


@with_slopes(lambda _, x, beta: jnp.exp(_logpdf(x, beta)), forward_slopes(_by_tails, 2)[1])
def _cdf(x: Array, beta: Array) -> Array:
    return _by_tails(x, beta)


def logpdf(x: ArrayLike, beta: ArrayLike) -> Array:
    """The log-density at `x` of a generalised normal variable."""
    return evaluate("gennorm.logpdf", _logpdf, x, beta, weak="always")


def pdf(x: ArrayLike, beta: ArrayLike) -> Array:
    """The density at `x` of a generalised normal variable."""
    return evaluate("gennorm.pdf", exp_of(_logpdf), x, beta, weak="always")


def cdf(x: ArrayLike, beta: ArrayLike) -> Array:
    """The probability that a generalised normal variable is at most `x`."""
    return evaluate("gennorm.cdf", _cdf, x, beta, weak="always")
