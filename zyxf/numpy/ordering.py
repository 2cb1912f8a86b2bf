"""Partial sorts, and sorts by several keys."""

from typing import Any

from zyxf.core.array import Array
from zyxf.core.bounds import unchecked
from zyxf.core.tracing import assume_le
from zyxf.graph import dtypes
from zyxf.lax.axes import normalize_axis
from zyxf.numpy.arguments import as_dim
from zyxf.numpy.indexing import take_along_axis
from zyxf.numpy.promotion import as_array, promote_inexact
from zyxf.numpy.searching import argsort, sort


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


def _partitioned(name: str, a: Any, kth: int, axis: int) -> Array:
    x = as_array(name, a)
    size = x.shape[normalize_axis(axis, x, name)]
    if not (assume_le(-size, as_dim(name, kth)) and assume_le(as_dim(name, kth) + 1, size)):
        raise ValueError(f"[{name}] kth={kth} is out of range for an axis of size {size}.")
    return x


def partition(a: Any, kth: int, axis: int = -1) -> Array:
    """Reorder `axis` so that element `kth` is in its sorted place, with no greater one before it.

    It is computed as a full sort. For the few greatest elements, see `lax.top_k`.
    """
    return sort(_partitioned("partition", a, kth, axis), axis)


def argpartition(a: Any, kth: int, axis: int = -1) -> Array:
    """The indices along `axis` that put element `kth` in its sorted place. It is computed as a full sort."""
    return argsort(_partitioned("argpartition", a, kth, axis), axis)


def sort_complex(a: Any) -> Array:
    """Sort the last axis by real and then imaginary part, as complex numbers."""
    (x,) = promote_inexact("sort_complex", a)
    return sort(x).astype(dtypes.complex_of(x.dtype))
