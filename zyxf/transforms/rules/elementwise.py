"""The rules of the scalar ops and of casts. The table is at the end, after the slopes that need care."""

import math
from collections.abc import Callable
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.float_ranges import common_scale, narrowed, widened
from zyxf.core.ops import add, div, elementwise, mul, neg, select, sub
from zyxf.core.tracing import reapply
from zyxf.graph import dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as s
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import PRIMITIVES, Node
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.transforms.interpreters.batching import MaybeBatched
from zyxf.transforms.interpreters.jvp import Tangent, add_tangents
from zyxf.transforms.interpreters.transpose import not_linear
from zyxf.transforms.rules.array_op import CotangentRule, define_array_op, linear_tangent

# Given an operand's tangent `t`, the result `r` and the operands, that operand's part of r's tangent.
Partial = Callable[..., Array]


def define_scalar_op(op: ScalarOp, *partials: Partial | None, transpose: CotangentRule | None = None) -> None:
    """Give an op all its rules, from a partial for each operand. None is for a derivative that is zero."""

    def tangent(node: Node, result: Array, primals: list[Array], tangents: list[Tangent]) -> Tangent:
        parts = (
            f(t, result, *primals) for f, t in zip(partials, tangents, strict=True) if f and t is not None
        )
        return add_tangents(*parts)

    define_array_op(op, tangent=tangent, transpose=transpose, batch=_batch)


def _batch(node: Node, size: Dim, *operands: MaybeBatched) -> Array:
    return reapply(node, [operand.array for operand in operands])[0]


def _square(x: Array) -> Array:
    return mul(x, x)


def _rsqrt(x: Array) -> Array:
    return elementwise(s.RSQRT, x)


def _one_minus_square(x: Array) -> Array:
    """The factors keep the value's digits near 1, and the plain form keeps the derivative's near 0."""
    return select(ops.lt(ops.absolute(x), 0.5), sub(1, _square(x)), mul(sub(1, x), add(1, x)))


def _share(result: Array, mine: Array, other: Array) -> Array:
    """How much of a maximum or a minimum one operand answers for. A tie is split evenly."""
    ones = ops.full((), 1, result.dtype, weak=True)
    return select(ops.eq(mine, result), select(ops.eq(other, result), 0.5, ones), 0)


def _power_by_base(t: Array, r: Array, x: Array, y: Array) -> Array:
    # A zeroth power is constant, so its slope at 0 is not 0 * inf.
    base = select(ops.and_(ops.eq(y, 0), ops.eq(x, 0)), 1, x)
    if dtypes.is_narrow_float(y.dtype):
        # `y - 1` must not round.
        return mul(t, narrowed(mul(widened(y), elementwise(s.POW, widened(base), sub(widened(y), 1))), r))
    return mul(t, mul(y, elementwise(s.POW, base, sub(y, 1))))


def _remainder_by_divisor(t: Array, r: Array, x: Array, y: Array) -> Array:
    # `x / y` itself may round up to the next whole number.
    multiple = sub(widened(x), widened(select(ops.eq(y, 0), 0, r)))
    return mul(neg(t), narrowed(elementwise(s.RINT, div(multiple, widened(y))), r))


def _over_squared_length(top: Array | float, x: Array, y: Array | float) -> Array:
    """`top / (x**2 + y**2)`, where `top` is no larger than both."""
    shrink = div(1, common_scale(x, y))
    squared = add(_square(mul(x, shrink)), _square(mul(y, shrink)))
    return mul(mul(mul(top, shrink), div(1, squared)), shrink)


def _turned(z: Array) -> Array:
    """`1j * z`, with the signs of zeros kept."""
    return ops.complex(neg(ops.imag(z)), ops.real(z))


def _asin_slope(x: Array) -> Array:
    if dtypes.is_complex(x.dtype):
        return mul(_rsqrt(sub(1, x)), _rsqrt(add(1, x)))
    return _rsqrt(_one_minus_square(x))


