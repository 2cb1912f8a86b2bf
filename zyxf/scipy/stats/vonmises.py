"""Von Mises's distribution of angles about 0, of concentration `kappa`."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.scipy import special
from zyxf.scipy.stats.formulas import evaluate, exp_of
from zyxf.typing import ArrayLike

__all__ = ["logpdf", "pdf"]


def _logpdf(x: Array, kappa: Array) -> Array:
    density = -2 * kappa * jnp.sin(x / 2) ** 2 - jnp.log(2 * math.pi * special.i0e(kappa))
    return jnp.where(kappa < 0, math.nan, density)


def logpdf(x: ArrayLike, kappa: ArrayLike) -> Array:
    """The log-density at `x` of a von Mises angle."""
    return evaluate("vonmises.logpdf", _logpdf, x, kappa, weak="always")


def pdf(x: ArrayLike, kappa: ArrayLike) -> Array:
    """The density at `x` of a von Mises angle."""
    return evaluate("vonmises.pdf", exp_of(_logpdf), x, kappa, weak="always")
