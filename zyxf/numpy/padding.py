"""`pad`, in each of its modes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.tracing import assume_le
from zyxf.graph import dims, dtypes
from zyxf.graph.dims import Dim
from zyxf.numpy import reductions
from zyxf.numpy.arguments import as_dim, is_sequence, replaced
from zyxf.numpy.arithmetic import rint
from zyxf.numpy.creation import linspace
from zyxf.numpy.promotion import as_array, convert, promote_inexact
from zyxf.numpy.searching import sort

Pair = tuple[Any, Any]
# Given an array, an axis, a width and the mode's option for that side, what goes after the array.
Extension = Callable[[Array, int, Any, Any], Array]


def _pairs(name: str, given: Any, rank: int) -> list[Pair]:
    """A (before, after) pair for each axis, from anything that broadcasts to shape (rank, 2)."""
    rows = list(given) if is_sequence(given) else [given]
    table = [list(row) if is_sequence(row) else [] for row in rows] if any(map(is_sequence, rows)) else [rows]
    if len(table) not in (1, rank) or any(len(row) not in (1, 2) for row in table):
        raise ValueError(
            f"[pad] {name} must be one value, a (before, after) pair, or a pair for each of {rank} axes, "
            f"but got {given!r:.80}."
        )
    return [(row[0], row[-1]) for row in (table * rank if len(table) == 1 else table)]


def _widths(pad_width: Any, rank: int) -> list[Pair]:
    pairs = [(as_dim("pad", a), as_dim("pad", b)) for a, b in _pairs("pad_width", pad_width, rank)]
    if any(dims.provably_lt(width, 0) for pair in pairs for width in pair):
        raise ValueError(
            f"[pad] Widths cannot be negative, but got {pad_width}. To crop, slice or use lax.pad."
        )
    return pairs


def _surround(x: Array, widths: list[Pair], value: Any) -> Array:
    shape = [before + size + after for size, (before, after) in zip(x.shape, widths)]
    fill = convert("pad", value, x.dtype, x.weak_type)
    return ops.pad(x, fill, [before for before, _ in widths], shape, [1] * x.ndim)


def _last(x: Array, axis: int, count: Dim) -> Array:
    return ops.slice_axis(x, axis, x.shape[axis] - count, count)


def _stretched(edge: Array, axis: int, width: Dim) -> Array:
    return ops.broadcast_to(edge, replaced(edge.shape, axis, width))


def _constant(x: Array, axis: int, width: Dim, value: Any) -> Array:
    return ops.broadcast_to(convert("pad", value, x.dtype, x.weak_type), replaced(x.shape, axis, width))


def _edge(x: Array, axis: int, width: Dim, option: None) -> Array:
    return _stretched(_last(x, axis, 1), axis, width)


def _wrap(x: Array, axis: int, width: Any, option: None) -> Array:
    if not assume_le(width, x.shape[axis]):
        x = ops.concatenate([x] * dims.ceil_div(width, x.shape[axis]), axis)
    return ops.slice_axis(x, axis, 0, width)


def _mirror(skipped: int, x: Array, axis: int, width: Dim, parity: str) -> Array:
    """Reflect about the end, leaving out `skipped` elements there, as often as `width` needs."""
    if parity not in ("even", "odd"):
        raise ValueError(f"[pad] reflect_type must be 'even' or 'odd', but got {parity!r}.")
    size = x.shape[axis]
    if size == 1:
        return _edge(x, axis, width, None)
    pieces = []
    while width != 0:
        image = ops.flip(x, [axis])
        edge = _last(x, axis, 1)
        x = image if parity == "even" else ops.add(edge, ops.sub(edge, image))
        count = width if assume_le(width, size - skipped) else size - skipped
        pieces.append(ops.slice_axis(x, axis, skipped, count))
        width -= pieces[-1].shape[axis]
    return ops.concatenate(pieces, axis)


def _ramp(x: Array, axis: int, width: Dim, end: Any) -> Array:
    edge = ops.reshape(_last(x, axis, 1), replaced(x.shape, axis))
    ramp = linspace(end, edge, width, endpoint=False, dtype=x.dtype, axis=axis)
    return ops.cast(ops.flip(ramp, [axis]), x.dtype, x.weak_type)


def _median(x: Array, axis: int, keepdims: bool) -> Array:
    ordered, size = sort(promote_inexact("pad", x)[0], axis), x.shape[axis]
    middle = ops.slice_axis(ordered, axis, (size - 1) // 2, 2 - size % 2)
    greatest = _last(ordered, axis, 1)
    return ops.select(ops.ne(greatest, greatest), np.nan, reductions.mean(middle, axis, keepdims=keepdims))


def _statistic(summarise: Callable[..., Array], x: Array, axis: int, width: Dim, length: Any) -> Array:
    if length is not None and as_dim("pad", length) <= 0:
        raise ValueError(f"[pad] stat_length must be positive, but got {length}.")
    near = x if length is None else _last(x, axis, dims.minimum(as_dim("pad", length), x.shape[axis]))
    value = summarise(near, axis, keepdims=True)
    if dtypes.is_integer(x.dtype) and dtypes.is_float(value.dtype):
        value = rint(value)
    return _stretched(ops.cast(value, x.dtype, x.weak_type), axis, width)


# For each mode: how it extends an array, and the name and default of its option.
_MODES: dict[str, tuple[Extension, str, Any]] = {
    "constant": (_constant, "constant_values", 0),
    "empty": (_constant, "", 0),
    "edge": (_edge, "", None),
    "wrap": (_wrap, "", None),
    "reflect": (functools.partial(_mirror, 1), "reflect_type", "even"),
    "symmetric": (functools.partial(_mirror, 0), "reflect_type", "even"),
    "linear_ramp": (_ramp, "end_values", 0),
    "maximum": (functools.partial(_statistic, reductions.max), "stat_length", None),
    "minimum": (functools.partial(_statistic, reductions.min), "stat_length", None),
    "mean": (functools.partial(_statistic, reductions.mean), "stat_length", None),
    "median": (functools.partial(_statistic, _median), "stat_length", None),
}


def _pad_axis(x: Array, axis: int, extend: Extension, widths: Pair, options: Pair) -> Array:
    pieces = [x]
    if widths[0] != 0:
        # Every mode treats the start as it would treat the end of the reversed array.
        pieces.insert(0, ops.flip(extend(ops.flip(x, [axis]), axis, widths[0], options[0]), [axis]))
    if widths[1] != 0:
        pieces.append(extend(x, axis, widths[1], options[1]))
    return ops.concatenate(pieces, axis)


def pad(array: Any, pad_width: Any, mode: str = "constant", **kwargs: Any) -> Array:
    """Add elements before and after each axis.

    Args:
        array: The array.
        pad_width: How many: one number, a `(before, after)` pair, or a pair for each axis. They cannot be
            traced or negative.
        mode: What they are. "constant" gives one value, by default 0, and "empty" zeros. "edge" repeats the
            end, and "wrap" continues from the other end. "reflect" mirrors about the end element, and
            "symmetric" repeats it too. "linear_ramp" runs from the end to a value. "maximum", "minimum",
            "mean" and "median" give that statistic of the row.
        **kwargs: The mode's option: `constant_values` for "constant", `end_values` for "linear_ramp",
            `reflect_type` ("even" or "odd") for the mirrors, and `stat_length` for the statistics.

    Returns:
        The larger array, in the same dtype.

    Example:
        >>> jnp.pad(jnp.array([1, 2, 3]), (1, 2))
        Array([0, 1, 2, 3, 0, 0], dtype=int32)
        >>> jnp.pad(jnp.array([1, 2, 3]), 2, mode="reflect")
        Array([3, 2, 1, 2, 3, 2, 1], dtype=int32)
    """
    x = as_array("pad", array)
    if mode not in _MODES:
        raise NotImplementedError(f"[pad] mode must be one of {', '.join(_MODES)}, but got {mode!r}.")
    extend, keyword, default = _MODES[mode]
    if unknown := kwargs.keys() - {keyword}:
        raise ValueError(
            f"[pad] Mode {mode!r} does not take {sorted(unknown)}. Its option is: {keyword or 'none'}."
        )
    widths, option = _widths(pad_width, x.ndim), kwargs.get(keyword, default)
    if extend is _constant and not is_sequence(option):
        return _surround(x, widths, option)
    for axis, options in enumerate(_pairs(keyword, option, x.ndim)):
        if widths[axis] == (0, 0):
            continue
        if x.shape[axis] == 0 and extend is not _constant:
            raise ValueError(
                f"[pad] Axis {axis} of shape {x.shape} is empty, so only 'constant' can extend it."
            )
        x = _pad_axis(x, axis, extend, widths[axis], options)
    return x
