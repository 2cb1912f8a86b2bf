"""Elementwise arithmetic, signs and rounding."""

import functools
import math
import operator
from typing import Any

import ml_dtypes
import numpy as np

from zyxf import lax
from zyxf.core import ops
from zyxf.core.array import Array, ConcreteArray
from zyxf.core.float_ranges import narrowed, widened
from zyxf.core.nan_checks import as_one_operation
from zyxf.core.shortcuts import with_shortcuts
from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.numpy.arguments import common_shape, refuse_out
from zyxf.numpy.conversion import iscomplexobj
from zyxf.numpy.elementwise import binary, check_rank_promotion, operands, unary
from zyxf.numpy.promotion import (
    as_array,
    common_type,
    convert,
    default_float,
    promote_for_formula,
    promote_inexact,
    promote_numeric,
)

# Any base but 0, 1 and -1 overflows 64 bits before the exponent needs more bits than this.
_EXPONENT_BITS = 6

add = binary(
    "add", scalar.ADD, on_bool=scalar.OR, doc="`x1 + x2`, elementwise. For bools it is their logical or."
)
subtract = binary("subtract", scalar.SUB, doc="`x1 - x2`, elementwise.")
true_divide = binary(
    "true_divide",
    scalar.DIV,
    promote_inexact,
    doc="`x1 / x2`, elementwise. Integers are converted to floats first.",
)
maximum = binary("maximum", scalar.MAX, doc="The greater of each pair of elements, or NaN if either is NaN.")
minimum = binary("minimum", scalar.MIN, doc="The lesser of each pair of elements, or NaN if either is NaN.")
negative = unary("negative", scalar.NEG, doc="`-x`, elementwise.")
sign = unary(
    "sign",
    scalar.SIGN,
    doc="-1, 0 or 1 as each element is negative, zero or positive; `x / abs(x)` if complex.",
)


@with_shortcuts
def multiply(x1: Any, x2: Any, /) -> Array:
    """`x1 * x2`, elementwise. A bool operand acts as a mask: False times infinity or NaN is 0."""
    x, y = operands("multiply", x1, x2)
    if dtypes.is_inexact(x.dtype):
        for mask, values in (x1, y), (x2, x):
            if mask is False or getattr(mask, "dtype", None) is dtypes.BOOL:
                return ops.select(as_array("multiply", mask), values, 0)
    return ops.elementwise(scalar.AND if x.dtype is dtypes.BOOL else scalar.MUL, x, y)


def positive(x: Any, /) -> Array:
    """`+x`: the same values, as an array."""
    return as_array("positive", x)


@with_shortcuts
def absolute(x: Any, /) -> Array:
    """The absolute value of each element. That of a complex number is its real magnitude."""
    x = as_array("absolute", x)
    return x if dtypes.kind(x.dtype) in "bu" else ops.absolute(x)


def fabs(x: Any, /) -> Array:
    """The absolute value of each element, as a float even for integers."""
    return absolute(*promote_inexact("fabs", x))


@with_shortcuts
def square(x: Any, /) -> Array:
    """`x * x`, elementwise."""
    (x,) = promote_numeric("square", x)
    return ops.mul(x, x)


def reciprocal(x: Any, /) -> Array:
    """`1 / x`, elementwise. Unlike in NumPy, integers are converted to floats first."""
    return ops.div(1, *promote_inexact("reciprocal", x))


def _truncated_remainder(x: Array, y: Array) -> Array:
    if dtypes.is_integer(y.dtype):
        y = ops.select(ops.eq(y, 0), 1, y)
    return ops.elementwise(scalar.REM, x, y)


def _overshoots(left_over: Array, divisor: Array) -> Array:
    """Where rounding a quotient towards zero rounded it up."""
    return ops.and_(ops.ne(left_over, 0), ops.ne(sign(left_over), sign(divisor)))


def fmod(x1: Any, x2: Any, /) -> Array:
    """The remainder of `x1 / x2` with the sign of `x1`, as in C. `remainder` has the sign of `x2`."""
    return _truncated_remainder(*operands("fmod", x1, x2, promote_numeric))


@with_shortcuts
def remainder(x1: Any, x2: Any, /) -> Array:
    """`x1 % x2`, elementwise: the remainder with the sign of `x2`, as in Python."""
    x, y = operands("remainder", x1, x2, promote_numeric)
    left_over = _truncated_remainder(x, y)
    if dtypes.kind(x.dtype) == "u":
        return left_over
    return ops.select(_overshoots(left_over, y), ops.add(left_over, y), left_over)


