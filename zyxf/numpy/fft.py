"""Discrete Fourier transforms of any length.

`n` or `s` cuts the signal, or pads it with zeros. `norm` names the direction that divides by the length:
"backward", which is the default, or "forward"; with "ortho" both divide by its square root.
"""

import math
from collections.abc import Sequence
from typing import Any

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.float_ranges import widened
from zyxf.core.tracing import assume_le
from zyxf.graph import dtypes
from zyxf.graph.dims import Dim, maximum, minimum, provably_le
from zyxf.lax.axes import normalize_axes
from zyxf.lax.fourier import transform_axes
from zyxf.numpy.arguments import as_dim, as_dims, is_sequence, on_device, replaced
from zyxf.numpy.promotion import as_array, default_float, dtype_or, promote_inexact
from zyxf.runtime.interface.device import Device

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

Sizes = Sequence[int] | None


def with_length(x: Array, axis: int, n: Dim) -> Array:
    if provably_le(n, x.shape[axis]):
        return ops.slice_axis(x, axis, 0, n)
    if not provably_le(x.shape[axis], n):
        x = ops.slice_axis(x, axis, 0, minimum(n, x.shape[axis]))
    return ops.pad(x, 0, [0] * x.ndim, replaced(x.shape, axis, n), [1] * x.ndim)


def axes_and_lengths(
    name: str, x: Array, s: Sizes, axes: Sizes, halved: bool = False, may_be_empty: bool = False
) -> dict[int, Any]:
    """The length along each transformed axis. If `halved`, `x` has half of the last's frequencies."""
    if s is not None and axes is None:
        axes = range(-len(as_dims(name, s)), 0)
    chosen = normalize_axes(axes, x, name)
    lengths: list[Any] = [x.shape[axis] for axis in chosen] if s is None else list(as_dims(name, s))
    if s is None and halved and chosen:
        lengths[-1] = 2 * (lengths[-1] - 1) if lengths[-1] != 0 else 0
    if len(lengths) != len(chosen):
        raise ValueError(f"[{name}] s and axes must have one length, but got {s} and {axes}.")
    least = 0 if may_be_empty and s is None else 1
    if not all(assume_le(least, n) for n in lengths):
        raise ValueError(f"[{name}] A signal's length must be a positive integer, but got {lengths}.")
    return dict(zip(chosen, lengths))


def _transform(
    name: str, a: Any, s: Sizes, axes: Sizes, norm: str | None, inverse: bool, real: bool
) -> Array:
    powers = {None: inverse, "backward": inverse, "ortho": 0.5, "forward": not inverse}
    if norm not in powers:
        raise ValueError(f"[{name}] norm must be 'backward', 'ortho' or 'forward', but got {norm!r}.")
    [x] = promote_inexact(name, a)
    lengths = axes_and_lengths(name, x, s, axes, halved=real and inverse, may_be_empty=True)
    if real and not lengths:
        raise ValueError(
            f"[{name}] A real transform needs at least one axis, but got none of shape {x.shape}."
        )
    if real and not inverse and x.dtype not in (dtypes.FLOAT32, dtypes.FLOAT64):
        raise ValueError(f"[{name}] A real transform needs float32 or float64, but got {x.dtype}.")
    count: Any = maximum(math.prod(lengths.values()), 1)
    factor = count ** -float(powers[norm])
    last, n = list(lengths.items())[-1] if real else (0, None)
    is_empty = n is not None and provably_le(n, 0)
    if is_empty and not inverse:
        raise ValueError(f"[{name}] A real signal must not be empty, but got shape {x.shape}.")
    if n is not None and inverse and not is_empty:
        lengths[last] = n // 2 + 1
    if inverse or not real:
        x = ops.cast(x, dtypes.complex_of(x.dtype))
    for axis, length in lengths.items():
        x = with_length(x, axis, length)
    return transform_axes(x, list(lengths), inverse, factor, n)


def _along_one(name: str, a: Any, n: Any, axis: int, norm: str | None, inverse: bool, real: bool) -> Array:
    if axis is None or is_sequence(axis):
        raise ValueError(f"[{name}] Expected one axis, but got {axis}. For several, use fftn and its kin.")
    return _transform(name, a, None if n is None else [n], [axis], norm, inverse, real)


def _two(name: str, axes: Sequence[int]) -> Sequence[int]:
    if len(axes) != 2:
        raise ValueError(f"[{name}] Expected 2 axes, but got {axes}.")
    return axes


