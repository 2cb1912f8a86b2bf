"""The logarithm of the gamma function, its derivatives, and the Hurwitz zeta function that gives them."""

import functools
import math
from typing import Any

import numpy as np

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.ops import select
from zyxf.lax.elementwise import ceil, exp, floor, log, log1p, sin, tan
from zyxf.lax.special.tools import (
    bernoulli,
    by_width,
    partial_derivative,
    polynomial,
    reciprocal,
    strict,
    with_slopes,
)

# From here on, Stirling's series reaches float64's precision.
STIRLING_FROM = 7.5


def _nearest(x: Array) -> Array:
    below = floor(x)
    return select(x - below < 0.5, below, below + 1)


def _euler_maclaurin(s: Any, q: Any, terms: int, corrections: int, unit: Any = None) -> Any:
    """The sum of `((q + k) / unit)**-s` over all k: some terms, and an integral for the rest."""

    def in_units(x: Any) -> Any:
        return x if unit is None else x / unit

    start = q + terms
    # The first term of the rest may underflow where their sum does not.
    area = in_units(start) ** (1 - s) * (1 if unit is None else unit)
    first = area / start
    total, derivative = area / (s - 1) + first / 2, first * s / start
    for k in range(2, 2 * corrections + 1, 2):
        total = total + derivative * float(bernoulli(k) / math.factorial(k))
        derivative = derivative * ((s + (k - 1)) / start) * ((s + k) / start)
    for k in reversed(range(terms)):
        total = total + in_units(q + k) ** -s
    return total


@functools.cache
def _digamma_about_two(terms: int) -> list[float]:
    """The Taylor coefficients. The nearest pole is at 0, so each is about half of the one before."""
    return [1 - np.euler_gamma, *((-1) ** k * _euler_maclaurin(k, 2.0, 20, 8) for k in range(2, terms + 1))]


def _log_gamma_about_two(t: Array) -> Array:
    slopes = _digamma_about_two(by_width(t, 12, 27))
    return t * polynomial(t, [slope / k for k, slope in enumerate(slopes, 1)])


def log_gamma_1p(t: Array) -> Array:
    """`lgamma(1 + t)` for `abs(t) <= 0.5`, accurate near 0."""
    return _log_gamma_about_two(t) - log1p(t)


def stirling_remainder(x: Array) -> Array:
    """`lgamma(x) - ((x - 0.5) * log(x) - x + log(2 * pi) / 2)`, from `STIRLING_FROM` on."""
    orders, inverse = range(2, by_width(x, 8, 22), 2), 1 / x
    return inverse * polynomial(inverse * inverse, [float(bernoulli(k) / (k * (k - 1))) for k in orders])


def psi_remainder(x: Array) -> Array:
    """`log(x) - psi(x)`, from `STIRLING_FROM` on."""
    orders, inverse = range(2, by_width(x, 10, 24), 2), 1 / x
    return inverse * (
        0.5 + inverse * polynomial(inverse * inverse, [float(bernoulli(k) / k) for k in orders])
    )


def _power_gaps(x: Array, t: Array, count: int) -> list[Array]:
    """`(x + t)**-k - x**-k` for k from 1 to `count`, without cancellation."""
    before, after = reciprocal(x), reciprocal(x + t)
    power, gaps = before, [-t * after * before]
    for _ in range(1, count):
        gaps.append(gaps[-1] * after + gaps[0] * power)
        power = power * before
    return gaps


def _growth_shift(x: Array) -> int:
    """How many steps of the recurrence come before Stirling's series, in a difference of two values."""
    return by_width(x, 4, math.ceil(STIRLING_FROM))


def log_gamma_growth(x: Array, t: Any) -> Array:
    """`lgamma(x + t) - lgamma(x)` for a positive `x`, accurate however small `t` is."""
    excess = t / x
    for k in range(1, _growth_shift(x)):
        excess = excess + t * reciprocal(x + k) * (1 + excess)
    x = x + _growth_shift(x)
    total, gaps = (x - 0.5) * log1p(t / x) + t * (log(x + t) - 1), _power_gaps(x, t, by_width(x, 7, 19))
    for k in range(2, len(gaps) + 2, 2):
        total = total + gaps[k - 2] * float(bernoulli(k) / (k * (k - 1)))
    return total - log1p(excess)


def _psi_growth(x: Array, t: Array) -> Array:
    shift = _growth_shift(x)
    gaps = _power_gaps(x + shift, t, by_width(x, 8, 20))
    total = log1p(t * reciprocal(x + shift)) - gaps[0] / 2
    for k in range(2, len(gaps) + 1, 2):
        total = total - gaps[k - 1] * float(bernoulli(k) / k)
    for k in reversed(range(1, shift)):
        total = total + t * reciprocal(x + k + t) * reciprocal(x + k)
    return total + t / (x + t) / x


