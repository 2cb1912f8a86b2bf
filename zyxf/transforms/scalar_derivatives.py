"""The derivative of each scalar op."""

import math
from collections.abc import Callable
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.ops import add, div, elementwise, mul, neg, select, sub
from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as s
from zyxf.graph.scalar_ops import ScalarOp

# Given an operand's tangent `t`, the result `r` and the operands, that operand's part of r's tangent.
Partial = Callable[..., Array]


def _square(x: Array) -> Array:
    return mul(x, x)


def _rsqrt(x: Array) -> Array:
    return elementwise(s.RSQRT, x)


def _one_minus_square(x: Array) -> Array:
    return mul(sub(1, x), add(1, x))


def _share(result: Array, mine: Array, other: Array) -> Array:
    """How much of a maximum or a minimum one operand answers for. A tie is split evenly."""
    ones = ops.full((), 1, result.dtype, weak=True)
    return select(ops.eq(mine, result), select(ops.eq(other, result), 0.5, ones), 0)


def _whole_quotient(x: Array, y: Array) -> Array:
    quotient = div(x, y)
    return mul(elementwise(s.SIGN, quotient), elementwise(s.FLOOR, elementwise(s.ABS, quotient)))


def _acosh_slope(x: Array) -> Array:
    # One root of the product would have the wrong sign to the left of the imaginary axis.
    if dtypes.is_complex(x.dtype):
        return mul(_rsqrt(sub(x, 1)), _rsqrt(add(x, 1)))
    return _rsqrt(sub(_square(x), 1))


def _erf_slope(x: Array, sign: int) -> Array:
    return mul(sign * 2 / math.sqrt(math.pi), elementwise(s.EXP, neg(_square(x))))


def _extremum() -> tuple[Partial, Partial]:
    return lambda t, r, x, y: mul(t, _share(r, x, y)), lambda t, r, x, y: mul(t, _share(r, y, x))


# None marks an operand that the result does not vary with, wherever it has a derivative.
PARTIALS: dict[ScalarOp, tuple[Any, ...]] = {
    s.ADD: (lambda t, r, x, y: t, lambda t, r, x, y: t),
    s.SUB: (lambda t, r, x, y: t, lambda t, r, x, y: neg(t)),
    s.MUL: (lambda t, r, x, y: mul(t, y), lambda t, r, x, y: mul(x, t)),
    s.DIV: (lambda t, r, x, y: div(t, y), lambda t, r, x, y: mul(mul(neg(t), x), div(1, _square(y)))),
    s.REM: (lambda t, r, x, y: t, lambda t, r, x, y: mul(neg(t), _whole_quotient(x, y))),
    s.POW: (
        lambda t, r, x, y: mul(t, mul(y, elementwise(s.POW, x, sub(y, 1)))),
        lambda t, r, x, y: mul(t, mul(r, elementwise(s.LOG, select(ops.eq(x, 0), 1, x)))),
    ),
    s.ATAN2: (
        lambda t, r, y, x: mul(t, div(x, add(_square(x), _square(y)))),
        lambda t, r, y, x: mul(t, div(neg(y), add(_square(x), _square(y)))),
    ),
    s.MAX: _extremum(),
    s.MIN: _extremum(),
    s.NEG: (lambda t, r, x: neg(t),),
    s.ABS: (lambda t, r, x: select(ops.le(0, x), t, neg(t)),),
    s.SIGN: (None,),
    s.FLOOR: (None,),
    s.CEIL: (None,),
    s.RINT: (None,),
    s.STOP_GRADIENT: (None,),
    s.SQRT: (lambda t, r, x: mul(t, div(0.5, r)),),
    s.RSQRT: (lambda t, r, x: mul(t, mul(-0.5, div(r, x))),),
    s.CBRT: (lambda t, r, x: mul(t, div(1 / 3, _square(r))),),
    s.EXP: (lambda t, r, x: mul(t, r),),
    s.EXPM1: (lambda t, r, x: mul(t, add(r, 1)),),
    s.LOG: (lambda t, r, x: div(t, x),),
    s.LOG1P: (lambda t, r, x: div(t, add(x, 1)),),
    s.SIN: (lambda t, r, x: mul(t, elementwise(s.COS, x)),),
    s.COS: (lambda t, r, x: neg(mul(t, elementwise(s.SIN, x))),),
    s.TAN: (lambda t, r, x: mul(t, add(1, _square(r))),),
    s.ASIN: (lambda t, r, x: mul(t, _rsqrt(_one_minus_square(x))),),
    s.ACOS: (lambda t, r, x: mul(t, neg(_rsqrt(_one_minus_square(x)))),),
    s.ATAN: (lambda t, r, x: div(t, add(1, _square(x))),),
    s.SINH: (lambda t, r, x: mul(t, elementwise(s.COSH, x)),),
    s.COSH: (lambda t, r, x: mul(t, elementwise(s.SINH, x)),),
    s.TANH: (lambda t, r, x: mul(t, _one_minus_square(r)),),
    s.ASINH: (lambda t, r, x: mul(t, _rsqrt(add(_square(x), 1))),),
    s.ACOSH: (lambda t, r, x: mul(t, _acosh_slope(x)),),
    s.ATANH: (lambda t, r, x: div(t, _one_minus_square(x)),),
    s.SIGMOID: (lambda t, r, x: mul(t, mul(r, sub(1, r))),),
    s.ERF: (lambda t, r, x: mul(t, _erf_slope(x, 1)),),
    s.ERFC: (lambda t, r, x: mul(t, _erf_slope(x, -1)),),
    s.ERFINV: (lambda t, r, x: mul(t, mul(math.sqrt(math.pi) / 2, elementwise(s.EXP, _square(r)))),),
}
