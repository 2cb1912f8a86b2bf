"""Reads and writes the elements of a `Selection`, and decides what happens out of range."""

from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.bounds import check_index
from zyxf.core.tracing import to_array
from zyxf.graph import dims, dtypes
from zyxf.graph.convolution import span
from zyxf.graph.dims import Dim, Shape
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.lax.index_types import position_dtype
from zyxf.numpy.index_parsing import Range, Selection, is_negative
from zyxf.numpy.promotion import convert
from zyxf.settings import config

# With "promise_in_bounds", reads clamp, while writes and gradients skip what is out of range.
_MODES = {"promise_in_bounds": "promise_in_bounds", "clip": "clip", "fill": "fill", "drop": "fill"}


def parse_mode(name: str, mode: Any, default: str) -> str:
    if mode is not None and mode not in _MODES:
        raise ValueError(f"[{name}] mode must be None or one of {', '.join(_MODES)}, but got {mode!r}.")
    return _MODES[mode or default]


def is_unhandled(mode: Any, fill_value: Any = None) -> bool:
    """Whether the caller has not said what an index out of range is to do."""
    return mode == "promise_in_bounds" or (mode is None and fill_value is None)


def check_selection(name: str, selection: Selection, wrap_negative: bool = True) -> None:
    """What `debug_bounds` checks. Slices are cut to fit, as in Python."""
    if config.read("debug_bounds") and 0 not in selection.picked_shape:
        for axis, pick in selection.picks.items():
            users_axis = axis - sum(added < axis for added in selection.added_axes)
            check_index(name, pick, selection.source_shape[axis], users_axis, wrap_negative)
        for axis, start in selection.starts.items():
            length = span(*selection.ranges[axis][1:])
            check_index(name, start, selection.source_shape[axis], axis, wrap_negative, length)


def widened(index: Array, size: Dim) -> Array:
    """`index` in a signed dtype that can hold the size of its axis."""
    return ops.cast(index, position_dtype(size, index.dtype))


def positions(index: Any, size: Dim, wrap_negative: bool, clip: bool) -> Array:
    """`index` as signed integers that count from the start of an axis."""
    given = to_array(index)
    index = widened(given, size)
    if wrap_negative and dtypes.kind(given.dtype) == "i":
        index = ops.select(ops.lt(index, 0), ops.add(index, size), index)
    return ops.minimum(ops.maximum(index, 0), size - 1) if clip else index


def _fixed_position(index: Dim, shape: Shape, axis: int, wrap_negative: bool, clip: bool) -> Dim | None:
    """The position of an integer index, or None if it is not certain to be in range."""
    size = shape[axis]
    if size == 0:
        raise IndexError(f"[index] Index {index} is out of bounds for axis {axis} of shape {shape}.")
    if wrap_negative and is_negative(index):
        index += size
    if clip:
        return dims.minimum(dims.maximum(index, 0), size - 1)
    return index if dims.provably_le(0, index) and dims.provably_lt(index, size) else None


def filled(name: str, picked: Array, inside: Array, fill_value: Any) -> Array:
    """`picked` where its leading axes are `inside`, and elsewhere `fill_value` or a conspicuous default."""
    if fill_value is None:
        kind, (least, greatest) = dtypes.kind(picked.dtype), dtypes.extremes(picked.dtype)
        fill_value = {"f": float("nan"), "i": least}.get(kind, greatest)
        fill = ops.full((), fill_value, picked.dtype, picked.weak_type)
    else:
        fill = convert(name, fill_value, picked.dtype, picked.weak_type)
        if fill.shape:
            raise ValueError(f"[{name}] fill_value must be a scalar, but got shape {fill.shape}.")
    return ops.select(ops.broadcast(inside, picked.shape, range(inside.ndim)), picked, fill)


def _slice(x: Array, ranges: list[Range]) -> Array:
    starts = [start + (length - 1) * step if step < 0 else start for start, length, step in ranges]
    shape = tuple(length for _, length, _ in ranges)
    if shape != x.shape:
        x = ops.slice(x, starts, shape, [abs(step) for _, _, step in ranges])
    return ops.flip(x, [axis for axis, (_, _, step) in enumerate(ranges) if step < 0])


def _window(selection: Selection, axis: int, wrap_negative: bool) -> tuple[Array, Array]:
    """The positions that a `ds` spans once it is moved into range, and whether it was there already."""
    size, length = selection.source_shape[axis], span(*selection.ranges[axis][1:])
    start = positions(selection.starts[axis], size, wrap_negative, clip=False)
    moved = ops.minimum(ops.maximum(start, 0), size - length)
    return ops.add(moved, ops.iota((length,), 0, start.dtype)), ops.eq(moved, start)