@with_slopes(
    lambda _, x, t: partial_derivative(_psi_growth, 0, 2)(x, t),
    lambda _, x, t: _positive_hurwitz(ops.full((), 2, x.dtype), x + t),
)
def psi_growth(x: Array, t: Array) -> Array:
    """`psi(x + t) - psi(x)` for a positive `x`, accurate however small `t` is."""
    return _psi_growth(x, t)


@with_slopes(lambda _, x: psi(x))
def log_gamma(x: Array) -> Array:
    size = abs(x)
    whole = _nearest(size)
    t = select(whole == 0, x, size - whole)
    # The recurrence leads from 2 + t, where the series keeps its relative accuracy at both roots.
    product = select(whole == 0, abs(t + t * t), select(whole == 1, size, 1))
    for k in range(2, math.floor(STIRLING_FROM)):
        product = select(whole > k, product * (k + t), product)
    logarithm = log(select(size < STIRLING_FROM, product, size))
    small = _log_gamma_about_two(t) + select(whole < 2, -logarithm, logarithm)
    large = (size - 0.5) * (logarithm - 1) + (math.log(2 * math.pi) - 1) / 2 + stirling_remainder(size)
    positive = select(size < STIRLING_FROM, small, large)
    reflected = -log(abs(sin(math.pi * t)) * (size * (1 / math.pi))) - positive
    # At a pole far out, `positive` overflows too.
    return select(
        size == math.inf, math.inf, select(x <= -0.5, select(t == 0, math.inf, reflected), positive)
    )


@with_slopes(lambda _, x: hurwitz(ops.full(x.shape, 2, x.dtype), x))
def psi(x: Array) -> Array:
    size = abs(x)
    whole = _nearest(size)
    t = size - whole
    small = polynomial(t, _digamma_about_two(by_width(x, 14, 29)))
    small = small - select(whole < 2, 1 / (1 + t), 0)
    for k in range(2, math.floor(STIRLING_FROM)):
        small = small + select(whole > k, 1 / (k + t), 0)
    # This lacks the pole at 0, which the reflection would only cancel, and which may overflow.
    regular = select(size < STIRLING_FROM, small, log(size) - psi_remainder(size))
    reflected = regular + select(whole == 0, 0, 1 / size) + math.pi / tan(math.pi * t)
    return select(x <= 0, select(t == 0, math.nan, reflected), regular - select(whole == 0, 1 / size, 0))


def _positive_hurwitz(s: Array, q: Array, unit: Array | None = None) -> Array:
    terms, corrections = by_width(s, (5, 5), (10, 11))
    return _euler_maclaurin(s, q, terms, corrections, unit)


def _hurwitz(s: Array, q: Array, unit: Array | None = None) -> Array:
    # The negative terms are the difference of two sums of positive ones.
    mirrored = _positive_hurwitz(s, ceil(q) - q, unit) - _positive_hurwitz(s, 1 - q, unit)
    mirrored = select(s == floor(s), select(s == 2 * floor(s / 2), mirrored, -mirrored), math.nan)
    total = _positive_hurwitz(s, select(q < 0, q - floor(q), q), unit) + select(q < 0, mirrored, 0)
    total = select((s == 1) | ((q <= 0) & (q == floor(q))), math.inf, select(q == math.inf, 0, total))
    return select(s >= 1, total, math.nan)


@with_slopes(
    lambda _, s, q: select((q > 0) & (s > 1), partial_derivative(_positive_hurwitz, 0, 2)(s, q), math.nan),
    lambda _, s, q: -s * hurwitz(s + 1, q),
)
def hurwitz(s: Array, q: Array) -> Array:
    return _hurwitz(s, q)


def _no_slope_in_order(*_: Array) -> Array:
    raise ValueError("[polygamma] The order is a whole number, so there is no derivative with respect to it.")


@with_slopes(_no_slope_in_order, lambda _, m, x: psi_derivative(m + 1, x))
def psi_derivative(m: Array, x: Array) -> Array:
    # A large factorial goes within the powers, as it overflows where their sum underflows.
    log_factorial, large = log_gamma(m + 1), m > 6
    factorial = select(large, 1, _nearest(exp(log_factorial)))
    powers = _hurwitz(m + 1, x, select(large, exp(log_factorial / (m + 1)), 1))
    higher = select(m == 2 * floor(m / 2), -factorial, factorial) * powers
    return select(m == 0, psi(x), select((m > 0) & (m == floor(m)), higher, math.nan))


def lgamma(x: Any) -> Array:
    """The logarithm of the magnitude of the gamma function, elementwise."""
    return strict("lgamma", log_gamma, x)


def digamma(x: Any) -> Array:
    """The digamma function, which is the derivative of `lgamma`. It is NaN at the poles."""
    return strict("digamma", psi, x)


def polygamma(m: Any, x: Any) -> Array:
    """The `m`th derivative of `digamma`. `m` is a whole number of `x`'s dtype."""
    return strict("polygamma", psi_derivative, m, x)


def zeta(x: Any, q: Any) -> Array:
    """The Hurwitz zeta function: the sum of `(q + k)**-x` over k from 0."""
    return strict("zeta", hurwitz, x, q)
