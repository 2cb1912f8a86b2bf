"""Elementwise functions that take floating-point numbers apart, or treat some of them specially."""

import math
from typing import Any

from zyxf import lax
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.float_ranges import narrowed, widened
from zyxf.dtypes import finfo
from zyxf.graph import dtypes
from zyxf.lax.special.tools import by_forward_mode, by_width, polynomial
from zyxf.numpy.arguments import refuse_out
from zyxf.numpy.arithmetic import clip, copysign, maximum, power, rint, trunc
from zyxf.numpy.elementwise import operands
from zyxf.numpy.logic import isfinite, isinf, isnan, where
from zyxf.numpy.promotion import as_array, promote_for_formula, promote_inexact
from zyxf.numpy.shapes import broadcast_arrays
from zyxf.numpy.transcendental import logaddexp, sin


def _real(name: str, x: Any) -> Array:
    (x,) = promote_inexact(name, x)
    if not dtypes.is_float(x.dtype):
        raise TypeError(f"[{name}] Expected real numbers, but got {x._type}.")
    return x


def nextafter(x: Any, y: Any, /) -> Array:
    """The float that follows each element of `x` in the direction of `y`."""
    return lax.nextafter(*broadcast_arrays(*operands("nextafter", x, y, promote_inexact)))


def spacing(x: Any, /) -> Array:
    """The signed step from each element to the next float away from zero."""
    x = _real("spacing", x)
    return ops.cast(nextafter(x, copysign(math.inf, x)) - x, x.dtype)


def power_of_two(exponent: Array, dtype: Any) -> Array:
    """Exact, for exponents of normal numbers."""
    info = finfo(dtype)
    return lax.bitcast_convert_type(
        (exponent + (1 - info.minexp)).astype(dtypes.signed(dtype)) << info.nmant, dtype
    )


def ldexp(x1: Any, x2: Any, /) -> Array:
    """`x1 * 2**x2`, even where that power alone would overflow."""
    x, exponent = _real("ldexp", x1), as_array("ldexp", x2)
    if dtypes.kind(exponent.dtype) not in "biu":
        raise ValueError(f"[ldexp] Exponents must be integers, but got {exponent._type}.")
    wide = dtypes.arithmetic(x.dtype)
    limit = -finfo(wide).minexp
    # Three steps reach from the least number to the greatest. The part step is first, so only one rounds.
    rest = clip(exponent.astype(dtypes.FLOAT32), -3 * limit, 3 * limit).astype(dtypes.INT32)
    last = clip(rest, -limit, limit)
    middle = clip(rest - last, -limit, limit)
    result = ops.cast(x, wide)
    for step in rest - last - middle, middle, last:
        result = result * power_of_two(step, wide)
    return ops.cast(result, x.dtype)


def frexp(x: Any, /) -> tuple[Array, Array]:
    """Split floats into `(m, e)` with `x == m * 2**e` and `0.5 <= abs(m) < 1`.

    Zero, infinity and NaN give themselves, and an exponent of 0.
    """
    x = _real("frexp", x)
    wide = lax.stop_gradient(abs(x)).astype(dtypes.arithmetic(x.dtype))
    info = finfo(wide.dtype)
    subnormal = wide < float(info.tiny)
    bits = lax.bitcast_convert_type(where(subnormal, wide * 2.0**info.nmant, wide), dtypes.signed(wide.dtype))
    exponent = (bits >> info.nmant) + info.minexp - where(subnormal, info.nmant, 0)
    exponent = where(isfinite(x) & (x != 0), exponent, 0).astype(dtypes.INT32)
    return ldexp(x, -exponent), exponent


def modf(x: Any, /, out: None = None) -> tuple[Array, Array]:
    """Split each element into `(fractional part, whole part)`, both floats with the element's sign."""
    refuse_out("modf", out)
    x = _real("modf", x)
    return x - trunc(x), trunc(x)


def float_power(x: Any, y: Any, /) -> Array:
    """`x ** y`, elementwise, with integers converted to floats. Unlike in NumPy, float32 stays float32."""
    return power(*promote_inexact("float_power", x, y))


def fmax(x1: Any, x2: Any) -> Array:
    """The greater of each pair of elements. If just one is NaN, it is the other."""
    x, y = operands("fmax", x1, x2)
    return where((x > y) | isnan(y), x, y)


def fmin(x1: Any, x2: Any) -> Array:
    """The lesser of each pair of elements. If just one is NaN, it is the other."""
    x, y = operands("fmin", x1, x2)
    return where((x < y) | isnan(y), x, y)


def heaviside(x1: Any, x2: Any, /) -> Array:
    """The step function: 0 where `x1` is negative, 1 where it is positive, and `x2` where it is zero."""
    x, at_zero = operands("heaviside", x1, x2, promote_for_formula)
    return where(x < 0, 0, where(x > 0, 1, where(isnan(x), x, at_zero)))


def logaddexp2(x1: Any, x2: Any, /) -> Array:
    """`log2(2**x1 + 2**x2)`, without overflow in the powers."""
    given = operands("logaddexp2", x1, x2, promote_for_formula)
    x, y = map(widened, given)
    # Changing the base of two large numbers would round their gap away.
    peak = lax.stop_gradient(maximum(x.real, y.real))
    peak = ops.cast(where(isfinite(peak), peak, 0), x.dtype, peak.weak_type)
    below = ((value - peak) * math.log(2) for value in (x, y))
    return narrowed(peak + logaddexp(*below) / math.log(2), given[0])


@by_forward_mode
def _sinc(x: Array) -> Array:
    # Near 0 the quotient's derivatives cancel badly, so its series stands in.
    terms = [(-(math.pi**2)) ** k / math.factorial(2 * k + 1) for k in range(by_width(x, 7, 10))]
    # Whole half-turns come off exactly, before the product with pi rounds.
    bounded = where(isinf(x), 0, x)
    turns = rint(bounded.real)
    sine = sin(math.pi * (bounded - ops.cast(turns, x.dtype, x.weak_type)))
    sine = where(rint(turns * 0.5) * 2 == turns, sine, -sine)
    return where(abs(x) < 0.25, polynomial(x * x, terms), sine * (1 / math.pi) / x)


def sinc(x: Any, /) -> Array:
    """`sin(pi * x) / (pi * x)`, elementwise, and 1 at 0."""
    (given,) = promote_for_formula("sinc", x)
    return narrowed(_sinc(widened(given)), given)


def iscomplex(x: Any) -> Array:
    """Whether each element has a non-zero imaginary part. `iscomplexobj` tests the dtype."""
    return as_array("iscomplex", x).imag != 0


def isreal(x: Any) -> Array:
    """Whether each element's imaginary part is zero. `isrealobj` tests the dtype."""
    return as_array("isreal", x).imag == 0
