"""A Fourier transform of any length along one axis, from transforms of short lines and elementwise steps.

Every constant is computed in float64 and rounded once.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.tracing import apply, to_array, trace_body
from zyxf.graph import dims
from zyxf.graph.fourier import (
    FOURIER,
    FOURIER_OR_STEPS,
    LARGEST_BUTTERFLY_BYTES,
    LARGEST_RADIX,
    LINE_BYTES,
    LONG_LINE_BYTES,
    FourierOrStepsParams,
    FourierParams,
    convolution_radices,
    radices,
    roots,
    twiddles,
)
from zyxf.graph.types import replaced

# A long signal is cut into lines that leave room for this many in a group, since they lie across memory.
_LINES_ACROSS = 4
_LARGEST_TABLE = 2**18
_TWO_PASSES = LARGEST_RADIX**2


class Signal:
    """Complex values as two real arrays, which fuse with what makes them."""

    def __init__(self, real: Array, imaginary: Array) -> None:
        self.real, self.imaginary = real, imaginary

    def map(self, function: Any, *arguments: Any) -> "Signal":
        return Signal(function(self.real, *arguments), function(self.imaginary, *arguments))

    def swapped(self) -> "Signal":
        """Before and after a transform, this reverses its direction."""
        return Signal(self.imaginary, self.real)

    def constants(self, factors: np.ndarray, axis: int) -> "Signal":
        """`factors`, whose first axis is `axis`, in this signal's shape and dtype."""
        x = self.real
        factors = factors.reshape(*factors.shape, *[1] * (x.ndim - axis - factors.ndim))
        parts = Signal(*(to_array(part.astype(x.dtype)) for part in (factors.real, factors.imag)))
        return parts.map(ops.broadcast_to, x.shape)

    def __mul__(self, other: "Signal") -> "Signal":
        x, y, c, s = self.real, self.imaginary, other.real, other.imaginary
        return Signal(ops.sub(ops.mul(x, c), ops.mul(y, s)), ops.add(ops.mul(x, s), ops.mul(y, c)))

    def times(self, factors: np.ndarray, axis: int) -> "Signal":
        return self * self.constants(factors, axis)

    def resized(self, axis: int, n: int) -> "Signal":
        """Cut, or padded with zeros."""
        shape = self.real.shape
        if n <= dims.fixed(shape[axis]):
            return self.map(ops.slice_axis, axis, 0, n)
        return self.map(ops.pad, 0, [0] * len(shape), replaced(shape, axis, n), [1] * len(shape))

    def elements_in(self, nbytes: int) -> int:
        return nbytes // (2 * self.real.itemsize)


def transform(z: Signal, axis: int, inverse: bool = False) -> Signal:
    """The forward or inverse transform. Neither divides by the length."""
    if inverse:
        return transform(z.swapped(), axis).swapped()
    n = dims.fixed(z.real.shape[axis])
    return z if n == 1 else _part_of_transform(z, axis, n, n)


def _part_of_transform(z: Signal, axis: int, n: int, count: int) -> Signal:
    """The first `count` frequencies of `z`, which zeros make `n` long."""
    length, passes, longest = dims.fixed(z.real.shape[axis]), radices(n), z.elements_in(LONG_LINE_BYTES)
    wide_passes = radices(n, z.elements_in(LARGEST_BUTTERFLY_BYTES))
    # Convolutions of short lines beat one that no group can hold.
    splits = passes or (length + count - 1 > longest and radices(n, _longest_across(z)))

    def otherwise(z: Signal) -> Signal:
        if splits:
            return _in_steps(z, axis, n)
        return _bluestein(z.resized(axis, length), axis, n, count).resized(axis, n)

    if not (splits or wide_passes):
        return _bluestein(z, axis, n, count)
    z = z.resized(axis, n)
    if passes and n <= z.elements_in(LINE_BYTES):
        is_roomy = n <= _longest_across(z) or dims.product(z.real.shape[axis + 1 :]) == 1
        z = _of_lines(z, axis, passes) if is_roomy else _in_groups_or(otherwise, axis, passes, z)
    else:
        z = _in_groups_or(otherwise, axis, wide_passes, z) if wide_passes and n <= longest else otherwise(z)
    return z.resized(axis, count)


