"""Checks the shapes and dtypes that samplers are asked for."""

import operator
from collections.abc import Iterable
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.graph.dims import Shape, SymbolicDim
from zyxf.graph.dtypes import DType
from zyxf.graph.types import broadcast_shapes
from zyxf.numpy.promotion import convert, default_float, default_int, dtype_or


def as_shape(name: str, shape: Any) -> Shape:
    several = isinstance(shape, Iterable) and getattr(shape, "ndim", 1) > 0
    sizes = tuple(shape) if several else (shape,)
    if not all(isinstance(size, SymbolicDim) or hasattr(size, "__index__") for size in sizes):
        raise TypeError(f"[{name}] The shape must be a sequence of integers, but got {shape!r}.")
    result = tuple(size if isinstance(size, SymbolicDim) else operator.index(size) for size in sizes)
    if any(isinstance(size, int) and size < 0 for size in result):
        raise ValueError(f"[{name}] The shape must have no negative size, but got {result}.")
    return result


def sample_shape(name: str, shape: Any, **parameters: Array | Shape) -> Shape:
    """`shape`, to which the parameters must broadcast. If it is None, the shape they broadcast to."""
    shapes = {label: x.shape if isinstance(x, Array) else x for label, x in parameters.items()}
    wanted = None if shape is None else as_shape(name, shape)
    common = broadcast_shapes(wanted or (), *shapes.values())
    if common is None or wanted not in (None, common):
        listed = " and ".join(f"{label} {sizes}" for label, sizes in shapes.items())
        target = "together" if wanted is None else f"to the result's shape, {wanted}"
        raise ValueError(f"[{name}] The shape of {listed} must broadcast {target}.")
    return common


def float_dtype(name: str, requested: Any) -> DType:
    dtype = dtype_or(requested, default_float())
    if not dtypes.is_float(dtype):
        raise ValueError(
            f"[{name}] The dtype must be floating-point, but got {dtype}. For integers, see randint."
        )
    return dtype


def require_mode(name: str, mode: Any, modes: tuple[str, ...]) -> None:
    if mode not in modes:
        raise ValueError(f"[{name}] The mode must be one of {modes}, but got {mode!r}.")


def integer_dtype(name: str, requested: Any) -> DType:
    dtype = dtype_or(requested, default_int())
    if not dtypes.is_integer(dtype):
        raise ValueError(f"[{name}] The dtype must be an integer, but got {dtype}.")
    return dtype


def parameters_of(name: str, shape: Any, dtype: DType, **parameters: Any) -> list[Array]:
    """A distribution's parameters, each with the sample's shape and dtype."""
    arrays = {label: convert(name, x, dtype) for label, x in parameters.items()}
    sizes = sample_shape(name, shape, **arrays)
    return [ops.broadcast_to(x, sizes) for x in arrays.values()]
