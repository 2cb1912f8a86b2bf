"""Comparisons, logical and bitwise operations, and choosing by a condition."""

import math
from typing import Any

import ml_dtypes

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.shortcuts import with_shortcuts
from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.types import broadcast_shapes
from zyxf.numpy.arguments import common_shape, refuse_out
from zyxf.numpy.arithmetic import absolute, add, multiply
from zyxf.numpy.conversion import asarray
from zyxf.numpy.elementwise import binary, operands, unary
from zyxf.numpy.promotion import as_array, convert, promote, promote_inexact, promote_numeric
from zyxf.numpy.searching import nonzero


def _as_bool(name: str, *xs: Any) -> list[Array]:
    return [convert(name, x, dtypes.BOOL) for x in xs]


equal = binary("equal", scalar.EQ, doc="`x1 == x2`, elementwise. NaN equals nothing.")
not_equal = binary("not_equal", scalar.NE, doc="`x1 != x2`, elementwise.")
less = binary("less", scalar.LT, doc="`x1 < x2`, elementwise.")
less_equal = binary("less_equal", scalar.LE, doc="`x1 <= x2`, elementwise.")

logical_and = binary(
    "logical_and", scalar.AND, _as_bool, doc="Whether both of each pair of elements are non-zero."
)
logical_or = binary(
    "logical_or", scalar.OR, _as_bool, doc="Whether either of each pair of elements is non-zero."
)
logical_xor = binary(
    "logical_xor", scalar.XOR, _as_bool, doc="Whether exactly one of each pair of elements is non-zero."
)
logical_not = unary("logical_not", scalar.NOT, _as_bool, doc="Whether each element is zero or False.")

bitwise_and = binary("bitwise_and", scalar.AND, doc="`x1 & x2`, elementwise, of integers or bools.")
bitwise_or = binary("bitwise_or", scalar.OR, doc="`x1 | x2`, elementwise, of integers or bools.")
bitwise_xor = binary("bitwise_xor", scalar.XOR, doc="`x1 ^ x2`, elementwise, of integers or bools.")
invert = unary("invert", scalar.NOT, doc="`~x`: each integer with its bits flipped, or each bool negated.")
left_shift = binary("left_shift", scalar.SHIFT_LEFT, promote_numeric, doc="`x1 << x2`, elementwise.")
right_shift = binary(
    "right_shift",
    scalar.SHIFT_RIGHT,
    promote_numeric,
    doc="`x1 >> x2`, elementwise. A signed integer keeps its sign.",
)


@with_shortcuts
def greater(x: Any, y: Any, /) -> Array:
    """`x > y`, elementwise."""
    return ops.lt(*reversed(operands("greater", x, y)))


@with_shortcuts
def greater_equal(x: Any, y: Any, /) -> Array:
    """`x >= y`, elementwise."""
    return ops.le(*reversed(operands("greater_equal", x, y)))


@with_shortcuts
def isnan(x: Any, /) -> Array:
    """Whether each element is NaN."""
    x = as_array("isnan", x)
    return ops.ne(x, x)


@with_shortcuts
def isfinite(x: Any, /) -> Array:
    """Whether each element is neither infinite nor NaN."""
    (x,) = promote_inexact("isfinite", x)
    if dtypes.is_complex(x.dtype):
        return ops.and_(isfinite(ops.real(x)), isfinite(ops.imag(x)))
    return ops.le(absolute(x), float(ml_dtypes.finfo(x.dtype).max))


def isinf(x: Any, /) -> Array:
    """Whether each element is infinite, of either sign."""
    (x,) = promote_inexact("isinf", x)
    if dtypes.is_complex(x.dtype):
        return ops.or_(isinf(ops.real(x)), isinf(ops.imag(x)))
    return ops.eq(absolute(x), math.inf)


def isposinf(x: Any, /, out: None = None) -> Array:
    """Whether each element is positive infinity."""
    refuse_out("isposinf", out)
    return ops.eq(*promote_inexact("isposinf", x), math.inf)


