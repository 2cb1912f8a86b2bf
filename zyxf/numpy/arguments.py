"""Checks the arguments that are not arrays: shapes, counts, devices and `out`."""

import operator
from collections.abc import Iterable, Mapping, Sequence, Set, Sized
from typing import Any

import numpy as np

from zyxf import errors
from zyxf.core.array import Array, is_array_like
from zyxf.core.placement import place
from zyxf.graph import types
from zyxf.graph.dims import Dim, Shape, SymbolicDim, provably_lt
from zyxf.runtime.interface.device import Device

_NOT_SHAPES = (Array, np.ndarray, str, Set, Mapping)


def as_dim(name: str, size: Any) -> Dim:
    """An integer that must be known while tracing, or a symbolic dimension."""
    if type(size) is int or isinstance(size, SymbolicDim):
        return size
    try:
        return operator.index(size)
    except errors.TracerIntegerConversionError as error:
        raise errors.ConcretizationTypeError(f"[{name}] Sizes and offsets must be known. {error}") from None
    except TypeError:
        is_number = is_array_like(size) and not is_sequence(size)
        remedy = " Divide with //, or convert it with int()." if is_number else ""
        raise TypeError(f"[{name}] Expected an integer, but got {size!r:.80}.{remedy}") from None


def is_sequence(x: Any) -> bool:
    return (
        x.ndim > 0
        if isinstance(x, Array | np.ndarray)
        else isinstance(x, Sequence) and not isinstance(x, str)
    )


def as_dims(name: str, sizes: Any) -> Shape:
    """One integer or a sequence of them, as a tuple. Other libraries' shapes need only be sized iterables."""
    several = is_sequence(sizes) or (
        isinstance(sizes, Sized) and isinstance(sizes, Iterable) and not isinstance(sizes, _NOT_SHAPES)
    )
    return tuple([as_dim(name, size) for size in (sizes if several else (sizes,))])


def as_shape(name: str, shape: Any, error: type[Exception] = TypeError) -> Shape:
    sizes = as_dims(name, shape)
    if any(provably_lt(size, 0) for size in sizes):
        raise error(f"[{name}] Sizes cannot be negative, but got {sizes}.")
    return sizes


def common_shape(name: str, *shapes: Shape) -> Shape:
    common = types.broadcast_shapes(*shapes)
    if common is None:
        raise ValueError(
            f"[{name}] Shapes {' and '.join(map(str, shapes))} do not broadcast together. Counting from the "
            "last axis, sizes must be equal or 1: reshape or transpose an operand, or add an axis."
        )
    return common


def require_rank(name: str, x: Array, least: int) -> None:
    if x.ndim < least:
        raise ValueError(f"[{name}] Expected rank {least} or more, but got shape {x.shape}. Add an axis.")


def refuse_out(name: str, out: None) -> None:
    if out is not None:
        raise NotImplementedError(
            f"[{name}] Arrays are immutable, so `out` is not supported. Use the result."
        )


def on_device(x: Array, device: Device | None) -> Array:
    return x if device is None else place(x, device)


def replaced(shape: Shape, axis: int, *sizes: Dim) -> Shape:
    """`shape` with `sizes` in the place of `axis`."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def known_size(name: str, count: Array, size: Any = None, argument: str = "size") -> Dim:
    """The length of a result: `size` if it is given, or else `count`, which depends on the data."""
    try:
        return as_shape(name, (int(count) if size is None else size,))[0]
    except errors.ConcretizationTypeError as error:
        raise errors.ConcretizationTypeError(
            f"[{name}] For a traced array, give a static `{argument}`. {error}"
        ) from None


def refuse_inplace(name: str, inplace: bool) -> None:
    if inplace:
        raise ValueError(f"[{name}] Arrays are immutable. Pass inplace=False, and use the result.")
