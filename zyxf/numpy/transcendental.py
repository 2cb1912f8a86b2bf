"""Roots, exponentials, logarithms, and the trigonometric and hyperbolic functions."""

import math
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.lax.special import logarithms
from zyxf.numpy.arithmetic import absolute
from zyxf.numpy.elementwise import binary, operands, unary
from zyxf.numpy.promotion import promote_for_formula, promote_inexact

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


def hypot(x1: Any, x2: Any, /) -> Array:
    """`sqrt(x1**2 + x2**2)`, without overflow in the squares."""
    x, y = map(absolute, operands("hypot", x1, x2, promote_for_formula))
    longer, shorter = ops.maximum(x, y), ops.minimum(x, y)
    at_origin = ops.eq(longer, 0)
    ratio = ops.div(shorter, ops.select(at_origin, 1, longer))
    length = ops.mul(longer, sqrt(ops.add(1, ops.mul(ratio, ratio))))
    return ops.select(ops.or_(ops.eq(x, math.inf), ops.eq(y, math.inf)), math.inf, length)


def logaddexp(x1: Any, x2: Any, /) -> Array:
    """`log(exp(x1) + exp(x2))`, without overflow in the exponentials."""
    return logarithms.logaddexp(*operands("logaddexp", x1, x2, promote_inexact))
