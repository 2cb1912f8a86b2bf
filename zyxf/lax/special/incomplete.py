"""The regularised incomplete gamma and beta functions, and their logarithms.

Each series and continued fraction is summed from its last term, at a depth that follows from the arguments.
A test for convergence would stop too soon for the derivative: at a whole `a` the fraction ends, and its
derivative does not.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.ops import select
from zyxf.graph.scalar_ops import MAX
from zyxf.lax.arithmetic import is_finite
from zyxf.lax.elementwise import ceil, exp, log, log1p, sqrt
from zyxf.lax.loops import while_loop
from zyxf.lax.special.densities import (
    binomial_gap,
    log_beta_density,
    log_binomial,
    log_gamma_density,
    log_poisson,
)
from zyxf.lax.special.gamma import log_gamma_1p, log_gamma_growth
from zyxf.lax.special.normal import ROOT_TAU, hazard
from zyxf.lax.special.ratios import complement, deviance_over_square, log_complement, log_ratio
from zyxf.lax.special.tools import (
    Function,
    by_width,
    forward_slopes,
    polynomial,
    refined,
    strict,
    with_slopes,
)

# The Taylor coefficients of the first three terms of Temme's uniform expansion (DLMF 8.12).
_TEMME = (
    (-1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835, -139 / 777600, 1 / 25515),
    (-1 / 540, -1 / 288, 1 / 378, -77 / 77760),
    (25 / 6048, -139 / 51840),
)
# The beta fraction converges within this depth while the lesser of `a` and `b` is under 1e10.
_GREATEST_DEPTH = 20_000


class _Nearer(NamedTuple):
    """The tail that a series gives, which is mostly the lesser."""

    logarithm: Array
    is_upper: Array
    is_valid: Array


class Tail(NamedTuple):
    """Functions of a distribution's shapes, and then of the point."""

    probability: Function
    logarithm: Function


def _tail(name: str, nearer: Callable[..., _Nearer], density: Function, count: int, upper: bool) -> Tail:
    def side(same: Function, other: Function) -> Function:
        def function(*arguments: Array) -> Array:
            tail = nearer(*arguments)
            result = select(tail.is_upper == upper, same(tail.logarithm), other(tail.logarithm))
            return select(tail.is_valid, result, math.nan)

        function.__name__ = name
        return function

    def slope(_: Array, *arguments: Array) -> Array:
        return -density(*arguments) if upper else density(*arguments)

    probability, logarithm = side(exp, complement), side(lambda x: x, log_complement)
    *in_shapes, in_point = forward_slopes(logarithm, count)

    def log_slope(result: Array, *arguments: Array) -> Array:
        # At the end of the support the series are not used, and so have no slope.
        return select(result == 0, slope(result, *arguments), in_point(result, *arguments))

    return Tail(
        with_slopes(*forward_slopes(probability, count)[:-1], slope)(probability),
        with_slopes(*in_shapes, log_slope)(logarithm),
    )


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


def _temme(a: Array, excess: Array, side: Array) -> Array:
    """The logarithm of the tail beyond `a * (1 + excess)`, where `side` is the sign of `excess`."""
    root = excess * sqrt(2 * deviance_over_square(excess))
    first, second, third = (polynomial(root, row) for row in _TEMME)
    deviations, correction = root * sqrt(a), (first + (second + third / a) / a) / sqrt(a)
    return log((1 / hazard(side * deviations) + side * correction) / ROOT_TAU) - deviations * deviations / 2


