"""Comparisons, logical and bitwise operations, and choosing by a condition."""

import math
from typing import Any

import ml_dtypes

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.shortcuts import with_shortcuts
from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.numpy.arguments import common_shape, refuse_out
from zyxf.numpy.arithmetic import absolute, add, multiply
from zyxf.numpy.conversion import asarray
from zyxf.numpy.elementwise import binary, operands, unary
from zyxf.numpy.promotion import as_array, convert, promote, promote_inexact, promote_numeric
from zyxf.numpy.searching import nonzero


def _as_bool(name: str, *xs: Any) -> list[Array]:
    return [convert(name, x, dtypes.BOOL) for x in xs]


equal = binary("equal", scalar.EQ)
not_equal = binary("not_equal", scalar.NE)
less = binary("less", scalar.LT)
less_equal = binary("less_equal", scalar.LE)

logical_and = binary("logical_and", scalar.AND, _as_bool)
logical_or = binary("logical_or", scalar.OR, _as_bool)
logical_xor = binary("logical_xor", scalar.XOR, _as_bool)
logical_not = unary("logical_not", scalar.NOT, _as_bool)

bitwise_and = binary("bitwise_and", scalar.AND)
bitwise_or = binary("bitwise_or", scalar.OR)
bitwise_xor = binary("bitwise_xor", scalar.XOR)
invert = unary("invert", scalar.NOT)
left_shift = binary("left_shift", scalar.SHIFT_LEFT, promote_numeric)
right_shift = binary("right_shift", scalar.SHIFT_RIGHT, promote_numeric)


@with_shortcuts
def greater(x: Any, y: Any, /) -> Array:
    return ops.lt(*reversed(operands("greater", x, y)))


@with_shortcuts
def greater_equal(x: Any, y: Any, /) -> Array:
    return ops.le(*reversed(operands("greater_equal", x, y)))


@with_shortcuts
def isnan(x: Any, /) -> Array:
    x = as_array("isnan", x)
    return ops.ne(x, x)


@with_shortcuts
def isfinite(x: Any, /) -> Array:
    (x,) = promote_inexact("isfinite", x)
    if dtypes.is_complex(x.dtype):
        return ops.and_(isfinite(ops.real(x)), isfinite(ops.imag(x)))
    return ops.le(absolute(x), float(ml_dtypes.finfo(x.dtype).max))


def isinf(x: Any, /) -> Array:
    (x,) = promote_inexact("isinf", x)
    if dtypes.is_complex(x.dtype):
        return ops.or_(isinf(ops.real(x)), isinf(ops.imag(x)))
    return ops.eq(absolute(x), math.inf)


def isposinf(x: Any, /, out: None = None) -> Array:
    refuse_out("isposinf", out)
    return ops.eq(*promote_inexact("isposinf", x), math.inf)


def isneginf(x: Any, /, out: None = None) -> Array:
    refuse_out("isneginf", out)
    return ops.eq(*promote_inexact("isneginf", x), -math.inf)


def _everywhere(condition: Array) -> Array:
    return ops.reduce(scalar.AND, condition, range(condition.ndim))


def _or_both_nan(condition: Array, x: Array, y: Array) -> Array:
    return ops.or_(condition, ops.and_(isnan(x), isnan(y)))


def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Array:
    """Where `|a - b| <= atol + rtol * |b|`. An infinity is close only to itself."""
    x, y = operands("isclose", a, b, promote_inexact)
    if x.dtype is dtypes.KEY:
        return ops.eq(x, y)
    relative, floor = (convert("isclose", bound, dtypes.real_part(x.dtype)) for bound in (rtol, atol))
    near = ops.le(absolute(ops.sub(x, y)), add(floor, multiply(relative, absolute(y))))
    close = ops.or_(ops.and_(near, isfinite(y)), ops.eq(x, y))
    return _or_both_nan(close, x, y) if equal_nan else close


def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Array:
    return _everywhere(isclose(a, b, rtol, atol, equal_nan))


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Array:
    """Whether the shapes and all the elements are equal."""
    x, y = promote("array_equal", asarray(a1), asarray(a2))
    if x.shape != y.shape:
        return ops.convert(False, dtypes.BOOL)
    same = ops.eq(x, y)
    return _everywhere(_or_both_nan(same, x, y) if equal_nan else same)


@with_shortcuts
def where(
    condition: Any, x: Any = None, y: Any = None, /, *, size: Any = None, fill_value: Any = None
) -> Any:
    """`x` where `condition` holds and `y` elsewhere. With the condition alone, it is `nonzero`."""
    if x is None and y is None:
        return nonzero(condition, size=size, fill_value=fill_value)
    if size is not None or fill_value is not None:
        raise ValueError("[where] `size` and `fill_value` apply only when the condition is given alone.")
    arrays = *_as_bool("where", condition), *promote("where", x, y)
    common_shape("where", *(array.shape for array in arrays))
    return ops.select(*arrays)
