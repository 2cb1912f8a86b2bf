"""Statistics of a sample."""

import math
from typing import NamedTuple

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_dtypes
from zyxf.lax.axes import normalize_axis
from zyxf.numpy.promotion import as_array, promote_inexact
from zyxf.typing import ArrayLike


class ModeResult(NamedTuple):
    """The commonest values, and how often each occurs."""

    mode: Array
    count: Array  # type: ignore[assignment]


def _require_policy(name: str, nan_policy: str, *supported: str) -> None:
    if nan_policy not in supported:
        error = NotImplementedError if nan_policy in ("omit", "raise") else ValueError
        raise error(f"[{name}] nan_policy must be one of {supported}, but got {nan_policy!r}.")


@mixes_dtypes
def mode(
    a: ArrayLike, axis: int | None = 0, nan_policy: str = "propagate", keepdims: bool = False
) -> ModeResult:
    """The commonest value along `axis`, or of all if that is None, and its count. The least wins a tie."""
    _require_policy("mode", nan_policy, "propagate")
    x = jnp.atleast_1d(as_array("mode", a))
    axes = range(x.ndim) if axis is None else [normalize_axis(axis, x, "mode")]
    shape = [1 if each in axes else size for each, size in enumerate(x.shape) if keepdims or each not in axes]
    if any(x.shape[each] == 0 for each in axes):
        return ModeResult(jnp.full(shape, math.nan, float), jnp.zeros(shape, float))
    ordered = jnp.sort(x.ravel() if axis is None else jnp.moveaxis(x, axis, -1))
    last = ordered.ndim - 1
    places, before = ops.iota(ordered.shape, last), jnp.roll(ordered, 1, last)
    starts = (ordered != before) & ~(jnp.isnan(ordered) & jnp.isnan(before))
    counts = places + 1 - lax.cummax(jnp.where(starts, places, 0), last)
    most = counts.max(last, keepdims=True)
    values = jnp.take_along_axis(ordered, jnp.argmax(counts, last, keepdims=True) + 1 - most, last)
    return ModeResult(values.reshape(shape), most.astype(int).reshape(shape))


def sem(
    a: ArrayLike,
    axis: int | None = 0,
    ddof: int = 1,
    nan_policy: str = "propagate",
    *,
    keepdims: bool = False,
) -> Array:
    """The standard error of the mean along `axis`. A `nan_policy` of "omit" leaves out NaNs."""
    _require_policy("sem", nan_policy, "propagate", "omit")
    [x] = promote_inexact("sem", a)
    omits = nan_policy == "omit"
    spread = (jnp.nanstd if omits else jnp.std)(x, axis, ddof=ddof, keepdims=keepdims)
    count = jnp.sum(~jnp.isnan(x) if omits else jnp.ones(x.shape, bool), axis, keepdims=keepdims)
    return spread / jnp.sqrt(count.astype(float)).astype(spread.dtype)
