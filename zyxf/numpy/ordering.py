"""Partial sorts, and sorts by several keys."""

from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.bounds import unchecked
from zyxf.core.tracing import assume_le
from zyxf.graph import dtypes
from zyxf.graph.dims import Dim, provably_le, provably_lt
from zyxf.lax.axes import normalize_axis
from zyxf.lax.sorting import sort_keys, stable_order
from zyxf.numpy.arguments import as_dim
from zyxf.numpy.indexing import take_along_axis
from zyxf.numpy.joining import concatenate
from zyxf.numpy.promotion import as_array, default_int, promote_inexact
from zyxf.numpy.rearranging import roll
from zyxf.numpy.searching import argsort, sort
from zyxf.numpy.shapes import moveaxis


@unchecked
def lexsort(keys: Any, axis: int = -1) -> Array:
    """The indices along `axis` that sort by the last of `keys`, with ties settled by the keys before it."""
    keys = [as_array("lexsort", key) for key in keys]
    if not keys:
        raise TypeError("[lexsort] Give at least one key.")
    if len({key.shape for key in keys}) > 1:
        raise ValueError(f"[lexsort] Keys must have one shape, but got {[key.shape for key in keys]}.")
    if not keys[0].ndim:
        return argsort(keys[0], None)[0]
    order = argsort(keys[0], axis)
    for key in keys[1:]:
        order = take_along_axis(order, argsort(take_along_axis(key, order, axis), axis), axis)
    return order


def _partitioned(name: str, a: Any, kth: int, axis: int) -> tuple[Array, Array, Dim, Dim]:
    """The array with `axis` last, its keys, `kth` from the front, and where the result's two pieces meet.

    The shorter piece holds element `kth`, so that a program which takes only that piece sorts no other.
    """
    x, place = as_array(name, a), as_dim(name, kth)
    rows = ops.move_axis(x, normalize_axis(axis, x, name), x.ndim - 1)
    size = rows.shape[-1]
    if not (assume_le(-size, place) and assume_le(place + 1, size)):
        raise ValueError(f"[{name}] kth={kth} is out of range for an axis of size {size}.")
    is_late = provably_lt(place, 0) or provably_le(size, 2 * place)
    place = place + size if provably_lt(place, 0) else place
    if dtypes.is_complex(x.dtype):
        ranks = stable_order(stable_order(rows, -1), -1)
        return rows, sort_keys(ranks), place, place + (not is_late)
    return rows, sort_keys(rows, signed_zeros=True), place, place + (not is_late)


def partition(a: Any, kth: int, axis: int = -1) -> Array:
    """Reorder `axis` so that element `kth` is in its sorted place, with no greater one before it.

    The elements before it rise, and those after it fall. Under `jit`, a slice of the shorter side is found
    by selection, and the other side is not sorted.
    """
    rows, keys, place, cut = _partitioned("partition", a, kth, axis)
    last, size = rows.ndim - 1, rows.shape[-1]
    head, tail = ops.partial_argsort(keys, 0, cut), ops.partial_argsort(keys, cut, size - cut)
    tail = ops.flip(tail, [last]) if cut != place else roll(ops.flip(tail, [last]), 1, last)
    joined = concatenate([ops.take_along(rows, order, last) for order in (head, tail)], last)
    return moveaxis(joined, last, axis)


@unchecked
def argpartition(a: Any, kth: int, axis: int = -1) -> Array:
    """The indices along `axis` that put element `kth` in its sorted place, with no greater one before it.

    Those up to `kth` are in sorted order, and the later ones rise. It costs least where `kth` is near an end.
    """
    rows, keys, place, cut = _partitioned("argpartition", a, kth, axis)
    last, size = rows.ndim - 1, rows.shape[-1]
    head = ops.partial_argsort(keys, 0, cut)
    if cut != place:
        tail = _positions_after(keys, head[..., -1:], size - cut)
    else:
        tail = ops.partial_argsort(keys, cut, size - cut)
        tail = concatenate([tail[..., :1], sort(tail[..., 1:])], last)
    return moveaxis(concatenate([head, tail], last), last, axis).astype(default_int())


def _positions_after(keys: Array, pivot: Array, count: Dim) -> Array:
    """In each row, the `count` positions that a stable sort puts after `pivot`, rising."""
    last = keys.ndim - 1
    positions, bound = ops.iota(keys.shape, last), ops.take_along(keys, pivot, last)
    is_after = (keys > bound) | ((keys == bound) & (positions > pivot))
    slots = ops.select(is_after, is_after.cumsum(last, dtypes.INT32) - 1, -1)
    places = [*(ops.iota(keys.shape, axis) for axis in range(last)), slots]
    empty = ops.full((*keys.shape[:-1], count), 0, dtypes.INT32)
    return ops.scatter(None, empty, positions, places, range(keys.ndim), unique=True)


def sort_complex(a: Any) -> Array:
    """Sort the last axis by real and then imaginary part, as complex numbers."""
    (x,) = promote_inexact("sort_complex", a)
    return sort(x).astype(dtypes.complex_of(x.dtype))
