"""The Cauchy distribution wrapped around a circle, for `0 < c < 1` and angles from 0 to `2 * pi`."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.scipy.stats.formulas import evaluate, exp_of
from zyxf.typing import ArrayLike

__all__ = ["logpdf", "pdf"]


def _logpdf(x: Array, c: Array) -> Array:
    density = jnp.log((1 - c) * (1 + c) / (2 * math.pi * ((1 - c) ** 2 + 4 * c * jnp.sin(x / 2) ** 2)))
    return jnp.where((c > 0) & (c < 1), jnp.where((x < 0) | (x > 2 * math.pi), -math.inf, density), math.nan)


def logpdf(x: ArrayLike, c: ArrayLike) -> Array:
    """The log-density at `x` of a wrapped Cauchy angle."""
    return evaluate("wrapcauchy.logpdf", _logpdf, x, c, weak="always")


def pdf(x: ArrayLike, c: ArrayLike) -> Array:
    """The density at `x` of a wrapped Cauchy angle."""
    return evaluate("wrapcauchy.pdf", exp_of(_logpdf), x, c, weak="always")
