"""The geometric distribution: the number of trials up to and including the first success."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.special.ratios import xlog1py
from zyxf.scipy.stats.formulas import evaluate, exp_of
from zyxf.typing import ArrayLike

__all__ = ["logpmf", "pmf"]


def _logpmf(k: Array, p: Array, loc: Array) -> Array:
    z = k - loc
    return jnp.where(z <= 0, -math.inf, xlog1py(z - 1, -p) + jnp.log(p))


def logpmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The log-probability that trial `k` is the first success, if each succeeds with probability `p`."""
    return evaluate("geom.logpmf", _logpmf, k, p, loc)


def pmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability that trial `k` is the first success, if each succeeds with probability `p`."""
    return evaluate("geom.pmf", exp_of(_logpmf), k, p, loc)
