"""Losses, with optax's names. Each is per example, so take the mean. They compute in float32 or wider."""

import math
from typing import Any

from zyxf import nn
from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.graph.types import broadcast_shapes
from zyxf.optim.protocol import widened
from zyxf.typing import ArrayLike

Axis = int | tuple[int, ...] | None


def _floats(name: str, x: ArrayLike) -> Array:
    x = jnp.asarray(x)
    if not dtypes.is_float(x.dtype):
        raise TypeError(f"[{name}] The first argument must be real floats, but is {x._type}.")
    return x


def _pair(name: str, predictions: ArrayLike, targets: ArrayLike | None) -> tuple[Array, Array, Any]:
    """Both with one shape and a wide dtype, and the dtype of their loss."""
    x, y = _floats(name, predictions), jnp.asarray(0 if targets is None else targets)
    shape = broadcast_shapes(x.shape, y.shape)
    # Of (n, 1) and (n,), broadcasting would compare every prediction with every target.
    if shape not in (x.shape, y.shape):
        raise ValueError(f"[{name}] Predictions of shape {x.shape} do not match targets of shape {y.shape}.")
    dtype = jnp.result_type(x, y) if dtypes.is_inexact(y.dtype) else x.dtype
    wide = dtypes.arithmetic(dtype)
    return jnp.broadcast_to(x.astype(wide), shape), jnp.broadcast_to(y.astype(wide), shape), dtype


def _weighted(weights: Array, logarithms: Array) -> Array:
    """A weight of 0 gives 0, even for a class whose logit is -inf."""
    return weights * jnp.where((weights == 0) & jnp.isneginf(logarithms), 0, logarithms)


def squared_error(predictions: ArrayLike, targets: ArrayLike | None = None) -> Array:
    """`(predictions - targets) ** 2`, whose mean is PyTorch's `mse_loss`. No targets means zeros."""
    x, y, dtype = _pair("squared_error", predictions, targets)
    return jnp.square(x - y).astype(dtype)


def l2_loss(predictions: ArrayLike, targets: ArrayLike | None = None) -> Array:
    """Half of `squared_error`."""
    x, y, dtype = _pair("l2_loss", predictions, targets)
    return (0.5 * jnp.square(x - y)).astype(dtype)


def huber_loss(predictions: ArrayLike, targets: ArrayLike | None = None, *, delta: float = 1.0) -> Array:
    """`l2_loss` for errors up to `delta`, and beyond that a line of slope `delta`."""
    x, y, dtype = _pair("huber_loss", predictions, targets)
    error = x - y
    is_small = jnp.abs(error) <= delta
    near = jnp.where(is_small, error, 0)
    return jnp.where(is_small, 0.5 * near * near, delta * (jnp.abs(error) - 0.5 * delta)).astype(dtype)


def hinge_loss(predictor_outputs: ArrayLike, targets: ArrayLike) -> Array:
    """`max(0, 1 - predictor_outputs * targets)`, for targets of -1 and 1."""
    x, y, dtype = _pair("hinge_loss", predictor_outputs, targets)
    return jnp.maximum(0, 1 - x * y).astype(dtype)


def sigmoid_binary_cross_entropy(logits: ArrayLike, labels: ArrayLike) -> Array:
    """The cross entropy of each `sigmoid(logit)` with its label, a probability or a bool."""
    x, y, dtype = _pair("sigmoid_binary_cross_entropy", logits, labels)
    return -(_weighted(y, nn.log_sigmoid(x)) + _weighted(1 - y, nn.log_sigmoid(-x))).astype(dtype)


def softmax_cross_entropy(
    logits: ArrayLike, labels: ArrayLike, axis: Axis = -1, where: ArrayLike | None = None
) -> Array:
    """The cross entropy of `softmax(logits)` with `labels`, which are probabilities along `axis`.

    The classes at which `where` is false are left out.
    """
    if jnp.ndim(labels) < jnp.ndim(logits) and dtypes.is_integer(jnp.result_type(labels)):
        raise ValueError(
            "[softmax_cross_entropy] The labels must be probabilities. For the numbers of classes, use "
            "softmax_cross_entropy_with_integer_labels."
        )
    x, y, dtype = _pair("softmax_cross_entropy", logits, labels)
    return -jnp.sum(_weighted(y, nn.log_softmax(x, axis, where)), axis, where=where).astype(dtype)


def softmax_cross_entropy_with_integer_labels(
    logits: ArrayLike, labels: ArrayLike, axis: int = -1, where: ArrayLike | None = None
) -> Array:
    """The cross entropy of `softmax(logits)` with the right classes, as PyTorch's `cross_entropy` takes them.

    Args:
        logits: The scores of the classes, along `axis`.
        labels: Integers, with the shape of `logits` less `axis`. One past the classes gives NaN, and a
            negative one counts back.
        axis: The axis of the classes.
        where: Bools that are false for the classes to leave out.

    Returns:
        A loss for each label.

    Example:
        >>> loss = zyxf.optim.softmax_cross_entropy_with_integer_labels(jnp.zeros((2, 4)), jnp.array([0, 3]))
        >>> print(f"{loss.mean():.3f}")
        1.386
    """
    name = "softmax_cross_entropy_with_integer_labels"
    x, labels = _floats(name, logits), jnp.asarray(labels)
    if not dtypes.is_integer(labels.dtype):
        raise TypeError(f"[{name}] The labels must be integers, but are {labels._type}.")
    logarithms = jnp.moveaxis(nn.log_softmax(widened(x), axis, where), axis, -1)
    if labels.shape != logarithms.shape[:-1]:
        raise ValueError(
            f"[{name}] The labels must have shape {logarithms.shape[:-1]}, but have {labels.shape}."
        )
    return -jnp.take_along_axis(logarithms, labels[..., None], -1)[..., 0].astype(x.dtype)


def kl_divergence(
    log_predictions: ArrayLike, targets: ArrayLike, axis: Axis = -1, where: ArrayLike | None = None
) -> Array:
    """`sum(targets * (log(targets) - log_predictions))` along `axis`. A target of 0 adds nothing."""
    x, y, dtype = _pair("kl_divergence", log_predictions, targets)
    return jnp.sum(y * jnp.log(jnp.where(y == 0, 1, y)) - _weighted(y, x), axis, where=where).astype(dtype)


def cosine_similarity(
    predictions: ArrayLike, targets: ArrayLike, *, epsilon: float = 0.0, axis: Axis = -1
) -> Array:
    """The cosine of the angle between vectors along `axis`. Each squared norm is at least `epsilon`."""
    # Comparing all pairs by broadcasting is a common use, so `_pair` does not suit.
    x, y = (_floats("cosine_similarity", vectors) for vectors in (predictions, targets))

    def unit(vectors: Array) -> Array:
        squares = jnp.sum(jnp.square(vectors), axis, keepdims=True)
        return vectors / jnp.sqrt(jnp.maximum(squares, epsilon))

    return jnp.sum(unit(widened(x)) * unit(widened(y)), axis).astype(jnp.result_type(x, y))


def smooth_labels(labels: ArrayLike, alpha: float, *, axis: int | tuple[int, ...] = -1) -> Array:
    """Probabilities along `axis`, with the share `alpha` of each spread evenly over the classes."""
    labels = _floats("smooth_labels", labels)
    classes = math.prod(labels.shape[a] for a in (axis if isinstance(axis, tuple) else (axis,)))
    wide = widened(labels)
    return ((1 - alpha) * wide + alpha / jnp.asarray(classes, wide.dtype)).astype(labels.dtype)
