"""Reverses, rotates, repeats and differences elements along axes."""

import operator
from typing import Any

import numpy as np

from zyxf import errors
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.placement import with_out_sharding
from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import Dim, SymbolicDim
from zyxf.lax.axes import normalize_axes, normalize_axis
from zyxf.numpy.arguments import as_shape, is_sequence, replaced, require_rank
from zyxf.numpy.arithmetic import remainder
from zyxf.numpy.joining import concatenate
from zyxf.numpy.promotion import as_array
from zyxf.numpy.shapes import ravel


def flip(m: Any, axis: Any = None) -> Array:
    """Reverse the order of the elements along some axes.

    Args:
        m: The array.
        axis: The axis or axes to reverse, by default all.

    Returns:
        An array of the same shape.

    Example:
        >>> jnp.flip(jnp.array([[1, 2], [3, 4]]), axis=1)
        Array([[2, 1],
               [4, 3]], dtype=int32)
    """
    x = as_array("flip", m)
    return ops.flip(x, normalize_axes(axis, x, "flip"))


def flipud(m: Any) -> Array:
    """Reverse the first axis, which turns a matrix upside down."""
    return flip(as_array("flipud", m), 0)


def fliplr(m: Any) -> Array:
    """Reverse the second axis, which mirrors a matrix from left to right."""
    return flip(as_array("fliplr", m), 1)


def _pick(x: Array, axis: int, positions: Array, unique: bool = False) -> Array:
    return ops.move_axis(ops.gather(x, [positions], [axis], unique), 0, axis)


def _roll_axis(x: Array, shift: Any, axis: int) -> Array:
    size = x.shape[axis]
    if size in (0, 1):
        return x
    if isinstance(shift, int | np.integer) and isinstance(size, int):
        moved = int(shift) % size
        if moved == 0:
            return x
        pieces = ops.slice_axis(x, axis, size - moved, moved), ops.slice_axis(x, axis, 0, size - moved)
        return ops.concatenate(pieces, axis)
    shift = as_array("roll", shift)
    if shift.shape:
        raise ValueError(f"[roll] Each shift must be a scalar, but got shape {shift.shape}. See vmap.")
    sources = ops.sub(ops.iota((size,), 0), remainder(ops.cast(shift, dtypes.INT32), size))
    return _pick(x, axis, ops.select(ops.lt(sources, 0), ops.add(sources, size), sources), unique=True)


def roll(a: Any, shift: Any, axis: Any = None) -> Array:
    """Shift elements along axes. Those that leave one end come back in at the other.

    Args:
        a: The array.
        shift: How many places towards the end, or a sequence with a number for each axis. It may be traced.
        axis: The axis or axes. By default the elements shift in flattened order.

    Returns:
        An array of the same shape.

    Example:
        >>> jnp.roll(jnp.arange(5), 2)
        Array([3, 4, 0, 1, 2], dtype=int32)
    """
    x = as_array("roll", a)
    if axis is None:
        return ops.reshape(roll(ravel(x), shift, 0), x.shape)
    shifts, axes = (list(given) if is_sequence(given) else [given] for given in (shift, axis))
    if len(shifts) == 1:
        shifts *= len(axes)
    elif len(axes) == 1:
        axes *= len(shifts)
    if len(shifts) != len(axes):
        raise ValueError(f"[roll] Got {len(shifts)} shifts for {len(axes)} axes. Give one, or one for each.")
    for amount, along in zip(shifts, axes):
        x = _roll_axis(x, amount, normalize_axis(along, x, "roll"))
    return x


def tile(A: Any, reps: Any) -> Array:
    """Repeat a whole array along each axis.

    Args:
        A: The array.
        reps: The number of copies along each of the last axes. If it has more entries than `A` has axes, new
            axes are added in front.

    Returns:
        An array whose sizes are those of `A` times `reps`.

    Example:
        >>> jnp.tile(jnp.array([1, 2]), (2, 2))
        Array([[1, 2, 1, 2],
               [1, 2, 1, 2]], dtype=int32)
    """
    x, counts = as_array("tile", A), as_shape("tile", reps)
    rank = max(x.ndim, len(counts))
    pairs = list(zip((1,) * (rank - len(counts)) + counts, (1,) * (rank - x.ndim) + x.shape))
    axes = range(2 * (rank - x.ndim) + 1, 2 * rank, 2)
    copies = ops.broadcast(x, [size for pair in pairs for size in pair], axes)
    return ops.reshape(copies, [count * size for count, size in pairs])


