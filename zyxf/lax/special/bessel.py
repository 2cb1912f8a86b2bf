"""The modified Bessel functions of orders 0 and 1, plain and scaled by `exp(-abs(x))`."""

import math
from typing import Any

from zyxf.core.array import Array
from zyxf.core.ops import select
from zyxf.lax.elementwise import exp, rsqrt, sign
from zyxf.lax.special.tools import (
    by_forward_mode,
    by_width,
    partial_derivative,
    polynomial,
    strict,
    with_slopes,
)


def _unscaled(scaled: Array, x: Array) -> Array:
    # The whole exponential would overflow before the result does.
    half = exp(sign(x) * x / 2)
    return select(abs(x) == math.inf, math.inf, scaled * half * half)


def _bessel(order: int, x: Array, is_scaled: bool) -> Array:
    """The power series, whose terms are all positive, up to where the asymptotic series is accurate.

    The derivatives are those of the series too, since the recurrences between orders cancel.
    """
    # Unlike `abs`, this has no slope at 0.
    size = sign(x) * x
    switch, terms, asymptotic_terms = by_width(size, (8, 16, 12), (20, 38, 27))
    powers = [(switch / 2) ** (2 * k) / (math.factorial(k) * math.factorial(k + order)) for k in range(terms)]
    near = polynomial((x / switch) ** 2, powers)
    inverse_powers = [1 / math.sqrt(2 * math.pi)]
    for k in range(1, asymptotic_terms):
        inverse_powers.append(inverse_powers[-1] * ((2 * k - 1) ** 2 - 4 * order) / (8 * k))
    far = polynomial(1 / size, inverse_powers) * rsqrt(size)
    near, far = (near * exp(-size), far) if is_scaled else (near, _unscaled(far, x))
    return select(size < switch, near * x / 2, sign(x) * far) if order else select(size < switch, near, far)


@by_forward_mode
def scaled_i0(x: Array) -> Array:
    return _bessel(0, x, is_scaled=True)


@by_forward_mode
def scaled_i1(x: Array) -> Array:
    return _bessel(1, x, is_scaled=True)


@with_slopes(lambda _, x: plain_i1(x))
def plain_i0(x: Array) -> Array:
    return _bessel(0, x, is_scaled=False)


@with_slopes(lambda _, x: _unscaled(partial_derivative(scaled_i1, 0, 1)(x) + sign(x) * scaled_i1(x), x))
def plain_i1(x: Array) -> Array:
    return _bessel(1, x, is_scaled=False)


def bessel_i0e(x: Any) -> Array:
    """`exp(-abs(x))` times the modified Bessel function of order 0."""
    return strict("bessel_i0e", scaled_i0, x)


def bessel_i1e(x: Any) -> Array:
    """`exp(-abs(x))` times the modified Bessel function of order 1."""
    return strict("bessel_i1e", scaled_i1, x)
