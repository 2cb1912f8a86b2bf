"""Copies of an array with elements replaced, added or left out."""

import functools
import math
from typing import Any

import numpy as np

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.bounds import check_index, unchecked
from zyxf.graph import dims, dtypes
from zyxf.lax.axes import normalize_axes, normalize_axis
from zyxf.numpy.arguments import as_shape, known_size, refuse_inplace, refuse_out, replaced, require_rank
from zyxf.numpy.arithmetic import clip
from zyxf.numpy.conversion import array, asarray
from zyxf.numpy.creation import arange, full, ones, zeros
from zyxf.numpy.index_builders import flatnonzero, in_range
from zyxf.numpy.index_builders import indices as grid_indices
from zyxf.numpy.joining import concatenate
from zyxf.numpy.logic import where
from zyxf.numpy.promotion import as_array, convert
from zyxf.numpy.rearranging import tile
from zyxf.numpy.shapes import moveaxis

_MOST_RUNS = 4


def _leading(name: str, a: Any, axis: int | None) -> Array:
    """The array with `axis` first. No axis means the flattened array."""
    x = as_array(name, a)
    return x.ravel() if axis is None else moveaxis(x, normalize_axis(axis, x, name), 0)


def resize(a: Any, new_shape: Any) -> Array:
    """Fill `new_shape` with the flattened elements of `a`, repeated or cut short as needed."""
    x, shape = as_array("resize", a).ravel(), as_shape("resize", new_shape, ValueError)
    if not x.size:
        return zeros(shape, x.dtype)
    size = math.prod(shape)
    return tile(x, dims.ceil_div(size, x.size))[:size].reshape(shape)


@unchecked
def compress(
    condition: Any,
    a: Any,
    axis: int | None = None,
    *,
    size: Any = None,
    fill_value: Any = 0,
    out: None = None,
) -> Array:
    """The slices along `axis`, or the flattened elements, for which the vector `condition` is true.

    Under `jit`, give `size`: the result is cut to that length, or padded with `fill_value`.
    """
    refuse_out("compress", out)
    x, mask = _leading("compress", a, axis), convert("compress", condition, dtypes.BOOL)
    if mask.ndim != 1 or (len(mask) > len(x) and mask[len(x) :].any()):
        raise ValueError(f"[compress] Expected a vector of up to {len(x)} conditions, but got {mask.shape}.")
    size = known_size("compress", mask.sum(), size)
    padded = concatenate([x, full((1, *x.shape[1:]), fill_value, x.dtype)])
    return moveaxis(padded[flatnonzero(mask, size=size, fill_value=len(x))], 0, axis or 0)


def extract(condition: Any, arr: Any, *, size: Any = None, fill_value: Any = 0) -> Array:
    """The elements of `arr` where `condition` is true, as a vector. Both are flattened first.

    Under `jit`, give `size`: the result is cut to that length, or padded with `fill_value`.
    """
    return compress(as_array("extract", condition).ravel(), arr, size=size, fill_value=fill_value)


def delete(arr: Any, obj: Any, axis: int | None = None, *, assume_unique_indices: bool = False) -> Array:
    """The array without the slices along `axis` at `obj`: an index, a slice, indices or a mask.

    With no axis the array is flattened first. Traced indices need `assume_unique_indices`, since repeats
    would change the result's size.
    """
    x = _leading("delete", arr, axis)
    if isinstance(obj, Array) and assume_unique_indices and dtypes.is_integer(obj.dtype):
        kept: Any = flatnonzero(ones(len(x), bool).at[obj].set(False), size=len(x) - obj.size)
    else:
        kept = np.delete(np.arange(len(x)), obj if isinstance(obj, slice) else np.asarray(obj))
        starts = np.flatnonzero(np.diff(kept) != 1) + 1
        if kept.size and len(starts) < _MOST_RUNS:
            # Slices need no array of indices, and their gradient no scatter.
            runs = [ops.slice_axis(x, 0, int(run[0]), len(run)) for run in np.split(kept, starts)]
            return moveaxis(ops.concatenate(runs, 0), 0, axis or 0)
    return moveaxis(x[kept], 0, axis or 0)


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Array:
    """The array with `values` put before the positions `obj` along `axis`, or along the flattened array."""
    x = _leading("insert", arr, axis)
    before = arange(*obj.indices(len(x))) if isinstance(obj, slice) else asarray(obj)
    if before.ndim > 1 or (before.size and not dtypes.is_integer(before.dtype)):
        raise ValueError(f"[insert] Expected a slice, an integer or a vector of them, not {before._type}.")
    if before.size:
        # With no width, the end is a place too.
        check_index("insert", before, len(x), axis or 0, width=0)
    values = array(as_array("insert", values), x.dtype, ndmin=x.ndim)
    values = moveaxis(values, axis or 0, 0) if before.ndim else values
    before = clip(where(before < 0, before + len(x), before), 0, len(x)).astype(int).ravel()
    spread, slots = _with_one_gap(x, before, len(values)) if before.size == 1 else _with_gaps(x, before)
    result = spread.at[slots].set(values, unique_indices=True)
    return moveaxis(ops.cast(result, x.dtype, x.weak_type), 0, axis or 0)


