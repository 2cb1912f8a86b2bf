"""Distinct elements, and arrays as sets. Under `jit`, `size` fixes the length of the result."""

import math
from typing import Any, NamedTuple

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.bounds import unchecked
from zyxf.core.leniency import mixes_ranks
from zyxf.graph.dims import provably_le
from zyxf.numpy.arguments import known_size
from zyxf.numpy.conversion import asarray
from zyxf.numpy.creation import arange, full, ones, zeros, zeros_like
from zyxf.numpy.joining import concatenate
from zyxf.numpy.logic import isnan, where
from zyxf.numpy.ordering import lexsort
from zyxf.numpy.promotion import as_array, default_int, promote
from zyxf.numpy.searching import nonzero, searchsorted
from zyxf.numpy.shapes import moveaxis

_MEMBERSHIP_METHODS = ("auto", "compare_all", "binary_search", "sort")
# Up to this many candidates, comparing with each is cheaper than sorting them.
_FEW = 64


class UniqueAllResult(NamedTuple):
    """The distinct values, the first position of each, each element's index among them, and their counts."""

    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    """The distinct values, and how often each occurs."""

    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    """The distinct values, and each element's index among them."""

    values: Array
    inverse_indices: Array


def _runs(x: Array, equal_nan: bool = True) -> tuple[Array, Array]:
    """The order that sorts `x` along axis 0, and where in that order each run of equal entries starts."""
    rows = x.reshape(len(x), math.prod(x.shape[1:]))
    order = lexsort(rows.T[::-1]) if rows.size else arange(len(x))
    return order, _starts(x[order], equal_nan)


def _starts(ordered: Array, equal_nan: bool) -> Array:
    later, earlier = ordered[1:], ordered[:-1]
    same = (later == earlier) | (isnan(later) & isnan(earlier) & equal_nan)
    return concatenate([ones(min(len(ordered), 1), bool), ~same.all(tuple(range(1, same.ndim)))])


def _chosen(name: str, x: Array, mask: Array, size: Any, fill_value: Any) -> Array:
    """The entries of `x` where `mask` holds, padded with `fill_value` or else with the first of them."""
    (positions,) = nonzero(mask, size=known_size(name, mask.sum(), size), fill_value=-1)
    return _taken(x, positions, positions >= 0, fill_value)


def _taken(x: Array, positions: Array, is_found: Array, fill_value: Any) -> Array:
    if not len(x):
        return full((positions.size, *x.shape[1:]), 0 if fill_value is None else fill_value, x.dtype)
    if fill_value is None:
        return x[where(is_found, positions, where(is_found[:1], positions[:1], 0))]
    return where(
        is_found.reshape(positions.size, *[1] * (x.ndim - 1)), x[positions], asarray(fill_value, x.dtype)
    )


@unchecked
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    size: Any = None,
    fill_value: Any = None,
    sorted: bool = True,
) -> Any:
    """The distinct elements of an array, in sorted order.

    Args:
        ar: The array.
        return_index: Whether to return the first position of each value too.
        return_inverse: Whether to return each element's index among the values too.
        return_counts: Whether to return how often each value occurs too.
        axis: If given, whole slices along this axis are compared. By default the array is flattened.
        equal_nan: Whether all NaNs count as one value.
        size: How many values to return: they are cut or padded to it. It is needed if `ar` is traced, as
            under `jit`.
        fill_value: What to pad with, by default the least value.
        sorted: Changes nothing: the result is always sorted.

    Returns:
        The values, or a tuple of them and the extras that were asked for, in the order above.

    Example:
        >>> jnp.unique(jnp.array([3, 1, 3]), return_counts=True)
        (Array([1, 3], dtype=int32), Array([1, 2], dtype=int32))
        >>> jnp.unique(jnp.array([3, 1, 3]), size=3, fill_value=-1)
        Array([ 1,  3, -1], dtype=int32)
    """
    ar = as_array("unique", ar)
    x = ar.ravel() if axis is None else moveaxis(ar, axis, 0)
    if x.ndim == 1 and not (return_index or return_inverse):
        starts = _starts(ordered := x.sort(), equal_nan)
    else:
        order, starts = _runs(x, equal_nan)
        ordered = x[order]
    (bounds,) = nonzero(starts, size=known_size("unique", starts.sum(), size) + 1, fill_value=len(x))
    firsts, is_found = bounds[:-1], bounds[:-1] < len(x)
    results = [moveaxis(_taken(ordered, firsts, is_found, fill_value), 0, axis or 0)]
    if return_index:
        results.append(_taken(order, firsts, is_found, None))
    if return_inverse:
        inverse = zeros_like(order).at[order].set(starts.cumsum() - 1, unique_indices=True)
        results.append(inverse.reshape(ar.shape) if axis is None else inverse)
    if return_counts:
        results.append(bounds[1:] - bounds[:-1])
    return tuple(results) if len(results) > 1 else results[0]


def unique_all(x: Any, /, *, size: Any = None, fill_value: Any = None) -> UniqueAllResult:
    """The sorted distinct elements, with their first positions, inverse indices and counts.

    Each NaN is distinct. `jit` needs `size`, as in `unique`.
    """
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False, size=size, fill_value=fill_value))


