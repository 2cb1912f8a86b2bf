"""Fourier transforms of the last axes."""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.graph.dims import product
from zyxf.lax.fourier_steps import transform
from zyxf.lax.operands import as_operand, as_shape
from zyxf.transforms.interpreters.jvp import Dual
from zyxf.transforms.rules.routines import Routine


class FftType(enum.IntEnum):
    """Which transform `fft` computes: forward or inverse (I), of a complex or a real (R) signal."""

    FFT = 0
    IFFT = 1
    RFFT = 2
    IRFFT = 3


@dataclass(frozen=True)
class _Fourier(Routine):
    """The unscaled transform of `[..., 2, n]`, which holds real and imaginary parts."""

    inverse: bool

    def compute(self, *operands: Array) -> list[Array]:
        [z] = operands
        if 0 in z.shape:
            return [z]
        signals = ops.transpose(ops.reshape(z, (product(z.shape[:-2]), *z.shape[-2:])), (1, 2, 0))
        return [ops.reshape(ops.transpose(transform(signals, self.inverse), (2, 0, 1)), z.shape)]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array]) -> list[Dual]:
        return [Dual(*self(*primals), *self(*tangents))]

    def transpose(self, others: Sequence[Array], cotangent: Array) -> Array:
        return _Fourier(not self.inverse)(cotangent)[0]


def fft_along(x: Array, axis: int, inverse: bool = False) -> Array:
    """The unscaled transform of a complex array."""
    if not isinstance(x.shape[axis], int):
        raise TypeError(f"[fft] The transformed axes need fixed sizes, but got shape {x.shape}.")
    last = x.ndim - 1
    x = ops.move_axis(x, axis, last)
    parts = [ops.reshape(part(x), (*x.shape[:-1], 1, x.shape[-1])) for part in (ops.real, ops.imag)]
    [z] = _Fourier(inverse)(ops.concatenate(parts, last))
    real, imaginary = (ops.reshape(ops.slice_axis(z, last, part, 1), x.shape) for part in (0, 1))
    return ops.move_axis(ops.complex(real, imaginary), last, axis)


def rfft_along(x: Array, axis: int) -> Array:
    """The frequencies of a real array that are not negative."""
    spectrum = fft_along(ops.cast(x, dtypes.complex_of(x.dtype)), axis)
    return ops.slice_axis(spectrum, axis, 0, x.shape[axis] // 2 + 1) if x.shape[axis] else spectrum


def irfft_along(x: Array, axis: int, n: int) -> Array:
    """The unscaled real signal of length `n` whose first `n // 2 + 1` frequencies are `x`."""
    if n > 2:
        mirrored = ops.flip(ops.slice_axis(x, axis, 1, (n - 1) // 2), [axis])
        x = ops.concatenate([x, ops.conjugate(mirrored)], axis)
    return ops.real(fft_along(x, axis, inverse=True))


def scaled(x: Array, factor: float) -> Array:
    if factor == 1:
        return x
    if dtypes.is_complex(x.dtype):
        return ops.complex(ops.mul(ops.real(x), factor), ops.mul(ops.imag(x), factor))
    return ops.mul(x, factor)


def split_factor(factor: float) -> tuple[float, float]:
    """An exact part to apply before a transform, so that its sums do not overflow, and the rest."""
    fraction, exponent = math.frexp(factor)
    return 2.0 ** (exponent - 1), 2 * fraction


def fft(x: Any, fft_type: FftType | str, fft_lengths: Sequence[int]) -> Array:
    """The discrete Fourier transform over the last `len(fft_lengths)` axes.

    `fft_type` is an `FftType` or its name. `fft_lengths` is the signal's shape along those axes. A real
    signal's spectrum has only `n // 2 + 1` frequencies along the last. An inverse divides by the signal's
    size.
    """
    if isinstance(fft_type, str) and fft_type.upper() not in FftType.__members__:
        raise ValueError(f"[fft] The type must be one of {list(FftType.__members__)}, but got {fft_type!r}.")
    kind = FftType[fft_type.upper()] if isinstance(fft_type, str) else FftType(fft_type)
    x, lengths = as_operand("fft", x, "biufc"), as_shape("fft", fft_lengths)
    if dtypes.kind(x.dtype) in "biu":
        x = ops.cast(x, dtypes.FLOAT64 if x.itemsize == 8 else dtypes.FLOAT32)
    if kind != FftType.RFFT:
        x = ops.cast(x, dtypes.complex_of(x.dtype))
    elif x.dtype not in (dtypes.FLOAT32, dtypes.FLOAT64):
        raise ValueError(f"[fft] A real transform needs float32 or float64, but got {x.dtype}.")
    if not lengths:
        return x
    first, last = x.ndim - len(lengths), x.ndim - 1
    expected = (*lengths[:-1], lengths[-1] // 2 + 1) if kind == FftType.IRFFT else lengths
    if first < 0 or x.shape[first:] != expected or not all(isinstance(n, int) for n in lengths):
        raise ValueError(
            f"[fft] fft_lengths {lengths} must be integers, and the shape must end in {expected}, "
            f"but is {x.shape}."
        )
    inverse, is_real = kind in (FftType.IFFT, FftType.IRFFT), kind in (FftType.RFFT, FftType.IRFFT)
    sizes: Any = lengths
    if is_real and not sizes[-1]:
        raise ValueError(f"[fft] A real signal must not be empty, but fft_lengths is {lengths}.")
    before, after = split_factor(1 / (math.prod(sizes) or 1) if inverse else 1)
    x = scaled(x, before)
    if kind == FftType.RFFT:
        x = rfft_along(x, last)
    for axis in range(first, x.ndim - is_real):
        x = fft_along(x, axis, inverse)
    if kind == FftType.IRFFT:
        x = irfft_along(x, last, sizes[-1])
    return scaled(x, after)
