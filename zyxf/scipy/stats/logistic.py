"""The logistic distribution."""

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.numpy.promotion import promote_for_formula, promote_inexact
from zyxf.scipy import special
from zyxf.typing import ArrayLike

__all__ = ["cdf", "isf", "logpdf", "pdf", "ppf", "sf"]


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, loc, scale = promote_for_formula("logistic.logpdf", x, loc, scale)
    z = (x - loc) / scale
    return -2 * jnp.logaddexp(z / 2, -z / 2) - jnp.log(scale)


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, loc, scale = promote_inexact("logistic.cdf", x, loc, scale)
    z = (x - loc) / scale
    return special.expit(z)


def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, loc, scale = promote_inexact("logistic.sf", x, loc, scale)
    z = (x - loc) / scale
    return special.expit(-z)


def ppf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, loc, scale = promote_for_formula("logistic.ppf", x, loc, scale)
    return loc + scale * special.logit(x)


def isf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, loc, scale = promote_for_formula("logistic.isf", x, loc, scale)
    return loc - scale * special.logit(x)


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    return jnp.exp(logpdf(x, loc, scale))
