"""The uniform distribution from `loc` to `loc + scale`."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.scipy.stats.formulas import evaluate, exp_of, positive
from zyxf.typing import ArrayLike

__all__ = ["cdf", "logpdf", "pdf", "ppf"]


def _logpdf(x: Array, loc: Array, scale: Array) -> Array:
    return jnp.where((x < loc) | (x > loc + scale), -math.inf, -jnp.log(scale))


def _cdf(x: Array, loc: Array, scale: Array) -> Array:
    z = (x - loc) / positive(scale)
    # Unlike `clip`, this has the density's slope at both ends.
    return jnp.where(z < 0, 0, jnp.where(z > 1, 1, z))


def _ppf(q: Array, loc: Array, scale: Array) -> Array:
    return jnp.where((q >= 0) & (q <= 1), loc + scale * q, math.nan)


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-density at `x` of a uniform variable from `loc` to `loc + scale`."""
    return evaluate("uniform.logpdf", _logpdf, x, loc, scale, weak="always")


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x` of a uniform variable from `loc` to `loc + scale`."""
    return evaluate("uniform.pdf", exp_of(_logpdf), x, loc, scale, weak="always")


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability that a uniform variable from `loc` to `loc + scale` is at most `x`."""
    return evaluate("uniform.cdf", _cdf, x, loc, scale, weak="never")


def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile `q` of a uniform variable from `loc` to `loc + scale`: the inverse of `cdf`."""
    return evaluate("uniform.ppf", _ppf, q, loc, scale, weak="always")