def _repeat_evenly(x: Array, axis: int, count: Dim) -> Array:
    size = x.shape[axis]
    kept = [other for other in range(x.ndim + 1) if other != axis + 1]
    copies = ops.broadcast(x, replaced(x.shape, axis, size, count), kept)
    return ops.reshape(copies, replaced(x.shape, axis, size * count))


def _known_total(counts: Array) -> int:
    try:
        known = counts.tolist()
    except errors.ConcretizationTypeError as error:
        message = f"[repeat] Give total_repeat_length when `repeats` is traced. {error}"
        raise errors.ConcretizationTypeError(message) from None
    if min(known, default=0) < 0:
        raise ValueError(f"[repeat] Counts cannot be negative, but got {min(known)}.")
    return sum(known)


@with_out_sharding
def repeat(
    a: Any,
    repeats: Any,
    axis: int | None = None,
    *,
    total_repeat_length: Any = None,
    out_sharding: Any = None,
) -> Array:
    """Repeat each element, with its copies next to it.

    Args:
        a: The array.
        repeats: One count for all, or an array with a count for each position along `axis`.
        axis: The axis to repeat along. By default the array is flattened first.
        total_repeat_length: The size of the result along `axis`, which is needed if `repeats` is traced. The
            result is cut to it, or padded with the last element.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        An array whose size along `axis` is the sum of the counts.

    Example:
        >>> jnp.repeat(jnp.array([1, 2]), 2)
        Array([1, 1, 2, 2], dtype=int32)
        >>> jnp.repeat(jnp.array([1, 2]), jnp.array([3, 1]))
        Array([1, 1, 1, 2], dtype=int32)
    """
    x = as_array("repeat", a)
    x, axis = (ravel(x), 0) if axis is None else (x, normalize_axis(axis, x, "repeat"))
    if total_repeat_length is None and isinstance(repeats, int | np.integer | SymbolicDim):
        return _repeat_evenly(x, axis, *as_shape("repeat", repeats))
    counts, size = as_array("repeat", repeats), x.shape[axis]
    if counts.shape not in ((), (1,), (size,)) or dtypes.kind(counts.dtype) not in "biu":
        raise ValueError(f"[repeat] Give one integer count, or {size} of them, but got {counts._type}.")
    counts = ops.broadcast_to(ops.cast(counts, dtypes.INT32), (size,))
    shape = as_shape(
        "repeat", (_known_total(counts) if total_repeat_length is None else total_repeat_length,)
    )
    if x.size == 0:
        return ops.full(replaced(x.shape, axis, *shape), 0, x.dtype)
    # Each place holds the last element whose run starts at or before it.
    starts = ops.sub(ops.cumulative(scalar.ADD, counts, 0), counts)
    marks = ops.scatter(
        scalar.ADD, ops.full(shape, 0, dtypes.INT32), ops.full((size,), 1, dtypes.INT32), [starts], [0]
    )
    return _pick(x, axis, ops.sub(ops.cumulative(scalar.ADD, marks, 0), 1))


def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    """The differences between neighbours along an axis: `a[i + 1] - a[i]`.

    Args:
        a: The array. For bools, a difference is whether the two differ.
        n: How many times to take differences.
        axis: The axis to take them along.
        prepend: A scalar or an array to join before `a` first.
        append: A scalar or an array to join after it.

    Returns:
        An array that is `n` shorter along `axis` than the joined one.

    Example:
        >>> jnp.diff(jnp.array([1, 4, 9, 16]))
        Array([3, 5, 7], dtype=int32)
    """
    x, n = as_array("diff", a), operator.index(n)
    if n < 0:
        raise ValueError(f"[diff] The order cannot be negative, but got {n}.")
    if n == 0:
        return x
    require_rank("diff", x, 1)
    axis = normalize_axis(axis, x, "diff")
    pieces = [as_array("diff", piece) for piece in (prepend, x, append) if piece is not None]
    edge = replaced(x.shape, axis, 1)
    x = concatenate([piece if piece.ndim else ops.broadcast_to(piece, edge) for piece in pieces], axis)
    difference = ops.ne if x.dtype is dtypes.BOOL else ops.sub
    for _ in range(n):
        if x.shape[axis] != 0:
            size = x.shape[axis] - 1
            x = difference(ops.slice_axis(x, axis, 1, size), ops.slice_axis(x, axis, 0, size))
    return x
