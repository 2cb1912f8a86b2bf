"""The regularised incomplete gamma and beta functions.

Each series and continued fraction is summed from its last term, at a depth that follows from the arguments.
A test for convergence would stop too soon for the derivative: at a whole `a` the fraction ends, and its
derivative does not.
"""

import math
from collections.abc import Callable
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.ops import select
from zyxf.graph.scalar_ops import MAX
from zyxf.lax.arithmetic import is_finite
from zyxf.lax.elementwise import ceil, erfc, exp, expm1, log, log1p, sqrt
from zyxf.lax.loops import while_loop
from zyxf.lax.special.gamma import (
    STIRLING_FROM,
    log_gamma,
    log_gamma_1p,
    log_gamma_growth,
    stirling_remainder,
)
from zyxf.lax.special.tools import by_width, polynomial, slope_in_first, strict, with_slopes

# The Taylor coefficients of the first three terms of Temme's uniform expansion (DLMF 8.12).
_TEMME = (
    (-1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835, -139 / 777600, 1 / 25515),
    (-1 / 540, -1 / 288, 1 / 378, -77 / 77760),
    (25 / 6048, -139 / 51840),
)
# The beta fraction converges within this depth while the lesser of `a` and `b` is under 1e10.
_GREATEST_DEPTH = 20_000


def _deviance(a: Array, x: Array) -> tuple[Array, Array]:
    """`d = x / a - 1 - log(x / a)` without cancellation, and `sqrt(2 * d)` with the sign of `x - a`."""
    excess = (x - a) / a
    near = abs(excess) < 0.5
    close = select(near, excess, 0)
    inverse = 1 / (2 + close)
    w = close * inverse
    atanh_tail = polynomial(w * w, [1 / k for k in range(3, by_width(a, 17, 35), 2)])
    ratio = inverse - 2 * w * inverse * inverse * atanh_tail
    far = select(near, 1, excess - log(x / a))
    root = select(near, close * sqrt(2 * ratio), select(excess < 0, -sqrt(2 * far), sqrt(2 * far)))
    return select(near, close * close * ratio, far), root


def log_gamma_weight(a: Array, x: Array) -> Array:
    """`log(x**a * exp(-x) / gamma(a))`, whose terms nearly cancel if `a` is large."""
    large = ops.maximum(a, STIRLING_FROM / 2)
    stirling = 0.5 * log(large / (2 * math.pi)) - large * _deviance(large, x)[0] - stirling_remainder(large)
    return select(a < STIRLING_FROM, a * log(x) - x - log_gamma(a), stirling)


def _depth(size: Array) -> Array:
    digits = by_width(size, 17, 37)
    return ceil(digits**2 / 16 + digits / 2 + sqrt(2 * digits * ops.stop_gradient(size)))


def _from_last_term(depth: Array, count: int, step: Callable[..., tuple[Array, ...]]) -> tuple[Array, ...]:
    """Applies `step(k, *tails)` for k from `depth` down to 1, to `count` tails that start at 0."""
    zeros = (ops.full(depth.shape, 0, depth.dtype),) * count
    if depth.size == 0:
        return zeros

    def body(state: tuple[Array, tuple[Array, ...]]) -> tuple[Array, tuple[Array, ...]]:
        k, tails = state
        # Each element keeps to its own depth, so that its neighbours cannot change its rounding.
        return k - 1, tuple(select(k <= depth, tail, 0) for tail in step(k, *tails))

    deepest = ops.reduce(MAX, depth, range(depth.ndim))
    return while_loop(lambda state: state[0] > 0, body, (deepest, zeros))[1]


def _gamma_tail(a: Array, x: Array, upper: bool) -> Array:
    by_series, by_expansion = x < a + 1, a > by_width(a, 1e3, 1e5)

    def step(k: Array, series: Array, alternating: Array, fraction: Array) -> tuple[Array, ...]:
        return (
            x / (a + k) * (1 + series),
            -x / k * (1 / (a + k) + alternating),
            k * (a - k) / (x - a + (2 * k + 1) + fraction),
        )

    depth = select((a > 0) & ~by_expansion, _depth(a), 0)
    series, alternating, fraction = _from_last_term(depth, 3, step)
    weight = exp(log_gamma_weight(a, x))
    below, above = weight / a * (1 + series), weight / (x - a + 1 + fraction)
    # For a tiny `a` nearly everything is below `x`, and only the logarithm keeps what is left.
    log_below = a * log(x) - log_gamma_1p(a) + log1p(a * alternating)
    if upper:
        result = select(by_series, select(a < 0.5, -expm1(log_below), 1 - below), above)
    else:
        result = select(by_series, select(a < 0.5, exp(log_below), below), 1 - above)

    deviance, root = _deviance(a, x)
    first, second, third = (polynomial(ops.maximum(ops.minimum(root, 1), -1), row) for row in _TEMME)
    correction = exp(-a * deviance) / sqrt(2 * math.pi * a) * (first + (second + third / a) / a)
    sign = 1 if upper else -1
    result = select(by_expansion, 0.5 * erfc(sign * root * sqrt(a / 2)) + sign * correction, result)

    nothing, everything = (x == 0) | (a == math.inf), (a == 0) | (x == math.inf)
    result = select(nothing, int(upper), select(everything, int(not upper), result))
    return select((a >= 0) & (x >= 0) & ~(nothing & everything), result, math.nan)


