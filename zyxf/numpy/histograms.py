"""Counts of values in bins."""

import builtins
from typing import Any

from zyxf.core.array import Array
from zyxf.core.float_ranges import narrowed, widened
from zyxf.core.leniency import mixes_dtypes, mixes_ranks
from zyxf.core.placement import with_out_sharding
from zyxf.graph import dtypes
from zyxf.numpy.arguments import as_dim, is_sequence, known_size
from zyxf.numpy.arithmetic import clip
from zyxf.numpy.conversion import asarray
from zyxf.numpy.creation import linspace, ones, zeros
from zyxf.numpy.joining import stack
from zyxf.numpy.logic import where
from zyxf.numpy.promotion import as_array, default_int, inexact_dtype, promote_inexact, result_type
from zyxf.numpy.rearranging import diff
from zyxf.numpy.searching import searchsorted


def _weights(name: str, weights: Any, shape: tuple[int, ...]) -> Array:
    weights = ones(shape, default_int()) if weights is None else as_array(name, weights)
    if weights.shape != shape:
        raise ValueError(f"[{name}] Expected weights of shape {shape}, but got {weights.shape}.")
    return weights


@with_out_sharding
def bincount(
    x: Any, weights: Any = None, minlength: int = 0, *, length: Any = None, out_sharding: Any = None
) -> Array:
    """Count how often each integer from 0 up occurs in a vector.

    Args:
        x: The integers. Unlike in NumPy, negative ones count as 0.
        weights: What each element adds to its bin, by default 1.
        minlength: The least number of bins, if `length` is not given.
        length: The exact number of bins, which `jit` needs. Integers beyond them are dropped.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        A vector of counts, by default of size `max(x) + 1`.

    Example:
        >>> jnp.bincount(jnp.array([0, 2, 2, 9]), length=4)
        Array([1, 0, 2, 0], dtype=int32)
    """
    x = as_array("bincount", x)
    if dtypes.kind(x.dtype) not in "biu":
        raise TypeError(f"[bincount] Expected integers, but got {x._type}.")
    if x.ndim != 1:
        raise ValueError(f"[bincount] Expected a vector, but got shape {x.shape}.")
    x, weights = clip(x.astype(default_int()), 0), _weights("bincount", weights, x.shape)
    size = known_size("bincount", clip(x.max(initial=-1) + 1, minlength), length, "length")
    return zeros(size, weights.dtype).at[x].add(weights, mode="drop")


def digitize(x: Any, bins: Any, right: bool = False, *, method: str | None = None) -> Array:
    """The index `i` of each value's bin, with `bins[i - 1] <= x < bins[i]` for rising edges.

    The edges may also fall. With `right`, a bin holds its greater edge instead of its lesser one.
    """
    bins, side = as_array("digitize", bins), "left" if right else "right"
    if bins.ndim != 1:
        raise ValueError(f"[digitize] `bins` must be a vector, but has shape {bins.shape}.")
    if not bins.size:
        return searchsorted(bins, x)
    rising = bins[-1] >= bins[0]
    position = searchsorted(where(rising, bins, bins[::-1]), x, side, method=method or "scan")
    return where(rising, position, bins.size - position)


def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Array:
    """The edges that `histogram` uses. As in NumPy, they do not depend on the weights."""
    name = "histogram_bin_edges"
    if isinstance(bins, str):
        raise NotImplementedError(
            f"[{name}] Rules such as {bins!r} are not supported. Give a number of bins."
        )
    (x,) = promote_inexact(name, a)
    if is_sequence(bins):
        return asarray(bins, x.dtype)
    if (count := as_dim(name, bins)) < 1:
        raise ValueError(f"[{name}] Expected at least one bin, but got {bins}.")
    if range is None:
        range = (x.min(), x.max()) if x.size else (0, 1)
    if not is_sequence(range) or len(range) != 2:
        raise ValueError(f"[{name}] `range` must be a lower and an upper edge, but got {range}.")
    low, high = asarray(range, x.dtype)
    margin = where(low == high, 0.5, 0)
    return linspace(low - margin, high + margin, count + 1, dtype=x.dtype)


