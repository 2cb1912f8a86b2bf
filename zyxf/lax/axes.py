"""Turns the axes that users write, which may count from the end, into positions."""

import operator
from collections.abc import Iterable
from typing import Any


def normalize_axis(axis: Any, x_or_shape: Any, name: str) -> int:
    """`axis` of an array or a shape, counted from 0. `name` is the function that errors blame."""
    shape = tuple(getattr(x_or_shape, "shape", x_or_shape))
    if not hasattr(axis, "__index__"):
        raise TypeError(f"[{name}] An axis must be an integer, but got {axis!r}.")
    position, rank = operator.index(axis), len(shape)
    if not -rank <= position < rank:
        valid = f"Give an axis from {-rank} to {rank - 1}." if rank else "A scalar has no axes."
        raise ValueError(f"[{name}] axis {position} is out of bounds for shape {shape}. {valid}")
    return position % rank


def normalize_axes(axes: Any, x_or_shape: Any, name: str) -> tuple[int, ...]:
    """One axis or several, in the order given and counted from 0. None means all of them."""
    shape = tuple(getattr(x_or_shape, "shape", x_or_shape))
    if axes is None:
        return tuple(range(len(shape)))
    several = isinstance(axes, Iterable) and getattr(axes, "ndim", 1) > 0
    positions = tuple(normalize_axis(axis, shape, name) for axis in (axes if several else (axes,)))
    if len(set(positions)) != len(positions):
        raise ValueError(f"[{name}] {axes} repeats an axis of shape {shape}. Name each axis once.")
    return positions
