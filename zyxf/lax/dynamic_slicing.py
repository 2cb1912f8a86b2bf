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
        raise TypeError(f"[{name}] Each start index must be an integer scalar, but got {index._type}.")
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
    """Read a block of a fixed shape from a position that may be traced.

    A negative start counts from the end. A block that would reach outside the array is moved until it fits.

    Args:
        operand: The array to read.
        start_indices: An integer scalar for each axis, as a sequence or a vector.
        slice_sizes: The block's size along each axis, known while tracing.
        allow_negative_indices: False, for all axes or for each, promises that no start is negative, and saves
            the test for one.

    Returns:
        An array of shape `slice_sizes`.

    Example:
        >>> x = jnp.arange(6)
        >>> print(lax.dynamic_slice(x, [1], [3]), lax.dynamic_slice(x, [5], [3]))
        [1 2 3] [3 4 5]
    """
    x = as_operand("dynamic_slice", operand)
    return _read("dynamic_slice", x, start_indices, slice_sizes, allow_negative_indices)


def dynamic_slice_in_dim(
    operand: Any, start_index: Any, slice_size: Any, axis: int = 0, *, allow_negative_indices: bool = True
) -> Array:
    """Read a fixed number of positions along one axis, from a start that may be traced.

    Args:
        operand: The array to read.
        start_index: An integer scalar. As in `dynamic_slice`, it is moved until the slice fits.
        slice_size: The number of positions, known while tracing.
        axis: The axis to slice. The others are taken whole.
        allow_negative_indices: False promises that the start is not negative.

    Returns:
        An array like `operand`, with size `slice_size` along `axis`.

    Example:
        >>> print(lax.dynamic_slice_in_dim(jnp.arange(8).reshape(2, 4), 1, 2, axis=1))
        [[1 2]
         [5 6]]
    """
    name = "dynamic_slice_in_dim"
    x = as_operand(name, operand)
    return _read_along(
        name, x, start_index, slice_size, normalize_axis(axis, x, name), allow_negative_indices
    )


def dynamic_index_in_dim(
    operand: Any, index: Any, axis: int = 0, keepdims: bool = True, *, allow_negative_indices: bool = True
) -> Array:
    """Read one position along an axis. The position may be traced.

    Args:
        operand: The array to read.
        index: An integer scalar. A negative one counts from the end, and one out of range is clamped.
        axis: The axis to index.
        keepdims: Whether that axis stays, with size 1.
        allow_negative_indices: False promises that the index is not negative.

    Returns:
        The slice of `operand` at that position.

    Example:
        >>> print(lax.dynamic_index_in_dim(jnp.arange(6).reshape(3, 2), -1, keepdims=False))
        [4 5]
    """
    name = "dynamic_index_in_dim"
    x = as_operand(name, operand)
    axis = normalize_axis(axis, x, name)
    picked = _read_along(name, x, index, 1, axis, allow_negative_indices)
    return picked if keepdims else ops.reshape(picked, without_axes(x.shape, (axis,)))


def dynamic_update_slice(
    operand: Any, update: Any, start_indices: Any, *, allow_negative_indices: bool | Sequence[bool] = True
) -> Array:
    """Replace a block of an array, at a position that may be traced.

    A negative start counts from the end. A block that would reach outside the array is moved until it fits.

    Args:
        operand: The array to start from. It is not changed.
        update: The new block, with the rank and dtype of `operand`.
        start_indices: An integer scalar for each axis, as a sequence or a vector.
        allow_negative_indices: False, for all axes or for each, promises that no start is negative, and saves
            the test for one.

    Returns:
        A copy of `operand` that holds `update` at that position.

    Example:
        >>> print(lax.dynamic_update_slice(jnp.zeros(5), jnp.ones(2), [1]))
        [0. 1. 1. 0. 0.]
    """
    x, update = of_one_dtype("dynamic_update_slice", (operand, update))
    return _write("dynamic_update_slice", x, update, start_indices, allow_negative_indices)


def dynamic_update_slice_in_dim(
    operand: Any, update: Any, start_index: Any, axis: int, *, allow_negative_indices: bool = True
) -> Array:
    """Replace a range of positions along one axis, from a start that may be traced.

    Args:
        operand: The array to start from. It is not changed.
        update: The new block, with the rank and dtype of `operand`. Along the other axes it starts at 0.
        start_index: An integer scalar. As in `dynamic_update_slice`, it is moved until the block fits.
        axis: The axis that `start_index` counts along.
        allow_negative_indices: False promises that the start is not negative.

    Returns:
        A copy of `operand` that holds `update` at that position.

    Example:
        >>> print(lax.dynamic_update_slice_in_dim(jnp.zeros((2, 3)), jnp.ones((2, 1)), 2, axis=1))
        [[0. 0. 1.]
         [0. 0. 1.]]
    """
    name = "dynamic_update_slice_in_dim"
    x, update = of_one_dtype(name, (operand, update))
    starts = replaced([0] * x.ndim, normalize_axis(axis, x, name), start_index)
    return _write(name, x, update, starts, allow_negative_indices)


def dynamic_update_index_in_dim(
    operand: Any, update: Any, index: Any, axis: int, *, allow_negative_indices: bool = True
) -> Array:
    """Replace the slice at one position along `axis`. The position may be traced.

    It is `dynamic_update_slice_in_dim`, except that `update` may lack that axis.
    """
    name = "dynamic_update_index_in_dim"
    x, update = of_one_dtype(name, (operand, update))
    axis = normalize_axis(axis, x, name)
    if update.ndim == x.ndim - 1:
        update = ops.reshape(update, (*update.shape[:axis], 1, *update.shape[axis:]))
    return _write(name, x, update, replaced([0] * x.ndim, axis, index), allow_negative_indices)
