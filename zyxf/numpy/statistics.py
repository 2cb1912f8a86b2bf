"""Weighted means, covariance and correlation."""

import math
from typing import Any

from zyxf.core.array import Array
from zyxf.core.float_ranges import narrowed, scale_along, widened
from zyxf.core.leniency import mixes_ranks
from zyxf.lax.axes import normalize_axes
from zyxf.numpy.arithmetic import absolute, clip
from zyxf.numpy.conversion import iscomplexobj
from zyxf.numpy.creation import full_like, ones
from zyxf.numpy.joining import concatenate
from zyxf.numpy.promotion import as_array, dtype_or, inexact_dtype, promote_inexact
from zyxf.numpy.shapes import atleast_2d, expand_dims, moveaxis
from zyxf.numpy.transcendental import sqrt
from zyxf.transforms.autodiff.custom_jvp import custom_jvp


def aligned_weights(name: str, weights: Any, x: Array, axes: tuple[int, ...]) -> Array:
    """Weights for all of `x`, or for its `axes` alone, in a shape that broadcasts against it."""
    weights = as_array(name, weights)
    if weights.shape == x.shape:
        return weights
    if weights.shape != tuple(x.shape[axis] for axis in axes):
        raise ValueError(
            f"[{name}] Weights of shape {weights.shape} match neither shape {x.shape} nor its axes {axes}."
        )
    return moveaxis(expand_dims(weights, tuple(range(len(axes), x.ndim))), tuple(range(len(axes))), axes)


def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, keepdims: bool = False
) -> Any:
    """The weighted mean along some axes.

    Args:
        a: The array.
        axis: The axis or axes to reduce, by default all.
        weights: An array in the shape of `a`, or of its `axis` alone. By default the weights are equal.
        returned: Whether to return the sum of the weights too.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        The means, or with `returned` the pair `(means, sums of weights)`.

    Example:
        >>> jnp.average(jnp.array([0.0, 4.0]), weights=jnp.array([1.0, 3.0])).round(3)
        Array(3., dtype=float32)
    """
    axes = normalize_axes(axis, as_array("average", a), "average")
    if weights is None:
        (x,) = promote_inexact("average", a)
        mean = x.mean(axes, keepdims=keepdims)
        total = math.prod(x.shape[axis] for axis in axes)
    else:
        x, weights = promote_inexact("average", a, weights)
        weights = widened(aligned_weights("average", weights, x, axes))
        total = weights.sum(axes, keepdims=keepdims)
        shares = weights / scale_along(weights, axes)
        mean = (widened(x) * shares).sum(axes, keepdims=keepdims) / shares.sum(axes, keepdims=keepdims)
        mean = narrowed(mean, x)
    return (mean, full_like(mean, total)) if returned else mean


def _variables(m: Any, rowvar: bool) -> Array:
    x = as_array("cov", m)
    if x.ndim > 2:
        raise ValueError(f"[cov] Expected rank 2 or less, but got shape {x.shape}.")
    return x.T if x.ndim == 2 and not rowvar else atleast_2d(x)


def _observation_weights(name: str, given: Any, x: Array) -> Array:
    weights = ones(x.shape[1], bool) if given is None else as_array("cov", given)
    if weights.shape != x.shape[1:]:
        raise ValueError(f"[cov] {name} has shape {weights.shape}, but there are {x.shape[1]} observations.")
    return absolute(weights).astype(x.real.dtype)


def _samples(m: Any, y: Any, rowvar: bool, dtype: Any) -> Array:
    """A row for each variable, in the dtype of the result."""
    x = concatenate([_variables(part, rowvar) for part in (m, y) if part is not None])
    dtype = dtype_or(dtype, inexact_dtype(x.dtype))
    if dtype != inexact_dtype(dtype):
        raise ValueError(f"[cov] `dtype` must be inexact, but got {dtype}.")
    return x.astype(dtype)


@custom_jvp
def _product_over(a: Array, b: Array, divisor: Array) -> Array:
    return a @ b / divisor


# The quotient stays symmetric, and the derivative divides a factor, which saves a pass over the product.
_product_over.defjvps(
    lambda change, result, a, b, divisor: change @ (b / divisor),
    lambda change, result, a, b, divisor: (a / divisor) @ change,
    lambda change, result, a, b, divisor: result * (-change / divisor),
)


@mixes_ranks
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    dtype: Any = None,
) -> Array:
    """The covariance matrix of the variables in the rows of `m` and `y`, or without `rowvar` their columns.

    It divides by the number of observations minus `ddof`, which is 1 by default, or 0 with `bias`. `fweights`
    says how many times each observation was made, and `aweights` how much each counts.
    """
    samples = _samples(m, y, rowvar, dtype)
    if fweights is not None and as_array("cov", fweights).dtype.kind not in "iu":
        raise TypeError("[cov] fweights are counts, so they must be integers. See aweights.")
    x = widened(samples)
    trust = _observation_weights("aweights", aweights, x)
    trust = trust if aweights is None else trust / scale_along(trust, (0,))
    weights = _observation_weights("fweights", fweights, x) * trust
    total, lost = weights.sum(), int(not bias) if ddof is None else ddof
    centered = x - (x * weights).sum(1, keepdims=True) / total
    freedom = total - lost * ((weights * trust).sum() / total)
    return narrowed(_product_over(centered, (centered * weights).T.conj(), freedom).squeeze(), samples)


@mixes_ranks
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, dtype: Any = None) -> Array:
    """Pearson's correlation of each pair of the rows of `x` and `y`, or without `rowvar` the columns."""
    samples = _samples(x, y, rowvar, dtype)
    # The variables' scales cancel, and their squares could overflow.
    covariance = cov(widened(samples) / scale_along(widened(samples), (1,)))
    if not covariance.ndim:
        return narrowed(covariance / covariance, samples)
    spread = sqrt(covariance.diagonal().real)
    result = covariance / spread[:, None] / spread
    if iscomplexobj(result):
        return clip(result.real, -1, 1) + 1j * clip(result.imag, -1, 1)
    return narrowed(clip(result, -1, 1), samples)
