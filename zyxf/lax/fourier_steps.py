"""A Fourier transform of any length along one axis, from transforms of short lines and elementwise steps.

Every constant is computed in float64 and rounded once.
"""

import math
from typing import Any

import numpy as np

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.tracing import apply, to_array
from zyxf.graph import dims
from zyxf.graph.fourier import FOURIER, LINE_BYTES, FourierParams, radices, roots, twiddles
from zyxf.graph.types import replaced

# A long signal is cut into lines that leave room for this many in a group, since they lie across memory.
_LINES_ACROSS = 4
_LARGEST_TABLE = 2**18


class Signal:
    """Complex values as two real arrays, which fuse with what makes them."""

    def __init__(self, real: Array, imaginary: Array) -> None:
        self.real, self.imaginary = real, imaginary

    def map(self, function: Any, *arguments: Any) -> "Signal":
        return Signal(function(self.real, *arguments), function(self.imaginary, *arguments))

    def swapped(self) -> "Signal":
        """Before and after a transform, this reverses its direction."""
        return Signal(self.imaginary, self.real)

    def times(self, factors: np.ndarray, axis: int) -> "Signal":
        """Multiplied by constants, whose first axis is `axis`."""
        x, y = self.real, self.imaginary
        shape = (*factors.shape, *[1] * (x.ndim - axis - factors.ndim))
        c, s = (to_array(part.astype(x.dtype).reshape(shape)) for part in (factors.real, factors.imag))
        return Signal(ops.sub(ops.mul(x, c), ops.mul(y, s)), ops.add(ops.mul(x, s), ops.mul(y, c)))


