"""Running totals under any associative function, in logarithmic depth and linear work."""

from collections.abc import Callable, Sequence

from zyxf.core import ops
from zyxf.core.array import Array

Combine = Callable[[Sequence[Array], Sequence[Array]], Sequence[Array]]


def prefix_scan(combine: Combine, arrays: Sequence[Array], axis: int) -> Sequence[Array]:
    """Scan the totals of adjacent pairs, which gives the odd positions, then fill in the even ones."""
    length = arrays[0].shape[axis]
    if length < 2:
        return arrays

    def take(parts: Sequence[Array], start: int, count: int, stride: int = 2) -> list[Array]:
        return [ops.slice_axis(part, axis, start, count, stride) for part in parts]

    pairs, later_evens = length // 2, (length - 1) // 2
    odd = prefix_scan(combine, combine(take(arrays, 0, pairs), take(arrays, 1, pairs)), axis)
    even = take(arrays, 0, 1)
    if later_evens:
        rest = combine(take(odd, 0, later_evens, 1), take(arrays, 2, later_evens))
        even = [ops.concatenate(pieces, axis) for pieces in zip(even, rest)]
    return [_interleave(first, second, axis, length) for first, second in zip(even, odd)]


def _interleave(even: Array, odd: Array, axis: int, length: int) -> Array:
    shape = (*even.shape[:axis], length, *even.shape[axis + 1 :])
    along = [int(other == axis) for other in range(even.ndim)]
    strides = [1 + step for step in along]
    is_even = ops.eq(ops.and_(ops.iota(shape, axis), 1), 0)
    return ops.select(
        is_even, ops.pad(even, 0, [0] * even.ndim, shape, strides), ops.pad(odd, 0, along, shape, strides)
    )
