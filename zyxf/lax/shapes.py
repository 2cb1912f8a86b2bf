"""Functions that rearrange or repeat all the elements of an array."""

from collections.abc import Sequence
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.placement import with_out_sharding
from zyxf.graph import types
from zyxf.graph.dims import product
from zyxf.lax.axes import normalize_axes, normalize_axis
from zyxf.lax.operands import as_operand, as_shape, of_one_dtype, require_one_shape


def broadcast_shapes(*shapes: Any) -> tuple[Any, ...]:
    """The shape that NumPy's rule broadcasts all of these to."""
    common = types.broadcast_shapes(*(as_shape("broadcast_shapes", shape) for shape in shapes))
    if common is None:
        raise ValueError(
            f"[broadcast_shapes] Incompatible shapes for broadcasting: {' and '.join(map(str, shapes))}. "
            "Counting from the last axis, sizes must be equal or 1."
        )
    return common


@with_out_sharding
def broadcast(operand: Any, sizes: Sequence[Any], *, out_sharding: Any = None) -> Array:
    """Repeat the operand along new leading axes, which have these `sizes`."""
    x = as_operand("broadcast", operand)
    return ops.broadcast_to(x, (*as_shape("broadcast", sizes), *x.shape))


def broadcast_to_rank(x: Any, rank: int) -> Array:
    """Add leading axes of size 1 until `x` has `rank` axes."""
    x = as_operand("broadcast_to_rank", x)
    return broadcast(x, (1,) * (rank - x.ndim))


@with_out_sharding
def broadcast_in_dim(
    operand: Any, shape: Any, broadcast_dimensions: Sequence[int], *, out_sharding: Any = None
) -> Array:
    """Repeat the operand to fill `shape`. Its axis `i` becomes axis `broadcast_dimensions[i]`."""
    x, shape = as_operand("broadcast_in_dim", operand), as_shape("broadcast_in_dim", shape)
    axes = normalize_axes(tuple(broadcast_dimensions), shape, "broadcast_in_dim")
    if len(axes) != x.ndim or any(size not in (1, shape[axis]) for size, axis in zip(x.shape, axes)):
        raise TypeError(
            f"[broadcast_in_dim] Shape {x.shape} cannot become axes {axes} of shape {shape}. "
            "Name one axis for each of the operand's, whose size must be that axis's or 1."
        )
    return ops.broadcast(ops.transpose(x, types.inverse_permutation(axes)), shape, sorted(axes))


@with_out_sharding
def reshape(
    operand: Any, new_sizes: Any, dimensions: Sequence[int] | None = None, *, out_sharding: Any = None
) -> Array:
    """The same elements in the shape `new_sizes`. If `dimensions` is given, it transposes them first."""
    x = as_operand("reshape", operand)
    return ops.reshape(x if dimensions is None else transpose(x, dimensions), as_shape("reshape", new_sizes))


def collapse(operand: Any, start_dimension: int, stop_dimension: int | None = None) -> Array:
    """Merge the axes from `start_dimension` up to, but not including, `stop_dimension` into one."""
    x = as_operand("collapse", operand)
    start, stop, _ = slice(start_dimension, stop_dimension).indices(x.ndim)
    if stop < start:
        raise ValueError(f"[collapse] Axes {start} to {stop} of shape {x.shape} are not an increasing range.")
    return ops.reshape(x, (*x.shape[:start], product(x.shape[start:stop]), *x.shape[stop:]))


def transpose(operand: Any, permutation: Any) -> Array:
    """Permute the axes: axis `i` of the result is axis `permutation[i]` of the operand."""
    x = as_operand("transpose", operand)
    return ops.transpose(x, normalize_axes(tuple(permutation), x, "transpose"))


def rev(operand: Any, dimensions: Sequence[int]) -> Array:
    """Reverse the order of the elements along `dimensions`."""
    x = as_operand("rev", operand)
    return ops.flip(x, normalize_axes(tuple(dimensions), x, "rev"))


def squeeze(array: Any, dimensions: Sequence[int]) -> Array:
    """Remove the axes `dimensions`, which must have size 1."""
    x = as_operand("squeeze", array)
    axes = normalize_axes(tuple(dimensions), x, "squeeze")
    if any(x.shape[axis] != 1 for axis in axes):
        raise ValueError(f"[squeeze] Axes {axes} of shape {x.shape} must have size 1 to be removed.")
    return ops.reshape(x, types.without_axes(x.shape, axes))


def expand_dims(array: Any, dimensions: Sequence[int]) -> Array:
    """Add axes of size 1, at these positions of the result."""
    x, dimensions = as_operand("expand_dims", array), tuple(dimensions)
    rank = x.ndim + len(dimensions)
    if not all(-rank <= axis < rank for axis in dimensions):
        raise ValueError(
            f"[expand_dims] An axis in {dimensions} is out of bounds for shape {x.shape}, "
            f"which grows to rank {rank}. Give axes from {-rank} to {rank - 1}."
        )
    shape = list(x.shape)
    for axis in sorted(normalize_axes(dimensions, (*x.shape, *[1] * len(dimensions)), "expand_dims")):
        shape.insert(axis, 1)
    return ops.reshape(x, shape)


def broadcast_like(arr: Any, like_arr: Any) -> Array:
    """Repeat `arr` to fill the shape of `like_arr`."""
    x, shape = as_operand("broadcast_like", arr), as_operand("broadcast_like", like_arr).shape
    if types.broadcast_shapes(x.shape, shape) != shape:
        raise ValueError(f"[broadcast_like] Shape {x.shape} does not broadcast to {shape}.")
    return ops.broadcast_to(x, shape)


def stack(operands: Sequence[Any], axis: int = 0) -> Array:
    """Join arrays of one shape and dtype along a new axis."""
    if not len(operands):
        raise ValueError("[stack] Give at least one array.")
    arrays = of_one_dtype("stack", operands)
    require_one_shape("stack", arrays)
    axis = normalize_axis(axis, (*arrays[0].shape, 1), "stack")
    return ops.concatenate([expand_dims(x, [axis]) for x in arrays], axis)


def unstack(x: Any, axis: int = 0) -> tuple[Array, ...]:
    """The slices along an axis, each without it."""
    x = as_operand("unstack", x)
    axis = normalize_axis(axis, x, "unstack")
    return tuple(squeeze(ops.slice_axis(x, axis, place, 1), [axis]) for place in range(x.shape[axis]))


def tile(operand: Any, reps: Sequence[Any]) -> Array:
    """Repeat the whole operand `reps[i]` times along each axis `i`."""
    x, counts = as_operand("tile", operand), as_shape("tile", reps)
    if len(counts) != x.ndim:
        raise TypeError(f"[tile] Shape {x.shape} needs a count for each axis, but got {counts}.")
    pairs = list(zip(counts, x.shape))
    repeated = ops.broadcast(x, [size for pair in pairs for size in pair], range(1, 2 * x.ndim, 2))
    return ops.reshape(repeated, map(product, pairs))
