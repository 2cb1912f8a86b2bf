"""Reads an index expression, such as `[1:, ..., rows, None]`, as the elements that it selects."""

import operator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from zyxf import errors
from zyxf.core import ops, uses
from zyxf.core.array import Array
from zyxf.core.tracing import assume_le
from zyxf.graph import dims, dtypes
from zyxf.graph.convolution import span
from zyxf.graph.dims import Dim, Shape, SymbolicDim
from zyxf.graph.types import broadcast_shapes
from zyxf.lax.index_types import host_index
from zyxf.numpy.conversion import asarray


class Range(NamedTuple):
    start: Dim
    length: Dim
    step: int


@dataclass(frozen=True, eq=False)
class Slice:
    """What `ds` gives: `size` elements that are `stride` apart, from a `start` that may be traced."""

    start: Any
    size: Dim
    stride: int = 1


def ds(start: Any, size: Any = None, stride: int | None = None) -> slice | Slice:
    """A slice whose start may be traced. `ds(i, n)` is `i : i + n`, `ds(n)` is `:n`, and `ds(None)` is `:`.

    It is in or out of range as a whole. By default a read moves it into range, and an update skips it.

    Example:
        >>> print(zyxf.jit(lambda x, i: x[zyxf.ds(i, 2)])(jnp.arange(5), 1))
        [1 2]
    """
    if start is None:
        return slice(None)
    start, size = (0, start) if size is None else (start, size)
    size, stride = _slice_bound(size), 1 if stride is None else operator.index(stride)
    if is_negative(size) or stride < 1:
        raise ValueError(
            f"[ds] The size cannot be negative, nor the stride below 1, but got {size} and {stride}."
        )
    start = asarray(start)
    if start.ndim or not dtypes.is_integer(start.dtype):
        raise TypeError(f"[ds] The start must be one integer, but got {start._type}.")
    return Slice(start, size, stride)


@dataclass
class Selection:
    """Each axis of the source has either a range of positions or a pick, which is an integer or an array."""

    # The indexed array's shape, with an axis of size 1 for each scalar bool to pick from.
    source_shape: Shape = ()
    added_axes: tuple[int, ...] = ()
    ranges: dict[int, Range] = field(default_factory=dict)
    picks: dict[int, Dim | Array] = field(default_factory=dict)
    # The ranges of these axes count from a start that may be traced.
    starts: dict[int, Array] = field(default_factory=dict)
    # What the picks broadcast to, and how many ranges come before those axes in the result.
    picked_shape: Shape = ()
    picked_position: int = 0
    shape: Shape = ()
    # Whether it is certain that no element is selected twice.
    unique: bool = True


def parse_index(shape: Shape, index: Any) -> Selection:
    if isinstance(index, list):
        raise TypeError(
            f"[index] A list is ambiguous as an index of shape {shape}. Use x[zyxf.numpy.array(items)] "
            "to pick along the first axis, or x[tuple(items)] for one index per axis."
        )
    entries = [_parse_entry(entry) for entry in (index if isinstance(index, tuple) else (index,))]
    selection = Selection()
    sizes = list(shape)
    result: list[Dim] = []
    # For each pick: its place among the entries, and the numbers of result axes and ranges before it.
    places: list[tuple[int, int, int]] = []
    mask_shapes: list[Shape] = []
    for place, entry in enumerate(_with_every_axis(shape, entries)):
        axis = len(selection.ranges) + len(selection.picks)
        if entry is None:
            result.append(1)
        elif isinstance(entry, slice):
            selection.ranges[axis] = _parse_slice(entry, sizes[axis])
            result.append(selection.ranges[axis].length)
        elif isinstance(entry, Slice):
            if not assume_le(span(entry.size, entry.stride), sizes[axis]):
                raise IndexError(
                    f"[index] {entry.size} elements do not fit along axis {axis} of shape {shape}."
                )
            selection.ranges[axis], selection.starts[axis] = Range(0, entry.size, entry.stride), entry.start
            result.append(entry.size)
        elif entry is not ...:
            places.append((place, len(result), len(selection.ranges)))
            picks = [entry]
            if isinstance(entry, np.ndarray):
                if entry.ndim == 0:
                    sizes.insert(axis, 1)
                    selection.added_axes += (axis,)
                picks = _mask_positions(np.atleast_1d(entry), tuple(sizes), axis)
                mask_shapes.append(picks[0].shape)
            selection.picks.update(enumerate(picks, axis))

    picked = _picked_shape(selection)
    # NumPy's rule: the picked axes stand where the picks did if those are adjacent, and otherwise lead.
    adjacent = places and places[-1][0] - places[0][0] == len(places) - 1
    _, position, selection.picked_position = places[0] if adjacent else (0, 0, 0)
    selection.source_shape, selection.picked_shape = tuple(sizes), picked
    selection.shape = (*result[:position], *picked, *result[position:])
    selection.unique = dims.product(picked) in (0, 1) or picked in mask_shapes
    return selection


