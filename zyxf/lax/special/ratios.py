"""Logarithms of ratios and of complements, and products with logarithms, that do not overflow or cancel."""

import math

import numpy as np

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.ops import select
from zyxf.graph import dtypes
from zyxf.lax.complex_numbers import complex
from zyxf.lax.elementwise import exp, expm1, log, log1p
from zyxf.lax.special.tools import by_width, polynomial, reciprocal, refined, with_slopes


def quotient(x: Array, y: Array) -> Array:
    """`x / y`, but 0 for 0 / 0: where `x` is 0, `x * log(y)` is constant in `y`."""
    return x / select((x == 0) & (y == 0), 1, y)


def moderate_quotient(x: Array | float, y: Array) -> Array:
    """`x / y` for a real `x` and a `y` whose square is in range, so that a complex one needs no scaling."""
    if not dtypes.is_complex(y.dtype):
        return x * reciprocal(y)
    ratio = x * reciprocal(y.real * y.real + y.imag * y.imag)
    return complex(ratio * y.real, -ratio * y.imag)


@with_slopes(lambda _, x, y: log(y), lambda _, x, y: quotient(x, y))
def xlogy(x: Array, y: Array) -> Array:
    return select((x == 0) & (y == y), 0, x * log(y))


@with_slopes(lambda _, x, y: log1p(y), lambda _, x, y: quotient(x, 1 + y))
def xlog1py(x: Array, y: Array) -> Array:
    return select((x == 0) & (y == y), 0, x * log1p(y))


def _log_far_ratio(x: Array, y: Array) -> Array:
    # The difference of the logarithms has fewer digits, and so is kept for a ratio that is out of range.
    ratio, limits = x / y, np.finfo(x.dtype)
    fits = (abs(ratio) >= float(limits.tiny)) & (abs(ratio) < math.inf)
    return log(select(fits, ratio, x)) - select(fits, 0, log(y))


@with_slopes(lambda _, x, y, gap: 1 / x, lambda _, x, y, gap: -1 / y)
def _log_ratio(x: Array, y: Array, gap: Array) -> Array:
    return select(abs(gap) < abs(y) / 2, log1p(gap / y), _log_far_ratio(x, y))


def log_ratio(x: Array, y: Array, gap: Array | None = None) -> Array:
    """`log(x / y)`. `gap` is `x - y`, if that is known better than `x` and `y` are."""
    return _log_ratio(x, y, ops.stop_gradient(x - y if gap is None else gap))


def deviance_over_square(t: Array) -> Array:
    """`(t - log1p(t)) / t**2` for `abs(t) <= 0.5`, by the series of `atanh`."""
    inverse = 1 / (2 + t)
    w = t * inverse
    atanh_tail = polynomial(w * w, [1 / k for k in range(3, by_width(t, 17, 35), 2)])
    return inverse - 2 * w * inverse * inverse * atanh_tail


def deviance(k: Array, mean: Array, gap: Array) -> Array:
    """`k * log(k / mean) + gap`, where `gap` is `mean - k`. Its callers give its derivatives."""
    divisor = select(k == 0, 1, k)
    t, far = gap / divisor, gap - select(k == 0, 0, k * _log_far_ratio(mean, divisor))
    return select((abs(t) < 0.5) & (k != 0), gap * t * deviance_over_square(t), far)


def _halves(x: Array) -> tuple[Array, Array]:
    """Two terms of `x`, each with half of its bits, so that products of them are exact."""
    dropped = by_width(x, 12, 27)
    high = ops.bitcast(ops.bitcast(x, dtypes.unsigned(x.dtype)) >> dropped << dropped, x.dtype)
    return high, x - high


def product_minus(x: Array, y: Array, z: Array) -> Array:
    """`x * y - z` without the rounding of the product, and with no derivative."""
    x, y, z = map(ops.stop_gradient, (x, y, z))
    (x_high, x_low), (y_high, y_low) = _halves(x), _halves(y)
    exact = x_high * y_high - z + x_high * y_low + x_low * y_high + x_low * y_low
    return select(exact == exact, exact, x * y - z)


def complement(log_p: Array) -> Array:
    """`1 - exp(log_p)`."""
    return refined(1 - exp(log_p), -expm1(log_p))


@with_slopes(lambda _, log_p: -exp(log_p) / abs(expm1(log_p)))
def log_complement(log_p: Array) -> Array:
    """`log(1 - exp(log_p))`."""
    return select(log_p > -math.log(2), log(-expm1(log_p)), log1p(-exp(log_p)))


def _log1p_square_slope(_: Array, x: Array) -> Array:
    # The slope is the same at 1 / x.
    large = abs(x) > 1
    x = select(large, 1 / select(large, x, 1), x)
    return 2 * x / (1 + x * x)


@with_slopes(_log1p_square_slope)
def log1p_square(x: Array) -> Array:
    """`log(1 + x**2)`."""
    if dtypes.is_complex(x.dtype):
        return log1p(x * x)
    large = abs(x) > 1e15
    logarithm = log1p(select(large, abs(x), x * x))
    return select(large, 2 * logarithm, logarithm)
