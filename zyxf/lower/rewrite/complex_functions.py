"""The scalar ops of complex numbers, in real arithmetic. Branch cuts follow the sign of zero."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from zyxf.graph import scalar_ops as s
from zyxf.graph.builder import GraphBuilder
from zyxf.graph.nodes import Value
from zyxf.graph.scalar_ops import ScalarOp


class Real:
    """A value of a graph that is being built, with operators."""

    def __init__(self, graph: GraphBuilder, value: Value) -> None:
        self.graph, self.value = graph, value

    def _value_of(self, other: Real | float) -> Value:
        return other.value if isinstance(other, Real) else self.graph.full(other, self.value.type.dtype)

    def apply(self, op: ScalarOp, *others: Real | float) -> Real:
        return Real(self.graph, self.graph.emit(op, self.value, *map(self._value_of, others)))

    def filled(self, number: float) -> Real:
        return Real(self.graph, self.graph.full(number, self.value.type.dtype, self.value.type.shape))

    def unless(self, condition: Real, other: Real | float) -> Real:
        return Real(self.graph, self.graph.emit(s.SELECT, condition.value, self._value_of(other), self.value))

    def __add__(self, other: Real | float) -> Real:
        return self.apply(s.ADD, other)

    def __sub__(self, other: Real | float) -> Real:
        return self.apply(s.SUB, other)

    def __mul__(self, other: Real | float) -> Real:
        return self.apply(s.MUL, other)

    def __truediv__(self, other: Real | float) -> Real:
        return self.apply(s.DIV, other)

    def __lt__(self, other: Real | float) -> Real:
        return self.apply(s.LT, other)

    def __neg__(self) -> Real:
        return self.apply(s.NEG)

    def __abs__(self) -> Real:
        return self.apply(s.ABS)

    def equals(self, other: Real | float) -> Real:
        return self.apply(s.EQ, other)

    @property
    def limits(self) -> np.finfo:
        return np.finfo(self.value.type.dtype)


class Pair(NamedTuple):
    re: Real
    im: Real

    def unless(self, condition: Real, other: Any) -> Pair:
        return Pair(self.re.unless(condition, other[0]), self.im.unless(condition, other[1]))

    def times(self, factor: Real) -> Pair:
        return Pair(self.re * factor, self.im * factor)

    @property
    def larger_part(self) -> Real:
        return abs(self.re).apply(s.MAX, abs(self.im))


def _by_size(size: Real, form: Callable[[float], float] = float) -> Real:
    """`form` of a power of four that takes `size` away from either end of the range, and is usually 1."""
    huge, tiny = float(size.limits.max) / 16, float(size.limits.tiny) * 2.0**54
    return size.filled(form(1 / 16)).unless(size < huge, form(1)).unless(size < tiny, form(2.0**54))


def modulus(z: Pair) -> Real:
    """Far from 1, the parts are scaled by a power of two, so that the larger one's square stays in range."""
    larger, unit = z.larger_part, z.re.limits.maxexp // 64
    is_moderate, is_tiny = larger < 2.0 ** (30 * unit), larger < 2.0 ** (-25 * unit)

    def scale(sign: int) -> Real:
        huge = larger.filled(2.0 ** (-35 * unit * sign))
        return huge.unless(is_moderate, 1).unless(is_tiny, 2.0 ** (50 * unit * sign))

    x, y = z.times(scale(1))
    is_infinite = abs(z.re).equals(math.inf).apply(s.OR, abs(z.im).equals(math.inf))
    return ((x * x + y * y).apply(s.SQRT) * scale(-1)).unless(is_infinite, math.inf)


def multiply(z: Pair, w: Pair) -> Pair:
    return Pair(z.re * w.re - z.im * w.im, z.re * w.im + z.im * w.re)


def _divide(z: Pair, w: Pair) -> Pair:
    """The divisor is scaled first, so that its square cannot overflow."""
    factor = _by_size(z.larger_part.apply(s.MAX, w.larger_part))
    z, w = z.times(factor), w.times(factor)
    scale = w.larger_part
    c, d = ((part / scale).unless(abs(part).equals(math.inf), part.apply(s.SIGN)) for part in w)
    norm = w.re * c + w.im * d
    quotient = Pair((z.re * c + z.im * d) / norm, (z.im * c - z.re * d) / norm)
    return quotient.unless(scale.equals(0), (z.re / scale, z.im / scale))


def _reciprocal(z: Pair) -> Pair:
    return _divide(Pair(z.re.filled(1), z.re.filled(0)), z)


def _negative(z: Pair) -> Pair:
    return Pair(-z.re, -z.im)


