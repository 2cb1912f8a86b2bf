"""The Laplace distribution."""

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.numpy.promotion import promote_for_formula
from zyxf.typing import ArrayLike

__all__ = ["cdf", "logpdf", "pdf"]


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, loc, scale = promote_for_formula("laplace.logpdf", x, loc, scale)
    z = (x - loc) / scale
    return -abs(z) - jnp.log(2 * scale)


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, loc, scale = promote_for_formula("laplace.cdf", x, loc, scale)
    z = (x - loc) / scale
    tail = jnp.exp(jnp.where(z < 0, z, -z)) / 2
    return jnp.where(z < 0, tail, 1 - tail)


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    return jnp.exp(logpdf(x, loc, scale))
