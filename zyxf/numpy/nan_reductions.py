"""Reductions that pass over NaN."""

import math
from collections.abc import Callable
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_ranks
from zyxf.graph import dtypes
from zyxf.numpy import reductions, searching
from zyxf.numpy.logic import isnan
from zyxf.numpy.promotion import as_array


def _without_nan(name: str, a: Any, stand_in: float) -> Array:
    x = as_array(name, a)
    return ops.select(isnan(x), stand_in, x) if _may_be_nan(x) else x


def _may_be_nan(x: Array) -> bool:
    return dtypes.kind(x.dtype) not in "biu"


@mixes_ranks
def _counted(name: str, a: Any, where: Any) -> tuple[Array, Array]:
    """The array with zeros for NaN, which would reach gradients, and the elements that count."""
    mask = ~isnan(as_array(name, a))
    return _without_nan(name, a, 0), mask if where is None else mask & as_array(name, where)


def nansum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
) -> Array:
    """The sum along `axis`, with NaN counted as 0. The arguments are those of `sum`."""
    return reductions.sum(_without_nan("nansum", a, 0), axis, dtype, out, keepdims, initial, where)


def nanprod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
) -> Array:
    """The product along `axis`, with NaN counted as 1. The arguments are those of `prod`."""
    return reductions.prod(_without_nan("nanprod", a, 1), axis, dtype, out, keepdims, initial, where)


def _losing(name: str, x: Array, loser: float) -> Array:
    """Some formats have no infinity."""
    return _without_nan(name, x, dtypes.extremes(x.dtype)[loser > 0] if dtypes.is_float(x.dtype) else loser)


def _extreme(
    name: str,
    reduce: Callable[..., Array],
    loser: float,
    a: Any,
    axis: Any,
    out: None,
    keepdims: bool,
    initial: Any,
    where: Any,
) -> Array:
    x = as_array(name, a)
    result = reduce(_losing(name, x, loser), axis, out, keepdims, initial, where)
    if initial is not None or not _may_be_nan(x):
        return result
    return ops.select(reductions.all(isnan(x), axis, keepdims=keepdims), math.nan, result)


def nanmax(
    a: Any, axis: Any = None, out: None = None, keepdims: bool = False, initial: Any = None, where: Any = None
) -> Array:
    """The greatest element along `axis` that is not NaN, or NaN if all are. The arguments are `max`'s."""
    return _extreme("nanmax", reductions.max, -math.inf, a, axis, out, keepdims, initial, where)


def nanmin(
    a: Any, axis: Any = None, out: None = None, keepdims: bool = False, initial: Any = None, where: Any = None
) -> Array:
    """The least element along `axis` that is not NaN, or NaN if all are. The arguments are `min`'s."""
    return _extreme("nanmin", reductions.min, math.inf, a, axis, out, keepdims, initial, where)


def _position(
    name: str, find: Callable[..., Array], loser: float, a: Any, axis: Any, out: None, keepdims: Any
) -> Array:
    position = find(_losing(name, as_array(name, a), loser), axis, out, keepdims)
    return ops.select(reductions.all(isnan(a), axis, keepdims=bool(keepdims)), -1, position)


def nanargmax(a: Any, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> Array:
    """The position of the first maximum along `axis`, ignoring NaN. It is -1 if every element is NaN."""
    return _position("nanargmax", searching.argmax, -math.inf, a, axis, out, keepdims)


def nanargmin(a: Any, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> Array:
    """The position of the first minimum along `axis`, ignoring NaN. It is -1 if every element is NaN."""
    return _position("nanargmin", searching.argmin, math.inf, a, axis, out, keepdims)


def nancumsum(a: Any, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
    """The running sum along `axis` or the flattened array, with NaN counted as 0."""
    return reductions.cumsum(_without_nan("nancumsum", a, 0), axis, dtype, out)


def nancumprod(a: Any, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
    """The running product along `axis` or the flattened array, with NaN counted as 1."""
    return reductions.cumprod(_without_nan("nancumprod", a, 1), axis, dtype, out)


def nanmean(
    a: Any, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False, where: Any = None
) -> Array:
    """The mean along `axis` of the elements that are not NaN. The arguments are those of `mean`."""
    x, mask = _counted("nanmean", a, where)
    return reductions.mean(x, axis, dtype, out, keepdims, where=mask)


def nanvar(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = None,
    mean: Any = None,
) -> Array:
    """The variance along `axis` of the elements that are not NaN. The arguments are as in `var`."""
    x, mask = _counted("nanvar", a, where)
    return reductions.var(x, axis, dtype, out, ddof, keepdims, where=mask, mean=mean)


def nanstd(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = None,
    mean: Any = None,
) -> Array:
    """The standard deviation along `axis` of the elements that are not NaN. The arguments are as in `std`."""
    x, mask = _counted("nanstd", a, where)
    return reductions.std(x, axis, dtype, out, ddof, keepdims, where=mask, mean=mean)
