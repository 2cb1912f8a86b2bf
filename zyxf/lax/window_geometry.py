"""Where sliding windows fall: the arguments that convolutions and `reduce_window` have in common."""

import operator
from collections.abc import Sequence
from typing import Any

from zyxf.core.tracing import assume_le
from zyxf.graph import dims
from zyxf.graph.dims import Dim, Shape
from zyxf.lax.operands import as_dim, as_shape

__all__ = ["Padding", "as_padding", "as_steps", "padtype_to_pads", "window_count"]

Padding = list[tuple[Dim, Dim]]


def as_steps(name: str, argument: str, steps: Any, shape: Shape) -> tuple[int, ...]:
    """A positive integer for each axis of `shape`. None stands for ones."""
    if steps is None:
        return (1,) * len(shape)
    try:
        checked = tuple(map(operator.index, steps))
        if len(checked) == len(shape) and all(step > 0 for step in checked):
            return checked
    except TypeError:
        pass
    raise TypeError(
        f"[{name}] {argument} must be a sequence of {len(shape)} positive integers, one for each axis of "
        f"{shape} that the window slides along, but got {steps!r}."
    )


def as_padding(name: str, padding: Any, shape: Shape, window: Shape, strides: Sequence[int]) -> Padding:
    """The (before, after) pair of each axis, from such pairs or from the name of a scheme."""
    if isinstance(padding, str):
        return _named_padding(name, padding, shape, window, strides)
    try:
        pairs = [(as_dim(name, before), as_dim(name, after)) for before, after in padding]
        if len(pairs) == len(shape):
            return pairs
    except (TypeError, ValueError):
        pass
    raise ValueError(
        f"[{name}] padding must be 'VALID', 'SAME', 'SAME_LOWER' or a (before, after) pair of integers for "
        f"each axis of {shape}, but got {padding!r}."
    )


def _named_padding(name: str, scheme: str, shape: Shape, window: Shape, strides: Sequence[int]) -> Padding:
    totals = [
        dims.maximum((dims.ceil_div(size, stride) - 1) * stride + width - size, 0)
        for size, width, stride in zip(shape, window, strides)
    ]
    match scheme.upper():
        case "VALID":
            return [(0, 0)] * len(shape)
        case "SAME":
            return [(total // 2, total - total // 2) for total in totals]
        case "SAME_LOWER":
            return [(total - total // 2, total // 2) for total in totals]
    raise ValueError(f"[{name}] There is no padding {scheme!r}. Give 'VALID', 'SAME' or 'SAME_LOWER'.")


def padtype_to_pads(
    in_shape: Sequence[Any], window_shape: Sequence[Any], window_strides: Sequence[int], padding: str
) -> Padding:
    """The `(before, after)` padding of each axis that "VALID", "SAME" or "SAME_LOWER" stands for.

    "VALID" adds none. "SAME" adds the least that gives `ceil(size / stride)` windows, with any odd element
    after; "SAME_LOWER" puts that one before.
    """
    name = "padtype_to_pads"
    shape = as_shape(name, in_shape)
    window = as_steps(name, "window_shape", window_shape, shape)
    strides = as_steps(name, "window_strides", window_strides, shape)
    return _named_padding(name, str(padding), shape, window, strides)


def window_count(length: Dim, padding: tuple[Dim, Dim], width: Dim, stride: int) -> Dim:
    """How many windows of `width` fit into a padded `length`."""
    reach = length + sum(padding) - width + stride
    return reach // stride if assume_le(0, reach) else 0
