"""Kummer's and Gauss's hypergeometric functions (DLMF 13 and 15).

The series at 0 is summed only as far out as it converges quickly and does not cancel. From there, Taylor
steps follow the differential equation, which has no special cases at whole parameters. A polynomial comes
from a recurrence instead, since the equation's other solution would swamp it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.graph.dtypes import FLOAT64
from zyxf.lax.special.gamma import log_gamma
from zyxf.lax.special.tools import by_width, forward_slopes, with_slopes
from zyxf.runtime.discovery import default_device
from zyxf.runtime.driver.device import DriverDevice
from zyxf.scipy.special.arguments import promoted, strong
from zyxf.scipy.special.gamma_family import gamma_sign, is_pole, rising_factorial
from zyxf.settings import enable_x64
from zyxf.typing import ArrayLike

# A loop that is not done after so many steps gives NaN.
_MOST_STEPS = 20_000
State = tuple[Array, ...]


class _Equation(NamedTuple):
    """`x * (1 - x) * y'' + (c - (a + b + 1) * x) * y' = a * b * y`, or without `b`, its confluent limit."""

    a: Array
    b: Array | None
    c: Array

    def rise(self, n: Array | int) -> Array:
        return self.a + n if self.b is None else (self.a + n) * (self.b + n)

    def series(self, x: Array) -> tuple[Array, Array]:
        """`y` and `x * y'`."""

        def is_open(state: State) -> Array:
            n, _, total, _, bound = state
            return jnp.isfinite(total) & ((bound > jnp.finfo(x.dtype).eps / 64 * abs(total)) | (n < -self.c))

        def add(state: State) -> State:
            n, term, total, slope, bound = state
            factor = x / ((self.c + n) * (n + 1))
            term = term * self.rise(n) * factor
            # The terms' slopes in a parameter go on where the terms themselves end.
            bound = bound * jnp.maximum(abs(self.rise(n)), 1) * abs(factor)
            return n + 1, term, total + term, slope + (n + 1) * term, bound

        ones = jnp.ones_like(x)
        first = jnp.zeros((), x.dtype), ones, ones, jnp.zeros_like(x), ones
        last = lax.while_loop(lambda state: is_open(state).any() & (state[0] < _MOST_STEPS), add, first)
        return jnp.where(is_open(last), math.nan, last[2]), last[3]

    def solve(self, start: Array, end: Array, end_gap: Array, damping: Array | int = 0) -> Array:
        """`exp(-damping * end) * y(end)`. `end_gap` is `1 - end`, or 1 in the confluent limit."""
        bend, drag = (0, 1) if self.b is None else (1, self.a + self.b + 1)

        def remaining(x: Array, gap: Array) -> Array:
            return jnp.where(gap < 0.5, gap - end_gap, end - x)

        def advance(state: State) -> State:
            # `flux` is the slope times the equation's leading coefficient, and so stays in range.
            count, x, gap, y, flux, is_open = state
            lead, left = x * gap, remaining(x, gap)
            rate = abs(self.c) + abs(drag) * x + jnp.sqrt(abs(self.rise(0)) * lead)
            room = jnp.minimum((jnp.minimum(x, gap) if bend else x) / 3, 2 * lead / rate)
            # A step that `x` can hold exactly, where the distance from 0 is what matters.
            room = lax.stop_gradient(jnp.where(gap < 0.5, gap - (gap - room), (x + room) - x))
            step = jnp.minimum(room, left)
            ratio = step / lead

            def add(sums: State, n: Array) -> tuple[State, None]:
                before, term, total, slope = sums
                pull = ((gap - bend * x) * n + self.c - drag * x) * (n + 1)
                after = ratio * (self.rise(n) * step * before - pull * term) / ((n + 1) * (n + 2))
                return (term, after, total + after, slope + (n + 2) * after), None

            first = y, flux * ratio, y + flux * ratio, flux * ratio
            _, _, total, slope = lax.scan(add, first, lax.iota(x.dtype, by_width(x, 20, 40)))[0]
            x, gap, decay = x + step, gap - bend * step, jnp.exp(-damping * step)
            moved = x, gap, total * decay, slope * (x * gap / step) * decay
            kept = (jnp.where(is_open, new, old) for new, old in zip(moved, state[1:]))
            return count + 1, *kept, is_open & (room < left) & jnp.isfinite(total)

        start = lax.stop_gradient(jnp.where(start < end, start, end))
        gap, decay, (y, slope) = 1 - bend * start, jnp.exp(-damping * start), self.series(start)
        first = jnp.int32(0), start, gap, y * decay, slope * gap * decay, (start < end) & jnp.isfinite(y)
        last = lax.while_loop(lambda state: state[-1].any() & (state[0] < _MOST_STEPS), advance, first)
        return jnp.where(last[-1], math.nan, last[3])

    def polynomial(self, x: Array) -> Array:
        """For a whole `a <= 0`, by the relation between neighbouring values of it."""
        degree = jnp.where(-self.a <= _MOST_STEPS, -self.a, 0)

        def lower(state: State) -> State:
            k, y, change = state
            pull = x * y if self.b is None else x * self.b * y
            change = (k * change * (1 if self.b is None else 1 - x) - pull) / (self.c + k)
            return k + 1, jnp.where(k < degree, y + change, y), change

        first = jnp.zeros((), x.dtype), jnp.ones_like(x), jnp.zeros_like(x)
        y = lax.while_loop(lambda state: (state[0] < degree).any(), lower, first)[1]
        return jnp.where(degree == -self.a, y, math.nan)


def _reach(c: Array) -> Array:
    """How far the series goes, times the size of its other parameters.

    For a negative `c` the other solution outgrows this one until both oscillate, so steps start there.
    """
    return jnp.where(c < 0, 2 + (1 - c) ** 2 / 2, 2 * jnp.maximum(c, 1))


def _kummer_far(a: Array, b: Array, x: Array, exponent: Array) -> Array:
    def add(total: Array, n: Array) -> tuple[Array, None]:
        return 1 + total * (1 - a + n) * (b - a + n) / ((n + 1) * x), None

    total, _ = lax.scan(add, jnp.ones_like(x), lax.iota(x.dtype, by_width(x, 12, 30)), reverse=True)
    size = exponent + log_gamma(b) - log_gamma(a) + (a - b) * jnp.log(x)
    return gamma_sign(a) * gamma_sign(b) * jnp.exp(jnp.where(exponent == math.inf, exponent, size)) * total


def _kummer(a: Array, b: Array, x: Array) -> Array:
    is_negative, size = x < 0, abs(x)
    a = jnp.where(is_negative, b - a, a)
    is_far = size > 80 + 2 * (abs(1 - a) + 1) * (abs(b - a) + 1)
    start = jnp.minimum(jnp.where(a < 0, 1, 20) * _reach(b) / (abs(a) + 1), jnp.maximum(40, -2 * b))
    end, damping = jnp.where(is_far, 0, size), is_negative.astype(x.dtype)
    near = _Equation(a, None, b).solve(start, end, jnp.ones_like(x), damping)
    return jnp.where(is_far, _kummer_far(a, b, size, jnp.maximum(x, 0)), near)


def _hyp1f1_slope(_: Array, a: Array, b: Array, x: Array) -> Array:
    return jnp.where(a == 0, 0, a / b * _hyp1f1(a + 1, b + 1, x))


@with_slopes(*forward_slopes(_kummer, 3)[:2], _hyp1f1_slope)
def _hyp1f1(a: Array, b: Array, x: Array) -> Array:
    ends, mirrored = is_pole(a), is_pole(b - a) & ~is_pole(a)
    degree = jnp.where(ends, a, jnp.where(mirrored, b - a, 0))
    finite = _Equation(degree, None, b).polynomial(jnp.where(mirrored, -x, x))
    half = jnp.exp(jnp.where(mirrored, x / 2, 0))
    finite = jnp.where(half == 0, 0, finite * half * half)
    result = jnp.where(ends | mirrored, finite, _kummer(a, b, jnp.where(ends | mirrored, 0, x)))
    return jnp.where(is_pole(b) & ~(ends & (a >= b)), math.inf, result)


def hyp1f1(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """Kummer's confluent hypergeometric function: the sum of `poch(a, n) / poch(b, n) * x**n / n!`."""
    return strong(promoted("hyp1f1", _hyp1f1, a, b, x))


