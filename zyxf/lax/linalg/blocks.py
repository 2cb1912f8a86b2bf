"""Loops over a matrix. Columns are eliminated within a narrow panel, and matmuls update the rest."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.lax.dynamic_slicing import dynamic_slice_in_dim, dynamic_update_slice_in_dim
from zyxf.lax.linalg.lapack import Algorithm, delegable
from zyxf.lax.loops import scan

T = TypeVar("T")

_WIDEST = 32
# Blocks are whole vectors, so that their kernels need no code for a remainder.
_VECTOR = 8
# Each stage has kernels of its own to compile.
_LONGEST_STAGE = 1536


def first_stage(count: int) -> int:
    """The columns to eliminate before going on with a smaller matrix, as each block updates all of it."""
    return count if count <= _LONGEST_STAGE else count // (3 * _WIDEST) * _WIDEST


def _blocks(count: int, widest: int = _WIDEST) -> tuple[int, int]:
    """How many equal blocks cover `count`, and their width."""
    number = -(-count // widest)
    return (1, count) if number <= 1 else (number, -(-count // (number * _VECTOR)) * _VECTOR)


def is_one_block(count: int) -> bool:
    return count <= _WIDEST


def padded_size(count: int, widest: int = _WIDEST) -> int:
    """The size to pad to. A narrower last block would need a second copy of every kernel."""
    return math.prod(_blocks(count, widest))


def in_blocks(
    count: int, step: Callable[[Any, int, T], T], carry: T, reverse: bool = False, widest: int = _WIDEST
) -> T:
    """`step(start, width, carry)` over `range(padded_size(count))`. It is traced once."""
    number, width = _blocks(count, widest)
    if number == 1:
        return step(0, width, carry) if count else carry
    # A counter in the carry would cost each block a launch or two.
    starts = ops.iota((number,), 0) * width
    return scan(lambda carry, start: (step(start, width, carry), None), carry, starts, reverse=reverse)[0]


def factor_panel(name: str, algorithm: Algorithm, panel: Array, start: Any) -> list[Array]:
    """`algorithm(panel, start)`, or a GPU's template of this `name`."""
    start = ops.full((), start, dtypes.INT32) if isinstance(start, int) else ops.cast(start, dtypes.INT32)
    return delegable(name, algorithm, algorithm, algorithm, panel, start)


def read(x: Array, axis: int, start: Any, width: int = 1) -> Array:
    if width == x.shape[axis]:
        return x
    return dynamic_slice_in_dim(x, start, width, x.ndim + axis, allow_negative_indices=False)


def write(x: Array, axis: int, start: Any, part: Array) -> Array:
    if part.shape == x.shape:
        return part
    return dynamic_update_slice_in_dim(x, part, start, x.ndim + axis, allow_negative_indices=False)
