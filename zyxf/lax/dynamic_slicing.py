"""Slices whose sizes are known while tracing, and whose positions may not be."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.bounds import check_index
from zyxf.core.tracing import assume_le
from zyxf.graph import dtypes
from zyxf.graph.dims import Dim, Shape
from zyxf.graph.types import inverse_permutation, other_axes, replaced, without_axes
from zyxf.lax.axes import normalize_axis
from zyxf.lax.index_types import position_dtype, with_every_bit
from zyxf.lax.operands import as_operand, as_shape, of_one_dtype

__all__ = [
    "dynamic_index_in_dim",
    "dynamic_slice",
    "dynamic_slice_in_dim",
    "dynamic_update_index_in_dim",
    "dynamic_update_slice",
    "dynamic_update_slice_in_dim",
]


class _Block(NamedTuple):
    """A slice as the indices of a gather, along the axes that are not taken whole."""

    axes: tuple[int, ...]
    indices: list[Array]
    # The operand's axes, in the order that the gather's result has them.
    order: tuple[int, ...]


def _checked_start(name: str, start: Any, allow_negative: bool) -> Array:
    index = as_operand(name, with_every_bit(start))
    if index.shape or not dtypes.is_integer(index.dtype):
        raise TypeError(f"[{name}] Each start index must be an integer scalar, but got {index.aval}.")
    if not allow_negative and isinstance(start, int) and start < 0:
        raise ValueError(f"[{name}] Start index {start} is negative, but allow_negative_indices is False.")
    return index


def _clamped(start: Array, extent: Dim, size: Dim, allow_negative: bool) -> Array:
    dtype = position_dtype(extent, start.dtype)
    start = ops.cast(start, start.dtype if start.itemsize == dtype.itemsize else dtype)
    if allow_negative and dtypes.kind(start.dtype) == "i":
        start = ops.select(ops.lt(start, 0), ops.add(start, extent), start)
    # Lowering knows that this form, plus an iota, is contiguous and in range.
    return ops.minimum(ops.maximum(start, 0), extent - size)


def _block(name: str, x: Array, starts: Any, sizes: Shape, allow_negative: bool | Sequence[bool]) -> _Block:
    if len(sizes) != x.ndim or not all(map(assume_le, sizes, x.shape)):
        raise TypeError(
            f"[{name}] A slice of shape {sizes} does not fit in shape {x.shape}. "
            "Give it the same rank, and no larger size along any axis."
        )
    if not isinstance(starts, Sequence) and getattr(starts, "ndim", 0) != 1:
        raise TypeError(f"[{name}] start_indices must be a sequence or a vector, but got {starts!r}.")
    allowed = allow_negative if isinstance(allow_negative, Sequence) else [allow_negative] * x.ndim
    for argument, given in (("start_indices", starts), ("allow_negative_indices", allowed)):
        if len(given) != x.ndim:
            raise ValueError(
                f"[{name}] {argument} needs an entry for each axis of shape {x.shape}, but has {len(given)}."
            )
    starts = [_checked_start(name, start, allow) for start, allow in zip(starts, allowed)]
    for axis, start in enumerate(starts):
        check_index(name, start, x.shape[axis], axis, allowed[axis], sizes[axis])
    axes = tuple(axis for axis in range(x.ndim) if sizes[axis] != x.shape[axis])
    shape = tuple(sizes[axis] for axis in axes)
    firsts = [_clamped(starts[axis], x.shape[axis], sizes[axis], allowed[axis]) for axis in axes]
    indices = [ops.add(first, ops.iota(shape, along, first.dtype)) for along, first in enumerate(firsts)]
    return _Block(axes, indices, axes + other_axes(x.ndim, axes))


def _read(name: str, x: Array, starts: Any, sizes: Any, allow_negative: Any) -> Array:
    axes, indices, order = _block(name, x, starts, as_shape(name, sizes), allow_negative)
    return ops.transpose(ops.gather(x, indices, axes, unique=True), inverse_permutation(order)) if axes else x


def _write(name: str, x: Array, update: Array, starts: Any, allow_negative: Any) -> Array:
    axes, indices, order = _block(name, x, starts, update.shape, allow_negative)
    if not axes:
        return ops.cast(update, x.dtype)
    return ops.scatter(None, ops.cast(x, x.dtype), ops.transpose(update, order), indices, axes, unique=True)


def _read_along(name: str, x: Array, start: Any, size: Any, axis: int, allow_negative: bool) -> Array:
    return _read(name, x, replaced([0] * x.ndim, axis, start), replaced(x.shape, axis, size), allow_negative)


def dynamic_slice(
    operand: Any,
    start_indices: Any,
    slice_sizes: Sequence[Any],
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Array:
    """The block of shape `slice_sizes` at `start_indices`, which may be traced.

    A negative start counts from the end. A block that would stick out is moved until it fits.
    """
    x = as_operand("dynamic_slice", operand)
    return _read("dynamic_slice", x, start_indices, slice_sizes, allow_negative_indices)


def dynamic_slice_in_dim(
    operand: Any, start_index: Any, slice_size: Any, axis: int = 0, *, allow_negative_indices: bool = True
) -> Array:
    """`dynamic_slice` along one axis."""
    name = "dynamic_slice_in_dim"
    x = as_operand(name, operand)
    return _read_along(
        name, x, start_index, slice_size, normalize_axis(axis, x, name), allow_negative_indices
    )


def dynamic_index_in_dim(
    operand: Any, index: Any, axis: int = 0, keepdims: bool = True, *, allow_negative_indices: bool = True
) -> Array:
    """The elements at one position along `axis`. The position may be traced, and is clamped into range."""
    name = "dynamic_index_in_dim"
    x = as_operand(name, operand)
    axis = normalize_axis(axis, x, name)
    picked = _read_along(name, x, index, 1, axis, allow_negative_indices)
    return picked if keepdims else ops.reshape(picked, without_axes(x.shape, (axis,)))


def dynamic_update_slice(
    operand: Any, update: Any, start_indices: Any, *, allow_negative_indices: bool | Sequence[bool] = True
) -> Array:
    """`operand` with `update` in place of the block that `dynamic_slice` would read."""
    x, update = of_one_dtype("dynamic_update_slice", (operand, update))
    return _write("dynamic_update_slice", x, update, start_indices, allow_negative_indices)


def dynamic_update_slice_in_dim(
    operand: Any, update: Any, start_index: Any, axis: int, *, allow_negative_indices: bool = True
) -> Array:
    """`dynamic_update_slice` from `start_index` along one axis, and from 0 along the others."""
    name = "dynamic_update_slice_in_dim"
    x, update = of_one_dtype(name, (operand, update))
    starts = replaced([0] * x.ndim, normalize_axis(axis, x, name), start_index)
    return _write(name, x, update, starts, allow_negative_indices)


def dynamic_update_index_in_dim(
    operand: Any, update: Any, index: Any, axis: int, *, allow_negative_indices: bool = True
) -> Array:
    """`dynamic_update_slice_in_dim`, for an update that may lack `axis`."""
    name = "dynamic_update_index_in_dim"
    x, update = of_one_dtype(name, (operand, update))
    axis = normalize_axis(axis, x, name)
    if update.ndim == x.ndim - 1:
        update = ops.reshape(update, (*update.shape[:axis], 1, *update.shape[axis:]))
    return _write(name, x, update, replaced([0] * x.ndim, axis, index), allow_negative_indices)