def _below_one(a: Array, b: Array, c: Array, x: Array) -> Array:
    # Pfaff's transformation takes a negative `x` to between 0 and 1.
    a, b, is_negative = jnp.where(a < b, a, b), jnp.where(a < b, b, a), x < 0
    b = jnp.where(is_negative, c - b, b)
    end, gap = jnp.where(is_negative, x / (x - 1), x), jnp.where(is_negative, 1 / (1 - x), 1 - x)
    start = jnp.minimum(_reach(c) / ((abs(a) + 1) * (abs(b) + 1)), 0.5)
    return _Equation(a, b, c).solve(start, end, gap) * jnp.where(is_negative, gap, 1) ** a


def _widely_if_negative(function: Callable[..., Array], a: Array, b: Array, c: Array, x: Array) -> Array:
    """With a negative `c` the equation's other solution can grow so fast that float32 keeps no digit."""
    device = default_device()
    if x.dtype == FLOAT64 or (isinstance(device, DriverDevice) and not device.target.has_float64):
        return function(a, b, c, x)

    def widely() -> Array:
        with enable_x64():
            return function(*(each.astype(FLOAT64) for each in (a, b, c, x))).astype(x.dtype)

    # Each element is computed in one way, whatever the others are.
    mended = lax.cond((c < 0).any(), widely, lambda: jnp.zeros_like(x))
    return jnp.where(c < 0, mended, function(a, b, c, jnp.where(c < 0, 0, x)))


