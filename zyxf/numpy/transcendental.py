"""Roots, exponentials, logarithms, and the trigonometric and hyperbolic functions."""

import math
from collections.abc import Sequence
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.float_ranges import common_scale, direction, is_infinite, narrowed, widened
from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.lax.special import logarithms
from zyxf.numpy.arithmetic import absolute, square
from zyxf.numpy.elementwise import binary, operands, unary
from zyxf.numpy.promotion import promote_for_formula, promote_inexact
from zyxf.transforms.autodiff.custom_jvp import custom_jvp

sqrt = unary("sqrt", scalar.SQRT, promote_inexact)
cbrt = unary("cbrt", scalar.CBRT, promote_inexact)
exp = unary("exp", scalar.EXP, promote_inexact)
expm1 = unary("expm1", scalar.EXPM1, promote_inexact)
log = unary("log", scalar.LOG, promote_inexact)
log1p = unary("log1p", scalar.LOG1P, promote_inexact)
sin = unary("sin", scalar.SIN, promote_inexact)
cos = unary("cos", scalar.COS, promote_inexact)
tan = unary("tan", scalar.TAN, promote_inexact)
arcsin = unary("arcsin", scalar.ASIN, promote_inexact)
arccos = unary("arccos", scalar.ACOS, promote_inexact)
arctan = unary("arctan", scalar.ATAN, promote_inexact)
arctan2 = binary("arctan2", scalar.ATAN2, promote_inexact)
sinh = unary("sinh", scalar.SINH, promote_inexact)
cosh = unary("cosh", scalar.COSH, promote_inexact)
tanh = unary("tanh", scalar.TANH, promote_inexact)
arcsinh = unary("arcsinh", scalar.ASINH, promote_inexact)
arccosh = unary("arccosh", scalar.ACOSH, promote_inexact)
arctanh = unary("arctanh", scalar.ATANH, promote_inexact)


def exp2(x: Any, /) -> Array:
    return ops.elementwise(scalar.POW, 2, *promote_inexact("exp2", x))


def _log_in_base(name: str, x: Any, base: int) -> Array:
    natural = log(*promote_inexact(name, x))
    if dtypes.is_complex(natural.dtype):
        # A complex division would make NaN of log(0).
        return ops.complex(*(ops.div(part(natural), math.log(base)) for part in (ops.real, ops.imag)))
    return ops.div(natural, ops.convert(math.log(base), natural.dtype))


def log2(x: Any, /) -> Array:
    return _log_in_base("log2", x, 2)


def log10(x: Any, /) -> Array:
    return _log_in_base("log10", x, 10)


def deg2rad(x: Any, /) -> Array:
    return ops.mul(*promote_for_formula("deg2rad", x), math.pi / 180)


def rad2deg(x: Any, /) -> Array:
    return ops.mul(*promote_for_formula("rad2deg", x), 180 / math.pi)


@custom_jvp
def _hypot(x: Array, y: Array) -> Array:
    scale = common_scale(x, y)
    length = ops.mul(scale, sqrt(ops.add(square(ops.div(x, scale)), square(ops.div(y, scale)))))
    return ops.select(ops.or_(is_infinite(x), is_infinite(y)), math.inf, length)


@_hypot.defjvp
def _hypot_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    length = _hypot(*primals)
    # As in JAX, the two share the slope at the origin.
    slopes = (ops.select(ops.eq(length, 0), 0.5, slope) for slope in direction(*primals))
    return length, ops.add(*map(ops.mul, tangents, slopes))


def hypot(x1: Any, x2: Any, /) -> Array:
    """`sqrt(x1**2 + x2**2)`, without overflow in the squares."""
    x, y = map(absolute, operands("hypot", x1, x2, promote_for_formula))
    return narrowed(_hypot(widened(x), widened(y)), x)


def logaddexp(x1: Any, x2: Any, /) -> Array:
    """`log(exp(x1) + exp(x2))`, without overflow in the exponentials."""
    return logarithms.logaddexp(*operands("logaddexp", x1, x2, promote_inexact))
