"""Parts of a sparse array. An entry outside the part becomes padding, so `nse` does not shrink."""

from collections.abc import Mapping, Sequence
from typing import Any

import zyxf.numpy as jnp
from zyxf import Array, lax
from zyxf.experimental.sparse.bcoo import BCOO, Entries, Shape, as_indices, masked
from zyxf.experimental.sparse.shapes import bcoo_reshape, bcoo_transpose, shape_after
from zyxf.numpy.index_access import check_selection, positions
from zyxf.numpy.index_parsing import Range, parse_index


def _windows(mat: BCOO, ranges: Mapping[int, Range], picks: Mapping[int, Array], batch: Shape = ()) -> BCOO:
    """An array with the axes `batch` and then those of `ranges`. Picks and starts broadcast to `batch`."""
    entries = Entries.of(mat)
    shape = (*batch, len(entries.values))

    def offsets(axis: int, start: Any) -> Array:
        return jnp.broadcast_to(entries.coordinates[axis], shape) - jnp.broadcast_to(start, batch)[..., None]

    is_stored, columns = jnp.broadcast_to(entries.is_stored, shape), []
    for axis, pick in picks.items():
        is_stored &= offsets(axis, pick) == 0
    for axis, (start, length, step) in ranges.items():
        offset = offsets(axis, start)
        columns.append(offset // step)
        is_stored &= (offset % step == 0) & (columns[-1] >= 0) & (columns[-1] < length)
    sizes = tuple(length for _, length, _ in ranges.values())
    data = masked(jnp.broadcast_to(entries.values, shape), is_stored)
    indices = as_indices(columns, is_stored, sizes)
    return BCOO((data, indices), shape=(*batch, *sizes), unique_indices=mat.unique_indices and bool(sizes))


def _placed(mat: BCOO, places: Sequence[int]) -> BCOO:
    """`mat` with each axis moved to its place."""
    order = sorted(range(mat.ndim), key=places.__getitem__)
    return bcoo_transpose(mat, permutation=order)


def getitem(mat: BCOO, index: Any) -> BCOO:
    selection = parse_index(mat.shape, index)
    if selection.starts:
        raise NotImplementedError("A sparse array cannot be indexed by `ds`. Use bcoo_dynamic_slice.")
    items, rest = index if isinstance(index, tuple) else (index,), mat.shape[mat.n_batch :]
    is_whole = [selection.ranges.get(axis) == Range(0, size, 1) for axis, size in enumerate(mat.shape)]
    is_short = sum(item is not None for item in items) <= mat.n_batch and not any(
        item is ... for item in items
    )
    if is_short and all(is_whole[mat.n_batch :]) and not selection.added_axes:
        # Whole batches, as for a minibatch of rows, are taken without a look at the other entries.
        data, indices = (x[index] for x in mat.arrays_for(mat.shape[: mat.n_batch]))
        return mat.with_arrays((data, indices), (*data.shape[: data.ndim - 1 - mat.n_dense], *rest))
    check_selection("index", selection)
    mat = bcoo_reshape(mat, new_sizes=selection.source_shape)
    picks = {axis: positions(pick, mat.shape[axis], True, True) for axis, pick in selection.picks.items()}
    found = _windows(mat, selection.ranges, picks, selection.picked_shape)
    count, before = len(selection.picked_shape), selection.picked_position
    places = [*range(before, before + count), *range(before), *range(before + count, found.ndim)]
    return bcoo_reshape(_placed(found, places), new_sizes=selection.shape)


def bcoo_slice(
    mat: BCOO,
    *,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None = None,
) -> BCOO:
    """As `lax.slice`."""
    shape = shape_after(lambda x: lax.slice(x, start_indices, limit_indices, strides), mat)
    steps = [1] * mat.ndim if strides is None else strides
    return _windows(mat, dict(enumerate(map(Range, start_indices, shape, steps))), {})


def bcoo_dynamic_slice(mat: BCOO, start_indices: Sequence[Any], slice_sizes: Sequence[int]) -> BCOO:
    """As `lax.dynamic_slice`, which moves a window that is out of range back in."""
    shape = shape_after(lambda x: lax.dynamic_slice(x, start_indices, slice_sizes), mat)
    starts: list[Any] = [
        jnp.clip(positions(start, size, True, False), 0, size - length)
        for start, size, length in zip(start_indices, mat.shape, shape)
    ]
    return _windows(mat, {axis: Range(starts[axis], length, 1) for axis, length in enumerate(shape)}, {})


def bcoo_rev(operand: BCOO, dimensions: Sequence[int]) -> BCOO:
    """As `lax.rev`."""
    shape_after(lambda x: lax.rev(x, dimensions), operand)
    return getitem(
        operand, tuple(slice(None, None, -1 if axis in dimensions else 1) for axis in range(operand.ndim))
    )


def bcoo_gather(
    operand: BCOO,
    start_indices: Any,
    dimension_numbers: lax.GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    *,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    mode: Any = None,
    fill_value: Any = None,
) -> BCOO:
    """As `lax.gather`, without filling. Each window is clipped, and has a place for every entry."""
    numbers, starts = dimension_numbers, jnp.asarray(start_indices)
    fills = mode is not None and lax.GatherScatterMode.from_any(mode) is lax.GatherScatterMode.FILL_OR_DROP
    if fills or fill_value is not None:
        raise NotImplementedError("bcoo_gather cannot fill, as the result would not be sparse.")
    shape = shape_after(lambda x: lax.gather(x, starts, numbers, slice_sizes), operand)
    firsts: dict[int, Any] = dict.fromkeys(range(operand.ndim), 0)
    for column, axis in enumerate(numbers.start_index_map):
        firsts[axis] = positions(
            starts[..., column], operand.shape[axis] - slice_sizes[axis] + 1, False, True
        )
    picks = {axis: firsts.pop(axis) for axis in numbers.collapsed_slice_dims}
    for axis, paired in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims):
        del firsts[axis]
        picks[axis] = lax.broadcasted_iota(jnp.int32, starts.shape[:-1], paired)
    ranges = {axis: Range(first, slice_sizes[axis], 1) for axis, first in firsts.items()}
    batch_places = [axis for axis in range(len(shape)) if axis not in numbers.offset_dims]
    return _placed(_windows(operand, ranges, picks, starts.shape[:-1]), [*batch_places, *numbers.offset_dims])
