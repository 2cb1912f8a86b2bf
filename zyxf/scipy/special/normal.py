"""The normal distribution function's logarithm, inverse and bivariate relative, accurate in the tails."""

import functools
import math

import numpy as np

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.special.normal import ROOT_TAU, hazard
from zyxf.lax.special.tools import Function, by_width, polynomial, with_slopes
from zyxf.scipy.special.arguments import promoted, strong
from zyxf.scipy.special.elementary import erf, erfinv, ndtr
from zyxf.typing import ArrayLike


def _in_tail(x: Array) -> Array:
    """Whether `ndtr(x)` is about to underflow."""
    return x < by_width(x, -12, -37)


def _tail_series(x: Array, order: int) -> Array:
    """`-x * ndtr(x)` over the density, for a very negative `x`."""
    coefficients = [(-1.0) ** k * math.prod(range(1, 2 * k, 2)) for k in range(order + 1)]
    return polynomial((1 / x) ** 2, [*coefficients, 0])


@functools.cache
def _log_ndtr(order: int) -> Function:
    @with_slopes(lambda _, x: hazard(-x))
    def log_ndtr(x: Array) -> Array:
        lesser = ndtr(-abs(x))
        far = -0.5 * x * x - jnp.log(-x * ROOT_TAU / _tail_series(x, order))
        return jnp.where(_in_tail(x), far, jnp.where(x > 0, jnp.log1p(-lesser), jnp.log(lesser)))

    return log_ndtr


def log_ndtr(x: ArrayLike, series_order: int = 3) -> Array:
    """The logarithm of the standard normal distribution function, accurate far into both tails.

    Where `ndtr` itself underflows, it sums `series_order` terms of an asymptotic series.
    """
    if not isinstance(series_order, int):
        raise TypeError(f"[log_ndtr] series_order must be a Python integer, but got {series_order!r}.")
    if not 0 <= series_order <= 30:
        raise ValueError(f"[log_ndtr] series_order must be from 0 to 30, but got {series_order}.")
    # Later terms are below float32's precision, and their coefficients are beyond its range.
    return strong(promoted("log_ndtr", lambda x: _log_ndtr(min(series_order, by_width(x, 20, 30)))(x), x))


@with_slopes(lambda x, _: ROOT_TAU * jnp.exp(0.5 * x * x))
def _ndtri(p: Array) -> Array:
    lesser = jnp.minimum(p, 1 - p)
    centred = 2 * lesser - 1
    central, target = math.sqrt(2) * erfinv(centred), jnp.log(lesser)
    # `centred` has lost the last digits of a small `p`, which a step along the slope restores.
    central = central + (2 * lesser - (centred + 1)) * (ROOT_TAU / 2) * jnp.exp(0.5 * central * central)
    # In the tails it has lost too many, so Halley's method refines an estimate.
    x = -jnp.sqrt(-2 * target - jnp.log(-4 * math.pi * target))
    for _ in range(by_width(p, 1, 2)):
        slope = hazard(-x)
        error = -0.5 * x * x - target - jnp.log(ROOT_TAU * slope)
        x = x - error / (slope + error * (x + slope) / 2)
    x = jnp.where(lesser < 1e-3, jnp.where(lesser == 0, -math.inf, x), central)
    return jnp.where(p > 0.5, -x, x)


def ndtri(p: ArrayLike) -> Array:
    """The standard normal quantile: the `x` for which `ndtr(x)` is `p`."""
    return strong(promoted("ndtri", _ndtri, p))


def _wedge(h: Array, a: Array) -> Array:
    """Owen's T for `a` from 0 to 1, by Gauss and Legendre's rule over the part that is not negligible."""
    end, total = jnp.minimum(a, by_width(h, 6, 9) / h), jnp.zeros_like(h)
    # The integrand is even, so half of a symmetric rule will do.
    for node, weight in zip(*(x.tolist() for x in np.polynomial.legendre.leggauss(by_width(h, 20, 44)))):
        if node > 0:
            t = node * end
            total = total + weight * jnp.exp(-0.5 * (h * t) ** 2) / (1 + t * t)
    return jnp.where(h == math.inf, 0, jnp.exp(-0.5 * h * h) * end * total / (2 * math.pi))


@with_slopes(
    lambda _, h, a: -jnp.exp(-0.5 * h * h) * erf(a * h * math.sqrt(0.5)) / (2 * ROOT_TAU),
    lambda _, h, a: jnp.exp(-0.5 * (h * h + (a * h) ** 2)) / (2 * math.pi * (1 + a * a)),
)
def _owens_t(h: Array, a: Array) -> Array:
    h, is_wide = abs(h), abs(a) > 1
    far = jnp.where(h == 0, 0, h * abs(a))
    wedge = _wedge(jnp.where(is_wide, far, h), jnp.where(is_wide, 1 / abs(a), abs(a)))
    near_tail, far_tail = ndtr(-h), ndtr(-far)
    return jnp.sign(a) * jnp.where(is_wide, (near_tail + far_tail) / 2 - near_tail * far_tail - wedge, wedge)


def owens_t(h: ArrayLike, a: ArrayLike) -> Array:
    """Owen's T: the probability that two standard normal variables have `x > h` and `0 < y < a * x`."""
    return strong(promoted("owens_t", _owens_t, h, a))
