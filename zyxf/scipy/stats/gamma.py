"""The gamma distribution of shape `a`."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.special.densities import log_gamma_density
from zyxf.lax.special.incomplete import LOWER_GAMMA, UPPER_GAMMA
from zyxf.lax.special.tools import Function
from zyxf.scipy.stats.formulas import evaluate, exp_of
from zyxf.typing import ArrayLike

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


def log_density(x: Array, a: Array, loc: Array, scale: Array) -> Array:
    z = (x - loc) / scale
    return jnp.where(z < 0, -math.inf, log_gamma_density(a, jnp.where(z < 0, 1, z)) - jnp.log(scale))


def located(tail: Function, upper: bool) -> Function:
    def formula(x: Array, a: Array, loc: Array, scale: Array) -> Array:
        z = (x - loc) / scale
        # As in JAX, only the upper tail has a slope at 0.
        return tail(*jnp.broadcast_arrays(a, jnp.where(z < 0 if upper else z <= 0, 0, z)))

    return formula


def logpdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-density at `x` of a gamma variable of shape `a`."""
    return evaluate("gamma.logpdf", log_density, x, a, loc, scale)


def pdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x` of a gamma variable of shape `a`."""
    return evaluate("gamma.pdf", exp_of(log_density), x, a, loc, scale)


def cdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability that a gamma variable of shape `a` is at most `x`."""
    return evaluate("gamma.cdf", located(LOWER_GAMMA.probability, False), x, a, loc, scale)


def sf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability that a gamma variable of shape `a` exceeds `x`.

    It is accurate even where `1 - cdf(x)` would round to 0.
    """
    return evaluate("gamma.sf", located(UPPER_GAMMA.probability, True), x, a, loc, scale, weak="always")


def logcdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-probability that a gamma variable of shape `a` is at most `x`.

    It is accurate even where the probability rounds to 0 or 1.
    """
    return evaluate("gamma.logcdf", located(LOWER_GAMMA.logarithm, False), x, a, loc, scale)


def logsf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-probability that a gamma variable of shape `a` exceeds `x`.

    It is accurate even where the probability rounds to 0 or 1.
    """
    return evaluate("gamma.logsf", located(UPPER_GAMMA.logarithm, True), x, a, loc, scale, weak="always")