@with_shortcuts
def floor_divide(x1: Any, x2: Any, /) -> Array:
    """`x1 // x2`, elementwise: the quotient, rounded down."""
    x, y = operands("floor_divide", x1, x2, promote_numeric)
    if dtypes.kind(x.dtype) == "u":
        return ops.div(x, y)
    return narrowed(as_one_operation("floor_divide", _floor_divide, widened(x), widened(y)), x)


def _floor_divide(x: Array, y: Array) -> Array:
    is_float = dtypes.is_float(x.dtype)
    # The remainder by 0 is not used, and `debug_nans` would report it.
    left_over = ops.elementwise(scalar.REM, x, ops.select(ops.eq(y, 0), 1, y) if is_float else y)
    if is_float:
        # floor(x / y) is one too large where the division rounds up to a whole number, as in 1 // 0.1.
        multiple = ops.select(ops.eq(y, 0), x, ops.sub(x, left_over))
        quotient = ops.elementwise(scalar.RINT, ops.div(multiple, y))
    else:
        quotient = ops.div(x, y)
    return ops.select(_overshoots(left_over, y), ops.sub(quotient, 1), quotient)


def divmod(x1: Any, x2: Any, /) -> tuple[Array, Array]:
    """The pair `(x1 // x2, x1 % x2)`, elementwise."""
    x, y = operands("divmod", x1, x2, promote_numeric)
    return floor_divide(x, y), remainder(x, y)


def _is_known_integer(x: Any) -> bool:
    if isinstance(x, ConcreteArray | np.ndarray):
        return not x.shape and dtypes.is_integer(x.dtype)
    return isinstance(x, int | np.integer)


def _integer_power(base: Array, exponent: Array) -> Array:
    one = ops.full((), 1, base.dtype, base.weak_type)
    result = ops.select(ops.and_(ops.eq(base, 0), ops.ne(exponent, 0)), 0, one)
    for bit in range(_EXPONENT_BITS):
        result = ops.select(ops.ne(ops.and_(exponent, 1 << bit), 0), ops.mul(result, base), result)
        base = ops.mul(base, base)
    return result


@with_shortcuts
def _known_power(x: Any, exponent: int) -> Array:
    return lax.integer_pow(promote_numeric("power", x)[0], exponent)


def power(x1: Any, x2: Any, /) -> Array:
    """`x1 ** x2`, elementwise. An integer scalar exponent that is not traced becomes multiplications."""
    if _is_known_integer(x2):
        return _known_power(x1, operator.index(x2))
    if dtypes.is_inexact(common_type("power", x1)[0]) and dtypes.is_integer(common_type("power", x2)[0]):
        base, exponent = as_array("power", x1), as_array("power", x2)
        check_rank_promotion("power", base, exponent)
        shape = common_shape("power", base.shape, exponent.shape)
        return lax.pow(ops.broadcast_to(base, shape), ops.broadcast_to(exponent, shape))
    base, exponent = operands("power", x1, x2, promote_numeric)
    if dtypes.is_integer(base.dtype):
        return _integer_power(base, exponent)
    return ops.elementwise(scalar.POW, base, exponent)


@with_shortcuts
def clip(arr: Any, /, min: Any = None, max: Any = None) -> Array:
    """Limit each element to a range.

    Args:
        arr: The values, which must not be complex.
        min: The lower bound, which broadcasts with `arr`, or None for no bound.
        max: The upper bound, likewise. Where it is below `min`, it wins.

    Returns:
        `minimum(max, maximum(min, arr))`.

    Example:
        >>> jnp.clip(jnp.array([-2, 1, 7]), 0, 5)
        Array([0, 1, 5], dtype=int32)
    """
    if any(map(iscomplexobj, (arr, min, max))):
        raise ValueError("[clip] Complex numbers have no range. Clip the real and imaginary parts.")
    if min is not None:
        arr = maximum(min, arr)
    return as_array("clip", arr) if max is None else minimum(max, arr)


def signbit(x: Any, /) -> Array:
    """Whether each element's sign bit is set, as it is for negative numbers and -0.0."""
    x = as_array("signbit", x)
    if dtypes.is_float(x.dtype):
        x = ops.bitcast(x, dtypes.signed(x.dtype))
    return ops.lt(x, 0)


def copysign(x1: Any, x2: Any, /) -> Array:
    """The magnitude of `x1` with the sign of `x2`."""
    x, y = operands("copysign", x1, x2, promote_inexact)
    magnitude = absolute(x)
    return ops.select(signbit(y), ops.neg(magnitude), magnitude)


def _to_whole(op: ScalarOp, x: Any) -> Array:
    x = as_array(op.name, x)
    return x if dtypes.kind(x.dtype) in "biu" else ops.elementwise(op, x)


@with_shortcuts
def floor(x: Any, /) -> Array:
    """Round each element down to a whole number, in the same dtype."""
    return _to_whole(scalar.FLOOR, x)