@mixes_ranks
@mixes_dtypes
def _counts(columns: list[Array], edges: list[Array], weights: Array, density: Any) -> Array:
    # The last bin holds its upper edge. Values outside get a position outside, and are dropped.
    positions = tuple(searchsorted(e, x, "right") - 1 - (x == e[-1]) for x, e in zip(columns, edges))
    counts = zeros([e.size - 1 for e in edges], widened(weights).dtype)
    counts = counts.at[positions].add(widened(weights), mode="drop", wrap_negative_indices=False)
    if not density:
        return narrowed(counts, weights)
    counts = counts / counts.sum()
    for axis, e in enumerate(edges):
        counts = counts / diff(widened(e)).reshape(-1, *[1] * (len(edges) - 1 - axis))
    return counts.astype(result_type(inexact_dtype(weights.dtype), *edges))


def histogram(
    a: Any, bins: Any = 10, range: Any = None, weights: Any = None, density: bool | None = None
) -> tuple[Array, Array]:
    """Count the values that fall in each of a row of bins.

    Args:
        a: The values, which are flattened.
        bins: A number of equal bins, or a rising vector of edges. NumPy's rules, such as "auto", are not
            supported.
        range: The `(lower, upper)` limits of equal bins, by default the extremes of `a`. Values outside are
            dropped.
        weights: What each value adds to its bin, by default 1.
        density: Whether to scale the result so that its integral is 1.

    Returns:
        `(counts, edges)`. Unlike in NumPy, the counts are floats. Only the last bin holds its upper edge.

    Example:
        >>> counts, edges = jnp.histogram(jnp.array([0, 1, 1, 4]), bins=2)
        >>> counts.tolist(), edges.tolist()
        ([3.0, 1.0], [0.0, 2.0, 4.0])
    """
    x = as_array("histogram", a)
    weights = ones(x.shape, x.dtype) if weights is None else _weights("histogram", weights, x.shape)
    x, weights = promote_inexact("histogram", x, weights)
    edges = histogram_bin_edges(x, bins, range)
    return _counts([x.ravel()], [edges], weights.ravel(), density), edges


def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, weights: Any = None, density: bool | None = None
) -> tuple[Array, list[Array]]:
    """Count the points in the rows of `sample` in a grid of bins, as `(counts, list of each axis's edges)`.

    `bins` and `range` have an entry like `histogram`'s for each coordinate, or `bins` is one number for all.
    """
    if weights is None:
        (sample,) = promote_inexact("histogramdd", sample)
    else:
        sample, weights = promote_inexact("histogramdd", sample, weights)
    if sample.ndim != 2:
        raise ValueError(f"[histogramdd] Expected a point in each row, but got shape {sample.shape}.")
    count, rank = sample.shape
    bins, range = bins if is_sequence(bins) else [bins] * rank, [None] * rank if range is None else range
    if len(bins) != rank or len(range) != rank:
        raise ValueError(f"[histogramdd] `bins` and `range` need an entry for each of {rank} coordinates.")
    columns = [sample[:, axis] for axis in builtins.range(rank)]
    edges = list(map(histogram_bin_edges, columns, bins, range))
    return _counts(columns, edges, _weights("histogramdd", weights, (count,)), density), edges


def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, weights: Any = None, density: bool | None = None
) -> tuple[Array, Array, Array]:
    """Count the points `(x[i], y[i])` in a grid of bins, as `(counts, x_edges, y_edges)`.

    `bins` is a number or a vector of edges for both coordinates, or a pair with one for each.
    """
    if is_sequence(bins) and len(bins) != 2:
        bins = [bins, bins]
    counts, (x_edges, y_edges) = histogramdd(stack([x, y], 1), bins, range, weights, density)
    return counts, x_edges, y_edges