def fft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The discrete Fourier transform along one axis, of any length.

    Args:
        a: The signal. Integers are converted to floats.
        n: The length of the transform. The input is cut to it, or padded with zeros.
        axis: The axis to transform.
        norm: Which direction divides by the length: "backward" (the default) or "forward". With "ortho", both
            divide by its square root.

    Returns:
        The complex spectrum, with the zero frequency first. `fftfreq` gives the frequency of each element.

    Example:
        >>> abs(jnp.fft.fft(jnp.array([1.0, 0.0, -1.0, 0.0]))).round(3)
        Array([0., 2., 0., 2.], dtype=float32)
    """
    return _along_one("fft", a, n, axis, norm, inverse=False, real=False)


def fft2(a: Any, s: Sizes = None, axes: Sequence[int] = (-2, -1), norm: str | None = None) -> Array:
    """The discrete Fourier transform along two axes, by default the last two.

    Args:
        a: The signal. Integers are converted to floats.
        s: The length along each of `axes`. The input is cut to it, or padded with zeros.
        axes: The two axes to transform.
        norm: Which direction divides by the length: "backward" (the default) or "forward". With "ortho", both
            divide by its square root.

    Returns:
        The complex spectrum, with the zero frequency first along both axes.

    Example:
        >>> abs(jnp.fft.fft2(jnp.ones((2, 2)))).round(3)
        Array([[4., 0.],
               [0., 0.]], dtype=float32)
    """
    return _transform("fft2", a, s, _two("fft2", axes), norm, inverse=False, real=False)


def fftn(a: Any, s: Sizes = None, axes: Sizes = None, norm: str | None = None) -> Array:
    """The discrete Fourier transform along `axes`: by default all, or the last `len(s)`."""
    return _transform("fftn", a, s, axes, norm, inverse=False, real=False)


def ifft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse discrete Fourier transform along one axis.

    Args:
        a: The spectrum, in the order that `fft` gives.
        n: The length of the transform. The input is cut to it, or padded with zeros.
        axis: The axis to transform.
        norm: Which direction divides by the length: "backward" (the default) or "forward". With "ortho", both
            divide by its square root.

    Returns:
        The complex signal.

    Example:
        >>> spectrum = jnp.fft.fft(jnp.array([1.0, 2.0, 3.0]))
        >>> jnp.fft.ifft(spectrum).real.round(3)
        Array([1., 2., 3.], dtype=float32)
    """
    return _along_one("ifft", a, n, axis, norm, inverse=True, real=False)


def ifft2(a: Any, s: Sizes = None, axes: Sequence[int] = (-2, -1), norm: str | None = None) -> Array:
    """The inverse discrete Fourier transform along two axes, by default the last two."""
    return _transform("ifft2", a, s, _two("ifft2", axes), norm, inverse=True, real=False)


def ifftn(a: Any, s: Sizes = None, axes: Sizes = None, norm: str | None = None) -> Array:
    """The inverse discrete Fourier transform along `axes`: by default all, or the last `len(s)`."""
    return _transform("ifftn", a, s, axes, norm, inverse=True, real=False)


def rfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The discrete Fourier transform of a real signal, without the redundant negative frequencies.

    Args:
        a: The real signal. 16-bit floats are not supported.
        n: The length of the transform. The input is cut to it, or padded with zeros.
        axis: The axis to transform.
        norm: Which direction divides by the length: "backward" (the default) or "forward". With "ortho", both
            divide by its square root.

    Returns:
        The complex spectrum, of `n // 2 + 1` elements along `axis`. `rfftfreq` gives their frequencies.

    Example:
        >>> abs(jnp.fft.rfft(jnp.array([1.0, 0.0, -1.0, 0.0]))).round(3)
        Array([0., 2., 0.], dtype=float32)
    """
    return _along_one("rfft", a, n, axis, norm, inverse=False, real=True)


def rfft2(a: Any, s: Sizes = None, axes: Sequence[int] = (-2, -1), norm: str | None = None) -> Array:
    """The Fourier transform of a real array along two axes. The second has no negative frequencies."""
    return _transform("rfft2", a, s, _two("rfft2", axes), norm, inverse=False, real=True)


def rfftn(a: Any, s: Sizes = None, axes: Sizes = None, norm: str | None = None) -> Array:
    """The Fourier transform of a real array along `axes`. The last of them has no negative frequencies."""
    return _transform("rfftn", a, s, axes, norm, inverse=False, real=True)


def irfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The real signal that has a given half spectrum: the inverse of `rfft`.

    Args:
        a: The spectrum at the `m` frequencies that are not negative.
        n: The length of the signal, by default `2 * (m - 1)`. So an odd length must be given.
        axis: The axis to transform.
        norm: Which direction divides by the length: "backward" (the default) or "forward". With "ortho", both
            divide by its square root.

    Returns:
        The real signal.

    Example:
        >>> spectrum = jnp.fft.rfft(jnp.array([1.0, 2.0, 3.0]))
        >>> jnp.fft.irfft(spectrum, 3).round(3)
        Array([1., 2., 3.], dtype=float32)
    """
    return _along_one("irfft", a, n, axis, norm, inverse=True, real=True)


