"""Functions that cut, join and pad arrays at positions known while tracing."""

import itertools
from collections.abc import Sequence
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.tracing import assume_le
from zyxf.graph import dims
from zyxf.graph.dims import Dim, ceil_div, provably_le, provably_lt
from zyxf.graph.types import without_axes
from zyxf.lax.axes import normalize_axis
from zyxf.lax.operands import as_dim, as_operand, as_shape, of_one_dtype


def slice(
    operand: Any,
    start_indices: Sequence[Any],
    limit_indices: Sequence[Any],
    strides: Sequence[int] | None = None,
) -> Array:
    """`operand[start:limit:stride]` along each axis. The bounds must lie within the shape."""
    x = as_operand("slice", operand)
    starts, limits = ([as_dim("slice", end) for end in ends] for ends in (start_indices, limit_indices))
    steps: list[Any] = [1] * x.ndim if strides is None else [as_dim("slice", step) for step in strides]
    fits = len(starts) == len(limits) == len(steps) == x.ndim and not any(
        provably_lt(start, 0) or provably_lt(limit, start) or not assume_le(limit, size) or step < 1
        for start, limit, step, size in zip(starts, limits, steps, x.shape)
    )
    if not fits:
        raise TypeError(
            f"[slice] Starts {starts}, limits {limits} and strides {steps} do not fit shape {x.shape}. "
            "Give one of each per axis, with 0 <= start <= limit <= size and a positive stride."
        )
    shape = tuple(ceil_div(limit - start, step) for start, limit, step in zip(starts, limits, steps))
    return x if shape == x.shape else ops.slice(x, starts, shape, steps)


def _from_start(name: str, position: Any, size: Dim) -> Dim:
    position = as_dim(name, position)
    return position + size if provably_lt(position, 0) else position


def slice_in_dim(operand: Any, start_index: Any, limit_index: Any, stride: int = 1, axis: int = 0) -> Array:
    """`operand[start_index:limit_index:stride]` along `axis`. A bound may be None, or count from the end."""
    x = as_operand("slice_in_dim", operand)
    axis = normalize_axis(axis, x, "slice_in_dim")
    starts: list[Dim] = [0] * x.ndim
    limits, strides = list(x.shape), [1] * x.ndim
    strides[axis] = stride
    if start_index is not None:
        starts[axis] = _from_start("slice_in_dim", start_index, x.shape[axis])
    if limit_index is not None:
        limits[axis] = _from_start("slice_in_dim", limit_index, x.shape[axis])
    return slice(x, starts, limits, strides)


def index_in_dim(operand: Any, index: Any, axis: int = 0, keepdims: bool = True) -> Array:
    """The slice at one position along `axis`, known while tracing. With `keepdims` that axis stays."""
    x = as_operand("index_in_dim", operand)
    axis = normalize_axis(axis, x, "index_in_dim")
    position = _from_start("index_in_dim", index, x.shape[axis])
    if provably_lt(position, 0) or provably_le(x.shape[axis], position):
        raise IndexError(f"[index_in_dim] Index {index} is out of bounds for axis {axis} of shape {x.shape}.")
    picked = ops.slice_axis(x, axis, position, 1)
    return picked if keepdims else ops.reshape(picked, without_axes(x.shape, (axis,)))


def split(operand: Any, sizes: Sequence[Any], axis: int = 0) -> list[Array]:
    """Cut an array along `axis` into a list of consecutive pieces, whose `sizes` add up to that axis's."""
    x, sizes = as_operand("split", operand), as_shape("split", sizes)
    axis = normalize_axis(axis, x, "split")
    if sum(sizes) != x.shape[axis]:
        raise ValueError(f"[split] Sizes {sizes} must add up to the size of axis {axis} of shape {x.shape}.")
    starts = itertools.accumulate(sizes, initial=0)
    return [ops.slice_axis(x, axis, start, size) for start, size in zip(starts, sizes)]


def concatenate(operands: Any, dimension: int) -> Array:
    """Join arrays of one dtype along an axis."""
    pieces = of_one_dtype("concatenate", operands)
    if not pieces:
        raise ValueError("[concatenate] Give at least one array.")
    axis = normalize_axis(dimension, pieces[0], "concatenate")
    return pieces[0] if len(pieces) == 1 else ops.concatenate(pieces, axis)


def pad(operand: Any, padding_value: Any, padding_config: Sequence[Sequence[Any]]) -> Array:
    """Add copies of a scalar around and between the elements of an array.

    Args:
        operand: The array to pad.
        padding_value: A scalar of the same dtype.
        padding_config: For each axis, how many to add `(before, after, between)` its elements. A negative
            count at an end crops it.

    Returns:
        The padded array.

    Example:
        >>> print(lax.pad(jnp.array([1, 2, 3]), 0, [(2, 0, 1)]))
        [0 0 1 0 2 0 3]
    """
    x, fill = of_one_dtype("pad", (operand, padding_value))
    config: list[Any] = [tuple(as_dim("pad", width) for width in widths) for widths in padding_config]
    if fill.shape:
        raise ValueError(f"[pad] padding_value must be a scalar, but got shape {fill.shape}.")
    if len(config) != x.ndim or any(len(widths) != 3 or widths[2] < 0 for widths in config):
        raise ValueError(
            f"[pad] Give (before, after, between) with between >= 0 for each axis of shape {x.shape}, "
            f"but got {config}."
        )
    strides = [between + 1 for _, _, between in config]
    spans = [0 if size == 0 else (size - 1) * stride + 1 for size, stride in zip(x.shape, strides)]
    shape = [before + span + after for (before, after, _), span in zip(config, spans)]
    if any(provably_lt(size, 0) for size in shape):
        raise ValueError(f"[pad] Padding {config} crops more than all of shape {x.shape}.")
    starts = []
    for axis, ((before, after, _), stride) in enumerate(zip(config, strides)):
        cut_before, cut_after = (ceil_div(dims.maximum(-width, 0), stride) for width in (before, after))
        kept = x.shape[axis] - cut_before - cut_after
        if provably_le(kept, 0):
            cut_before = kept = before = 0
        x = ops.slice_axis(x, axis, cut_before, kept)
        starts.append(before + cut_before * stride)
    return ops.pad(x, fill, starts, shape, strides)
