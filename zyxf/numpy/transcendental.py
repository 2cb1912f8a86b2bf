"""Roots, exponentials, logarithms, and the trigonometric and hyperbolic functions."""

import math
from collections.abc import Sequence
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.float_ranges import common_scale, direction, is_infinite, narrowed, widened
from zyxf.core.large_calls import mapped
from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.lax.special import logarithms
from zyxf.numpy.arithmetic import absolute, square
from zyxf.numpy.elementwise import binary, operands, unary
from zyxf.numpy.promotion import promote_for_formula, promote_inexact
from zyxf.transforms.autodiff.custom_jvp import custom_jvp

sqrt = unary("sqrt", scalar.SQRT, promote_inexact, doc="The square root of each element.")
cbrt = unary("cbrt", scalar.CBRT, promote_inexact, doc="The real cube root of each element.")
exp = unary("exp", scalar.EXP, promote_inexact, doc="`e ** x`, elementwise.")
expm1 = unary("expm1", scalar.EXPM1, promote_inexact, doc="`exp(x) - 1`, accurate for `x` near 0.")
log = unary("log", scalar.LOG, promote_inexact, doc="The natural logarithm of each element.")
log1p = unary("log1p", scalar.LOG1P, promote_inexact, doc="`log(1 + x)`, accurate for `x` near 0.")
sin = unary("sin", scalar.SIN, promote_inexact, doc="The sine of each angle, given in radians.")
cos = unary("cos", scalar.COS, promote_inexact, doc="The cosine of each angle, given in radians.")
tan = unary("tan", scalar.TAN, promote_inexact, doc="The tangent of each angle, given in radians.")
arcsin = unary("arcsin", scalar.ASIN, promote_inexact, doc="The inverse sine, from -pi/2 to pi/2.")
arccos = unary("arccos", scalar.ACOS, promote_inexact, doc="The inverse cosine, from 0 to pi.")
arctan = unary("arctan", scalar.ATAN, promote_inexact, doc="The inverse tangent, from -pi/2 to pi/2.")
arctan2 = binary(
    "arctan2",
    scalar.ATAN2,
    promote_inexact,
    doc="The angle from -pi to pi of the point whose y coordinate is `x1` and x coordinate `x2`.",
)
sinh = unary("sinh", scalar.SINH, promote_inexact, doc="The hyperbolic sine of each element.")
cosh = unary("cosh", scalar.COSH, promote_inexact, doc="The hyperbolic cosine of each element.")
tanh = unary("tanh", scalar.TANH, promote_inexact, doc="The hyperbolic tangent of each element.")
arcsinh = unary("arcsinh", scalar.ASINH, promote_inexact, doc="The inverse hyperbolic sine.")
arccosh = unary("arccosh", scalar.ACOSH, promote_inexact, doc="The inverse hyperbolic cosine.")
arctanh = unary("arctanh", scalar.ATANH, promote_inexact, doc="The inverse hyperbolic tangent.")


def exp2(x: Any, /) -> Array:
    """`2 ** x`, elementwise, as floats."""
    return ops.elementwise(scalar.POW, 2, *promote_inexact("exp2", x))


def _log_in_base(name: str, x: Any, base: int) -> Array:
    natural = log(*promote_inexact(name, x))
    if dtypes.is_complex(natural.dtype):
        # A complex division would make NaN of log(0).
        return ops.complex(*(ops.div(part(natural), math.log(base)) for part in (ops.real, ops.imag)))
    return ops.div(natural, ops.convert(math.log(base), natural.dtype))


def log2(x: Any, /) -> Array:
    """The base-2 logarithm of each element."""
    return _log_in_base("log2", x, 2)


def log10(x: Any, /) -> Array:
    """The base-10 logarithm of each element."""
    return _log_in_base("log10", x, 10)


def deg2rad(x: Any, /) -> Array:
    """Each angle in radians, given in degrees: `x * pi / 180`."""
    return ops.mul(*promote_for_formula("deg2rad", x), math.pi / 180)


def rad2deg(x: Any, /) -> Array:
    """Each angle in degrees, given in radians: `x * 180 / pi`."""
    return ops.mul(*promote_for_formula("rad2deg", x), 180 / math.pi)


@custom_jvp
def _hypot(x: Array, y: Array) -> Array:
    scale = common_scale(x, y)
    shrink = ops.div(1, scale)
    length = ops.mul(scale, sqrt(ops.add(square(ops.mul(x, shrink)), square(ops.mul(y, shrink)))))
    return ops.select(ops.or_(is_infinite(x), is_infinite(y)), math.inf, length)


@_hypot.defjvp
def _hypot_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    at_origin = ops.and_(*(ops.eq(x, 0) for x in primals))
    # As in JAX, the two share the slope at the origin.
    slopes = (ops.select(at_origin, 0.5, slope) for slope in direction(*primals))
    return _hypot(*primals), ops.add(*map(ops.mul, tangents, slopes))


def hypot(x1: Any, x2: Any, /) -> Array:
    """`sqrt(x1**2 + x2**2)`, without overflow in the squares."""
    given = operands("hypot", x1, x2, promote_for_formula)
    x, y = (absolute(part) if dtypes.is_complex(part.dtype) else part for part in given)
    return narrowed(_hypot(widened(x), widened(y)), x)


def logaddexp(x1: Any, x2: Any, /) -> Array:
    """`log(exp(x1) + exp(x2))`, without overflow in the exponentials."""
    return mapped(logarithms.logaddexp, *operands("logaddexp", x1, x2, promote_inexact))
