"""`x[index]`, `x.at`, and the functions that pick along one axis."""

from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.bounds import check_index
from zyxf.core.shortcuts import with_shortcuts
from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.types import broadcast_shapes, without_axes
from zyxf.lax.axes import normalize_axis
from zyxf.lax.index_types import position_dtype, with_every_bit
from zyxf.lax.operands import require_unset
from zyxf.numpy.index_access import (
    check_selection,
    filled,
    is_unhandled,
    parse_mode,
    positions,
    read,
    widened,
)
from zyxf.numpy.index_parsing import parse_index
from zyxf.numpy.index_updates import IndexHelper
from zyxf.numpy.promotion import as_array

__all__ = ["IndexHelper", "getitem", "take", "take_along_axis"]


@with_shortcuts
def getitem(x: Array, index: Any) -> Array:
    """`x[index]`, by NumPy's rules, except that positions out of range are clamped.

    The bounds of a slice and a bool mask set the result's shape, so they cannot be traced. A list is not an
    index: convert it with `array`.
    """
    selection = parse_index(x.shape, index)
    check_selection("index", selection)
    return read(x, selection)


@with_shortcuts
def take(
    a: Any,
    indices: Any,
    axis: int | None = None,
    out: None = None,
    mode: str | None = None,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    fill_value: Any = None,
) -> Array:
    """Pick the slices at some indices along one axis.

    Args:
        a: The array.
        indices: Integers, in any shape. Negative ones count from the end, except in mode "clip".
        axis: The axis to pick along. By default the array is flattened first.
        out: Must be None, since arrays are immutable.
        mode: What an index out of range does. "fill", the default, gives `fill_value` where NumPy would
            raise. "clip" clamps it, and "wrap" takes it modulo the size.
        unique_indices: A promise that no index repeats, which makes the gradient faster.
        indices_are_sorted: Changes nothing.
        fill_value: By default NaN for floats, the least value for signed integers, and the greatest for
            unsigned ones.

    Returns:
        An array in which the axes of `indices` replace `axis`.

    Example:
        >>> jnp.take(jnp.array([10.0, 20.0, 30.0]), jnp.array([2, 0, 5]))
        Array([30., 10., nan], dtype=float32)
    """
    require_unset("take", out=out)
    x, index = as_array("take", a), as_array("take", with_every_bit(indices))
    if mode not in (None, "fill", "clip", "wrap"):
        error = NotImplementedError if mode == "raise" else ValueError
        raise error(f"[take] mode must be None, 'fill', 'clip' or 'wrap', but got {mode!r}.")
    if dtypes.kind(index.dtype) not in "biu":
        raise ValueError(
            f"[take] The indices must be integers, but got {index._type}. Convert them with astype."
        )
    if axis is None:
        x, axis = ops.reshape(x, (x.size,)), 0
    axis = normalize_axis(axis, x, "take")
    if is_unhandled(mode, fill_value):
        check_index("take", index, x.shape[axis], axis)
    if dtypes.kind(index.dtype) == "u":
        # As signed integers, the largest would count from the end.
        index = ops.cast(index, dtypes.unsigned(position_dtype(x.shape[axis], index.dtype)))
        index = ops.elementwise(scalar.REM if mode == "wrap" else scalar.MIN, index, x.shape[axis])
    index = widened(index, x.shape[axis])
    if mode == "wrap":
        index = ops.elementwise(scalar.REM, index, x.shape[axis])
    selection = parse_index(x.shape, (*[slice(None)] * axis, index))
    if mode == "clip":
        return read(x, selection, "clip", unique=unique_indices, wrap_negative=False)
    return read(x, selection, "promise_in_bounds" if mode == "wrap" else "fill", fill_value, unique_indices)


def take_along_axis(
    arr: Any,
    indices: Any,
    axis: int | None = -1,
    mode: str | None = None,
    fill_value: Any = None,
    *,
    wrap_negative_indices: bool | None = None,
) -> Array:
    """Pick from each row along an axis at that row's own indices, such as those from `argsort`.

    Args:
        arr: The array.
        indices: Integers, of the same rank as `arr`. The axes other than `axis` broadcast with it.
        axis: The axis to pick along. None flattens `arr` first.
        mode: What an index out of range does. "fill", the default, gives `fill_value` where NumPy would
            raise. "clip" clamps it, and "promise_in_bounds" promises that there is none.
        fill_value: By default NaN for floats, the least value for signed integers, and the greatest for
            unsigned ones.
        wrap_negative_indices: Whether negative indices count from the end. By default they do, except with
            "promise_in_bounds".

    Returns:
        An array with the size of `indices` along `axis`.

    Example:
        >>> scores, labels = jnp.array([[1, 2, 3], [4, 5, 6]]), jnp.array([2, 0])
        >>> jnp.take_along_axis(scores, labels[:, None], axis=1)
        Array([[3],
               [4]], dtype=int32)
    """
    name = "take_along_axis"
    x, index = as_array(name, arr), as_array(name, with_every_bit(indices))
    if not dtypes.is_integer(index.dtype):
        raise TypeError(
            f"[{name}] The indices must be integers, but got {index._type}. Convert them with astype."
        )
    if axis is None:
        x, axis = ops.reshape(x, (x.size,)), 0
    axis = normalize_axis(axis, x, name)
    across = broadcast_shapes(without_axes(x.shape, (axis,)), without_axes(index.shape, (axis,)))
    if index.ndim != x.ndim or across is None:
        raise ValueError(
            f"[{name}] Shapes {x.shape} and {index.shape} must have one rank, and broadcast together apart "
            f"from axis {axis}. Add an axis to the indices, as in indices[..., None]."
        )
    if mode == "one_hot":
        mode, fill_value = "fill", 0
    is_checked, mode = is_unhandled(mode, fill_value), parse_mode(name, mode, "fill")
    if wrap_negative_indices is None:
        wrap_negative_indices = mode != "promise_in_bounds"
    if is_checked and 0 not in across:
        check_index(name, index, x.shape[axis], axis, wrap_negative_indices)

    shape = (*across[:axis], index.shape[axis], *across[axis:])
    index = ops.broadcast_to(positions(index, x.shape[axis], wrap_negative_indices, mode == "clip"), shape)
    x = ops.broadcast_to(x, (*across[:axis], x.shape[axis], *across[axis:]))
    every_axis = [
        index if other == axis else ops.iota(shape, other, position_dtype(shape[other]))
        for other in range(x.ndim)
    ]
    picked = ops.gather(x, every_axis, range(x.ndim), unique=shape[axis] == 1)
    return (
        filled(name, picked, ops.in_range([index], [x.shape[axis]]), fill_value) if mode == "fill" else picked
    )
