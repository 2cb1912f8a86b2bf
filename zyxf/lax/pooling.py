"""`reduce_window`: a reduction over a view of sliding windows."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.convolution import span
from zyxf.graph.dims import Shape, product, provably_le
from zyxf.graph.scalar_ops import ScalarOp, identity_of
from zyxf.lax.folding import Fold
from zyxf.lax.slicing import pad
from zyxf.lax.window_geometry import Padding, as_padding, as_steps, window_count
from zyxf.transforms.autodiff.custom_jvp import custom_jvp

__all__ = ["reduce_window"]

_NAME = "reduce_window"


class _Grid(NamedTuple):
    """The windows over an array. Each field has an entry for every axis."""

    counts: Shape
    taps: tuple[int, ...]
    strides: tuple[int, ...]
    padding: Padding
    base_dilation: tuple[int, ...]
    window_dilation: tuple[int, ...]

    def padded(self, x: Array, fill: Any) -> Array:
        config = [(*ends, dilation - 1) for ends, dilation in zip(self.padding, self.base_dilation)]
        return pad(x, ops.full((), fill, x.dtype, x.weak_type), config) if any(map(any, config)) else x

    def windows(self, padded: Array) -> Array:
        """Every window, with a trailing axis for each axis along which it has several taps."""
        axes = [axis for axis, size in enumerate(self.taps) if size > 1]
        shape = (*self.counts, *(self.taps[axis] for axis in axes))
        return ops.windows(padded, shape, axes, self.strides, (self.window_dilation[axis] for axis in axes))

    def at_tap(self, padded: Array, tap: Sequence[int]) -> Array:
        """One element of every window, as a vector."""
        starts = [position * dilation for position, dilation in zip(tap, self.window_dilation)]
        return ops.reshape(ops.slice(padded, starts, self.counts, self.strides), (product(self.counts),))


def _grid(shape: Shape, window: Any, strides: Any, padding: Any, base_dilation: Any, dilation: Any) -> _Grid:
    taps = as_steps(_NAME, "window_dimensions", () if window is None else window, shape)
    strides = as_steps(_NAME, "window_strides", strides, shape)
    base_dilation = as_steps(_NAME, "base_dilation", base_dilation, shape)
    dilation = as_steps(_NAME, "window_dilation", dilation, shape)
    widths = tuple(map(span, taps, dilation))
    padding = as_padding(_NAME, padding, shape, widths, strides)
    counts = tuple(map(window_count, map(span, shape, base_dilation), padding, widths, strides))
    return _Grid(counts, taps, strides, padding, base_dilation, dilation)


def reduce_window(
    operand: Any,
    init_value: Any,
    computation: Callable[[Any, Any], Any],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: str | Sequence[tuple[int, int]] = "VALID",
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Any:
    """Reduce each sliding window of an array to one element, as max pooling and sum pooling do.

    Padding, and the holes that dilation makes, are skipped. The gradient of a maximum or a minimum goes to
    the first element that attains it in each window.

    Args:
        operand: An array, or a pytree of arrays of one shape.
        init_value: The scalar that each window starts from, such as `-jnp.inf` for a maximum, or a pytree of
            them.
        computation: Combines two scalars, or two pytrees of them, as `lax.max` and `lax.add` do.
        window_dimensions: The window's size along every axis, with 1 for the batch and the channels.
        window_strides: The step between windows along every axis. None means 1.
        padding: "VALID", "SAME", "SAME_LOWER", or a `(before, after)` pair for every axis.
        base_dilation: The spacing of the operand's elements along every axis.
        window_dilation: The spacing of the window's elements along every axis.

    Returns:
        A pytree like `operand`, with one element for each window.

    Example:
        >>> print(lax.reduce_window(jnp.array([1.0, 5.0, 4.0, 2.0]), -jnp.inf, lax.max, (2,), (2,)))
        [5. 4.]
    """
    fold = Fold(_NAME, operand, init_value, computation)
    first, op = fold.operands[0], fold.as_reducible()
    grid = _grid(first.shape, window_dimensions, window_strides, padding, base_dilation, window_dilation)
    if op is None:
        totals = _folded(fold, grid)
    elif fold.starts_at_identity(op):
        totals = [_reduced(op, first, grid)]
    else:
        totals = [ops.elementwise(op, fold.checked_inits()[0], _reduced(op, first, grid))]
    return fold.structure.unflatten(totals)


def _reduced(op: ScalarOp, x: Array, grid: _Grid) -> Array:
    identity = identity_of(op, x.dtype)
    if 0 in grid.counts:
        return ops.full(grid.counts, identity, x.dtype, x.weak_type)
    windows = grid.windows(grid.padded(x, identity))
    axes = tuple(range(x.ndim, windows.ndim))
    if op in (scalar.MAX, scalar.MIN) and dtypes.is_float(x.dtype):
        return _extreme(op, axes, windows)
    return ops.reduce(op, windows, axes)


@functools.partial(custom_jvp, nondiff_argnums=(0, 1))
def _extreme(op: ScalarOp, axes: tuple[int, ...], windows: Array) -> Array:
    return ops.reduce(op, windows, axes)


@_extreme.defjvp
def _first_winner(op: ScalarOp, axes: tuple[int, ...], primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The tangent of each window's first extreme. A plain reduction would share it among ties."""
    (windows,), (tangent,) = primals, tangents
    extreme = _extreme(op, axes, windows)
    window = windows.shape[extreme.ndim :]

    def to_each_tap(x: Array) -> Array:
        return ops.broadcast(x, windows.shape, range(x.ndim))

    # The backward pass reads each window's winner several times, so it takes as few bytes as it can.
    dtype = dtypes.UINT8 if provably_le(product(window), 255) else dtypes.INT32
    positions = ops.reshape(ops.iota((product(window),), 0, dtype), window)
    wins = ops.or_(ops.eq(windows, to_each_tap(extreme)), ops.ne(windows, windows))
    first = ops.reduce(scalar.MIN, ops.select(wins, positions, product(window)), axes)
    return extreme, ops.sum(ops.select(ops.eq(positions, to_each_tap(first)), tangent, 0), axes)


def _folded(fold: Fold, grid: _Grid) -> list[Array]:
    """Any computation, applied to all windows at once for each tap in turn."""
    size, inits = product(grid.counts), fold.checked_inits()
    totals = [ops.broadcast_to(init, (size,)) for init in inits]
    if size != 0:
        padded = [grid.padded(ops.cast(x, x.dtype), init) for x, init in zip(fold.operands, inits)]
        is_element = grid.padded(ops.full(fold.operands[0].shape, True, dtypes.BOOL), False)
        for tap in itertools.product(*map(range, grid.taps)):
            combined, counts = (
                fold.combine(totals, [grid.at_tap(x, tap) for x in padded]),
                grid.at_tap(is_element, tap),
            )
            totals = [ops.select(counts, new, old) for new, old in zip(combined, totals)]
    return [ops.reshape(total, grid.counts) for total in totals]


def reduce_window_shape_tuple(
    operand_shape: Sequence[Any],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int],
    padding: str | Sequence[tuple[int, int]],
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Shape:
    """The shape of `reduce_window` of an operand of this shape."""
    options = window_dimensions, window_strides, padding, base_dilation, window_dilation
    return tuple(_grid(tuple(operand_shape), *options).counts)
