"""The normal distribution, with mean `loc` and standard deviation `scale`."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.numpy.promotion import promote_for_formula, promote_inexact
from zyxf.scipy import special
from zyxf.typing import ArrayLike

__all__ = ["cdf", "isf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, loc, scale = promote_for_formula("norm.logpdf", x, loc, scale)
    variance = jnp.square(scale)
    return -0.5 * (jnp.log(2 * math.pi * variance) + jnp.square(x - loc) / variance)


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    return jnp.exp(logpdf(*promote_inexact("norm.pdf", x, loc, scale)))


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, loc, scale = promote_inexact("norm.cdf", x, loc, scale)
    return special.ndtr((x - loc) / scale)


def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """`1 - cdf(x)`, accurate where that is tiny."""
    x, loc, scale = promote_inexact("norm.sf", x, loc, scale)
    return special.ndtr((loc - x) / scale)


def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, loc, scale = promote_inexact("norm.logcdf", x, loc, scale)
    z = (x - loc) / scale
    return special.log_ndtr(z)


def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, loc, scale = promote_inexact("norm.logsf", x, loc, scale)
    z = (x - loc) / scale
    return special.log_ndtr(-z)


def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    q, loc, scale = promote_inexact("norm.ppf", q, loc, scale)
    return loc + scale * special.ndtri(q)


def isf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    q, loc, scale = promote_inexact("norm.isf", q, loc, scale)
    return loc - scale * special.ndtri(q)
