"""The elementwise functions that are one scalar op."""

from collections.abc import Callable
from typing import Any, TypeVar

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.lax.operands import as_operand, of_one_dtype, require_one_rank, require_unset

Function = TypeVar("Function", bound=Callable[..., Array])


def _named(function: Function, name: str, summary: str | None) -> Function:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = summary
    return function


def _unary(name: str, op: ScalarOp, summary: str | None = None) -> Callable[[Any], Array]:
    def function(x: Any) -> Array:
        return ops.elementwise(op, as_operand(name, x, op.kinds))

    return _named(function, name, summary)


def _approximated(name: str, op: ScalarOp, summary: str | None = None) -> Callable[..., Array]:
    """A unary function whose accuracy JAX lets the caller choose."""

    def function(x: Any, *, accuracy: None = None) -> Array:
        require_unset(name, accuracy=accuracy)
        return ops.elementwise(op, as_operand(name, x, op.kinds))

    return _named(function, name, summary)


def operand_pair(name: str, x: Any, y: Any, kinds: str) -> tuple[Array, Array]:
    x, y = of_one_dtype(name, (x, y), kinds)
    require_one_rank(name, x, y)
    return x, y


def _binary(name: str, op: ScalarOp, summary: str | None = None) -> Callable[[Any, Any], Array]:
    def function(x: Any, y: Any) -> Array:
        return ops.elementwise(op, *operand_pair(name, x, y, op.kinds))

    return _named(function, name, summary)


def _inequality(name: str, op: ScalarOp, swapped: bool = False) -> Callable[[Any, Any], Array]:
    """Unlike NumPy's comparisons, it takes no complex numbers."""

    def function(x: Any, y: Any) -> Array:
        x, y = operand_pair(name, x, y, "biuf")
        return ops.elementwise(op, y, x) if swapped else ops.elementwise(op, x, y)

    return _named(function, name, None)


add = _binary("add", scalar.ADD)
sub = _binary("sub", scalar.SUB)
mul = _binary("mul", scalar.MUL)
div = _binary("div", scalar.DIV, "The quotient. Integers round towards zero.")
rem = _binary("rem", scalar.REM, "The remainder, with the sign of `x`.")
atan2 = _binary("atan2", scalar.ATAN2, "The angle whose sine and cosine are in the ratio of `x` to `y`.")
max = _binary("max", scalar.MAX, "The greater of each pair. NaN wins.")
min = _binary("min", scalar.MIN, "The lesser of each pair. NaN wins.")

eq = _binary("eq", scalar.EQ)
ne = _binary("ne", scalar.NE)
lt = _inequality("lt", scalar.LT)
le = _inequality("le", scalar.LE)
gt = _inequality("gt", scalar.LT, swapped=True)
ge = _inequality("ge", scalar.LE, swapped=True)

bitwise_and = _binary("bitwise_and", scalar.AND)
bitwise_or = _binary("bitwise_or", scalar.OR)
bitwise_xor = _binary("bitwise_xor", scalar.XOR)
bitwise_not = _unary("bitwise_not", scalar.NOT)
shift_left = _binary("shift_left", scalar.SHIFT_LEFT)

neg = _unary("neg", scalar.NEG)
sign = _unary("sign", scalar.SIGN, "-1 or 1. Zeros and NaN stay as they are.")
floor = _unary("floor", scalar.FLOOR)
ceil = _unary("ceil", scalar.CEIL)

sqrt = _approximated("sqrt", scalar.SQRT)
rsqrt = _approximated("rsqrt", scalar.RSQRT, "1 / sqrt(x).")
cbrt = _approximated("cbrt", scalar.CBRT)
exp = _approximated("exp", scalar.EXP)
expm1 = _approximated("expm1", scalar.EXPM1, "exp(x) - 1, accurate near 0.")
log = _approximated("log", scalar.LOG)
log1p = _approximated("log1p", scalar.LOG1P, "log(1 + x), accurate near 0.")
logistic = _approximated("logistic", scalar.SIGMOID, "1 / (1 + exp(-x)).")
sin = _approximated("sin", scalar.SIN)
cos = _approximated("cos", scalar.COS)
tan = _approximated("tan", scalar.TAN)
tanh = _approximated("tanh", scalar.TANH)
asin = _unary("asin", scalar.ASIN)
acos = _unary("acos", scalar.ACOS)
atan = _unary("atan", scalar.ATAN)
sinh = _unary("sinh", scalar.SINH)
cosh = _unary("cosh", scalar.COSH)
asinh = _unary("asinh", scalar.ASINH)
acosh = _unary("acosh", scalar.ACOSH)
atanh = _unary("atanh", scalar.ATANH)
erf = _unary("erf", scalar.ERF)
erfc = _unary("erfc", scalar.ERFC, "1 - erf(x), accurate for large x.")
erf_inv = _unary("erf_inv", scalar.ERFINV)


def abs(x: Any) -> Array:
    return ops.absolute(as_operand("abs", x, "ifc"))