def _shifted(z: Pair, by: float) -> Pair:
    return Pair(z.re + by, z.im)


def _turned(function: Callable[[Pair], Pair]) -> Callable[[Pair], Pair]:
    """-i f(iz), which makes a circular function of a hyperbolic one, or the reverse."""

    def turned(z: Pair) -> Pair:
        result = function(Pair(-z.im, z.re))
        return Pair(result.im, -result.re)

    return turned


def _exp(z: Pair) -> Pair:
    """The modulus may overflow where neither part does, so a large one is applied as two roots."""
    fits = z.re < math.log(z.re.limits.max) - 1
    size = (z.re * 0.5).unless(fits, z.re).apply(s.EXP)
    re, im = Pair(z.im.apply(s.COS), z.im.apply(s.SIN)).times(size).times(size.unless(fits, 1))
    return Pair(re, im.unless(z.im.equals(0), z.im))


def _expm1(z: Pair) -> Pair:
    sine = (z.im * 0.5).apply(s.SIN)
    near, far = z.re.apply(s.EXPM1) * z.im.apply(s.COS) - sine * sine * 2, _exp(z)
    return Pair((far.re - 1).unless(z.re < 1, near), far.im)


def _log(z: Pair) -> Pair:
    larger, smaller = z.larger_part, abs(z.re).apply(s.MIN, abs(z.im))
    far = modulus(z.times(_by_size(larger))).apply(s.LOG) - _by_size(larger, math.log)
    # Near the unit circle, a rounded modulus has lost the logarithm's digits.
    near = ((larger - 1) * (larger + 1) + smaller * smaller).apply(s.LOG1P) * 0.5
    return Pair(far.unless(abs(larger - 1) < 0.5, near), z.im.apply(s.ATAN2, z.re))


def _log1p(z: Pair) -> Pair:
    far, near = _log(_shifted(z, 1)), (z.re * (z.re + 2) + z.im * z.im).apply(s.LOG1P) * 0.5
    return Pair(far.re.unless(z.larger_part < 0.5, near), far.im)


def _sqrt(z: Pair) -> Pair:
    """The larger part is a sum of positive numbers, and the smaller follows from it."""
    scaled = z.times(_by_size(z.larger_part))
    root = ((abs(scaled.re) + modulus(scaled)) * 0.5).apply(s.SQRT)
    larger = root * _by_size(z.larger_part, lambda factor: factor**-0.5)
    smaller = (z.im / (larger * 2)).unless(larger.equals(0).apply(s.OR, abs(z.im).equals(math.inf)), z.im)
    is_below = (z.im < 0).apply(s.OR, z.im.filled(1) / z.im < 0)
    return Pair(larger, smaller).unless(z.re < 0, (abs(smaller), larger.unless(is_below, -larger)))


def _power(z: Pair, w: Pair) -> Pair:
    at_zero = z.larger_part.equals(0).apply(s.AND, -w.re < 0)
    return _exp(multiply(w, _log(z))).unless(at_zero, (0, 0)).unless(w.larger_part.equals(0), (1, 0))


def _hyperbolic(z: Pair, first: ScalarOp, second: ScalarOp) -> Pair:
    """`first(re) cos(im) + i second(re) sin(im)`. Far out, both are half an exponential, up to sign."""
    near = Pair(z.re.apply(first) * z.im.apply(s.COS), z.re.apply(second) * z.im.apply(s.SIN))
    root = (abs(z.re) * 0.5).apply(s.EXP)
    signs = (z.re.apply(s.SIGN) * 0.5 if op is s.SINH else 0.5 for op in (first, second))
    far = Pair(*(z.im.apply(op) * sign for op, sign in zip((s.COS, s.SIN), signs))).times(root).times(root)
    return Pair(far.re, far.im.unless(z.im.equals(0), z.im)).unless(abs(z.re) < 40, near)


def _sinh(z: Pair) -> Pair:
    return _hyperbolic(z, s.SINH, s.COSH)


def _cosh(z: Pair) -> Pair:
    return _hyperbolic(z, s.COSH, s.SINH)


def _tanh(z: Pair) -> Pair:
    """By the addition formula, with 1 / cosh in place of a difference that would cancel."""
    h, t, cosh = z.re.apply(s.TANH), z.im.apply(s.TAN), z.re.apply(s.COSH)
    norm = h * t * (h * t) + 1
    return Pair(h * (t * t + 1) / norm, t / cosh / cosh / norm)