def _asinh_slope(x: Array) -> Array:
    if dtypes.is_complex(x.dtype):
        return _asin_slope(_turned(x))
    scale = common_scale(x, 1)
    return div(_rsqrt(add(_square(div(x, scale)), _square(div(1, scale)))), scale)


def _acosh_slope(x: Array) -> Array:
    # The product would overflow, and its root have the wrong sign to the left of the imaginary axis.
    x = x if dtypes.is_complex(x.dtype) else ops.absolute(x)
    return mul(_rsqrt(sub(x, 1)), _rsqrt(add(x, 1)))


def _atanh_tangent(t: Array, x: Array) -> Array:
    return div(div(t, sub(1, x)), add(1, x)) if dtypes.is_complex(x.dtype) else div(t, _one_minus_square(x))


def _atan_tangent(t: Array, r: Array, x: Array) -> Array:
    if dtypes.is_complex(x.dtype):
        return _atanh_tangent(t, _turned(x))
    return mul(t, _over_squared_length(1, x, 1))


def _decaying_exp(z: Array) -> Array:
    return elementwise(s.EXP, select(ops.lt(ops.real(z), 0), z, neg(z)))


def _bell(small: Array) -> Array:
    """The sigmoid's slope, from the `_decaying_exp` of its argument."""
    return div(small, _square(add(1, small)))


def _sigmoid_slope(r: Array, x: Array) -> Array:
    # A real slope comes from the result, which the next layer keeps anyway, so the input need not be stored.
    return _bell(_decaying_exp(x)) if dtypes.is_complex(x.dtype) else mul(r, sub(1, r))


def _tanh_slope(r: Array, x: Array) -> Array:
    if not dtypes.is_complex(x.dtype):
        return sub(1, _square(r))
    is_near = ops.lt(ops.absolute(ops.real(x)), 1)
    far = mul(4, _bell(_square(_decaying_exp(select(is_near, 1, x)))))
    return select(is_near, sub(1, _square(r)), far)


def _tan_slope(r: Array, x: Array) -> Array:
    return _tanh_slope(_turned(r), _turned(x)) if dtypes.is_complex(x.dtype) else add(1, _square(r))


def _erf_slope(x: Array, sign: int) -> Array:
    return mul(sign * 2 / math.sqrt(math.pi), elementwise(s.EXP, neg(_square(x))))


def _extremum() -> tuple[Partial, Partial]:
    return lambda t, r, x, y: mul(t, _share(r, x, y)), lambda t, r, x, y: mul(t, _share(r, y, x))


def _transpose_multiply(node: Node, ct: Array, x: Any, y: Any) -> list[Tangent]:
    if x is None and y is None:
        raise not_linear(node)
    return [ops.mul(ct, y), None] if x is None else [None, ops.mul(x, ct)]


def _transpose_divide(node: Node, ct: Array, x: Any, y: Any) -> list[Tangent]:
    if y is None:
        raise not_linear(node)
    return [ops.div(ct, y), None]


def _transpose_select(node: Node, ct: Array, condition: Any, x: Any, y: Any) -> list[Tangent]:
    if condition is None:
        raise not_linear(node)
    return [
        None,
        ops.select(condition, ct, 0) if x is None else None,
        ops.select(condition, 0, ct) if y is None else None,
    ]


# Any scalar op can be batched, so one that gives no floats needs no line below.
define_array_op(*(op for op in PRIMITIVES.values() if isinstance(op, ScalarOp)), batch=_batch)

