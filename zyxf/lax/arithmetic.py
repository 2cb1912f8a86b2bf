"""Powers and rounding: the elementwise functions that take several scalar ops."""

import enum
import functools
import math
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.float_ranges import narrowed, widened
from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.lax.accuracy import with_accuracy
from zyxf.lax.elementwise import operand_pair
from zyxf.lax.operands import as_dim, as_operand, require_one_rank
from zyxf.transforms.autodiff.custom_jvp import custom_jvp

# An exponent with more bits overflows every integer dtype, unless the base is 0, 1 or -1.
_EXPONENT_BITS = 6


class RoundingMethod(enum.IntEnum):
    """Where `round` sends a value that lies halfway between two integers."""

    AWAY_FROM_ZERO = 0
    TO_NEAREST_EVEN = 1


def pow(x: Any, y: Any) -> Array:
    """`x` to the power `y`. The exponent has the dtype of the base, or is an integer."""
    x, y = as_operand("pow", x, "iufc"), as_operand("pow", y, "iufc")
    if dtypes.is_inexact(y.dtype):
        return ops.elementwise(scalar.POW, *operand_pair("pow", x, y, "fc"))
    if not dtypes.is_inexact(x.dtype):
        return _whole_power(*operand_pair("pow", x, y, "iu"))
    require_one_rank("pow", x, y)
    base = widened(x)
    exponent = ops.cast(y, base.dtype, y.weak_type)
    power = ops.elementwise(scalar.POW, base, exponent)
    if y.itemsize >= 4 and dtypes.is_float(x.dtype):
        # An odd exponent that is too long for the float has become even.
        lost_sign = ops.and_(ops.ne(ops.and_(y, 1), 0), ops.and_(ops.lt(base, 0), ops.lt(0, power)))
        power = ops.select(lost_sign, ops.neg(power), power)
    return narrowed(power, x)


def _whole_power(base: Array, exponent: Array) -> Array:
    one = ops.full((), 1, base.dtype, base.weak_type and exponent.weak_type)
    power = ops.select(ops.and_(ops.eq(base, 0), ops.ne(exponent, 0)), 0, one)
    for bit in range(_EXPONENT_BITS):
        power = ops.select(ops.eq(ops.and_(exponent, 1 << bit), 0), power, ops.mul(power, base))
        base = ops.mul(base, base)
    return power


def integer_pow(x: Any, y: int) -> Array:
    """Raise each element to the power `y`, an integer known while tracing, by repeated squaring."""
    x, exponent = as_operand("integer_pow", x, "iufc"), as_dim("integer_pow", y)
    if not isinstance(exponent, int):
        return pow(x, exponent)
    if exponent == 0:
        return ops.full(x.shape, 1, x.dtype, x.weak_type)
    if dtypes.is_narrow_float(x.dtype) and not 0 < exponent <= 4:
        # Each squaring would double the rounding error.
        return narrowed(integer_pow(widened(x), exponent), x)
    if exponent > 0:
        return _by_squaring(x, exponent)
    if not dtypes.is_inexact(x.dtype):
        raise TypeError(
            f"[integer_pow] Integers have no negative powers, but got {x._type} to the power {y}. "
            "Convert the base to a float."
        )
    return _negative_power(x, exponent)


def _by_squaring(x: Array, exponent: int) -> Array:
    squares = [x]
    while len(squares) < exponent.bit_length():
        squares.append(ops.mul(squares[-1], squares[-1]))
    return functools.reduce(ops.mul, (power for bit, power in enumerate(squares) if exponent >> bit & 1))


def _reciprocal_power(x: Array, exponent: int) -> Array:
    if dtypes.is_complex(x.dtype):
        # A complex power overflows to NaN, whose reciprocal is not 0.
        return ops.select(ops.eq(x, 0), ops.div(1, x), _by_squaring(ops.div(1, x), -exponent))
    return ops.div(1, _by_squaring(x, -exponent))


def _reciprocal_power_jvp(exponent: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The quotient rule would divide by the power twice, which overflows far sooner than the slope does."""
    (x,), (dx,) = primals, tangents
    return integer_pow(x, exponent), ops.mul(dx, ops.mul(exponent, integer_pow(x, exponent - 1)))


_negative_power = custom_jvp(_reciprocal_power, nondiff_argnums=(1,))
_negative_power.defjvp(_reciprocal_power_jvp)


def square(x: Any) -> Array:
    """`x * x`, elementwise."""
    x = as_operand("square", x, "iufc")
    return ops.mul(x, x)


def reciprocal(x: Any) -> Array:
    """`1 / x`, elementwise, for floats or complex numbers."""
    return ops.div(1, as_operand("reciprocal", x, "fc"))


def exp2(x: Any, *, accuracy: Any = None) -> Array:
    """`2 ** x`, elementwise."""
    return with_accuracy(
        "exp2", lambda y: ops.elementwise(scalar.POW, 2, y), as_operand("exp2", x, "fc"), accuracy
    )


def round(x: Any, rounding_method: RoundingMethod = RoundingMethod.AWAY_FROM_ZERO) -> Array:
    """Round each float to the nearest whole number. `rounding_method` says which way a half goes."""
    x = as_operand("round", x, "f")
    if RoundingMethod(rounding_method) is RoundingMethod.TO_NEAREST_EVEN:
        return ops.elementwise(scalar.RINT, x)
    # Adding 0.5 before the floor would itself round, and send the float just below 0.5 to 1.
    magnitude = ops.elementwise(scalar.ABS, x)
    whole = ops.elementwise(scalar.FLOOR, magnitude)
    rounded = ops.select(ops.le(0.5, ops.sub(magnitude, whole)), ops.add(whole, 1), whole)
    return ops.mul(ops.elementwise(scalar.SIGN, x), rounded)


def is_finite(x: Any) -> Array:
    """Whether each float is neither infinite nor NaN."""
    return ops.lt(ops.elementwise(scalar.ABS, as_operand("is_finite", x, "f")), math.inf)