def irfft2(a: Any, s: Sizes = None, axes: Sequence[int] = (-2, -1), norm: str | None = None) -> Array:
    """The real array whose `rfft2` is `a`. `s` gives its lengths, and is needed if the last is odd."""
    return _transform("irfft2", a, s, _two("irfft2", axes), norm, inverse=True, real=True)


def irfftn(a: Any, s: Sizes = None, axes: Sizes = None, norm: str | None = None) -> Array:
    """The real array whose `rfftn` is `a`. `s` gives its lengths, and is needed if the last is odd."""
    return _transform("irfftn", a, s, axes, norm, inverse=True, real=True)


def _opposite(norm: str | None) -> str | None:
    return {None: "forward", "backward": "forward", "forward": "backward"}.get(norm, norm)


def hfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The real Fourier transform of a signal with Hermitian symmetry, of which `a` is the first half."""
    return _along_one(
        "hfft", ops.conjugate(as_array("hfft", a)), n, axis, _opposite(norm), inverse=True, real=True
    )


def ihfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The first half of the Hermitian signal whose real spectrum is `a`: the inverse of `hfft`."""
    return ops.conjugate(_along_one("ihfft", a, n, axis, _opposite(norm), inverse=False, real=True))


def _frequencies(name: str, n: Any, d: Any, dtype: Any, half: bool) -> Array:
    if is_sequence(n) or is_sequence(d):
        raise ValueError(f"[{name}] n and d must be single numbers, but got {n} and {d}.")
    n, dtype = as_dim(name, n), dtype_or(dtype, default_float())
    k = jnp.arange(n // 2 + 1) if half else (jnp.arange(n) + n // 2) % n - n // 2
    wide = dtypes.arithmetic(dtype)
    found = k.astype(wide) / jnp.asarray(widened(d) * n if isinstance(d, Array) else d * n, wide)
    return found if wide == dtype else found.astype(dtype)


def fftfreq(n: int, d: Any = 1.0, *, dtype: Any = None, device: Device | None = None) -> Array:
    """The frequency of each element of the result of `fft`.

    Args:
        n: The number of samples.
        d: The spacing of the samples.
        dtype: By default float32, or float64 with `enable_x64`.
        device: The device to commit the result to.

    Returns:
        `n` frequencies in cycles per unit of `d`: zero, the positive ones, and then the negative ones.

    Example:
        >>> jnp.fft.fftfreq(4, 0.5)
        Array([ 0. ,  0.5, -1. , -0.5], dtype=float32)
    """
    return on_device(_frequencies("fftfreq", n, d, dtype, half=False), device)


def rfftfreq(n: int, d: Any = 1.0, *, dtype: Any = None, device: Device | None = None) -> Array:
    """The frequency of each result of `rfft`, for `n` samples that are `d` apart."""
    return on_device(_frequencies("rfftfreq", n, d, dtype, half=True), device)


def _shifted(name: str, x: Any, axes: Any, direction: int) -> Array:
    x = as_array(name, x)
    for axis in normalize_axes(axes, x, name):
        x = jnp.roll(x, direction * (x.shape[axis] // 2), axis)
    return x


def fftshift(x: Any, axes: int | Sizes = None) -> Array:
    """Roll a spectrum along `axes`, by default all, so that the zero frequency is in the middle."""
    return _shifted("fftshift", x, axes, 1)


def ifftshift(x: Any, axes: int | Sizes = None) -> Array:
    """Roll a centred spectrum so that the zero frequency is first again: the inverse of `fftshift`."""
    return _shifted("ifftshift", x, axes, -1)
