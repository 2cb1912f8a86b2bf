"""`gather` and `scatter`: read and update windows of an array at computed starts."""

from collections.abc import Callable, Sequence
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.graph.types import inverse_permutation, without_axes
from zyxf.lax.index_types import with_every_bit
from zyxf.lax.indexed_windows import (
    GatherDimensionNumbers,
    GatherScatterMode,
    ScatterDimensionNumbers,
    WindowLayout,
    Windows,
)
from zyxf.lax.operands import as_operand, as_shape, of_one_dtype


def _default_fill(x: Array) -> Any:
    kind = dtypes.kind(x.dtype)
    return float("nan") if kind in "fc" else dtypes.extremes(x.dtype)[kind != "i"]


def gather(
    operand: Any,
    start_indices: Any,
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    *,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    mode: str | GatherScatterMode | None = None,
    fill_value: Any = None,
) -> Array:
    """Read a window of `operand` at each of many starts. Indexing, as in `x[i]`, is simpler where it will do.

    Args:
        operand: The array to read.
        start_indices: Integers. The last axis holds the coordinates of one start.
        dimension_numbers: Which axes the coordinates index, and where the windows' axes go in the result.
        slice_sizes: The window's size along each axis of `operand`.
        unique_indices: Promises that no two starts are equal, which can make the gradient faster.
        indices_are_sorted: Has no effect.
        mode: A `GatherScatterMode` or its name. A window out of range is moved into range, unless this is
            "fill".
        fill_value: What "fill" gives for such a window. The default is NaN, the least signed integer, the
            greatest unsigned one, or True.

    Returns:
        The windows. Their axes are at `offset_dims`, and the others are the leading axes of `start_indices`.

    Example:
        >>> rows = lax.GatherDimensionNumbers((1,), collapsed_slice_dims=(0,), start_index_map=(0,))
        >>> print(lax.gather(jnp.arange(6).reshape(3, 2), jnp.array([[2], [0]]), rows, (1, 2)))
        [[4 5]
         [0 1]]
    """
    x, indices = as_operand("gather", operand), as_operand("gather", with_every_bit(start_indices), "iu")
    is_filled = mode is None and fill_value is not None
    mode = GatherScatterMode.from_any("promise_in_bounds" if mode is None else mode)
    layout = WindowLayout("gather", x.shape, indices, dimension_numbers)
    windows, clip = Windows(layout, as_shape("gather", slice_sizes)), mode is GatherScatterMode.CLIP
    if not x.ndim:
        return ops.broadcast_to(x, layout.batch)
    if not is_filled:
        windows.check(mode)
    # Windows that were moved into range may overlap, whatever was promised of their starts.
    unique = unique_indices and not clip and all(slice_sizes[axis] == 1 for axis in layout.indexed)
    picked = ops.gather(x, windows.positions(clip), windows.axes, unique)
    if mode is GatherScatterMode.FILL_OR_DROP:
        fill = ops.full((), _default_fill(x) if fill_value is None else fill_value, x.dtype, x.weak_type)
        picked = ops.select(windows.inside(picked.shape), picked, fill)
    return ops.transpose(picked, inverse_permutation(windows.order))


def _scatter(name: str, op: ScalarOp | None, summary: str) -> Callable[..., Array]:
    def function(
        operand: Any,
        scatter_indices: Any,
        updates: Any,
        dimension_numbers: ScatterDimensionNumbers,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: str | GatherScatterMode | None = None,
    ) -> Array:
        x, values = of_one_dtype(name, [operand, updates])
        clip = GatherScatterMode.from_any(mode) is GatherScatterMode.CLIP
        layout = WindowLayout(
            name, x.shape, as_operand(name, with_every_bit(scatter_indices), "iu"), dimension_numbers
        )
        layout.require(
            values.ndim == layout.rank and without_axes(values.shape, layout.places) == layout.batch,
            f"The updates, of shape {values.shape}, must hold one window for each start",
        )
        if not x.ndim:
            return ops.scatter(op, x[None], values, [ops.full(layout.batch, 0, dtypes.INT32)], (0,))[0]
        if x.size == 0 and values.size == 0:
            return x
        sizes = {axis: values.shape[place] for axis, place in zip(layout.window_axes, layout.places)}
        windows = Windows(layout, tuple(sizes.get(axis, 1) for axis in range(x.ndim)))
        windows.check(mode)
        first, *others = windows.positions(clip)
        if not clip:
            first = ops.select(windows.inside(first.shape), first, -1)
        values = ops.transpose(ops.neg(values) if op is scalar.SUB else values, windows.order)
        combine = scalar.ADD if op is scalar.SUB else op
        return ops.scatter(combine, x, values, [first, *others], windows.axes, unique_indices and not clip)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"""{summary}

    The last axis of `scatter_indices` holds the start of a window, and `updates` holds a window for each
    start, laid out as `dimension_numbers` says. A window out of range is dropped, or with `mode="clip"` moved
    into range. `x.at[i]` is simpler where it will do.
    """
    return function


scatter = _scatter("scatter", None, "A copy of `operand` with windows replaced by `updates`.")
scatter_add = _scatter("scatter_add", scalar.ADD, "A copy of `operand` with `updates` added to windows.")
scatter_sub = _scatter("scatter_sub", scalar.SUB, "A copy of `operand` with `updates` taken from windows.")
scatter_mul = _scatter("scatter_mul", scalar.MUL, "A copy of `operand` with windows times `updates`.")
scatter_min = _scatter("scatter_min", scalar.MIN, "The least of each element of `operand` and its `updates`.")
scatter_max = _scatter(
    "scatter_max", scalar.MAX, "The greatest of each element of `operand` and its `updates`."
)


def index_take(src: Any, idxs: Sequence[Any], axes: Sequence[int]) -> Array:
    """Index several axes at once: element `i` of the result is `src` at `idxs[k][i]` along each `axes[k]`.

    The index vectors have one length, and wrap around. The axes that are not indexed follow in the result.
    """
    x, vectors = as_operand("index_take", src), [as_operand("index_take", index, "iu") for index in idxs]
    shapes = [vector.shape for vector in vectors]
    if len(vectors) != len(axes) or len(set(shapes)) != 1 or len(shapes[0]) != 1:
        raise TypeError(f"[index_take] Each of axes {axes} needs a vector of one length, but got {shapes}.")
    if len(set(axes)) < len(axes) or not all(0 <= axis < x.ndim for axis in axes):
        raise TypeError(f"[index_take] The axes {axes} must be distinct axes of shape {x.shape}.")
    wide = [ops.cast(vector, dtypes.INT32) if vector.itemsize < 4 else vector for vector in vectors]
    return ops.gather(x, [vector % x.shape[axis] for vector, axis in zip(wide, axes)], axes)