def unique_counts(x: Any, /, *, size: Any = None, fill_value: Any = None) -> UniqueCountsResult:
    """The sorted distinct elements and their counts. Each NaN is distinct, and `jit` needs `size`."""
    return UniqueCountsResult(
        *unique(x, return_counts=True, equal_nan=False, size=size, fill_value=fill_value)
    )


def unique_inverse(x: Any, /, *, size: Any = None, fill_value: Any = None) -> UniqueInverseResult:
    """The sorted distinct elements, and the index among them of each element of `x`.

    Each NaN is distinct. `jit` needs `size`, as in `unique`.
    """
    return UniqueInverseResult(
        *unique(x, return_inverse=True, equal_nan=False, size=size, fill_value=fill_value)
    )


def unique_values(x: Any, /, *, size: Any = None, fill_value: Any = None) -> Array:
    """The sorted distinct elements. Each NaN is distinct, and `jit` needs `size`, as in `unique`."""
    return unique(x, equal_nan=False, size=size, fill_value=fill_value)


@mixes_ranks
@unchecked
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    method: str = "auto",
) -> Array:
    """Whether each element is among `test_elements`, or with `invert` is not. `method` affects only speed."""
    if method not in _MEMBERSHIP_METHODS:
        raise ValueError(f"[isin] method must be one of {_MEMBERSHIP_METHODS}, but got {method!r}.")
    x, candidates = promote("isin", element, test_elements)
    if method == "compare_all" or provably_le(candidates.size, _FEW if method == "auto" else 0):
        found = (x[..., None] == candidates.ravel()).any(-1)
    else:
        table = candidates.sort(None)
        found = table[searchsorted(table, x)] == x
    return ~found if invert else found


def _vectors(name: str, ar1: Any, ar2: Any) -> list[Array]:
    return [x.ravel() for x in promote(name, ar1, ar2)]


def _least_padded(name: str, x: Array, mask: Array, size: Any, fill_value: Any) -> Array:
    """`_chosen`, but padded by default with the least of the entries, or with 0 if there is none."""
    if size is not None and fill_value is None and len(x):
        fill_value = where(mask.any(), where(mask, x, x[mask.argmax()]).min(), zeros((), x.dtype))
    return _chosen(name, x, mask, size, fill_value)


def union1d(ar1: Any, ar2: Any, *, size: Any = None, fill_value: Any = None) -> Array:
    """The sorted distinct elements that are in either array. `jit` needs `size`, as in `unique`."""
    return unique(concatenate(_vectors("union1d", ar1, ar2)), size=size, fill_value=fill_value)


@unchecked
def setdiff1d(
    ar1: Any, ar2: Any, assume_unique: bool = False, *, size: Any = None, fill_value: Any = None
) -> Array:
    """The sorted distinct elements of `ar1` that `ar2` lacks. With `assume_unique` they keep their order.

    Under `jit`, give `size`: the result is cut to it, or padded with `fill_value`, by default 0.
    """
    x = as_array("setdiff1d", ar1).ravel()
    order, starts = (arange(len(x)), True) if assume_unique else _runs(x)
    mask = isin(x[order], ar2, invert=True) & starts
    kept = _chosen("setdiff1d", x[order], mask, size, 0 if fill_value is None else fill_value)
    return ops.cast(kept, x.dtype, x.weak_type)


@unchecked
def setxor1d(
    ar1: Any, ar2: Any, assume_unique: bool = False, *, size: Any = None, fill_value: Any = None
) -> Array:
    """The sorted distinct elements that are in just one of the arrays. `jit` needs `size`, as in `unique`."""
    x, y = _vectors("setxor1d", ar1, ar2)
    (x_order, x_starts), (y_order, y_starts) = _runs(x, not assume_unique), _runs(y, not assume_unique)
    x, y = x[x_order], y[y_order]
    # A NaN in each array gives two, as they are not equal.
    both, alone = concatenate([x, y]), concatenate([x_starts & ~isin(x, y), y_starts & ~isin(y, x)])
    order = both.argsort()
    return _least_padded("setxor1d", both[order], alone[order], size, fill_value)


@unchecked
def intersect1d(
    ar1: Any,
    ar2: Any,
    assume_unique: bool = False,
    return_indices: bool = False,
    *,
    size: Any = None,
    fill_value: Any = None,
) -> Any:
    """The sorted distinct elements that are in both arrays. `jit` needs `size`, as in `unique`.

    With `return_indices` the result is `(values, first positions in ar1, first positions in ar2)`.
    """
    name = "intersect1d"
    x, y = _vectors(name, ar1, ar2)
    order, starts = _runs(x)
    shared = starts & isin(x[order], y)
    values = _least_padded(name, x[order], shared, size, fill_value)
    if not return_indices:
        return values
    y_order = y.argsort()
    in_y = y_order[searchsorted(y[y_order], x[order])] if y.size else zeros(len(x), default_int())
    return values, _chosen(name, order, shared, size, len(x)), _chosen(name, in_y, shared, size, len(y))