def read(
    x: Array,
    selection: Selection,
    mode: str = "promise_in_bounds",
    fill_value: Any = None,
    unique: bool = False,
    wrap_negative: bool = True,
) -> Array:
    """Slice by the ranges and the integers, then gather at the index arrays."""
    shape = selection.source_shape
    # As in JAX, an index that selects one block clamps for its gradient too.
    is_block = not selection.picked_shape and all(abs(step) == 1 for *_, step in selection.ranges.values())
    clip = mode == "clip" or (mode == "promise_in_bounds" and is_block)
    ranges = [selection.ranges.get(axis, Range(0, size, 1)) for axis, size in enumerate(shape)]
    indices: dict[int, Array] = {}
    for axis, pick in selection.picks.items():
        fixed = None if isinstance(pick, Array) else _fixed_position(pick, shape, axis, wrap_negative, clip)
        if fixed is None:
            index = positions(pick, shape[axis], wrap_negative, clip)
            indices[axis] = ops.broadcast_to(index, selection.picked_shape)
        else:
            ranges[axis] = Range(fixed, 1, 1)
    x = ops.reshape(x, shape)
    for axis in selection.starts:
        places, fits = _window(selection, axis, wrap_negative)
        x = ops.move_axis(ops.gather(x, [places], (axis,), unique=True), 0, axis)
        x = filled("index", x, fits, fill_value) if mode == "fill" else x
    x = _slice(x, ranges)
    if not indices:
        return ops.reshape(x, selection.shape)

    kept = sorted([*indices, *selection.ranges])
    x = ops.reshape(x, [x.shape[axis] for axis in kept])
    picked = ops.gather(x, [*indices.values()], map(kept.index, indices), unique or selection.unique)
    if mode == "fill":
        inside = ops.in_range([*indices.values()], [shape[axis] for axis in indices])
        picked = filled("index", picked, inside, fill_value)
    rank, before = len(selection.picked_shape), selection.picked_position
    order = [*range(rank, rank + before), *range(rank), *range(rank + before, picked.ndim)]
    return ops.reshape(ops.transpose(picked, order), selection.shape)


def write(
    op: ScalarOp | None,
    x: Array,
    selection: Selection,
    values: Array,
    mode: str,
    unique: bool = False,
    wrap_negative: bool = True,
) -> Array:
    """Scatter `values`, which have the selection's shape and the dtype of `x`. Full axes get no index."""
    shape, picked, ranges = selection.source_shape, selection.picked_shape, selection.ranges
    partial = [
        axis for axis in ranges if ranges[axis] != Range(0, shape[axis], 1) or axis in selection.starts
    ]
    index_shape = (*picked, *(ranges[axis].length for axis in partial))
    indices: dict[int, Array] = {}
    for axis, pick in selection.picks.items():
        clip = mode == "clip"
        fixed = None if isinstance(pick, Array) else _fixed_position(pick, shape, axis, wrap_negative, clip)
        if fixed is None:
            index = positions(pick, shape[axis], wrap_negative, clip)
        else:
            index = ops.full((), fixed, position_dtype(shape[axis]))
        indices[axis] = ops.broadcast(index, index_shape, range(len(picked) - index.ndim, len(picked)))
    for place, axis in enumerate(partial, len(picked)):
        start, length, step = ranges[axis]
        index = ops.add(ops.mul(ops.iota((length,), 0, position_dtype(shape[axis])), step), start)
        if axis in selection.starts:
            places, fits = _window(selection, axis, wrap_negative)
            index = ops.slice_axis(places, 0, 0, length, step)
            index = index if mode == "clip" else ops.select(fits, index, -1)
        indices[axis] = ops.broadcast(index, index_shape, (place,))
    if values.size == 0 or x.size == 0:
        return x

    # Label the axes of the values by their source axis, or below zero if picked, to put them in order.
    picked_labels, before = range(-len(picked), 0), selection.picked_position
    labels = [*[*ranges][:before], *picked_labels, *[*ranges][before:]]
    values = ops.reshape(values, [picked[label] if label < 0 else ranges[label].length for label in labels])
    wanted = [*picked_labels, *partial, *(axis for axis in ranges if axis not in partial)]
    values = ops.transpose(values, map(labels.index, wanted))
    if not indices:
        return values if op is None else ops.elementwise(op, x, values)
    source = ops.reshape(x, shape)
    result = ops.scatter(op, source, values, [*indices.values()], indices, unique or selection.unique)
    return ops.reshape(result, x.shape)
