"""The discrete Fourier transform in n log n, as matmuls with small matrices.

A signal is a real array `[2, n, count]`: its real and imaginary parts, its length, and how many there are.
Every constant is computed in float64 and rounded once.
"""

import numpy as np

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.tracing import to_array

# Small factors are merged into steps of up to this size.
_RADIX = 16
# A prime factor above this costs more as a matrix than by Bluestein's convolution.
_LARGEST_PRIME = 61


def _roots(powers: np.ndarray, n: int) -> np.ndarray:
    """`exp(-2j * pi * powers / n)`, exact at the quarter turns."""
    powers = powers % n
    roots = np.exp(-2j * np.pi / n * powers)
    return np.where(4 * powers % n == 0, np.round(roots), roots)


def _constant(values: np.ndarray, like: Array) -> Array:
    return to_array(values.astype(like.dtype))


def _scaled(z: Array, factors: np.ndarray) -> Array:
    """`z` times complex `factors`, which lack its first and last axes."""
    real, imaginary = (_constant(part[..., None], z) for part in (factors.real, factors.imag))
    signs = _constant(np.reshape([-1, 1], (2, *[1] * (z.ndim - 1))), z)
    return ops.add(ops.mul(z, real), ops.mul(ops.mul(ops.flip(z, [0]), signs), imaginary))


def _radices(n: int) -> list[int] | None:
    """The sizes of the steps, or None if `n` has a large prime factor."""
    radices = []
    for radix in (*range(_RADIX, 1, -1), *range(_RADIX + 1, _LARGEST_PRIME + 1)):
        while n % radix == 0:
            radices.append(radix)
            n //= radix
    return radices if n == 1 else None


def _stockham(z: Array, radices: list[int]) -> Array:
    """Each step moves a digit of the frequency to the last axis, so the result needs no reordering."""
    shape = z.shape
    n: int = shape[1]
    count = shape[2]
    for radix in radices:
        rest, digits = n // radix, np.arange(radix)
        w = _roots(np.outer(digits, digits), radix)
        matrix = _constant(np.block([[w.real, -w.imag], [w.imag, w.real]]), z)
        z = ops.matmul(matrix, ops.reshape(z, (2 * radix, rest * count)), z.dtype, "highest")
        if rest > 1:
            z = _scaled(ops.reshape(z, (2, radix, rest, count)), _roots(np.outer(digits, np.arange(rest)), n))
            z = ops.transpose(z, (0, 2, 1, 3))
        n, count = rest, radix * count
    return ops.reshape(z, shape)


def _bluestein(z: Array, n: int) -> Array:
    """The transform as a convolution with a chirp, which may be padded to a power of two."""
    size = 1 << (2 * n - 2).bit_length()
    chirp = _roots(np.arange(n, dtype=np.int64) ** 2, 2 * n)
    kernel = np.concatenate([chirp, np.zeros(size - 2 * n + 1), chirp[:0:-1]]).conj()
    padded = ops.pad(_scaled(z, chirp), 0, (0, 0, 0), (2, size, z.shape[2]), (1, 1, 1))
    convolved = transform(_scaled(transform(padded), np.fft.fft(kernel) / size), inverse=True)
    return _scaled(ops.slice_axis(convolved, 1, 0, n), chirp)


def transform(z: Array, inverse: bool = False) -> Array:
    """The forward or inverse transform of a signal. Neither divides by the length."""
    if inverse:
        # Swapping the real and imaginary parts, before and after, reverses the direction.
        return ops.flip(transform(ops.flip(z, [0])), [0])
    n: int = z.shape[1]
    radices = _radices(n)
    return _bluestein(z, n) if radices is None else _stockham(z, radices)
