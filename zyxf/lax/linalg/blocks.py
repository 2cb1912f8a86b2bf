"""Loops over a matrix. Columns are eliminated within a narrow panel, and products update the rest."""

from collections.abc import Callable
from typing import Any, TypeVar

from zyxf.core.array import Array
from zyxf.lax.dynamic_slicing import dynamic_slice_in_dim, dynamic_update_slice_in_dim
from zyxf.lax.loops import fori_loop

T = TypeVar("T")

BLOCK = 32


def in_blocks(count: int, step: Callable[[Any, int, T], T], carry: T, reverse: bool = False) -> T:
    """`step(start, width, carry)` over `range(count)`. It is traced at most twice, whatever the count."""
    whole, rest = divmod(count, BLOCK)

    def whole_block(i: Any, carry: T) -> T:
        return step((whole - 1 - i if reverse else i) * BLOCK, BLOCK, carry)

    if rest and reverse:
        carry = step(whole * BLOCK, rest, carry)
    if whole:
        carry = fori_loop(0, whole, whole_block, carry) if whole > 1 else whole_block(0, carry)
    return step(whole * BLOCK, rest, carry) if rest and not reverse else carry


def read(x: Array, axis: int, start: Any, width: int = 1) -> Array:
    if width == x.shape[axis]:
        return x
    return dynamic_slice_in_dim(x, start, width, x.ndim + axis, allow_negative_indices=False)


def write(x: Array, axis: int, start: Any, part: Array) -> Array:
    if part.shape == x.shape:
        return part
    return dynamic_update_slice_in_dim(x, part, start, x.ndim + axis, allow_negative_indices=False)
