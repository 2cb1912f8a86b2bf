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
from zyxf.graph.types import broadcast_shapes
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
        raise TypeError(f"[{layer}] The {name} must be real, but is {array._type}.")
    if array.ndim < len(trailing) or array.shape[array.ndim - len(trailing) :] != trailing:
        wanted = ", ".join(map(str, trailing))
        raise ValueError(f"[{layer}] The {name} must have shape (..., {wanted}), but has {array.shape}.")
    return array


def require_weight(layer: str, weight: Array, bias: Array | None, *axes: str) -> None:
    """`axes` names those of `weight`, outputs first. `replace` may have put any array there."""
    shape, biases = weight.shape, () if bias is None else jnp.shape(bias)[-1:]
    if len(shape) != len(axes) or biases not in ((), (1,), shape[:1]):
        beside = f", beside a bias of shape {jnp.shape(bias)}" if biases else ""
        is_transposed = len(shape) == len(axes) and biases == shape[-1:]
        raise ValueError(
            f"[{layer}] The weight must have shape ({', '.join(axes)}), but has {shape}{beside}."
            + " Either it is transposed, or the bias is wrong." * is_transposed
        )


def matrix_input(layer: str, x: ArrayLike, weight: Array, bias: Array | None, name: str = "input") -> Array:
    """`x` as floats that fit `x @ weight.T + bias`."""
    require_weight(layer, weight, bias, "outputs", "inputs")
    array = float_input(layer, x, name=name)
    # With no bias to tell by, either could be the wrong one.
    may_be_transposed = bias is None or jnp.size(bias) == 1
    if may_be_transposed and weight.shape[1:] != array.shape[-1:] == weight.shape[:1]:
        raise ValueError(
            f"[{layer}] Either the weight is transposed, or the {name} must have shape "
            f"(..., {weight.shape[1]}). The weight, as (outputs, inputs), has shape {weight.shape}, "
            f"and the {name} has {array.shape}."
        )
    return float_input(layer, array, weight.shape[1:], name)


def spread(parameter: Array, x: Array) -> Array:
    """A parameter of the last axes with the type of `x`, whatever the options on implicit promotion say."""
    parameter = jnp.asarray(parameter, x.dtype)
    if broadcast_shapes(parameter.shape, x.shape) != x.shape:
        raise ValueError(
            f"A layer's weight or bias has shape {parameter.shape}, which does not fit its output of shape "
            f"{x.shape}."
        )
    return jnp.broadcast_to(parameter, x.shape)