define_scalar_op(s.ADD, lambda t, r, x, y: t, lambda t, r, x, y: t, transpose=lambda node, ct, x, y: [ct, ct])
define_scalar_op(
    s.SUB, lambda t, r, x, y: t, lambda t, r, x, y: neg(t), transpose=lambda node, ct, x, y: [ct, neg(ct)]
)
define_scalar_op(
    s.MUL, lambda t, r, x, y: mul(t, y), lambda t, r, x, y: mul(x, t), transpose=_transpose_multiply
)
# The divisor is never squared. In reverse, both parts start from one quotient of the cotangent.
define_scalar_op(
    s.DIV,
    lambda t, r, x, y: div(t, y),
    lambda t, r, x, y: div(mul(mul(t, div(-1, y)), x), y),
    transpose=_transpose_divide,
)
define_scalar_op(s.REM, lambda t, r, x, y: t, _remainder_by_divisor)
define_scalar_op(
    s.POW, _power_by_base, lambda t, r, x, y: mul(t, mul(r, elementwise(s.LOG, select(ops.eq(x, 0), 1, x))))
)
define_scalar_op(
    s.ATAN2,
    lambda t, r, y, x: mul(t, _over_squared_length(x, x, y)),
    lambda t, r, y, x: mul(t, _over_squared_length(neg(y), x, y)),
)
define_scalar_op(s.MAX, *_extremum())
define_scalar_op(s.MIN, *_extremum())
define_scalar_op(s.NEG, lambda t, r, x: neg(t), transpose=lambda node, ct, x: [neg(ct)])
define_scalar_op(s.ABS, lambda t, r, x: select(ops.le(0, x), t, neg(t)))
define_scalar_op(s.SIGN, None)
define_scalar_op(s.FLOOR, None)
define_scalar_op(s.CEIL, None)
define_scalar_op(s.RINT, None)
define_scalar_op(s.STOP_GRADIENT, None, transpose=lambda node, ct, x: [ct])
define_scalar_op(s.SQRT, lambda t, r, x: mul(t, div(0.5, r)))
define_scalar_op(s.RSQRT, lambda t, r, x: mul(div(t, x), mul(-0.5, r)))
define_scalar_op(s.CBRT, lambda t, r, x: mul(t, div(1 / 3, _square(r))))
define_scalar_op(s.EXP, lambda t, r, x: mul(t, r))
define_scalar_op(s.EXPM1, lambda t, r, x: mul(t, elementwise(s.EXP, x)))
define_scalar_op(s.LOG, lambda t, r, x: div(t, x))
define_scalar_op(s.LOG1P, lambda t, r, x: div(t, add(x, 1)))
define_scalar_op(s.SIN, lambda t, r, x: mul(t, elementwise(s.COS, x)))
define_scalar_op(s.COS, lambda t, r, x: neg(mul(t, elementwise(s.SIN, x))))
define_scalar_op(s.TAN, lambda t, r, x: mul(t, _tan_slope(r, x)))
define_scalar_op(s.ASIN, lambda t, r, x: mul(t, _asin_slope(x)))
define_scalar_op(s.ACOS, lambda t, r, x: mul(t, neg(_asin_slope(x))))
define_scalar_op(s.ATAN, _atan_tangent)
define_scalar_op(s.SINH, lambda t, r, x: mul(t, elementwise(s.COSH, x)))
define_scalar_op(s.COSH, lambda t, r, x: mul(t, elementwise(s.SINH, x)))
define_scalar_op(s.TANH, lambda t, r, x: mul(t, _tanh_slope(r, x)))
define_scalar_op(s.ASINH, lambda t, r, x: mul(t, _asinh_slope(x)))
define_scalar_op(s.ACOSH, lambda t, r, x: mul(t, _acosh_slope(x)))
define_scalar_op(s.ATANH, lambda t, r, x: _atanh_tangent(t, x))
define_scalar_op(s.SIGMOID, lambda t, r, x: mul(t, _sigmoid_slope(r, x)))
define_scalar_op(s.ERF, lambda t, r, x: mul(t, _erf_slope(x, 1)))
define_scalar_op(s.ERFC, lambda t, r, x: mul(t, _erf_slope(x, -1)))
define_scalar_op(
    s.ERFINV, lambda t, r, x: mul(t, mul(math.sqrt(math.pi) / 2, elementwise(s.EXP, _square(r))))
)

define_array_op(s.SELECT, tangent=linear_tangent, transpose=_transpose_select, batch=_batch)
define_array_op(
    prim.CAST,
    tangent=linear_tangent,
    transpose=lambda node, ct, x: [ops.cast(ct, *node.operands[0].type[1:])],
    batch=_batch,
)
define_array_op(prim.BITCAST, tangent=lambda node, result, primals, tangents: None, batch=_batch)
