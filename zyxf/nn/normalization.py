"""Functions that turn scores or labels into distributions, and features into standard scores."""

import math
import operator
from collections.abc import Sequence

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.graph.dims import SymbolicDim
from zyxf.lax.axes import normalize_axes, normalize_axis
from zyxf.numpy.promotion import as_array, default_float, dtype_or, promote_inexact
from zyxf.scipy.special import logsumexp
from zyxf.typing import ArrayLike, DTypeLike

Axes = int | Sequence[int] | None


def _below_peak(name: str, x: ArrayLike, axis: Axes, where: ArrayLike | None) -> Array:
    """`x` less its maximum, so that `exp` cannot overflow. What `where` leaves out is -inf."""
    [x] = promote_inexact(name, x)
    axis = normalize_axes(axis, x, name)
    if where is not None:
        x = jnp.where(where, x, -math.inf)
    return x - jnp.max(ops.stop_gradient(x), axis, keepdims=True, initial=None if x.size else -math.inf)


def softmax(x: ArrayLike, axis: Axes = -1, where: ArrayLike | None = None) -> Array:
    """`exp(x)`, scaled to sum to 1 along `axis`. Elements that `where` leaves out get 0."""
    weights = jnp.exp(_below_peak("softmax", x, axis, where))
    result = weights / jnp.sum(weights, axis, keepdims=True, where=where)
    return result if where is None else jnp.where(where, result, 0)


def log_softmax(x: ArrayLike, axis: Axes = -1, where: ArrayLike | None = None) -> Array:
    """`log(softmax(x))`, accurate where the probability would round to 0."""
    shifted = _below_peak("log_softmax", x, axis, where)
    result = shifted - jnp.log(jnp.sum(jnp.exp(shifted), axis, keepdims=True, where=where))
    return result if where is None else jnp.where(where, result, -math.inf)


def logmeanexp(
    x: ArrayLike, axis: Axes = None, where: ArrayLike | None = None, keepdims: bool = False
) -> Array:
    """`log(mean(exp(x), axis, where=where))`, without overflow."""
    [x] = promote_inexact("logmeanexp", x)
    count = jnp.sum(jnp.ones(x.shape, dtypes.arithmetic(x.dtype)), axis, keepdims=keepdims, where=where)
    return logsumexp(x, axis, keepdims=keepdims, where=where) - ops.cast(jnp.log(count), x.dtype)


def one_hot(
    x: ArrayLike | Sequence[int], num_classes: int, *, dtype: DTypeLike | None = None, axis: int = -1
) -> Array:
    """1 at position `x` of a new axis, and 0 elsewhere. A label that is out of range gives only zeros."""
    labels = jnp.asarray(x)
    if dtypes.kind(labels.dtype) not in "iuf":
        raise TypeError(
            f"[one_hot] The labels must be integers, but got {labels.aval}. Convert them with astype."
        )
    classes = num_classes if isinstance(num_classes, SymbolicDim) else operator.index(num_classes)
    axis = normalize_axis(axis, (*labels.shape, classes), "one_hot")
    shape = (*labels.shape[:axis], classes, *labels.shape[axis:])
    if labels.itemsize < 4:
        # The positions must not wrap around or round in the labels' dtype.
        labels = ops.cast(labels, dtypes.FLOAT32 if dtypes.is_float(labels.dtype) else dtypes.INT32)
    matches = ops.eq(jnp.expand_dims(labels, axis), ops.iota(shape, axis, labels.dtype))
    return ops.cast(matches, dtype_or(dtype, default_float()))


def standardize(
    x: ArrayLike,
    axis: Axes = -1,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    epsilon: ArrayLike = 1e-5,
    where: ArrayLike | None = None,
    *,
    algorithm: str = "fast",
) -> Array:
    """`(x - mean) / sqrt(variance + epsilon)`. A statistic that is not given is taken along `axis`.

    The "fast" variance takes one pass. The "stable" one takes two, and stays accurate if the mean is large.
    """
    if algorithm not in ("fast", "stable"):
        raise ValueError(f"[standardize] The algorithm must be 'fast' or 'stable', but got {algorithm!r}.")

    def average(values: Array) -> Array:
        return jnp.mean(values, axis, keepdims=True, where=where)

    x = as_array("standardize", x)
    mean = average(x) if mean is None else mean
    if variance is None and algorithm == "fast":
        variance = jnp.maximum(average(jnp.square(x)) - jnp.square(mean), 0)
    elif variance is None:
        variance = average(jnp.square(x - mean))
    return (x - mean) * lax.rsqrt(jnp.add(variance, epsilon))