def _parse_entry(entry: Any) -> Any:
    """None, Ellipsis, a slice, an integer, an integer `Array`, or a mask as a NumPy array."""
    if entry is None or entry is ... or isinstance(entry, slice | Slice | SymbolicDim):
        return entry
    if isinstance(entry, list | tuple):
        entry = _parse_sequence(entry)
    if isinstance(entry, bool):
        return np.asarray(entry)
    if not isinstance(entry, Array | np.ndarray | np.generic):
        if hasattr(entry, "__index__"):
            return operator.index(entry)
    elif entry.dtype == dtypes.BOOL:
        return _mask_contents(entry)
    elif isinstance(entry, Array):
        if dtypes.is_integer(entry.dtype):
            return entry
    elif entry.dtype.kind in "iu":
        return host_index(entry) if entry.ndim else int(entry)
    got = f"an array of {entry.dtype}" if hasattr(entry, "dtype") else f"{entry!r:.80}"
    raise TypeError(
        f"[index] An index must be an integer, a slice, None, ... or an integer or bool array, but got {got}."
    )


def _parse_sequence(items: list[Any] | tuple[Any, ...]) -> Array:
    array = asarray(items)
    return ops.cast(array, dtypes.INT32) if array.size == 0 else array


def _mask_contents(mask: Any) -> np.ndarray:
    if not isinstance(mask, Array):
        return np.asarray(mask)
    return mask._contents(uses.MASK)


def _with_every_axis(shape: Shape, entries: list[Any]) -> list[Any]:
    """Add full slices for the axes left out. The ellipsis stays: even when empty, it separates picks."""
    ellipses = [place for place, entry in enumerate(entries) if entry is ...]
    if len(ellipses) > 1:
        raise IndexError(f"[index] An index may have one '...', but this one has {len(ellipses)}.")
    indexed = sum(
        entry.ndim if isinstance(entry, np.ndarray) else entry is not None and entry is not ...
        for entry in entries
    )
    if indexed > len(shape):
        raise IndexError(f"[index] Too many indices: shape {shape} has {len(shape)} axes, not {indexed}.")
    place = ellipses[0] if ellipses else len(entries)
    return [*entries[:place], *[slice(None)] * (len(shape) - indexed), *entries[place:]]


def _slice_bound(bound: Any) -> Any:
    if bound is None or isinstance(bound, SymbolicDim):
        return bound
    if not hasattr(bound, "__index__"):
        raise TypeError(f"[index] The bounds of a slice must be integers or None, but got {bound!r}.")
    try:
        return operator.index(bound)
    except errors.TracerIntegerConversionError as error:
        raise IndexError(
            "[index] The bounds of a slice set the result's shape, so they cannot be traced. For n elements "
            f"from a traced start, use x[zyxf.ds(start, n)]. {error}"
        ) from None


def is_negative(index: Dim) -> bool:
    return assume_le(index, -1) if dims.provably_le(index, 0) else not assume_le(0, index)


def _parse_slice(entry: slice, size: Dim) -> Range:
    start, stop, step = map(_slice_bound, (entry.start, entry.stop, entry.step))
    step = 1 if step is None else step
    if step == 0:
        raise ValueError("[index] The step of a slice cannot be zero.")
    # Going backwards, a bound stands for the gap after its element instead of the one before.
    backwards = int(step < 0)

    def gap(bound: Dim | None, default: Dim) -> Dim:
        if bound is None:
            return default
        # Symbolic bounds are taken to be in range, so that `table[:n]` has the length n.
        if is_negative(bound):
            return bound + size + backwards if assume_le(0, bound + size + backwards) else 0
        return bound + backwards if assume_le(bound + backwards, size) else size

    low, high = (gap(stop, 0), gap(start, size)) if backwards else (gap(start, 0), gap(stop, size))
    length = dims.ceil_div(high - low, abs(step)) if assume_le(low, high) else 0
    return Range(high - 1 if backwards else low, length, step) if length != 0 else Range(0, 0, 1)


def _mask_positions(mask: np.ndarray, shape: Shape, axis: int) -> list[Array]:
    covered = shape[axis : axis + mask.ndim]
    if any(size not in (0, expected) for size, expected in zip(mask.shape, covered)):
        raise IndexError(
            f"[index] A boolean index from axis {axis} of shape {shape} must have shape {covered}, "
            f"but got {mask.shape}."
        )
    return [host_index(positions) for positions in mask.nonzero()]


def _picked_shape(selection: Selection) -> Shape:
    shapes = [pick.shape for pick in selection.picks.values() if isinstance(pick, Array)]
    common = broadcast_shapes(*shapes)
    if common is None:
        raise ValueError(
            f"[index] Index arrays of shapes {' and '.join(map(str, shapes))} do not broadcast together. "
            "For every combination of their positions, use zyxf.numpy.ix_."
        )
    return common
