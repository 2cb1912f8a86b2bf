"""Quantiles, percentiles and medians."""

import math
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.bounds import unchecked
from zyxf.core.float_ranges import widened
from zyxf.core.leniency import mixes_dtypes, mixes_ranks
from zyxf.core.placement import with_out_sharding
from zyxf.graph import dtypes
from zyxf.lax.axes import normalize_axes
from zyxf.lax.sorting import sort_keys
from zyxf.numpy.arguments import refuse_out
from zyxf.numpy.arithmetic import clip, floor
from zyxf.numpy.indexing import take_along_axis
from zyxf.numpy.joining import concatenate
from zyxf.numpy.logic import isinf, isnan, where
from zyxf.numpy.promotion import as_array, promote_inexact
from zyxf.numpy.shapes import broadcast_to, moveaxis
from zyxf.numpy.statistics import aligned_weights

_METHODS = ("linear", "lower", "higher", "midpoint", "nearest", "inverted_cdf")


def _rows(x: Array, axes: tuple[int, ...]) -> Array:
    """`x` with `axes` merged into one last axis."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    length = math.prod(x.shape[axis] for axis in axes)
    return x.transpose([*kept, *axes]).reshape([*(x.shape[axis] for axis in kept), length])


def _among(rank: Array, count: Array) -> Array:
    return clip(rank, 0, clip(count - 1, 0))


def _ranked(rows: Array, ranks: Array, count: Array) -> Array:
    """The elements that a sort would put at `ranks`."""
    positions = ops.order_statistics(sort_keys(rows), ops.cast(_among(ranks, count), dtypes.INT32))
    return take_along_axis(rows, positions, -1)


def _split_product(q: Array, count: Array) -> tuple[Array, Array]:
    """The whole and the fractional part of `q * count`, where a float may not hold the count."""
    rounded = count.astype(q.dtype)
    whole = floor(q * rounded)
    rest = (q * rounded - whole) + q * (count - rounded.astype(count.dtype))
    return whole.astype(count.dtype) + floor(rest).astype(count.dtype), rest - floor(rest)


@mixes_ranks
@mixes_dtypes
@unchecked
def _unweighted(rows: Array, q: Array, count: Array, method: str) -> Array:
    if method == "inverted_cdf":
        whole, share = _split_product(q, count)
        return _ranked(rows, whole - (share == 0), count)
    whole, share = _split_product(q, count - 1)
    if method in ("lower", "higher", "nearest"):
        rises = share > {"lower": 1, "higher": 0, "nearest": 0.5}[method]
        return _ranked(rows, whole + rises, count)
    both = widened(_ranked(rows, concatenate([whole, whole + (share > 0)], -1), count))
    low, high = both[..., : q.size], both[..., q.size :]
    if method == "linear":
        # An infinity must not meet a share of 0.
        return where(isinf(low) & (low == high), low, low * (1 - share) + high * share)
    return where(isinf(low + high), low * 0.5 + high * 0.5, (low + high) * 0.5)


@mixes_ranks
@mixes_dtypes
@unchecked
def _weighted(rows: Array, q: Array, count: Array, weights: Array) -> Array:
    order = rows.argsort()
    weights = where(isnan(rows), 0, widened(*promote_inexact("quantile", weights)))
    totals = take_along_axis(weights, order, -1).cumsum(-1)[..., None, :]
    # An element of no weight is no quantile, even for a `q` of 0.
    passed = ((totals < q[:, None] * totals[..., -1:]) | (totals == 0)).sum(-1)
    return take_along_axis(rows, take_along_axis(order, _among(passed, count), -1), -1)


def _quantile(
    name: str,
    a: Any,
    q: Any,
    axis: Any,
    out: None,
    overwrite_input: bool,
    method: str,
    keepdims: bool,
    weights: Any = None,
) -> Array:
    refuse_out(name, out)
    if overwrite_input:
        raise ValueError(f"[{name}] Arrays are immutable, so `overwrite_input` is not supported.")
    if method not in _METHODS:
        raise ValueError(f"[{name}] method must be one of {_METHODS}, but got {method!r}.")
    if weights is not None and method != "inverted_cdf":
        raise NotImplementedError(f"[{name}] `weights` needs method='inverted_cdf', but got {method!r}.")
    (x,), (q,) = promote_inexact(name, a), promote_inexact(name, q)
    if not dtypes.is_float(x.dtype):
        raise ValueError(f"[{name}] Expected real numbers, but got {x._type}.")
    if q.ndim > 1:
        raise ValueError(f"[{name}] `q` must be a scalar or a vector, but has shape {q.shape}.")
    axes = normalize_axes(axis, x, name)
    rows, levels = _rows(x, axes), ops.cast(q, dtypes.arithmetic(q.dtype)).ravel()
    if rows.shape[-1] == 0:
        raise ValueError(f"[{name}] Axes {axes} of shape {x.shape} have no elements.")
    # NaN sorts last, so the numbers of a row are its first `count` elements.
    count = (rows == rows).sum(-1, keepdims=True)
    if weights is None:
        result = _unweighted(rows, levels, count, method)
    else:
        weights = broadcast_to(aligned_weights(name, weights, x, axes), x.shape)
        result = _weighted(rows, levels, count, _rows(weights, axes))
    if not name.startswith("nan"):
        result = where(count < rows.shape[-1], math.nan, result)
    shape = [1 if i in axes else size for i, size in enumerate(x.shape) if keepdims or i not in axes]
    return ops.cast(moveaxis(result, -1, 0).reshape([*q.shape, *shape]), x.dtype)


def quantile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: Any = None,
) -> Array:
    """The value below which a given fraction of the elements lie.

    Args:
        a: The array.
        q: The fraction, from 0 to 1, or a vector of them.
        axis: The axis or axes to reduce, by default all.
        out: Must be None, since arrays are immutable.
        overwrite_input: Must be false, since arrays are immutable.
        method: What to give between two elements: "linear", "lower", "higher", "midpoint", "nearest" or
            "inverted_cdf".
        keepdims: Whether the reduced axes stay, with size 1.
        weights: A weight for each element, or for each position along `axis`. They need the method
            "inverted_cdf".

    Returns:
        Floats, with the axis of `q` first. A NaN among the elements gives NaN.

    Example:
        >>> jnp.quantile(jnp.array([0, 10, 20]), jnp.array([0.25, 1.0]))
        Array([ 5., 20.], dtype=float32)
    """
    return _quantile("quantile", a, q, axis, out, overwrite_input, method, keepdims, weights)


def nanquantile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: Any = None,
) -> Array:
    """The value below which a fraction `q` of the elements lie, ignoring NaN. See `quantile`."""
    return _quantile("nanquantile", a, q, axis, out, overwrite_input, method, keepdims, weights)


@with_out_sharding
def percentile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: Any = None,
    out_sharding: Any = None,
) -> Array:
    """The value below which `q` percent of the elements lie. It is `quantile` with `q` from 0 to 100."""
    q = widened(as_array("percentile", q)) / 100
    return _quantile("percentile", a, q, axis, out, overwrite_input, method, keepdims, weights)


def nanpercentile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: Any = None,
) -> Array:
    """The value below which `q` percent of the elements lie, ignoring NaN. See `quantile`."""
    q = widened(as_array("nanpercentile", q)) / 100
    return _quantile("nanpercentile", a, q, axis, out, overwrite_input, method, keepdims, weights)


def median(
    a: Any, axis: Any = None, out: None = None, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    """The middle element in sorted order, or the mean of the middle two.

    Args:
        a: The array.
        axis: The axis or axes to reduce, by default all.
        out: Must be None, since arrays are immutable.
        overwrite_input: Must be false, since arrays are immutable.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        Floats. A NaN among the elements gives NaN.

    Example:
        >>> jnp.median(jnp.array([7, 1, 2, 4]))
        Array(3., dtype=float32)
    """
    return _quantile("median", a, 0.5, axis, out, overwrite_input, "midpoint", keepdims)


def nanmedian(
    a: Any, axis: Any = None, out: None = None, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    """The middle value along `axis` of the elements that are not NaN. See `median`."""
    return _quantile("nanmedian", a, 0.5, axis, out, overwrite_input, "midpoint", keepdims)