def _asinh_of_sum(a: Real, b: Real, c: Real, d: Real) -> Real:
    """`asinh(a b + c d)`. Where that sum could overflow, asinh is a logarithm, so a factor comes out."""
    whole, quarter = a * b + c * d, a * 0.25 * b + c * 0.25 * d
    fits = abs(quarter) < float(a.limits.max) / 16
    result = quarter.unless(fits, whole).apply(s.ASINH)
    return (result + quarter.apply(s.SIGN) * math.log(4)).unless(fits, result)


def _asin(z: Pair) -> Pair:
    below, above = _sqrt(_shifted(_negative(z), 1)), _sqrt(_shifted(z, 1))
    height = _asinh_of_sum(below.re, above.im, -below.im, above.re)
    factor = z.re.filled(0.25).unless(z.larger_part < 1, 1)
    return Pair((z.re * factor).apply(s.ATAN2, multiply(below.times(factor), above).re), height)


def _acos(z: Pair) -> Pair:
    below, above = _sqrt(_shifted(_negative(z), 1)), _sqrt(_shifted(z, 1))
    return Pair(below.re.apply(s.ATAN2, above.re) * 2, -_asin(z).im)


def _acosh(z: Pair) -> Pair:
    below, above = _sqrt(_shifted(z, -1)), _sqrt(_shifted(z, 1))
    return Pair(_asinh_of_sum(below.re, above.re, below.im, above.im), below.im.apply(s.ATAN2, above.re) * 2)


def _atanh(z: Pair) -> Pair:
    """Away from the poles, the two logarithms' real parts cancel, so they are taken as one."""
    re, im = ((plus - minus) * 0.5 for plus, minus in zip(_log1p(z), _log1p(_negative(z))))
    half_distance = modulus(Pair((abs(z.re) - 1) * 0.5, z.im * 0.5))
    far = (abs(z.re) / half_distance / half_distance).apply(s.LOG1P) * 0.25 * z.re.apply(s.SIGN)
    return Pair(far.unless(half_distance.equals(math.inf), 0).unless(half_distance < 0.25, re), im)


def _atan2(y: Pair, x: Pair) -> Pair:
    """-i log((x + iy) / sqrt(x**2 + y**2)). That logarithm loses a small angle, which is atan(y / x)."""
    size = x.larger_part.apply(s.MAX, y.larger_part)
    x, y = (Pair(z.re / size, z.im / size) for z in (x, y))
    radius = _sqrt(Pair(*(a + b for a, b in zip(multiply(x, x), multiply(y, y)))))
    logarithm = _log(_divide(Pair(x.re - y.im, x.im + y.re), radius))
    angle = Pair(logarithm.im, -logarithm.re)
    return angle.unless(angle.larger_part < 0.5, _turned(_atanh)(_divide(y, x)))


def _sigmoid(z: Pair) -> Pair:
    """By the exponential that cannot overflow."""
    small = _exp(_negative(z).unless(z.re < 0, z))
    return _divide(Pair(z.re.filled(1), z.re.filled(0)).unless(z.re < 0, small), _shifted(small, 1))


def _sign(z: Pair) -> Pair:
    z = z.times(_by_size(z.larger_part))
    size = modulus(z)
    return Pair(*(part / size.unless(size.equals(0), 1) for part in z))


def ordered(op: ScalarOp, z: Pair, w: Pair) -> Real:
    """`LT` or `LE`, by the real parts and then the imaginary ones."""
    return z.re.apply(op, w.re).unless(z.re.equals(w.re), z.im.apply(op, w.im))


FUNCTIONS: dict[ScalarOp, Callable[..., Pair]] = {
    s.MAX: lambda z, w: w.unless(ordered(s.LT, w, z), z),
    s.MIN: lambda z, w: w.unless(ordered(s.LT, z, w), z),
    s.MUL: multiply,
    s.DIV: _divide,
    s.POW: _power,
    s.SIGN: _sign,
    s.SQRT: _sqrt,
    s.RSQRT: lambda z: _reciprocal(_sqrt(z)),
    s.EXP: _exp,
    s.EXPM1: _expm1,
    s.LOG: _log,
    s.LOG1P: _log1p,
    s.SIN: _turned(_sinh),
    s.COS: lambda z: _cosh(Pair(-z.im, z.re)),
    s.TAN: _turned(_tanh),
    s.ASIN: _asin,
    s.ACOS: _acos,
    s.ATAN: _turned(_atanh),
    s.ATAN2: _atan2,
    s.SIGMOID: _sigmoid,
    s.SINH: _sinh,
    s.COSH: _cosh,
    s.TANH: _tanh,
    s.ASINH: _turned(_asin),
    s.ACOSH: _acosh,
    s.ATANH: _atanh,
}