def _gauss(a: Array, b: Array, c: Array, x: Array) -> Array:
    at_one = rising_factorial(c - a, a) / rising_factorial(c - a - b, a)
    at_one = jnp.where((x == 1) & (c - a - b > 0), at_one, math.inf)
    return jnp.where(x >= 1, at_one, _widely_if_negative(_below_one, a, b, c, jnp.where(x >= 1, 0, x)))


def _hyp2f1_slope(_: Array, a: Array, b: Array, c: Array, x: Array) -> Array:
    return jnp.where(a * b == 0, 0, a * b / c * _hyp2f1(a + 1, b + 1, c + 1, x))


def _polynomial(a: Array, b: Array, c: Array, x: Array) -> Array:
    return _Equation(a, b, c).polynomial(x)


def _ending_first(a: Array, b: Array) -> tuple[Array, Array]:
    """Two parameters, of which the first ends the series sooner. It is `-inf` if neither does."""
    ends = [jnp.where(is_pole(each), each, -math.inf) for each in (a, b)]
    return jnp.maximum(*ends), jnp.where(ends[0] > ends[1], b, a)


@with_slopes(*forward_slopes(_gauss, 4)[:3], _hyp2f1_slope)
def _hyp2f1(a: Array, b: Array, c: Array, x: Array) -> Array:
    plain, euler = _ending_first(a, b), _ending_first(c - a, c - b)
    by_euler = (euler[0] > plain[0]) & (x <= 1) & ~is_pole(c)
    first, second = (jnp.where(by_euler, *pair) for pair in zip(euler, plain))
    ends = first > -math.inf
    # Far to the left, Euler's polynomial would overflow and its factor vanish. Pfaff's do neither.
    by_pfaff = by_euler & (x < -1)
    second, point = jnp.where(by_pfaff, c - second, second), jnp.where(by_pfaff, x / (x - 1), x)
    finite = _widely_if_negative(_polynomial, jnp.where(ends, first, 0), second, c, point)
    finite = finite * jnp.where(by_euler, 1 - x, 1) ** jnp.where(by_pfaff, -second, c - a - b)
    result = jnp.where(ends, finite, _gauss(a, b, c, jnp.where(ends, 0, x)))
    return jnp.where(is_pole(c) & (plain[0] < c), math.inf, result)


def hyp2f1(a: ArrayLike, b: ArrayLike, c: ArrayLike, x: ArrayLike) -> Array:
    """Gauss's hypergeometric function: the sum of `poch(a, n) * poch(b, n) / poch(c, n) * x**n / n!`.

    It is continued to every negative `x`. Beyond 1 it is infinite, unless it is a polynomial.
    """
    return strong(promoted("hyp2f1", _hyp2f1, a, b, c, x))