def _gamma_density(a: Array, x: Array) -> Array:
    inside = (x != 0) & (x != math.inf)
    safe = select(inside, x, 1)
    at_zero = select(a < 1, math.inf, ops.cast(a == 1, a.dtype))
    return select(inside, exp(log_gamma_weight(a, safe) - log(safe)), select(x == 0, at_zero, 0))


def lower_gamma_slope(a: Array, x: Array) -> Array:
    """The derivative of `lower_gamma` with respect to `a`."""
    slope = slope_in_first(lambda a: _gamma_tail(a, x, False), a)
    return select((a > 0) & (x >= 0), slope, math.nan)


@with_slopes(lambda _, a, x: lower_gamma_slope(a, x), lambda _, a, x: _gamma_density(a, x))
def lower_gamma(a: Array, x: Array) -> Array:
    return _gamma_tail(a, x, False)


@with_slopes(lambda _, a, x: -lower_gamma_slope(a, x), lambda _, a, x: -_gamma_density(a, x))
def upper_gamma(a: Array, x: Array) -> Array:
    return _gamma_tail(a, x, True)


def _log_beta_weight(a: Array, b: Array, x: Array) -> Array:
    """`log(x**a * (1 - x)**b / beta(a, b))`."""
    n = a + b
    return log_gamma_weight(a, n * x) + log_gamma_weight(b, n * (1 - x)) - log_gamma_weight(n, n)


def _beta_density(_: Array, a: Array, b: Array, x: Array) -> Array:
    inside = (x != 0) & (x != 1)
    safe = select(inside, x, 0.5)
    near, far = select(x == 0, a, b), select(x == 0, b, a)
    at_end = select(near < 1, math.inf, select(near == 1, far, 0))
    return select(inside, exp(_log_beta_weight(a, b, safe) - log(safe) - log1p(-safe)), at_end)


def _no_slope_in_shape(*_: Array) -> Array:
    raise ValueError("[betainc] Only the derivative with respect to x is supported, not those for a and b.")


@with_slopes(_no_slope_in_shape, _no_slope_in_shape, _beta_density)
def lower_beta(a: Array, b: Array, x: Array) -> Array:
    # The fraction converges quickly below the mean. Above it, the mirror image does.
    mirrored = x > (a + 1) / (a + b + 2)
    p, q, y = select(mirrored, b, a), select(mirrored, a, b), select(mirrored, 1 - x, x)
    # Each product is of x or 1 - x as given, since 1 - y would lose a small x.
    gap = 1 + select(mirrored, b * x - a * (1 - x), a * (1 - x) - b * x)

    def step(k: Array, tail: Array, series: Array) -> tuple[Array, Array]:
        """The fraction's even part, after DiDonato and Morris, whose denominators do not cancel."""
        middle = p + (2 * k - 1)
        shared = (q - k) * y / middle * k
        above = (p + (k - 1)) / middle * ((p + q + (k - 1)) * y) * shared
        below = k + shared + (p + k) / (middle + 2) * (gap + k * (2 - y))
        return above / (below + tail), (k - q) * y / k * (1 / (p + k) + series)

    least = ops.minimum(a, b)
    depth = select((least > 0) & is_finite(least), ops.minimum(_depth(least), _GREATEST_DEPTH), 0)
    tail, series = _from_last_term(depth, 2, step)
    part = exp(_log_beta_weight(a, b, x)) / (p / (p + 1) * gap + tail)
    # For a tiny `p` nearly everything is below `y`, and only the logarithm keeps what is left.
    log_part = p * log(y) + log_gamma_growth(q, p) - log_gamma_1p(p) + log1p(p * series)
    rest = select(p < 0.5, -expm1(log_part), 1 - part)
    at_zero, at_one = (a == 0) | (b == math.inf), (b == 0) | (a == math.inf)
    result = select(at_zero, 1, select(at_one, 0, select(mirrored, rest, part)))
    result = select((x == 0) | (x == 1), x, result)
    return select((least >= 0) & (x >= 0) & (x <= 1) & ~(at_zero & at_one), result, math.nan)


def igamma(a: Any, x: Any) -> Array:
    """The probability that a gamma variable of shape `a` is below `x`."""
    return strict("igamma", lower_gamma, a, x)


def igammac(a: Any, x: Any) -> Array:
    """`1 - igamma(a, x)`, accurate where that is tiny."""
    return strict("igammac", upper_gamma, a, x)


def betainc(a: Any, b: Any, x: Any) -> Array:
    """The probability that a beta variable of shapes `a` and `b` is below `x`."""
    return strict("betainc", lower_beta, a, b, x)
