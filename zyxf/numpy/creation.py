"""Arrays made from a shape or a range. They are counted out on the device, not copied from the host."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from zyxf.core import ops
from zyxf.core.array import Array, ConcreteArray, type_of
from zyxf.core.placement import is_on_mesh, placed_like, with_out_sharding
from zyxf.core.shortcuts import with_shortcuts
from zyxf.core.tracing import assume_le, to_array
from zyxf.graph import dims, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import Dim
from zyxf.graph.dtypes import DType
from zyxf.graph.types import ArrayType
from zyxf.lax.axes import normalize_axis
from zyxf.lax.operands import unwrapped
from zyxf.numpy.arguments import as_shape, common_shape, on_device
from zyxf.numpy.promotion import (
    as_array,
    common_type,
    convert,
    default_float,
    dtype_or,
    inexact_dtype,
)
from zyxf.runtime.interface.device import Device


def _filled(
    name: str, shape: Any, value: Any, dtype: DType, device: Device | None, weak: bool = False
) -> Array:
    fill = convert(name, value, dtype, weak)
    if isinstance(device, Device | None):
        return ops.broadcast_to(on_device(fill, device), as_shape(name, shape))
    return on_device(ops.broadcast_to(fill, as_shape(name, shape)), device)


def _filled_like(name: str, a: Any, value: Any, dtype: Any, shape: Any, device: Device | None) -> Array:
    a = unwrapped(a)
    if hasattr(a, "shape") and hasattr(a, "dtype"):
        like = ArrayType(a.shape, dtypes.canonical(a.dtype), getattr(a, "weak_type", False))
    else:
        like = as_array(name, a)._type
    if device is None and is_on_mesh(a):
        return placed_like(_filled_like(name, like, value, dtype, shape, None), a)
    if device is None and isinstance(a, ConcreteArray):
        device = a.committed
    weak = like.weak_type and dtype is None
    return _filled(
        name, like.shape if shape is None else shape, value, dtype_or(dtype, like.dtype), device, weak
    )


@with_shortcuts
@with_out_sharding
def full(
    shape: Any, fill_value: Any, dtype: Any = None, *, device: Device | None = None, out_sharding: Any = None
) -> Array:
    """An array with one value everywhere.

    Args:
        shape: A size, or a sequence of sizes. They cannot be traced.
        fill_value: A number, or an array that broadcasts to `shape`.
        dtype: By default that of `fill_value`.
        device: The device to commit the result to.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        An array of that shape.

    Example:
        >>> jnp.full(3, 7, jnp.int8)
        Array([7, 7, 7], dtype=int8)
    """
    own, weak = common_type("full", fill_value)
    return _filled("full", shape, fill_value, dtype_or(dtype, own), device, weak and dtype is None)


@with_shortcuts
@with_out_sharding
def zeros(shape: Any, dtype: Any = None, *, device: Device | None = None, out_sharding: Any = None) -> Array:
    """An array filled with 0.

    Args:
        shape: A size, or a sequence of sizes. They cannot be traced.
        dtype: By default float32, or float64 with `enable_x64`.
        device: The device to commit the result to.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        An array of that shape and dtype.

    Example:
        >>> jnp.zeros((2, 3))
        Array([[0., 0., 0.],
               [0., 0., 0.]], dtype=float32)
    """
    return _filled("zeros", shape, 0, dtype_or(dtype, default_float()), device)


@with_shortcuts
@with_out_sharding
def ones(shape: Any, dtype: Any = None, *, device: Device | None = None, out_sharding: Any = None) -> Array:
    """An array filled with 1.

    Args:
        shape: A size, or a sequence of sizes. They cannot be traced.
        dtype: By default float32, or float64 with `enable_x64`.
        device: The device to commit the result to.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        An array of that shape and dtype.

    Example:
        >>> jnp.ones(3, jnp.int32)
        Array([1, 1, 1], dtype=int32)
    """
    return _filled("ones", shape, 1, dtype_or(dtype, default_float()), device)


@with_out_sharding
def empty(shape: Any, dtype: Any = None, *, device: Device | None = None, out_sharding: Any = None) -> Array:
    """An array of the given shape, filled with 0: unlike in NumPy, memory is never left uninitialised."""
    return _filled("empty", shape, 0, dtype_or(dtype, default_float()), device)


@with_out_sharding
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    shape: Any = None,
    *,
    device: Device | None = None,
    out_sharding: Any = None,
) -> Array:
    """An array with one value everywhere, in the shape and dtype of another.

    Args:
        a: The array whose shape and dtype to take.
        fill_value: A number, or an array that broadcasts to the shape. It is converted to the dtype.
        dtype: A dtype to use instead.
        shape: A shape to use instead.
        device: The device to commit the result to. By default the one that `a` is committed to, if any.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        The filled array.

    Example:
        >>> jnp.full_like(jnp.arange(3), 7)
        Array([7, 7, 7], dtype=int32)
    """
    return _filled_like("full_like", a, fill_value, dtype, shape, device)


@with_out_sharding
def zeros_like(
    a: Any, dtype: Any = None, shape: Any = None, *, device: Device | None = None, out_sharding: Any = None
) -> Array:
    """An array filled with 0, in the shape and dtype of another.

    Args:
        a: The array whose shape and dtype to take.
        dtype: A dtype to use instead.
        shape: A shape to use instead.
        device: The device to commit the result to. By default the one that `a` is committed to, if any.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        The array of zeros.

    Example:
        >>> jnp.zeros_like(jnp.arange(3))
        Array([0, 0, 0], dtype=int32)
    """
    return _filled_like("zeros_like", a, 0, dtype, shape, device)


@with_out_sharding
def ones_like(
    a: Any, dtype: Any = None, shape: Any = None, *, device: Device | None = None, out_sharding: Any = None
) -> Array:
    """An array filled with 1, in the shape and dtype of another.

    Args:
        a: The array whose shape and dtype to take.
        dtype: A dtype to use instead.
        shape: A shape to use instead.
        device: The device to commit the result to. By default the one that `a` is committed to, if any.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        The array of ones.

    Example:
        >>> jnp.ones_like(jnp.arange(3), jnp.float32)
        Array([1., 1., 1.], dtype=float32)
    """
    return _filled_like("ones_like", a, 1, dtype, shape, device)


def empty_like(
    prototype: Any, dtype: Any = None, shape: Any = None, *, device: Device | None = None
) -> Array:
    """Zeros in the shape and dtype of `prototype`: unlike in NumPy, memory is never left uninitialised."""
    return _filled_like("empty_like", prototype, 0, dtype, shape, device)


def _known_number(bound: Any) -> Any:
    if type_of(bound).shape:
        raise ValueError(f"[arange] Bounds must be scalars, but one has shape {bound.shape}. See linspace.")
    return bound.item() if isinstance(bound, Array | np.ndarray | np.generic) else bound


def _step_count(span: Any, step: Any) -> Dim:
    if step == 0:
        raise ZeroDivisionError("[arange] The step cannot be 0.")
    if isinstance(span, float) or isinstance(step, float):
        return max(math.ceil(span / step), 0)
    span, step = (span, step) if step > 0 else (-span, -step)
    return dims.ceil_div(span, step) if assume_le(0, span) else 0


@with_out_sharding
def arange(
    start: Any,
    stop: Any = None,
    step: Any = None,
    dtype: Any = None,
    *,
    device: Device | None = None,
    out_sharding: Any = None,
) -> Array:
    """Evenly spaced values from `start` up to, but not including, `stop`.

    The bounds and the step set the result's size, so they cannot be traced.

    Args:
        start: The first value. Given alone, it is `stop`, and the values start at 0.
        stop: The end, which is left out.
        step: The spacing, by default 1. For a fraction, `linspace` makes the count independent of rounding.
        dtype: By default int32 if the arguments are Python integers, and float32 if one is a float.
        device: The device to commit the result to.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        A vector.

    Example:
        >>> jnp.arange(4)
        Array([0, 1, 2, 3], dtype=int32)
        >>> jnp.arange(1, 2, 0.25)
        Array([1.  , 1.25, 1.5 , 1.75], dtype=float32)
    """
    given = [bound for bound in (start, stop, step) if bound is not None]
    dtype = dtype_or(dtype, common_type("arange", *given)[0])
    start, stop = (0, start) if stop is None else (start, stop)
    start, stop, step = map(_known_number, (start, stop, 1 if step is None else step))
    if dtype is dtypes.BOOL:
        raise TypeError("[arange] bool cannot count. Use an integer dtype, and compare the result.")
    values = ops.iota((_step_count(stop - start, step),), 0, dtypes.arithmetic(dtype))
    if step != 1:
        values = ops.mul(values, step)
    return on_device(ops.cast(values if start == 0 else ops.add(values, start), dtype), device)


def _whole_steps(start: Any, stop: Any, shape: dims.Shape, intervals: Dim) -> Array:
    """`linspace` between integers, rounded down, without a float that could lose their last digits."""
    first, last = (convert("linspace", end, dtypes.INT64) for end in (start, stop))
    position, span = ops.iota(shape, 0, dtypes.INT64), ops.sub(last, first)
    # Division rounds towards zero, so the step is lowered to leave a remainder that is not negative.
    step = ops.sub(ops.div(span, intervals), 1)
    rest = ops.sub(span, ops.mul(step, intervals))
    return ops.add(ops.add(first, ops.mul(position, step)), ops.div(ops.mul(position, rest), intervals))


def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Device | None = None,
) -> Any:
    """A given number of evenly spaced values from `start` to `stop`.

    Args:
        start: The first value, or an array of them.
        stop: The last value, or an array that broadcasts with `start`.
        num: How many values. It cannot be traced.
        endpoint: If false, the values end one step before `stop`.
        retstep: Whether to return the spacing too.
        dtype: By default a float. For an integer dtype the values are rounded down.
        axis: Where the new axis goes, if `start` or `stop` is an array.
        device: The device to commit the result to.

    Returns:
        The values, or with `retstep` the pair `(values, spacing)`.

    Example:
        >>> jnp.linspace(0, 1, 5)
        Array([0.  , 0.25, 0.5 , 0.75, 1.  ], dtype=float32)
    """
    (count,) = as_shape("linspace", (num,), ValueError)
    dtype = dtype_or(dtype, inexact_dtype(common_type("linspace", start, stop)[0]))
    wide = dtypes.arithmetic(inexact_dtype(dtype))
    first, last = convert("linspace", start, wide), convert("linspace", stop, wide)
    shape = (count, *common_shape("linspace", first.shape, last.shape))
    intervals = count - 1 if endpoint else count
    divisor = dims.maximum(intervals, 1)
    position = ops.iota((count,) + (1,) * (len(shape) - 1), 0, wide)
    if dtypes.is_integer(dtype):
        # Dividing last keeps whole numbers exact, so that rounding down cannot lose one.
        values = ops.add(first, ops.div(ops.mul(position, ops.sub(last, first)), divisor))
    else:
        fraction = ops.div(position, divisor)
        values = ops.add(ops.mul(first, ops.sub(1, fraction)), ops.mul(last, fraction))
    if endpoint:
        values = ops.select(ops.eq(position, divisor), last, values)
    if dtypes.is_integer(dtype):
        values = ops.elementwise(scalar.FLOOR, values)
        if dtypes.is_integer(common_type("linspace", start, stop)[0]):
            values = _whole_steps(start, stop, position.shape, divisor)
    values = ops.move_axis(ops.cast(values, dtype), 0, normalize_axis(axis, shape, "linspace"))
    if not retstep:
        return on_device(values, device)
    spacing = ops.full((), np.nan, wide) if intervals in (0, -1) else ops.div(ops.sub(last, first), intervals)
    if not isinstance(intervals, int):
        spacing = ops.select(ops.eq(to_array(intervals), 0), np.nan, spacing)
    return on_device(values, device), ops.cast(spacing, inexact_dtype(dtype))


def _grid_shape(shape: dims.Shape, axis: int, sparse: bool) -> dims.Shape:
    return tuple(size if other == axis or not sparse else 1 for other, size in enumerate(shape))


def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Sequence[Array]:
    """The coordinates of every point of the grid that some vectors span.

    Args:
        *xi: A vector of coordinates for each axis.
        copy: Must be true, since arrays have no views.
        sparse: If true, each result has size 1 along the other vectors' axes, and is left to broadcast.
        indexing: With "ij", vector `i` runs along axis `i`. "xy" swaps the first two axes, as for an image.

    Returns:
        A list with an array for each vector.

    Example:
        >>> x, y = jnp.meshgrid(jnp.arange(3), jnp.arange(2))
        >>> x.tolist(), y.tolist()
        ([[0, 1, 2], [0, 1, 2]], [[0, 0, 0], [1, 1, 1]])
    """
    vectors = [as_array("meshgrid", x) for x in xi]
    if not copy:
        raise ValueError("[meshgrid] Arrays are immutable and have no views. Leave out copy=False.")
    if indexing not in ("xy", "ij"):
        raise ValueError(f"[meshgrid] indexing must be 'xy' or 'ij', but got {indexing!r}.")
    if any(x.ndim != 1 for x in vectors):
        raise ValueError(
            f"[meshgrid] Expected vectors, but got shapes {[x.shape for x in vectors]}. Use ravel."
        )
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = tuple(vectors[axis].shape[0] for axis in axes)
    return [ops.broadcast(x, _grid_shape(shape, axis, sparse), (axis,)) for x, axis in zip(vectors, axes)]
