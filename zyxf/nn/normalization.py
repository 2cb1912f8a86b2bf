"""Functions that turn scores or labels into distributions, and features into standard scores."""

import operator
from collections.abc import Sequence

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.float_ranges import narrowed, widened
from zyxf.core.leniency import mixes_dtypes
from zyxf.graph import dtypes
from zyxf.graph.dims import SymbolicDim
from zyxf.lax.axes import normalize_axis
from zyxf.numpy.promotion import as_array, common_type, default_float, dtype_or, promote_inexact
from zyxf.scipy.special import logsumexp
from zyxf.scipy.special.elementary import Axes, masked_log_softmax, masked_softmax
from zyxf.typing import ArrayLike, DTypeLike


def softmax(x: ArrayLike, axis: Axes = -1, where: ArrayLike | None = None) -> Array:
    """Turn scores into probabilities: `exp(x)`, scaled to sum to 1. Large scores do not overflow.

    Args:
        x: The scores, or logits.
        axis: The axis, or the axes, over which the result sums to 1.
        where: Bools that broadcast to `x`. Elements where it is false take no part, and get 0.

    Returns:
        The probabilities, in the shape of `x`.

    Example:
        >>> print([round(p, 3) for p in nn.softmax(jnp.array([1.0, 2.0, 3.0])).tolist()])
        [0.09, 0.245, 0.665]
    """
    return masked_softmax(x, axis, where)


def log_softmax(x: ArrayLike, axis: Axes = -1, where: ArrayLike | None = None) -> Array:
    """Turn scores into log-probabilities, accurately even where `softmax` would round to 0.

    Args:
        x: The scores, or logits.
        axis: The axis, or the axes, over which the probabilities sum to 1.
        where: Bools that broadcast to `x`. Elements where it is false take no part, and get `-inf`.

    Returns:
        `x - logsumexp(x, axis, keepdims=True)`.

    Example:
        >>> logits, label = jnp.array([1.0, 2.0, 3.0]), 2
        >>> print(f"cross-entropy {-nn.log_softmax(logits)[label]:.3f}")
        cross-entropy 0.408
    """
    return masked_log_softmax(x, axis, where)


def logmeanexp(
    x: ArrayLike, axis: Axes = None, where: ArrayLike | None = None, keepdims: bool = False
) -> Array:
    """`log(mean(exp(x), axis, where=where))`, without overflow."""
    [x] = promote_inexact("logmeanexp", x)
    count = jnp.sum(jnp.ones(x.shape, dtypes.arithmetic(x.dtype)), axis, keepdims=keepdims, where=where)
    return narrowed(logsumexp(widened(x), axis, keepdims=keepdims, where=where) - jnp.log(count), x)


def one_hot(
    x: ArrayLike | Sequence[int], num_classes: int, *, dtype: DTypeLike | None = None, axis: int = -1
) -> Array:
    """Encode each label as a vector that is 1 at that position and 0 elsewhere.

    Args:
        x: Integer labels. One that is negative, or too large, gives only zeros.
        num_classes: The length of the vectors, known while tracing.
        dtype: The result's dtype. None is the default float.
        axis: Where the new axis goes in the result.

    Returns:
        An array with the axes of `x`, and one more of size `num_classes`.

    Example:
        >>> print(nn.one_hot(jnp.array([2, 0]), 3))
        [[0. 0. 1.]
         [1. 0. 0.]]
    """
    labels = jnp.asarray(x)
    if dtypes.kind(labels.dtype) not in "iuf":
        raise TypeError(
            f"[one_hot] The labels must be integers, but got {labels._type}. Convert them with astype."
        )
    classes = num_classes if isinstance(num_classes, SymbolicDim) else operator.index(num_classes)
    axis = normalize_axis(axis, (*labels.shape, classes), "one_hot")
    shape = (*labels.shape[:axis], classes, *labels.shape[axis:])
    if labels.itemsize < 4:
        # The positions must not wrap around or round in the labels' dtype.
        labels = ops.cast(labels, dtypes.FLOAT32 if dtypes.is_float(labels.dtype) else dtypes.INT32)
    matches = ops.eq(jnp.expand_dims(labels, axis), ops.iota(shape, axis, labels.dtype))
    return ops.cast(matches, dtype_or(dtype, default_float()))


@mixes_dtypes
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
    """Shift and scale to mean 0 and variance 1.

    Args:
        x: An array.
        axis: The axis, or the axes, over which a statistic that is not given is computed.
        mean: The mean to subtract, in place of that of `x`.
        variance: The variance to use, in place of that of `x`.
        epsilon: Added to the variance, to avoid dividing by 0.
        where: Bools that choose which elements count towards the statistics.
        algorithm: Matters only if `mean` is given and `variance` is not. The variance is then
            `mean(x**2) - mean**2` for "fast", and the mean of `(x - mean)**2` for "stable".

    Returns:
        `(x - mean) / sqrt(variance + epsilon)`.

    Example:
        >>> print([round(z, 3) for z in nn.standardize(jnp.array([1.0, 5.0])).tolist()])
        [-1.0, 1.0]
    """
    if algorithm not in ("fast", "stable"):
        raise ValueError(f"[standardize] The algorithm must be 'fast' or 'stable', but got {algorithm!r}.")

    def average(values: Array) -> Array:
        return jnp.mean(values, axis, keepdims=True, where=where)

    # 16 bits would round a mean by as much as the spread, and narrow integers would wrap around.
    given = as_array("standardize", x)
    [x] = promote_inexact("standardize", widened(given))
    statistics = [value for value in (mean, variance, epsilon) if value is not None]
    is_averaged = mean is None or variance is None
    typed = x if is_averaged and not dtypes.is_inexact(given.dtype) else given
    dtype, weak = common_type("standardize", typed, *statistics, 0.0)
    own_mean = average(x)
    centre = own_mean if mean is None else widened(as_array("standardize", mean))
    if variance is not None:
        spread = widened(as_array("standardize", variance))
    elif mean is not None and algorithm == "fast":
        # This is mean(x**2) - mean**2, arranged so that it does not cancel.
        spread = jnp.maximum(average(jnp.square(x - own_mean)) + (own_mean - centre) * (own_mean + centre), 0)
    else:
        spread = average(jnp.square(x - centre))
    normal = (x - centre) * lax.rsqrt(spread + epsilon)
    return ops.cast(normal, dtype, weak and not is_averaged)
