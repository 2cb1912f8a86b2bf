"""Tails and intervals of the standard normal, relative to its density, which keeps them from underflowing."""

import functools
import math

import numpy as np

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.ops import select
from zyxf.lax.elementwise import erf, erfc, exp, expm1, log, log1p, sign, sqrt
from zyxf.lax.special.tools import by_forward_mode, by_width, polynomial, with_slopes

ROOT_TAU = math.sqrt(2 * math.pi)
# So far beyond a point, the density is 0 beside that at the point, even in float64.
_REACH = 40


@functools.cache
def _convergent(depth: int) -> list[list[float]]:
    """`1 / (1 + 2 * s / (1 + 3 * s / ...))` as a ratio of two polynomials in s."""
    above = below = np.polynomial.Polynomial([1.0])
    for k in range(depth, 1, -1):
        above, below = below, below + above * np.polynomial.Polynomial([0, k])
    return [[float(c) for c in polynomial.coef] for polynomial in (above, below)]


def _far_excess(x: Array) -> Array:
    """`hazard(x) - x` where `_is_far`, by Laplace's continued fraction."""
    inverse = 1 / x
    above, below = (polynomial(inverse * inverse, row) for row in _convergent(by_width(x, 18, 40)))
    return inverse * above / below


def _is_far(x: Array) -> Array:
    return x > by_width(x, 3, 4)


def _near_hazard(x: Array) -> Array:
    scaled = x * math.sqrt(0.5)
    return 2 / ROOT_TAU * exp(-scaled * scaled) / erfc(scaled)


@by_forward_mode
def _hazard_slope(x: Array) -> Array:
    near, excess = hazard(x), _far_excess(x)
    slope = select(_is_far(x), (x + excess) * excess, near * (near - x))
    return select(x == math.inf, 1, select(x == -math.inf, 0, slope))


@with_slopes(lambda _, x: _hazard_slope(x))
def hazard(x: Array) -> Array:
    """The density at `x` over the probability beyond it."""
    return select(_is_far(x), x + _far_excess(x), _near_hazard(x))


def fall(start: Array, step: Array) -> Array:
    """How much lower the density's logarithm is at `start + step` than at `start`."""
    return step * (start + step / 2)


def mode_within(low: Array, high: Array) -> Array:
    return select(low > 0, low, select(high < 0, high, 0))


@by_forward_mode
def log_relative_mass(low: Array, high: Array) -> Array:
    """The logarithm of the probability between two points, over the density at `mode_within` them."""
    ends = (select(abs(x) > _REACH, sign(x), erf(x * math.sqrt(0.5))) for x in (high, low))
    across = ROOT_TAU / 2 * ops.sub(*ends)
    start, width = select(low > 0, low, -high), high - low
    width = select(width > _REACH, _REACH, width)
    drop = ops.minimum(fall(start, width), _REACH**2)
    wide = 1 / hazard(start) - exp(-drop) / hazard(start + width)
    # The two tails of a narrow interval cancel, but a few points of Gauss's quadrature are exact there.
    nodes, weights = (x.tolist() for x in np.polynomial.legendre.leggauss(by_width(low, 4, 8)))
    heights = (exp(-fall(start, width * ((1 + x) / 2))) * (w / 2) for x, w in zip(nodes, weights))
    narrow = width * functools.reduce(ops.add, heights)
    return log(select((low > 0) | (high < 0), select(drop < 0.5, narrow, wide), across))


def _bound_slope(x: Array, low: Array, high: Array, share: Array, is_low: bool) -> Array:
    # Far out `x` has too few digits to give a ratio of densities, which is one of tails times hazards.
    step = select(high - low > _REACH, _REACH, high - low)
    beyond = exp(-fall(low, step)) * hazard(low) / hazard(low + step)
    part = (1 - share) * hazard(low) if is_low else share * beyond * hazard(low + step)
    return part / ((1 - share + share * beyond) * hazard(x))


@with_slopes(functools.partial(_bound_slope, is_low=True), functools.partial(_bound_slope, is_low=False))
def tail_quantile(low: Array, high: Array, share: Array) -> Array:
    """The point below which lies that share of the probability between `low`, which is over 1, and `high`."""
    rate = hazard(low)

    def depth(step: Array, rate_there: Array) -> Array:
        """`-log` of the share of the tail that is left after `step`."""
        return fall(low, step) + log(rate_there / rate)

    width = ops.minimum(high - low, _REACH)
    target = -log1p(share * expm1(-depth(width, hazard(low + width))))
    # Newton's method, from the root for a hazard of slope 1.
    step = 2 * target / rate / (1 + sqrt(1 + 2 * target / rate / rate))
    for _ in range(by_width(low, 2, 4)):
        rate_there = hazard(low + step)
        step = step - (depth(step, rate_there) - target) / rate_there
    return low + step