def transform(z: Signal, axis: int, inverse: bool = False) -> Signal:
    """The forward or inverse transform. Neither divides by the length."""
    if inverse:
        return transform(z.swapped(), axis).swapped()
    n, longest = dims.fixed(z.real.shape[axis]), LINE_BYTES // (2 * z.real.itemsize)
    if n == 1:
        return z
    if radices(n) is None:
        return _bluestein(z, axis, n, n)
    return _of_lines(z, axis, n) if n <= longest else _in_two_steps(z, axis, n, longest // _LINES_ACROSS)


def _of_lines(z: Signal, axis: int, n: int) -> Signal:
    table = to_array(twiddles(n).astype(z.real.dtype))
    [pairs] = apply(FOURIER, [z.real, z.imaginary, table], FourierParams(axis=axis))
    return Signal(*(ops.reshape(ops.slice_axis(pairs, z.real.ndim, at, 1), z.real.shape) for at in (0, 1)))


def _in_two_steps(z: Signal, axis: int, n: int, longest: int) -> Signal:
    """The signal as a matrix, transformed down its columns and then along its rows."""
    even = n ** (1 / math.ceil(math.log(n) / math.log(longest) - 1e-9))
    rows = min((f for f in range(2, longest + 1) if n % f == 0), key=lambda f: abs(math.log(f / even)))
    shape = z.real.shape
    z = transform(z.map(ops.reshape, (*shape[:axis], rows, n // rows, *shape[axis + 1 :])), axis)
    z = _twiddled(z, axis, rows, n // rows)
    return transform(z.map(ops.move_axis, axis, axis + 1), axis).map(ops.reshape, shape)


def _twiddled(z: Signal, axis: int, rows: int, columns: int) -> Signal:
    """Each element times the root of unity whose power is its row times its column."""
    n, shape, down = rows * columns, z.real.shape, np.arange(rows)[:, None, None]
    if n <= _LARGEST_TABLE:
        return z.times(roots(down[:, 0] * np.arange(columns), n), axis)
    # Two small tables, whose product is the large one, stay in the cache.
    fine = max(f for f in range(1, math.isqrt(columns) + 1) if columns % f == 0)
    z = z.map(ops.reshape, (*shape[: axis + 1], columns // fine, fine, *shape[axis + 2 :]))
    for across in np.arange(fine), np.arange(0, columns, fine)[:, None]:
        z = z.times(roots(down * across, n), axis)
    return z.map(ops.reshape, shape)


def _bluestein(z: Signal, axis: int, n: int, count: int) -> Signal:
    """The first `count` frequencies, as a convolution with a chirp, padded to a length with small factors."""
    size = min(odd << ((n + count - 2) // odd).bit_length() for odd in (1, 3, 5, 7, 9))
    chirp = roots(np.arange(n, dtype=np.int64) ** 2, 2 * n)
    kernel = np.concatenate([chirp[:count], np.zeros(size - n - count + 1), chirp[:0:-1]]).conj()
    rank = z.real.ndim
    padded = z.times(chirp, axis).map(ops.pad, 0, [0] * rank, replaced(z.real.shape, axis, size), [1] * rank)
    convolved = transform(transform(padded, axis).times(np.fft.fft(kernel) / size, axis), axis, inverse=True)
    return convolved.map(ops.slice_axis, axis, 0, count).times(chirp[:count], axis)


def _untangled(z: Signal, mirrored: Signal, factors: np.ndarray, axis: int) -> Signal:
    """With `w = conj(mirrored)`, `(z + w) + factors * (z - w)`."""
    odd = Signal(ops.sub(z.real, mirrored.real), ops.add(z.imaginary, mirrored.imaginary)).times(
        factors, axis
    )
    return Signal(
        ops.add(ops.add(z.real, mirrored.real), odd.real),
        ops.add(ops.sub(z.imaginary, mirrored.imaginary), odd.imaginary),
    )


def real_transform(x: Array, axis: int) -> Signal:
    """The frequencies that are not negative. Even and odd samples are the parts of a signal half as long."""
    n = dims.fixed(x.shape[axis])
    half = n // 2
    if n % 2 and radices(n) is None:
        return _bluestein(Signal(x, ops.zeros(x._type)), axis, n, half + 1)
    if n % 2:
        return transform(Signal(x, ops.zeros(x._type)), axis).map(ops.slice_axis, axis, 0, half + 1)
    z = transform(Signal(*(ops.slice_axis(x, axis, start, half, 2) for start in (0, 1))), axis)
    z = z.map(lambda part: ops.concatenate([part, ops.slice_axis(part, axis, 0, 1)], axis))
    # Halved first, so that no sum overflows unless the result does.
    z = z.map(ops.mul, 0.5)
    return _untangled(z, z.map(ops.flip, [axis]), -1j * roots(np.arange(half + 1), n), axis)


def inverse_real_transform(z: Signal, axis: int, n: int) -> Array:
    """The unscaled real signal of length `n` whose first `n // 2 + 1` frequencies are `z`."""
    half, places = n // 2, ops.iota(z.real.shape, axis)
    # The mean and the highest frequency are real.
    is_real = ops.or_(ops.eq(places, 0), ops.eq(ops.add(places, places), n))
    z = Signal(z.real, ops.select(is_real, 0, z.imaginary))
    if n == 1:
        return z.real
    if n % 2:
        rest = z.map(ops.slice_axis, axis, 1, half).map(ops.flip, [axis])
        parts = [z.real, rest.real], [z.imaginary, ops.neg(rest.imaginary)]
        return transform(Signal(*(ops.concatenate(part, axis) for part in parts)), axis, inverse=True).real
    ends = (each.map(ops.slice_axis, axis, 0, half) for each in (z, z.map(ops.flip, [axis])))
    z = transform(_untangled(next(ends), next(ends), 1j * roots(-np.arange(half), n), axis), axis, True)
    shape = z.real.shape
    z = z.map(ops.reshape, (*shape[: axis + 1], 1, *shape[axis + 1 :]))
    return ops.reshape(ops.concatenate([z.real, z.imaginary], axis + 1), replaced(shape, axis, n))
