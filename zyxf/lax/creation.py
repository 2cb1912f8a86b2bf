"""Functions that make arrays, or change their dtype."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zyxf.core import ops
from zyxf.core.array import Array, from_numpy
from zyxf.core.placement import constrain, is_on_mesh, placed_like, with_out_sharding
from zyxf.graph import dtypes
from zyxf.graph import primitives as prim
from zyxf.graph.dims import Dim, Shape
from zyxf.graph.dtypes import DType
from zyxf.lax.axes import normalize_axis
from zyxf.lax.operands import as_operand, as_shape, requested_dtype, unwrapped


def convert_element_type(operand: Any, new_dtype: Any) -> Array:
    """Convert each element to `new_dtype`. Floats saturate into integers, and NaN becomes 0."""
    return _convert(
        "convert_element_type", unwrapped(operand), requested_dtype("convert_element_type", new_dtype)
    )


def _convert(name: str, x: Any, dtype: DType, weak: bool = False) -> Array:
    # Host values skip their 32-bit default dtype, which could round them.
    if dtype in dtypes.NUMERIC:
        if type(x) is int:
            return ops.convert(x, dtype, weak)
        if isinstance(x, float | complex | np.ndarray | np.generic) and np.asarray(x).dtype in dtypes.NUMERIC:
            with np.errstate(all="ignore"):
                converted = prim.CAST.evaluate(np.asarray(x), dtype=dtype, weak=weak)
            return ops.cast(from_numpy(converted), dtype, weak)
    return ops.cast(as_operand(name, x), dtype, weak)


def _filled(name: str, shape: Shape, fill: Array) -> Array:
    if fill.shape:
        raise TypeError(
            f"[{name}] fill_value must be a scalar, but got shape {fill.shape}. "
            "zyxf.numpy.full broadcasts an array."
        )
    return ops.broadcast_to(fill, shape)


def full(shape: Any, fill_value: Any, dtype: Any = None, *, sharding: Any = None) -> Array:
    """An array of `shape` in which every element is the scalar `fill_value`."""
    if dtype is None:
        fill = as_operand("full", fill_value)
    else:
        fill = _convert("full", fill_value, requested_dtype("full", dtype))
    filled = _filled("full", as_shape("full", shape), fill)
    return filled if sharding is None else constrain("full", filled, sharding)


def full_like(x: Any, fill_value: Any, dtype: Any = None, shape: Any = None, sharding: Any = None) -> Array:
    """An array of `fill_value`, with the shape and dtype of `x` unless others are given."""
    model = x if hasattr(x, "shape") and hasattr(x, "dtype") else as_operand("full_like", x)
    weak = dtype is None and getattr(model, "weak_type", False)
    dtype = dtypes.canonical(model.dtype) if dtype is None else requested_dtype("full_like", dtype)
    shape = as_shape("full_like", model.shape if shape is None else shape)
    filled = _filled("full_like", shape, _convert("full_like", fill_value, dtype, weak))
    if sharding is None and is_on_mesh(model):
        return placed_like(filled, model)
    return filled if sharding is None else constrain("full_like", filled, sharding)


def iota(dtype: Any, size: Dim) -> Array:
    """The vector `[0, 1, ..., size - 1]`, in `dtype`."""
    return _positions("iota", dtype, (size,), 0)


@with_out_sharding
def broadcasted_iota(dtype: Any, shape: Any, dimension: int, *, out_sharding: Any = None) -> Array:
    """An array of `shape` in which each element is its own index along the axis `dimension`."""
    return _positions("broadcasted_iota", dtype, shape, dimension)


def _positions(name: str, dtype: Any, shape: Any, axis: int) -> Array:
    dtype, shape = requested_dtype(name, dtype), as_shape(name, shape)
    if dtypes.kind(dtype) not in "iuf":
        raise TypeError(f"[{name}] The dtype must be an integer or a float, but got {dtype}.")
    return ops.iota(shape, normalize_axis(axis, shape, name), dtype)


@with_out_sharding
def empty(shape: Any, dtype: Any, *, out_sharding: Any = None) -> Array:
    """An array whose contents are not meant to be read. They are zeros."""
    return ops.full(as_shape("empty", shape), 0, requested_dtype("empty", dtype))


def shape_as_value(shape: Sequence[Any]) -> Array:
    """A shape, whose sizes may be symbolic, as a vector of integers."""
    dtype = as_operand("shape_as_value", 0).dtype
    sizes = [
        ops.cast(as_operand("shape_as_value", size), dtype)[None]
        for size in as_shape("shape_as_value", shape)
    ]
    return ops.concatenate(sizes, 0) if sizes else ops.full((0,), 0, dtype)
