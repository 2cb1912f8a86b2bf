"""The ranks of a sample's values."""

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.lax.axes import normalize_axis
from zyxf.numpy.promotion import as_array
from zyxf.typing import ArrayLike

_METHODS = ("average", "min", "max", "dense", "ordinal")


def rankdata(
    a: ArrayLike, method: str = "average", *, axis: int | None = None, nan_policy: str = "propagate"
) -> Array:
    """Each element's place in sorted order, from 1, as a float. Without `axis` the array is flattened.

    Equal elements get the "average", the "min" or the "max" of their places, or "ordinal" ones in turn.
    "dense" counts only distinct values. One NaN makes every rank along its axis NaN.
    """
    if nan_policy != "propagate":
        raise NotImplementedError(f"[rankdata] Only nan_policy='propagate' is supported, not {nan_policy!r}.")
    if method not in _METHODS:
        raise ValueError(f"[rankdata] method must be one of {_METHODS}, but got {method!r}.")
    x = as_array("rankdata", a)
    x, axis = (x.ravel(), 0) if axis is None else (x, normalize_axis(axis, x, "rankdata"))
    places = ops.iota(x.shape, axis) + 1
    ordered, origins = lax.sort((x, places), axis)
    starts = (places == 1) | (ordered != jnp.roll(ordered, 1, axis))
    first = lax.cummax(jnp.where(starts, places, 0), axis)
    last = lax.cummin(jnp.where(jnp.roll(starts, -1, axis), places, x.shape[axis]), axis, reverse=True)
    ends = {"min": (first, first), "max": (last, last), "average": (first, last), "ordinal": (places, places)}
    low, high = ends.get(method) or [jnp.cumsum(starts, axis)] * 2
    ranks = lax.sort((origins, (low.astype(float) + high.astype(float)) / 2), axis)[1]
    return jnp.where(jnp.isnan(x).any(axis, keepdims=True), jnp.nan, ranks)
