"""The Laplace distribution."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.scipy.stats.formulas import evaluate, exp_of, positive
from zyxf.typing import ArrayLike

__all__ = ["cdf", "logpdf", "pdf"]


def _logpdf(x: Array, loc: Array, scale: Array) -> Array:
    return -abs(x - loc) / positive(scale) - (jnp.log(scale) + math.log(2))


def _cdf(x: Array, loc: Array, scale: Array) -> Array:
    z = (x - loc) / positive(scale)
    tail = jnp.exp(jnp.where(z < 0, z, -z)) / 2
    return jnp.where(z < 0, tail, 1 - tail)


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-density at `x` of a Laplace variable."""
    return evaluate("laplace.logpdf", _logpdf, x, loc, scale)


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x` of a Laplace variable."""
    return evaluate("laplace.pdf", exp_of(_logpdf), x, loc, scale)


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability that a Laplace variable is at most `x`."""
    return evaluate("laplace.cdf", _cdf, x, loc, scale)