def _with_one_gap(x: Array, before: Array, count: int) -> tuple[Array, Array]:
    """`x` with room for `count` slices at one place, and the positions of that room."""
    room = zeros(replaced(x.shape, 0, count), x.dtype)
    is_early = (arange(len(x) + count) < before).reshape(len(x) + count, *[1] * (x.ndim - 1))
    return where(is_early, concatenate([x, room]), concatenate([room, x])), before + arange(count)


def _with_gaps(x: Array, before: Array) -> tuple[Array, Array]:
    """`x` with room for a slice at each of several places, and the positions of that room."""
    # Each new slice moves on by the number of new ones before it.
    slots, size = before + before.argsort().argsort(), len(x) + len(before)
    old_slots = flatnonzero(ones(size, bool).at[slots].set(False), size=len(x))
    return zeros(replaced(x.shape, 0, size), x.dtype).at[old_slots].set(x, unique_indices=True), slots


def trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Array:
    """The array without its leading ("f" in `trim`) and trailing ("b") zeros. `filt` cannot be traced."""
    x = as_array("trim_zeros", filt)
    if trim.lower() not in ("f", "b", "fb", "bf"):
        raise ValueError(f"[trim_zeros] trim must be 'f', 'b' or 'fb', but got {trim!r}.")
    found, index = np.nonzero(np.atleast_1d(x != 0)), [slice(None)] * x.ndim
    for along in normalize_axes(axis, x, "trim_zeros"):
        used = found[along]
        start, stop = (int(used.min()), int(used.max()) + 1) if used.size else (x.shape[along], 0)
        index[along] = slice(start if "f" in trim.lower() else None, stop if "b" in trim.lower() else None)
    return x[tuple(index)]


def place(arr: Any, mask: Any, vals: Any, *, inplace: bool = True) -> Array:
    """A copy of `arr` in which the elements where `mask` is true are `vals` in turn, repeated as needed.

    Arrays are immutable, so pass `inplace=False`.
    """
    refuse_inplace("place", inplace)
    x, mask = as_array("place", arr), convert("place", mask, dtypes.BOOL)
    values = convert("place", vals, x.dtype).ravel()
    if mask.size != x.size or not values.size:
        raise ValueError(
            f"[place] Expected {x.size} conditions and some values, but got {mask.size} and {values.size}."
        )
    placed = where(mask.ravel(), values[(mask.cumsum() - 1) % values.size], x.ravel())
    return ops.cast(placed, x.dtype, x.weak_type).reshape(x.shape)


def put(a: Any, ind: Any, v: Any, mode: str | None = None, *, inplace: bool = True) -> Array:
    """A copy of `a` with `v`, repeated as needed, at the positions `ind` of the flattened array.

    Arrays are immutable, so pass `inplace=False`. A position out of range is skipped, unless `mode` is "clip"
    or "wrap".
    """
    refuse_inplace("put", inplace)
    x, positions, values = as_array("put", a), as_array("put", ind).ravel(), as_array("put", v)
    if mode == "raise":
        raise NotImplementedError("[put] mode='raise' is not supported. Use None, 'clip' or 'wrap'.")
    if mode is None and values.size and dtypes.is_integer(positions.dtype):
        check_index("put", positions, x.size, "elements")
    if not (x.size and positions.size and values.size):
        return x
    positions = positions if mode is None else in_range("put", positions, x.size, mode)
    return x.ravel().at[positions].set(resize(values, positions.size), mode="drop").reshape(x.shape)


def put_along_axis(
    arr: Any, indices: Any, values: Any, axis: int | None, inplace: bool = True, *, mode: str | None = None
) -> Array:
    """A copy of `arr` with `values` at the places that `take_along_axis(arr, indices, axis)` reads.

    Arrays are immutable, so pass `inplace=False`. An index out of range is skipped, unless `mode` is "clip".
    """
    name = "put_along_axis"
    refuse_inplace(name, inplace)
    arr, indices = as_array(name, arr), as_array(name, indices)
    x = arr.ravel() if axis is None else arr
    if indices.ndim != x.ndim:
        raise ValueError(f"[{name}] Indices of shape {indices.shape} must have the rank of shape {x.shape}.")
    index = list(grid_indices(x.shape, sparse=True))
    index[normalize_axis(axis or 0, x, name)] = indices
    return x.at[tuple(index)].set(values, mode=mode).reshape(arr.shape)


def fill_diagonal(a: Any, val: Any, wrap: bool = False, *, inplace: bool = True) -> Array:
    """A copy of `a` with `val`, repeated as needed, on its main diagonal.

    Arrays are immutable, so pass `inplace=False`. `wrap` is not supported.
    """
    refuse_inplace("fill_diagonal", inplace)
    x, values = as_array("fill_diagonal", a), as_array("fill_diagonal", val)
    require_rank("fill_diagonal", x, 2)
    if wrap:
        raise NotImplementedError("[fill_diagonal] wrap=True is not supported.")
    if x.ndim > 2 and len(set(x.shape)) > 1:
        raise ValueError(f"[fill_diagonal] Above rank 2 the axes must have one size, but got {x.shape}.")
    size = functools.reduce(dims.minimum, x.shape)
    return x.at[(arange(size),) * x.ndim].set(resize(values, size), unique_indices=True)