@with_shortcuts
def ceil(x: Any, /) -> Array:
    """Round each element up to a whole number, in the same dtype."""
    return _to_whole(scalar.CEIL, x)


def trunc(x: Any) -> Array:
    """Round each element towards zero, in the same dtype."""
    x = as_array("trunc", x)
    return x if dtypes.kind(x.dtype) in "biu" else ops.select(ops.lt(x, 0), ceil(x), floor(x))


def rint(x: Any, /) -> Array:
    """Round each element to the nearest whole number, as a float. Ties go to the even one."""
    x = as_array("rint", x)
    if dtypes.is_complex(x.dtype):
        return round(x)
    return ops.cast(x, default_float()) if dtypes.kind(x.dtype) in "biu" else ops.elementwise(scalar.RINT, x)


@with_shortcuts
def round(a: Any, decimals: int = 0, out: None = None) -> Array:
    """Round each element to a number of decimal places. Ties go to the even neighbour.

    Args:
        a: The values.
        decimals: The places to keep. A negative number rounds to tens, hundreds and so on, and needs floats.
        out: Must be None, since arrays are immutable.

    Returns:
        An array of the same shape and dtype.

    Example:
        >>> jnp.round(jnp.array([0.5, 1.5, 2.7]))
        Array([0., 2., 3.], dtype=float32)
    """
    refuse_out("round", out)
    x, places = as_array("round", a), operator.index(decimals)
    if dtypes.is_integer(x.dtype):
        if places < 0:
            raise NotImplementedError(
                "[round] Integers take no negative `decimals`. Convert to a float first."
            )
        return x
    if dtypes.is_complex(x.dtype):
        return ops.complex(round(ops.real(x), places), round(ops.imag(x), places))
    if not dtypes.is_float(x.dtype):
        raise ValueError(f"[round] Expected numbers, but got {x._type}. Convert it with astype.")
    return rint(x) if places == 0 else narrowed(_round_to_places(widened(x), places), x)


def _round_to_places(x: Array, places: int) -> Array:
    info = ml_dtypes.finfo(x.dtype)
    # Two factors reach every place that a float has a digit in.
    most = int(math.log10(info.max))
    factors = [10.0 ** min(digits, most) for digits in (abs(places), abs(places) - most) if digits > 0]
    there, back = (ops.mul, ops.div) if places > 0 else (ops.div, ops.mul)
    scaled = functools.reduce(there, factors, x)
    # Such a number has no digit to lose, and scaling may have overflowed.
    is_whole = ops.le(2.0 ** (info.nmant + 1), absolute(scaled))
    return ops.select(is_whole, ops.stop_gradient(x), functools.reduce(back, factors, rint(scaled)))


def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    """Replace NaN and the infinities, by default with 0 and the extreme finite values."""
    x = as_array("nan_to_num", x)
    if dtypes.is_complex(x.dtype):
        return ops.complex(*(nan_to_num(part(x), copy, nan, posinf, neginf) for part in (ops.real, ops.imag)))
    if not dtypes.is_float(x.dtype):
        return x
    greatest = float(ml_dtypes.finfo(x.dtype).max)
    x = ops.select(ops.ne(x, x), convert("nan_to_num", nan, x.dtype), x)
    for infinity, given, default in (np.inf, posinf, greatest), (-np.inf, neginf, -greatest):
        x = ops.select(
            ops.eq(x, infinity), convert("nan_to_num", default if given is None else given, x.dtype), x
        )
    return x


def real(val: Any, /) -> Array:
    """The real part of each element. An array that is not complex is returned as it is."""
    x = as_array("real", val)
    return ops.real(x) if dtypes.is_complex(x.dtype) else x


def imag(val: Any, /) -> Array:
    """The imaginary part of each element, which is 0 for an array that is not complex."""
    x = as_array("imag", val)
    return ops.imag(x) if dtypes.is_complex(x.dtype) else ops.zeros(x._type)


def conjugate(x: Any, /) -> Array:
    """The complex conjugate of each element: its imaginary part is negated."""
    return ops.conjugate(as_array("conjugate", x))


def angle(z: Any, deg: bool = False) -> Array:
    """The phase of each complex number, in radians from -pi to pi, or in degrees with `deg`."""
    x = as_array("angle", z)
    if not dtypes.is_complex(x.dtype) and not (dtypes.is_float(x.dtype) and x.ndim):
        x = ops.cast(x, x.dtype if dtypes.is_float(x.dtype) else default_float())
    radians = ops.elementwise(scalar.ATAN2, imag(x), real(x))
    return ops.mul(*promote_for_formula("angle", radians), 180 / np.pi) if deg else radians