def _nearer_gamma(a: Array, x: Array) -> _Nearer:
    large, excess = a > by_width(a, 1e3, 1e5), (x - a) / a
    by_series, by_expansion = x < a + 1, large & (abs(excess) < 0.5)

    def step(k: Array, series: Array, alternating: Array, fraction: Array) -> tuple[Array, ...]:
        return (
            x / (a + k) * (1 + series),
            -x / k * (1 / (a + k) + alternating),
            k * (a - k) / (x - a + (2 * k + 1) + fraction),
        )

    # Beyond the expansion's range, both converge at least as fast as the powers of a half.
    depth = select((a > 0) & ~by_expansion, _depth(select(large, 0, a)), 0)
    series, alternating, fraction = _from_last_term(depth, 3, step)
    weight = log_poisson(a, x)
    # For a tiny `a` nearly everything is below `x`, and only this form keeps what is left.
    below = select(a < 0.5, a * log(x) - log_gamma_1p(a) + log1p(a * alternating), weight + log1p(series))
    logarithm = select(by_series, below, weight + log_ratio(a, x - a + 1 + fraction))
    is_upper = select(by_expansion, x > a, ~by_series)
    logarithm = select(by_expansion, _temme(a, excess, 2 * ops.cast(is_upper, a.dtype) - 1), logarithm)

    nothing, everything = (x == 0) | (a == math.inf), (a == 0) | (x == math.inf)
    return _Nearer(
        select(nothing | everything, -math.inf, logarithm),
        everything | (is_upper & ~nothing),
        (a >= 0) & (x >= 0) & ~(nothing & everything),
    )


def _gamma_density(a: Array, x: Array) -> Array:
    inside = (x != 0) & (x != math.inf)
    at_zero = select(a < 1, math.inf, ops.cast(a == 1, a.dtype))
    return select(inside, exp(log_gamma_density(a, select(inside, x, 1))), select(x == 0, at_zero, 0))


LOWER_GAMMA = _tail("lower_gamma", _nearer_gamma, _gamma_density, 2, upper=False)
UPPER_GAMMA = _tail("upper_gamma", _nearer_gamma, _gamma_density, 2, upper=True)


def _beta_density(a: Array, b: Array, x: Array) -> Array:
    inside = (x != 0) & (x != 1)
    near, far = select(x == 0, a, b), select(x == 0, b, a)
    at_end = select(near < 1, math.inf, select(near == 1, far, 0))
    return select(inside, exp(log_beta_density(a, b, select(inside, x, 0.5))), at_end)


def _nearer_beta(a: Array, b: Array, x: Array) -> _Nearer:
    # The fraction converges quickly below the mean. Above it, the mirror image does.
    excess = binomial_gap(a, b, x)
    mirrored = excess > 1 - 2 * x
    p, q, y = select(mirrored, b, a), select(mirrored, a, b), select(mirrored, 1 - x, x)
    moving = refined(b * x - a * (1 - x), excess)
    gap = 1 + select(mirrored, moving, -moving)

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
    weight = log_binomial(a, b, x, excess) + log_ratio(q, a + b, -p)
    # For a tiny `p` nearly everything is below `y`, and only this form keeps what is left.
    nearly_all = p * log(y) + log_gamma_growth(q, p) - log_gamma_1p(p) + log1p(p * series)
    logarithm = select(p < 0.5, nearly_all, weight + log(p / (p / (p + 1) * gap + tail)))

    at_zero, at_one, at_end = (a == 0) | (b == math.inf), (b == 0) | (a == math.inf), (x == 0) | (x == 1)
    return _Nearer(
        select(at_zero | at_one | at_end, -math.inf, logarithm),
        select(at_end, x == 1, at_zero | (mirrored & ~at_one)),
        (least >= 0) & (x >= 0) & (x <= 1) & ~(at_zero & at_one),
    )


LOWER_BETA = _tail("lower_beta", _nearer_beta, _beta_density, 3, upper=False)
UPPER_BETA = _tail("upper_beta", _nearer_beta, _beta_density, 3, upper=True)


def igamma(a: Any, x: Any) -> Array:
    """The regularised lower incomplete gamma function: the gamma distribution's CDF, for shape `a`."""
    return strict("igamma", LOWER_GAMMA.probability, a, x)


def igammac(a: Any, x: Any) -> Array:
    """The regularised upper incomplete gamma function, `1 - igamma(a, x)`, accurate where it is tiny."""
    return strict("igammac", UPPER_GAMMA.probability, a, x)


def betainc(a: Any, b: Any, x: Any) -> Array:
    """The regularised incomplete beta function: the beta distribution's CDF, for shapes `a` and `b`."""
    return strict("betainc", LOWER_BETA.probability, a, b, x)
