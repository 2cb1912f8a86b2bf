"""The elementwise functions that are one scalar op."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.lax.accuracy import with_accuracy
from zyxf.lax.operands import as_operand, of_one_dtype, requested_dtype, require_one_rank

Function = TypeVar("Function", bound=Callable[..., Array])


def _named(function: Function, name: str, summary: str) -> Function:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = summary
    return function


def _unary(name: str, op: ScalarOp, summary: str) -> Callable[[Any], Array]:
    def function(x: Any) -> Array:
        return ops.elementwise(op, as_operand(name, x, op.kinds))

    return _named(function, name, summary)


def _approximated(name: str, op: ScalarOp, summary: str) -> Callable[..., Array]:
    """A unary function whose accuracy JAX lets the caller choose."""

    def function(x: Any, *, accuracy: Any = None) -> Array:
        return with_accuracy(name, partial(ops.elementwise, op), as_operand(name, x, op.kinds), accuracy)

    return _named(function, name, summary)


def operand_pair(name: str, x: Any, y: Any, kinds: str) -> tuple[Array, Array]:
    x, y = of_one_dtype(name, (x, y), kinds)
    require_one_rank(name, x, y)
    return x, y


def _binary(name: str, op: ScalarOp, summary: str) -> Callable[[Any, Any], Array]:
    def function(x: Any, y: Any) -> Array:
        return ops.elementwise(op, *operand_pair(name, x, y, op.kinds))

    return _named(function, name, summary)


def _inequality(name: str, op: ScalarOp, summary: str, swapped: bool = False) -> Callable[[Any, Any], Array]:
    """An ordering comparison. Unlike NumPy's, it takes no complex numbers."""

    def function(x: Any, y: Any) -> Array:
        x, y = operand_pair(name, x, y, "biuf")
        return ops.elementwise(op, y, x) if swapped else ops.elementwise(op, x, y)

    return _named(function, name, summary)


add = _binary("add", scalar.ADD, "`x + y`, elementwise.")
sub = _binary("sub", scalar.SUB, "`x - y`, elementwise.")
div = _binary("div", scalar.DIV, "`x / y`, elementwise. A quotient of integers is rounded towards zero.")
rem = _binary("rem", scalar.REM, "The remainder of `x / y`, elementwise, with the sign of `x`.")
atan2 = _binary("atan2", scalar.ATAN2, "The arc tangent of `x / y`, in the quadrant of the point `(y, x)`.")
max = _binary("max", scalar.MAX, "The greater of `x` and `y`, elementwise, or NaN if either is NaN.")
min = _binary("min", scalar.MIN, "The lesser of `x` and `y`, elementwise, or NaN if either is NaN.")

eq = _binary("eq", scalar.EQ, "Whether `x == y`, elementwise.")
ne = _binary("ne", scalar.NE, "Whether `x != y`, elementwise.")
lt = _inequality("lt", scalar.LT, "Whether `x < y`, elementwise.")
le = _inequality("le", scalar.LE, "Whether `x <= y`, elementwise.")
gt = _inequality("gt", scalar.LT, "Whether `x > y`, elementwise.", swapped=True)
ge = _inequality("ge", scalar.LE, "Whether `x >= y`, elementwise.", swapped=True)

bitwise_and = _binary("bitwise_and", scalar.AND, "`x & y`, elementwise, for integers or bools.")
bitwise_or = _binary("bitwise_or", scalar.OR, "`x | y`, elementwise, for integers or bools.")
bitwise_xor = _binary("bitwise_xor", scalar.XOR, "`x ^ y`, elementwise, for integers or bools.")
bitwise_not = _unary("bitwise_not", scalar.NOT, "Flip every bit of each integer, or negate each bool.")
shift_left = _binary("shift_left", scalar.SHIFT_LEFT, "Shift the bits of each integer in `x` left by `y`.")

neg = _unary("neg", scalar.NEG, "`-x`, elementwise.")
sign = _unary("sign", scalar.SIGN, "-1 for each negative element, 1 for each positive. Zeros and NaN stay.")
floor = _unary("floor", scalar.FLOOR, "Round each float down to a whole number.")
ceil = _unary("ceil", scalar.CEIL, "Round each float up to a whole number.")

sqrt = _approximated("sqrt", scalar.SQRT, "The square root of each element.")
rsqrt = _approximated("rsqrt", scalar.RSQRT, "`1 / sqrt(x)`, elementwise.")
cbrt = _approximated("cbrt", scalar.CBRT, "The real cube root of each element.")
exp = _approximated("exp", scalar.EXP, "e to the power of each element.")
expm1 = _approximated("expm1", scalar.EXPM1, "`exp(x) - 1`, elementwise, accurate near 0.")
log = _approximated("log", scalar.LOG, "The natural logarithm of each element.")
log1p = _approximated("log1p", scalar.LOG1P, "`log(1 + x)`, elementwise, accurate near 0.")
logistic = _approximated("logistic", scalar.SIGMOID, "The sigmoid `1 / (1 + exp(-x))`, elementwise.")
sin = _approximated("sin", scalar.SIN, "The sine of each angle, given in radians.")
cos = _approximated("cos", scalar.COS, "The cosine of each angle, given in radians.")
tan = _approximated("tan", scalar.TAN, "The tangent of each angle, given in radians.")
tanh = _approximated("tanh", scalar.TANH, "The hyperbolic tangent of each element.")
asin = _unary("asin", scalar.ASIN, "The arc sine of each element, in radians.")
acos = _unary("acos", scalar.ACOS, "The arc cosine of each element, in radians.")
atan = _unary("atan", scalar.ATAN, "The arc tangent of each element, in radians.")
sinh = _unary("sinh", scalar.SINH, "The hyperbolic sine of each element.")
cosh = _unary("cosh", scalar.COSH, "The hyperbolic cosine of each element.")
asinh = _unary("asinh", scalar.ASINH, "The inverse hyperbolic sine of each element.")
acosh = _unary("acosh", scalar.ACOSH, "The inverse hyperbolic cosine of each element.")
atanh = _unary("atanh", scalar.ATANH, "The inverse hyperbolic tangent of each element.")
erf = _unary("erf", scalar.ERF, "The error function of each element.")
erfc = _unary("erfc", scalar.ERFC, "`1 - erf(x)`, elementwise, accurate for large `x`.")
erf_inv = _unary("erf_inv", scalar.ERFINV, "The inverse error function of each element, from -1 to 1.")


def abs(x: Any) -> Array:
    """The absolute value of each element. That of a complex number is real."""
    return ops.absolute(as_operand("abs", x, "ifc"))


def mul(x: Any, y: Any, *, out_dtype: Any = None) -> Array:
    """`x * y`, elementwise. Given an `out_dtype`, both are converted to it first."""
    x, y = operand_pair("mul", x, y, scalar.MUL.kinds)
    if out_dtype is not None:
        x, y = (ops.cast(each, requested_dtype("mul", out_dtype), each.weak_type) for each in (x, y))
    return ops.mul(x, y)
