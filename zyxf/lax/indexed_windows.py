"""The dimension numbers of `gather` and `scatter`, and the index arrays that they come to."""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.bounds import check_index
from zyxf.core.tracing import assume_le
from zyxf.graph import dtypes
from zyxf.graph.dims import Shape
from zyxf.graph.types import other_axes
from zyxf.lax.index_types import position_dtype


class GatherDimensionNumbers(NamedTuple):
    """How `gather` relates the axes of its operand, its indices and its result.

    Args:
        offset_dims: The result's axes that run within a window, in ascending order.
        collapsed_slice_dims: The operand's axes along which a window has size 1, and which the result drops.
        start_index_map: The operand's axis for each coordinate of a start.
        operand_batching_dims: The operand's batch axes, along which each position has starts of its own.
        start_indices_batching_dims: The matching axes of the indices.
    """

    offset_dims: tuple[int, ...]
    collapsed_slice_dims: tuple[int, ...]
    start_index_map: tuple[int, ...]
    operand_batching_dims: tuple[int, ...] = ()
    start_indices_batching_dims: tuple[int, ...] = ()


class ScatterDimensionNumbers(NamedTuple):
    """How `scatter` and its variants relate the axes of the operand, the indices and the updates.

    Args:
        update_window_dims: The updates' axes that run within a window, in ascending order.
        inserted_window_dims: The operand's axes along which a window has size 1, and which the updates lack.
        scatter_dims_to_operand_dims: The operand's axis for each coordinate of a start.
        operand_batching_dims: The operand's batch axes, along which each position has starts of its own.
        scatter_indices_batching_dims: The matching axes of the indices.
    """

    update_window_dims: tuple[int, ...]
    inserted_window_dims: tuple[int, ...]
    scatter_dims_to_operand_dims: tuple[int, ...]
    operand_batching_dims: tuple[int, ...] = ()
    scatter_indices_batching_dims: tuple[int, ...] = ()


class GatherScatterMode(enum.Enum):
    """What `gather` and `scatter` do with a window that is not wholly in range.

    `CLIP` moves it into range. `FILL_OR_DROP` reads it as a fill value, and does not write it.
    `PROMISE_IN_BOUNDS` says that there is no such window, which `debug_bounds` checks.
    """

    CLIP = enum.auto()
    FILL_OR_DROP = enum.auto()
    PROMISE_IN_BOUNDS = enum.auto()

    @staticmethod
    def from_any(mode: Any) -> "GatherScatterMode":
        """The mode for "clip", "fill", "drop" or "promise_in_bounds". None is `FILL_OR_DROP`."""
        if isinstance(mode, GatherScatterMode):
            return mode
        if mode not in _MODES:
            raise ValueError(f"mode must be a GatherScatterMode or one of {list(_MODES)}, but got {mode!r}.")
        return _MODES[mode]


_MODES = {
    "clip": GatherScatterMode.CLIP,
    "promise_in_bounds": GatherScatterMode.PROMISE_IN_BOUNDS,
    **dict.fromkeys(["fill", "drop", None], GatherScatterMode.FILL_OR_DROP),
}


class WindowLayout:
    """Checked dimension numbers. The `window_axes` of the operand lie at `places` in the result."""

    def __init__(self, name: str, shape: Shape, indices: Array, numbers: Sequence[Sequence[int]]) -> None:
        self.name, self.shape, self.indices = name, shape, indices
        self.places, dropped, self.indexed, self.batching, self.index_batching = map(tuple, numbers)
        self._context = f"{numbers} for an operand of shape {shape} and indices of shape {indices.shape}"
        self.require(
            indices.ndim > 0 and indices.shape[-1] == len(self.indexed),
            "The last axis of the indices needs one entry for each indexed axis",
        )
        self.batch = indices.shape[:-1]
        self.window_axes = other_axes(len(shape), dropped + self.batching)
        self.rank = len(self.batch) + len(self.places)
        for axes, rank in [
            (self.places, self.rank),
            (dropped + self.batching, len(shape)),
            (self.indexed + self.batching, len(shape)),
            (self.index_batching, len(self.batch)),
        ]:
            valid = len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes)
            self.require(valid, f"The axes {axes} must be distinct, and within rank {rank}")
        self.require(self.places == tuple(sorted(self.places)), "The window's axes must be sorted")
        self.require(
            len(self.places) == len(self.window_axes),
            "Each axis of the operand must be in the window, dropped from it, or a batching axis",
        )
        self.require(
            [shape[axis] for axis in self.batching] == [self.batch[axis] for axis in self.index_batching],
            "The batching axes of the operand and of the indices must have equal sizes",
        )

    def require(self, holds: bool, complaint: str) -> None:
        if not holds:
            raise TypeError(f"[{self.name}] {complaint}, but got {self._context}.")


