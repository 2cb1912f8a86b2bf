"""The exponential integrals (DLMF 6.6, 6.12 and 8.19)."""

import math

import numpy as np

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.special.tools import by_width, polynomial, with_slopes
from zyxf.scipy.special.arguments import promoted, strong
from zyxf.typing import ArrayLike

# Where Ei is 0, as a float32 and what that leaves.
_ROOT, _ROOT_REST = 0.3725074231624603, -1.2381093692686445e-08


def _counting(like: Array, first: int, count: int, step: int = 1) -> Array:
    return first + step * lax.iota(like.dtype, count)


def _expn_series(n: Array, x: Array) -> Array:
    """For `x` up to 1. The term whose denominator would be 0 has the logarithm instead."""
    log_x = jnp.log(x)

    def add(state: tuple[Array, ...], k: Array) -> tuple[tuple[Array, ...], None]:
        total, power, digamma = state
        total = total + power * jnp.where(k == n - 1, digamma - log_x, 1 / (n - 1 - k))
        return (total, -power * x / (k + 1), digamma + 1 / (k + 1)), None

    first = jnp.zeros_like(x), jnp.ones_like(x), jnp.asarray(-np.euler_gamma, x.dtype)
    return lax.scan(add, first, _counting(x, 0, by_width(x, 13, 21)))[0][0]


def _expn_fraction(n: Array, x: Array) -> Array:
    """For `x` from 1, summed from its last term."""
    depth = by_width(x, 30, 120)

    def deepen(tail: Array, k: Array) -> tuple[Array, None]:
        return k * (n + k - 1) / (x + n + 2 * k - tail), None

    return jnp.exp(-x) / (x + n - lax.scan(deepen, jnp.zeros_like(x), _counting(n, depth, depth, -1))[0])


def _no_slope_in_order(*_: Array) -> Array:
    raise NotImplementedError("[expn] The order n is a whole number, so there is no derivative in it.")


def _expn_slope(_: Array, n: Array, x: Array) -> Array:
    lowest = jnp.where(n == 0, x, 1)
    return -_expn(jnp.where(n == 0, 0, n - 1), x) * jnp.where(n == 0, 1 + 1 / lowest, 1)


@with_slopes(_no_slope_in_order, _expn_slope)
def _expn(n: Array, x: Array) -> Array:
    result = jnp.where(x > 1, _expn_fraction(n, x), _expn_series(n, x))
    result = jnp.where(n == 0, jnp.exp(-x) / x, result)
    result = jnp.where(x == 0, jnp.where(n > 1, 1 / (n - 1), math.inf), result)
    return jnp.where((x >= 0) & (n >= 0) & (n == jnp.floor(n)), result, math.nan)


def _expi_series(x: Array) -> Array:
    """The series less its value at the root. Every term then has the sign of the result."""
    root, gap = _ROOT + _ROOT_REST, x - _ROOT - _ROOT_REST
    # The series over `gap`, by synthetic division, in a unit that keeps its coefficients in range.
    unit, carried, terms = 16, 0.0, []
    for k in range(by_width(x, 55, 115), 0, -1):
        carried = carried * root + 1 / (k * math.factorial(k))
        terms.append(carried * unit ** (k - 1))
    total = polynomial(x * (1 / unit), terms[::-1])
    return jnp.where(x > root / 2, jnp.log1p(gap / root), jnp.log(x) - math.log(root)) + gap * total


@with_slopes(lambda _, x: jnp.exp(x / 2) / x * jnp.exp(x / 2))
def _expi(x: Array) -> Array:
    far = by_width(x, 20, 40)
    total = polynomial(1 / x, [float(math.factorial(k)) for k in range(far + 1)])
    # The whole exponential would overflow before the result does.
    half = jnp.exp(x / 2)
    large = jnp.where(x == math.inf, x, half * (total / x) * half)
    return jnp.where(x < 0, -_expn(jnp.ones_like(x), -x), jnp.where(x > far, large, _expi_series(x)))


def expn(n: ArrayLike, x: ArrayLike) -> Array:
    """The integral of `exp(-x * t) / t**n` over `t` from 1 to infinity, for a whole `n` and `x >= 0`."""
    return strong(promoted("expn", _expn, n, x))


def exp1(x: ArrayLike) -> Array:
    """The exponential integral E1, which is `expn(1, x)`."""
    return strong(promoted("exp1", lambda x: _expn(jnp.ones_like(x), x), x))


def expi(x: ArrayLike) -> Array:
    """The exponential integral Ei: the principal value of the integral of `exp(t) / t` up to `x`."""
    return strong(promoted("expi", _expi, x))


def _wave_series(x: Array, first: int) -> Array:
    """The integral from 0 of the terms of `sin(t) / t` or `cos(t) / t`, from that of `t**first`."""
    terms = [(-1) ** (n // 2) / (n * math.factorial(n)) for n in range(first, by_width(x, 16, 26), 2)]
    return x**first * polynomial(x * x, terms)


def _wave_tails(x: Array) -> tuple[Array, Array]:
    """The integrals of `sin(t) / t` and `cos(t) / t` from `abs(x)` to infinity, from 2 on."""
    from scipy.special import roots_laguerre  # Slow to import, but NumPy's weights lose three digits.

    size, least = abs(x), float(np.finfo(x.dtype).eps) / 16
    inverse = 1 / size
    # The two amplitudes are Laplace transforms (DLMF 6.7.13 and 6.7.14), by Gauss and Laguerre's rule.
    f = g = jnp.zeros_like(x)
    for node, weight in zip(*(part[::-1].tolist() for part in roots_laguerre(by_width(x, 28, 100)))):
        if weight > least:
            share = 1 / (1 + node**2 * (inverse * inverse))
            f, g = f + weight * share, g + weight * node * share
    angle = jnp.where(size == math.inf, 0, size)
    f, g, sine, cosine = f * inverse, g * inverse * inverse, jnp.sin(angle), jnp.cos(angle)
    return f * cosine + g * sine, g * cosine - f * sine


def _si_slope(_: Array, x: Array) -> Array:
    # `sinc` would round a large angle.
    is_small = abs(x) < 1
    return jnp.where(is_small, jnp.sinc(x / math.pi), jnp.sin(x) / jnp.where(is_small, 1, x))


@with_slopes(_si_slope)
def _si(x: Array) -> Array:
    return jnp.where(abs(x) < 2, _wave_series(x, 1), jnp.sign(x) * (math.pi / 2 - _wave_tails(x)[0]))


@with_slopes(lambda _, x: jnp.cos(x) / x)
def _ci(x: Array) -> Array:
    near = jnp.log(abs(x)) + np.euler_gamma + _wave_series(x, 2)
    return jnp.where(x == -math.inf, math.nan, jnp.where(abs(x) < 2, near, -_wave_tails(x)[1]))


def sici(x: ArrayLike) -> tuple[Array, Array]:
    """The integral of `sin(t) / t` from 0 to `x`, and that of `cos(t) / t` from infinity to `abs(x)`."""
    return strong(promoted("sici", _si, x)), strong(promoted("sici", _ci, x))
