"""Student's t distribution with `df` degrees of freedom."""

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.numpy.promotion import promote_for_formula
from zyxf.scipy import special
from zyxf.typing import ArrayLike

__all__ = ["logpdf", "pdf"]


def logpdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, df, loc, scale = promote_for_formula("t.logpdf", x, df, loc, scale)
    z = (x - loc) / scale
    return -(df + 1) / 2 * jnp.log1p(z * z / df) - special.betaln(0.5, df / 2) - jnp.log(scale * jnp.sqrt(df))


def pdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    return jnp.exp(logpdf(x, df, loc, scale))