def _of_lines(z: Signal, axis: int, passes: tuple[int, ...]) -> Signal:
    table = to_array(twiddles(passes).astype(z.real.dtype))
    [pairs] = apply(FOURIER, [z.real, z.imaginary, table], FourierParams(axis=axis, radices=passes))
    return Signal(*(ops.reshape(ops.slice_axis(pairs, z.real.ndim, at, 1), z.real.shape) for at in (0, 1)))


def _in_groups_or(steps: Callable[..., Signal], axis: int, passes: tuple[int, ...], *given: Signal) -> Signal:
    """One kernel where the device has room for the lines, or else `steps` of the signal and any gains."""
    parts = [part for z in given for part in (z.real, z.imaginary)]
    operands = [*parts, to_array(twiddles(passes).astype(parts[0].dtype))]

    def body(*arrays: Array) -> list[Array]:
        z = steps(*map(Signal, arrays[:-1:2], arrays[1::2]))
        return [z.real, z.imaginary]

    graph, captures = trace_body(body, [x._type for x in operands], "fourier")
    params = FourierOrStepsParams(body=graph, axis=axis, radices=passes, captures=len(captures))
    return Signal(*apply(FOURIER_OR_STEPS, [*captures, *operands], params))


def _longest_across(z: Signal) -> int:
    return z.elements_in(LINE_BYTES) // _LINES_ACROSS


