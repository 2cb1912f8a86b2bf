"""Reductions, running reductions, and the positions of extremes."""

from collections.abc import Sequence
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.float_ranges import narrowed, widened
from zyxf.core.placement import with_out_sharding
from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.primitives import require_countable
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.graph.types import other_axes
from zyxf.lax.associative import running_totals
from zyxf.lax.axes import normalize_axes, normalize_axis
from zyxf.lax.operands import as_operand, requested_dtype
from zyxf.lax.special.logarithms import logaddexp


def _reduce(name: str, op: ScalarOp, operand: Any, axes: Sequence[int]) -> Array:
    x = as_operand(name, operand, op.kinds)
    return ops.reduce(op, x, normalize_axes(tuple(axes), x, name))


@with_out_sharding
def reduce_sum(operand: Any, axes: Sequence[int], *, out_sharding: Any = None) -> Array:
    """The sum of the elements over `axes`, in the operand's dtype."""
    return _reduce("reduce_sum", scalar.ADD, operand, axes)


def reduce_prod(operand: Any, axes: Sequence[int]) -> Array:
    """The product of the elements over `axes`, in the operand's dtype."""
    return _reduce("reduce_prod", scalar.MUL, operand, axes)


def reduce_max(operand: Any, axes: Sequence[int]) -> Array:
    """The greatest element over `axes`, or NaN if there is one."""
    return _reduce("reduce_max", scalar.MAX, operand, axes)


def reduce_min(operand: Any, axes: Sequence[int]) -> Array:
    """The least element over `axes`, or NaN if there is one."""
    return _reduce("reduce_min", scalar.MIN, operand, axes)


def _reduce_bits(name: str, op: ScalarOp, operand: Any, axes: Sequence[int]) -> Array:
    """As in JAX, a bitwise reduction is never weakly typed."""
    result = _reduce(name, op, operand, axes)
    return ops.cast(result, result.dtype)


def reduce_and(operand: Any, axes: Sequence[int]) -> Array:
    """The bitwise AND of integers or bools over `axes`."""
    return _reduce_bits("reduce_and", scalar.AND, operand, axes)


def reduce_or(operand: Any, axes: Sequence[int]) -> Array:
    """The bitwise OR of integers or bools over `axes`."""
    return _reduce_bits("reduce_or", scalar.OR, operand, axes)


def reduce_xor(operand: Any, axes: Sequence[int]) -> Array:
    """The bitwise exclusive OR of integers or bools over `axes`."""
    return _reduce_bits("reduce_xor", scalar.XOR, operand, axes)


def _cumulative(name: str, op: ScalarOp, operand: Any, axis: int, reverse: bool) -> Array:
    x = as_operand(name, operand, "iufc")
    return ops.cumulative(op, x, normalize_axis(axis, x, name), reverse)


def cumsum(operand: Any, axis: int = 0, reverse: bool = False) -> Array:
    """The running sum along `axis`, including each element itself. `reverse` starts from the end."""
    return _cumulative("cumsum", scalar.ADD, operand, axis, reverse)


def cumprod(operand: Any, axis: int = 0, reverse: bool = False) -> Array:
    """The running product along `axis`, including each element itself. `reverse` starts from the end."""
    return _cumulative("cumprod", scalar.MUL, operand, axis, reverse)


def cummax(operand: Any, axis: int = 0, reverse: bool = False) -> Array:
    """The running maximum along `axis`, including each element itself. `reverse` starts from the end."""
    return _cumulative("cummax", scalar.MAX, operand, axis, reverse)


def cummin(operand: Any, axis: int = 0, reverse: bool = False) -> Array:
    """The running minimum along `axis`, including each element itself. `reverse` starts from the end."""
    return _cumulative("cummin", scalar.MIN, operand, axis, reverse)


def cumlogsumexp(operand: Any, axis: int = 0, reverse: bool = False) -> Array:
    """`log(cumsum(exp(operand)))`, without overflow in the exponentials."""
    x = as_operand("cumlogsumexp", operand, "fc")
    axis = normalize_axis(axis, x, "cumlogsumexp")
    flipped = (axis,) if reverse else ()
    (totals,) = running_totals(lambda a, b: [logaddexp(a[0], b[0])], [ops.flip(widened(x), flipped)], axis)
    return narrowed(ops.flip(totals, flipped), x)


def _first_extreme(name: str, op: ScalarOp, operand: Any, axis: int, index_dtype: Any) -> Array:
    x, dtype = ops.stop_gradient(as_operand(name, operand, "biuf")), requested_dtype(name, index_dtype)
    axis = normalize_axis(axis, x, name)
    if not dtypes.is_integer(dtype):
        raise TypeError(f"[{name}] index_dtype must be an integer dtype, but got {dtype}.")
    if x.shape[axis] == 0:
        raise ValueError(f"[{name}] Axis {axis} of shape {x.shape} is empty, so it has no extreme.")
    found = ops.eq(x, ops.broadcast(ops.reduce(op, x, (axis,)), x.shape, other_axes(x.ndim, (axis,))))
    if dtypes.is_float(x.dtype):
        found = ops.or_(found, ops.ne(x, x))
    counter = dtype if dtype.itemsize >= 4 else dtypes.INT32
    require_countable(name, x.shape[axis], counter)
    positions = ops.select(found, ops.iota(x.shape, axis, counter), x.shape[axis] - 1)
    return ops.cast(ops.reduce(scalar.MIN, positions, (axis,)), dtype)


def argmax(operand: Any, axis: int, index_dtype: Any) -> Array:
    """The position along `axis` of the first greatest element, or of the first NaN, as `index_dtype`."""
    return _first_extreme("argmax", scalar.MAX, operand, axis, index_dtype)


def argmin(operand: Any, axis: int, index_dtype: Any) -> Array:
    """The position along `axis` of the first least element, or of the first NaN, as `index_dtype`."""
    return _first_extreme("argmin", scalar.MIN, operand, axis, index_dtype)