def isneginf(x: Any, /, out: None = None) -> Array:
    """Whether each element is negative infinity."""
    refuse_out("isneginf", out)
    return ops.eq(*promote_inexact("isneginf", x), -math.inf)


def _everywhere(condition: Array) -> Array:
    return ops.reduce(scalar.AND, condition, range(condition.ndim))


def _or_both_nan(condition: Array, x: Array, y: Array) -> Array:
    return ops.or_(condition, ops.and_(isnan(x), isnan(y)))


def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Array:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`, elementwise. An infinity is close only to itself.

    NaN is close to NaN only with `equal_nan`.
    """
    x, y = operands("isclose", a, b, promote_inexact)
    if x.dtype is dtypes.KEY:
        return ops.eq(x, y)
    relative, floor = (convert("isclose", bound, dtypes.real_part(x.dtype)) for bound in (rtol, atol))
    near = ops.le(absolute(ops.sub(x, y)), add(floor, multiply(relative, absolute(y))))
    close = ops.or_(ops.and_(near, isfinite(y)), ops.eq(x, y))
    return _or_both_nan(close, x, y) if equal_nan else close


def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Array:
    """Whether every pair of elements has `abs(a - b) <= atol + rtol * abs(b)`.

    Args:
        a: The values to test.
        b: The reference values, which broadcast with `a`.
        rtol: The tolerance relative to `abs(b)`.
        atol: The absolute tolerance, which decides near 0.
        equal_nan: Whether NaN is close to NaN.

    Returns:
        A bool array of rank 0, where NumPy returns a Python bool.

    Example:
        >>> jnp.allclose(jnp.array([1.0, 2.0]), jnp.array([1.0, 2.000001]))
        Array(True, dtype=bool)
    """
    return _everywhere(isclose(a, b, rtol, atol, equal_nan))


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Array:
    """Whether two arrays have the same shape and equal elements, as a bool array of rank 0."""
    x, y = promote("array_equal", asarray(a1), asarray(a2))
    if x.shape != y.shape:
        return ops.convert(False, dtypes.BOOL)
    same = ops.eq(x, y)
    return _everywhere(_or_both_nan(same, x, y) if equal_nan else same)


@with_shortcuts
def where(
    condition: Any, x: Any = None, y: Any = None, /, *, size: Any = None, fill_value: Any = None
) -> Any:
    """Choose each element from `x` if the condition holds, and otherwise from `y`.

    Both are computed, and an infinite or NaN derivative of the one not chosen still makes the gradient NaN.
    So guard the input too, as in `where(v > 0, log(where(v > 0, v, 1)), 0)`.

    Args:
        condition: Any non-zero element counts as true. Given alone, the call is `nonzero(condition)`.
        x: The values where it holds.
        y: The values elsewhere.
        size: With the condition alone, the number of positions to return. `jit` needs it.
        fill_value: With the condition alone, what pads the positions to `size`. By default 0.

    Returns:
        An array in the shape that the three broadcast to, or for the condition alone a tuple of positions.

    Example:
        >>> x = jnp.array([-1, 2, -3])
        >>> jnp.where(x > 0, x, 0)
        Array([0, 2, 0], dtype=int32)
    """
    if x is None and y is None:
        return nonzero(condition, size=size, fill_value=fill_value)
    if size is not None or fill_value is not None:
        raise ValueError("[where] `size` and `fill_value` apply only when the condition is given alone.")
    arrays = *_as_bool("where", condition), *promote("where", x, y)
    common_shape("where", *(array.shape for array in arrays))
    return ops.select(*arrays)


def array_equiv(a1: Any, a2: Any) -> Array:
    """Whether two arrays broadcast together and then have equal elements, as a bool array of rank 0."""
    x, y = as_array("array_equiv", a1), as_array("array_equiv", a2)
    if broadcast_shapes(x.shape, y.shape) is None:
        return as_array("array_equiv", False)
    return equal(x, y).all()