def _as_matrix(z: Signal, axis: int, rows: int) -> Signal:
    shape = z.real.shape
    return z.map(ops.reshape, (*shape[:axis], rows, shape[axis] // rows, *shape[axis + 1 :]))


def _in_steps(z: Signal, axis: int, n: int) -> Signal:
    """The signal as a matrix, transformed down its columns and then along its rows. Long rows are split too.

    Only the last step transposes, as each step can then read and write neighbouring lines together.
    """
    shape, longest, last = z.real.shape, _longest_across(z), axis
    while last == axis or n > 2 * longest:
        even = n ** (1 / max(math.ceil(math.log(n) / math.log(longest) - 1e-9), 2))
        rows = min((f for f in range(2, longest + 1) if n % f == 0), key=lambda f: abs(math.log(f / even)))
        z = _twiddled(transform(_as_matrix(z, last, rows), last), last, rows, n // rows)
        n, last = n // rows, last + 1
    order = (*range(axis), *range(last, axis - 1, -1), *range(last + 1, z.real.ndim))
    return transform(z.map(ops.transpose, order), axis).map(ops.reshape, shape)


def _filtered(z: Signal, gains: np.ndarray, axis: int) -> Signal:
    """The unscaled inverse transform of the spectrum times `gains`, whose last axis is `axis`."""
    n = gains.shape[-1]

    def apart(z: Signal, gains: Signal) -> Signal:
        return transform(transform(z, axis) * gains, axis, inverse=True)

    if n <= z.elements_in(LONG_LINE_BYTES):
        given = z, z.constants(gains, axis + 1 - gains.ndim)
        passes = convolution_radices(n, z.elements_in(LARGEST_BUTTERFLY_BYTES))
        return _in_groups_or(apart, axis, passes, *given) if passes else apart(*given)
    # The spectrum's order does not matter, so it stays where the rows' transforms leave it.
    wanted = max(_TWO_PASSES, 1 << (n // _TWO_PASSES).bit_length() - 1)
    columns = math.gcd(n, wanted, z.elements_in(LINE_BYTES))
    rows = n // columns
    matrix = _twiddled(transform(_as_matrix(z, axis, rows), axis), axis, rows, columns)
    matrix = _filtered(matrix, gains.reshape(columns, rows).T, axis + 1)
    matrix = transform(_twiddled(matrix.swapped(), axis, rows, columns), axis).swapped()
    return matrix.map(ops.reshape, z.real.shape)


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
    """`_part_of_transform` as a convolution with a chirp, padded to a length with small factors."""
    length = dims.fixed(z.real.shape[axis])
    size = min(odd << ((length + count - 2) // odd).bit_length() for odd in (1, 3, 5, 7, 9))
    chirp = roots(np.arange(n, dtype=np.int64) ** 2, 2 * n)
    kernel = np.concatenate([chirp[:count], np.zeros(size - length - count + 1), chirp[length - 1 : 0 : -1]])
    padded = z.times(chirp[:length], axis).resized(axis, size)
    convolved = _filtered(padded, np.fft.fft(kernel.conj()) / size, axis)
    return convolved.resized(axis, count).times(chirp[:count], axis)


def _untangled(z: Signal, mirrored: Signal, n: int, sign: int, axis: int) -> Signal:
    """At `k`, `(z + w) + sign * 1j * exp(sign * 2j * pi * k / n) * (z - w)`, where `w = conj(mirrored)`."""
    odd = Signal(ops.sub(z.real, mirrored.real), ops.add(z.imaginary, mirrored.imaginary))
    count = dims.fixed(z.real.shape[axis])
    if count <= _LARGEST_TABLE:
        odd = odd.times(sign * 1j * roots(-sign * np.arange(count), n), axis)
    else:
        # As in `_twiddled`, two small tables stand for the large one.
        fine = 1 << math.isqrt(count).bit_length()
        starts = np.arange(0, count, fine)
        padded = z.resized(axis, fine * len(starts))
        matrix = _as_matrix(padded, axis, len(starts))
        factors = matrix.constants(sign * 1j * roots(-sign * starts[:, None], n), axis)
        factors = factors.times(roots(-sign * np.arange(fine), n), axis + 1)
        odd = odd * factors.map(ops.reshape, padded.real.shape).resized(axis, count)
    return Signal(
        ops.add(ops.add(z.real, mirrored.real), odd.real),
        ops.add(ops.sub(z.imaginary, mirrored.imaginary), odd.imaginary),
    )


def real_transform(x: Array, axis: int) -> Signal:
    """The frequencies that are not negative. Even and odd samples are the parts of a signal half as long."""
    n = dims.fixed(x.shape[axis])
    half = n // 2
    if n % 2:
        z = Signal(x, ops.zeros(x._type))
        return z if n == 1 else _part_of_transform(z, axis, n, half + 1)
    # Halved first, so that no sum overflows unless the result does.
    x = ops.mul(x, 0.5)
    z = transform(Signal(*(ops.slice_axis(x, axis, start, half, 2) for start in (0, 1))), axis)
    z = z.map(lambda part: ops.concatenate([part, ops.slice_axis(part, axis, 0, 1)], axis))
    return _untangled(z, z.map(ops.flip, [axis]), n, -1, axis)


def inverse_real_transform(z: Signal, axis: int, n: int) -> Array:
    """The unscaled real signal of length `n` whose first `n // 2 + 1` frequencies are `z`."""
    half, places = n // 2, ops.iota(z.real.shape, axis)
    # The mean and the highest frequency are real.
    is_real = ops.or_(ops.eq(places, 0), ops.eq(ops.add(places, places), n))
    z = Signal(z.real, ops.select(is_real, 0, z.imaginary))
    if n == 1:
        return z.real
    if n % 2:
        # A frequency and its mirror image add up to twice the real part of either.
        z = z.map(lambda part: ops.select(is_real, part, ops.add(part, part)))
        return _part_of_transform(z.swapped(), axis, n, n).imaginary
    ends = (each.map(ops.slice_axis, axis, 0, half) for each in (z, z.map(ops.flip, [axis])))
    z = transform(_untangled(next(ends), next(ends), n, 1, axis), axis, True)
    shape = z.real.shape
    z = z.map(ops.reshape, (*shape[: axis + 1], 1, *shape[axis + 1 :]))
    return ops.reshape(ops.concatenate([z.real, z.imaginary], axis + 1), replaced(shape, axis, n))