class Windows:
    """One window of `sizes` for each start, as the operands of the gather and scatter primitives."""

    def __init__(self, layout: WindowLayout, sizes: Shape) -> None:
        shape = layout.shape
        layout.require(
            len(sizes) == len(shape)
            and all(map(assume_le, sizes, shape))
            and all(sizes[axis] == 1 for axis in other_axes(len(shape), layout.window_axes)),
            f"The window {sizes} must fit in the operand, and have size 1 along the axes that it drops",
        )
        self._layout, self._sizes = layout, sizes
        whole = [a for a in layout.window_axes if sizes[a] == shape[a] and a not in layout.indexed]
        # The primitives need an index array even where every window is the whole operand.
        whole = whole[1:] if len(whole) == len(shape) else whole
        self.axes = other_axes(len(shape), tuple(whole))
        self._partial = [axis for axis in layout.window_axes if axis not in whole]
        self._index_shape = (*layout.batch, *(sizes[axis] for axis in self._partial))
        place_of = dict(zip(layout.window_axes, layout.places))
        # For each axis of the primitive's result, its place in the user's.
        self.order = (*other_axes(layout.rank, layout.places), *(place_of[a] for a in self._partial + whole))
        self._starts = {
            axis: ops.reshape(ops.slice_axis(layout.indices, len(layout.batch), entry, 1), layout.batch)
            for entry, axis in enumerate(layout.indexed)
        }

    def check(self, mode: Any) -> None:
        """What `debug_bounds` checks, unless `mode` says what a window out of range is to do."""
        if mode in (None, "promise_in_bounds", GatherScatterMode.PROMISE_IN_BOUNDS):
            for axis, start in self._starts.items():
                check_index(
                    self._layout.name, start, self._layout.shape[axis], axis, False, self._sizes[axis]
                )

    def inside(self, shape: Shape) -> Array:
        """Whether each window is wholly in range, spread over a `shape` that begins with the batch's."""
        if not self._starts:
            return ops.full(shape, True, dtypes.BOOL)
        counts = [self._layout.shape[axis] - self._sizes[axis] + 1 for axis in self._starts]
        return self._spread(ops.in_range([*self._starts.values()], counts), shape)

    def positions(self, clip: bool) -> list[Array]:
        """An index array for each of `axes`."""
        return [self._position(axis, clip) for axis in self.axes]

    def _spread(self, x: Array, shape: Shape) -> Array:
        return ops.broadcast(x, shape, range(x.ndim))

    def _position(self, axis: int, clip: bool) -> Array:
        layout, shape = self._layout, self._index_shape
        dtype = position_dtype(layout.shape[axis], layout.indices.dtype)
        if axis in layout.batching:
            return ops.iota(shape, layout.index_batching[layout.batching.index(axis)], dtype)
        start = ops.full((), 0, dtype)
        if axis in self._starts:
            start, last = ops.cast(self._starts[axis], dtype), layout.shape[axis] - self._sizes[axis]
            if dtypes.kind(layout.indices.dtype) == "u":
                # The cast made the largest ones negative.
                start = ops.select(ops.lt(start, 0), last + 1, start)
            # A single element needs no clamp here, and without one its gradient is skipped, as in JAX.
            if clip or self._sizes[axis] != 1:
                start = ops.minimum(ops.maximum(start, 0), last)
        position = self._spread(start, shape)
        if axis not in self._partial:
            return position
        return ops.add(position, ops.iota(shape, len(layout.batch) + self._partial.index(axis), dtype))
