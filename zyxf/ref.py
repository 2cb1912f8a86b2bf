"""Mutable arrays. Indexing a `Ref` does the same as most of these functions."""

from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.refs import AbstractRef, Ref, RefView
from zyxf.core.tracing import to_array
from zyxf.graph import dtypes

__all__ = [
    "AbstractRef",
    "Ref",
    "addupdate",
    "empty_ref",
    "free_ref",
    "freeze",
    "get",
    "new_ref",
    "set",
    "swap",
]


def new_ref(init_val: Any) -> Ref:
    """A `Ref` that starts with the contents of an array or a number."""
    return Ref(to_array(init_val))


def empty_ref(ty: Any) -> Ref:
    """A `Ref` with the shape and dtype of `ty`, to be written before it is read. It starts with zeros."""
    return Ref(ops.full(ty.shape, 0, dtypes.canonical(ty.dtype)))


def _index(ref: Ref, idx: Any) -> Any:
    if not isinstance(ref, Ref | RefView):
        raise TypeError(f"Expected a Ref, which zyxf.new_ref makes, but got {type(ref).__name__}.")
    return ... if idx is None else idx


def get(ref: Ref, idx: Any = None) -> Array:
    """The elements at `idx`, or all of them."""
    return ref[_index(ref, idx)]


def set(ref: Ref, idx: Any, value: Any) -> None:
    """Replace the elements at `idx`, or with None all of them."""
    ref[_index(ref, idx)] = value


def swap(ref: Ref, idx: Any, value: Any) -> Array:
    """As `set`, and return the elements that were there."""
    before = get(ref, idx)
    set(ref, idx, value)
    return before


def addupdate(ref: Ref, idx: Any, x: Any) -> None:
    """Add `x` to the elements at `idx`, or with None to all of them."""
    index = _index(ref, idx)
    ref.addupdate(x, index)


def freeze(ref: Ref) -> Array:
    """The final contents of a `Ref`, which cannot be used afterwards."""
    if isinstance(ref, RefView):
        raise TypeError("Only a whole Ref can be frozen, and not a view of one.")
    contents = get(ref)
    ref._value = None
    return contents


def free_ref(ref: Ref) -> None:
    """Drop the contents of a `Ref`, which cannot be used afterwards."""
    freeze(ref)
