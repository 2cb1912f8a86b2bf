"""What the layers share: checking sizes and inputs, and making parameters."""

import math
from numbers import Integral
from typing import Any

from zyxf import numpy as jnp
from zyxf import random
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.graph.dims import Shape
from zyxf.graph.dtypes import DType
from zyxf.numpy.promotion import default_float, dtype_or, promote_inexact
from zyxf.typing import ArrayLike, DTypeLike


def require_sizes(layer: str, **sizes: Any) -> None:
    for name, size in sizes.items():
        if not isinstance(size, Integral) or isinstance(size, bool) or int(size) < 1:
            raise ValueError(f"[{layer}] {name} must be a positive integer, but is {size!r}.")


def parameter_dtype(layer: str, dtype: DTypeLike | None) -> DType:
    chosen = dtype_or(dtype, default_float())
    if not dtypes.is_float(chosen):
        raise TypeError(f"[{layer}] dtype must be a real floating-point type, but is {chosen}.")
    return chosen


def uniform_parameter(key: Array, shape: tuple[int, ...], fan_in: int, dtype: DType) -> Array:
    """Uniform within `1 / sqrt(fan_in)` of zero. Drawn in 16 bits, it would take few distinct values."""
    limit = 1 / math.sqrt(fan_in)
    return random.uniform(key, shape, dtypes.arithmetic(dtype), -limit, limit).astype(dtype)


def float_input(layer: str, x: ArrayLike, trailing: Shape = (), name: str = "input") -> Array:
    """`x` as floats, which must have the shape `[..., *trailing]`. The layer works in its dtype."""
    [array] = promote_inexact(layer, x)
    if not dtypes.is_float(array.dtype):
        raise TypeError(f"[{layer}] The {name} must be real, but is {array.aval}.")
    if array.ndim < len(trailing) or array.shape[array.ndim - len(trailing) :] != trailing:
        wanted = ", ".join(map(str, trailing))
        raise ValueError(f"[{layer}] The {name} must have shape (..., {wanted}), but has {array.shape}.")
    return array


def spread(parameter: Array, x: Array) -> Array:
    """A parameter of the last axes with the type of `x`, whatever the options on implicit promotion say."""
    return jnp.broadcast_to(jnp.asarray(parameter, x.dtype), x.shape)
