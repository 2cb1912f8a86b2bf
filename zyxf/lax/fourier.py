"""Fourier transforms of the last axes."""

import dataclasses
import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.graph.dims import Dim, SymbolicDim, maximum
from zyxf.graph.types import ArrayType, replaced
from zyxf.lax.fourier_steps import Signal, inverse_real_transform, real_transform, transform
from zyxf.lax.linalg.lapack import lapack
from zyxf.lax.operands import as_operand, as_shape
from zyxf.transforms.effects.barrier import barrier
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
    """`factor` times the unscaled transform."""

    # They count from the end, so that leading axes can be added.
    axes: tuple[int, ...]
    inverse: bool
    factor: float
    # If the signal is real, its length along the last of `axes`.
    real_length: int | None
    runs_whole = True

    def compute(self, *operands: Array) -> list[Array]:
        [x], n = operands, self.real_length
        axes = [x.ndim + axis for axis in self.axes]
        last = 0 if n is None else axes.pop()
        # An exact part comes first, so that the sums do not overflow.
        fraction, exponent = math.frexp(self.factor)
        before, after = 2.0 ** (exponent - 1), 2 * fraction
        if n is not None and not self.inverse:
            z = real_transform(ops.mul(x, before), last)
            if axes and n % 2 == 0:
                # Its last step reads each element twice, so it belongs in the kernel that holds the line.
                [whole] = barrier([ops.complex(z.real, z.imaginary)])
                z = Signal(ops.real(whole), ops.imag(whole))
        else:
            z = Signal(ops.real(x), ops.imag(x)).map(ops.mul, before)
        for axis in axes:
            z = transform(z, axis, self.inverse)
        if n is not None and self.inverse:
            return [ops.mul(inverse_real_transform(z, last, n), after)]
        return [ops.complex(ops.mul(z.real, after), ops.mul(z.imaginary, after))]

    def batch_rank(self, first: ArrayType) -> int:
        return first.ndim + min(self.axes)

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array]) -> list[Dual]:
        return [Dual(*self(*primals), *self(*tangents))]

    def transpose(self, others: Sequence[Array], cotangent: Array) -> Array:
        if (n := self.real_length) is None:
            return self(cotangent)[0]
        is_paired = _is_paired(n, self.axes[-1])

        def weighted(z: Array, weight: float) -> Array:
            real, imaginary = ops.real(z), ops.neg(ops.imag(z))
            return ops.complex(*(ops.select(is_paired, ops.mul(x, weight), x) for x in (real, imaginary)))

        opposite = dataclasses.replace(self, inverse=not self.inverse)
        return weighted(opposite(cotangent)[0], 2) if self.inverse else opposite(weighted(cotangent, 0.5))[0]


@dataclass(frozen=True)
class _OnHost(Routine):
    """The unscaled transform along a last axis whose size is named."""

    inverse: bool

    def compute(self, *operands: Array) -> list[Array]:
        [z] = operands
        [rows] = lapack("fft", [z[..., None, :]], [((1, z.shape[-1]), z.dtype)], inverse=self.inverse)
        return [rows[..., 0, :]]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array]) -> list[Dual]:
        return [Dual(*self(*primals), *self(*tangents))]

    def transpose(self, others: Sequence[Array], cotangent: Array) -> Array:
        return self(cotangent)[0]


def _with_named_sizes(x: Array, axes: Sequence[int], inverse: bool, n: Dim | None) -> Array:
    """An unscaled transform, as complex ones along each axis in turn. `n` is a real signal's length."""
    z, last = ops.cast(x, dtypes.complex_of(x.dtype)), axes[-1]
    if n is not None and inverse:
        z = ops.select(_is_paired(n, last - z.ndim), z + z, z)
        z = ops.pad(z, 0, [0] * z.ndim, replaced(z.shape, last, n), [1] * z.ndim)
    for axis in axes:
        if isinstance(z.shape[axis], int):
            z = transform_axes(z, [axis], inverse, 1)
        else:
            z = ops.move_axis(_OnHost(inverse)(ops.move_axis(z, axis, z.ndim - 1))[0], z.ndim - 1, axis)
    return z if n is None else ops.real(z) if inverse else ops.slice_axis(z, last, 0, n // 2 + 1)


def _is_paired(n: Dim, axis: int) -> Array:
    """All frequencies but the first and the highest stand for their mirror images too. `axis` is negative."""
    places = ops.iota((n // 2 + 1, *[1] * (-1 - axis)), 0)
    return ops.and_(ops.ne(places, 0), ops.ne(ops.add(places, places), n))


def transform_axes(
    x: Array, axes: Sequence[int], inverse: bool, factor: Any, real_length: Any = None
) -> Array:
    """`factor` times the transform. With a `real_length`, the signal is real, and the last axis is halved."""
    shape, is_real = x.shape, inverse and real_length is not None
    if real_length is not None:
        shape = replaced(shape, axes[-1], real_length if inverse else real_length // 2 + 1)
    if 0 in shape:
        return ops.full(shape, 0, (dtypes.real_part if is_real else dtypes.complex_of)(x.dtype))
    if not axes:
        return x
    if any(isinstance(n, SymbolicDim) for n in (real_length, *(x.shape[axis] for axis in axes))):
        return _with_named_sizes(x * factor, axes, inverse, real_length)
    return _Fourier(tuple(axis - x.ndim for axis in axes), inverse, factor, real_length)(x)[0]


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
    first = x.ndim - len(lengths)
    expected = (*lengths[:-1], lengths[-1] // 2 + 1) if kind == FftType.IRFFT else lengths
    if first < 0 or x.shape[first:] != expected:
        raise ValueError(
            f"[fft] For fft_lengths {lengths}, the shape must end in {expected}, but is {x.shape}."
        )
    inverse, is_real = kind in (FftType.IFFT, FftType.IRFFT), kind in (FftType.RFFT, FftType.IRFFT)
    sizes: Any = lengths
    if is_real and sizes[-1] == 0:
        raise ValueError(f"[fft] A real signal must not be empty, but fft_lengths is {lengths}.")
    count: Any = maximum(math.prod(sizes), 1)
    factor = 1 / count if inverse else 1
    return transform_axes(x, range(first, x.ndim), inverse, factor, sizes[-1] if is_real else None)
