"""The discrete cosine transform of type 2, by a Fourier transform of the same length (Makhoul, 1980)."""

from typing import Any

import numpy as np

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_dtypes, mixes_ranks
from zyxf.graph import dtypes
from zyxf.numpy.fft import Sizes, axes_and_lengths, with_length
from zyxf.numpy.promotion import promote_inexact

__all__ = ["dct", "dctn", "idct", "idctn"]


def _permuted(x: Array, order: Any) -> Array:
    """With this promise, its gradient need not look for repeats."""
    return x.at[..., order].get(unique_indices=True)


@mixes_ranks
@mixes_dtypes
def _along_last(x: Array, n: int, ortho: bool, inverse: bool) -> Array:
    if dtypes.is_complex(x.dtype):
        return ops.complex(*(_along_last(part(x), n, ortho, inverse) for part in (ops.real, ops.imag)))
    # The tables of a fixed length are constants, computed in float64.
    xp: Any = np if isinstance(n, int) else jnp
    k = xp.arange(n)
    # The even places come first, and then the odd ones backwards.
    order = xp.where(2 * k < n, 2 * k, 2 * (n - k) - 1)
    factors = 2 * xp.exp(-0.5j * np.pi * k / n)
    if ortho:
        factors /= xp.sqrt(xp.where(k == 0, 4.0, 2.0) * n)
    dtype = dtypes.complex_of(x.dtype)
    if not inverse:
        return jnp.real(jnp.fft.fft(_permuted(x, order)) * factors.astype(dtype))
    spectrum = x * (xp.where(k == 0, 1, 2) / factors).astype(dtype)
    return _permuted(jnp.real(jnp.fft.ifft(spectrum)), xp.where(k % 2 == 0, k // 2, n - 1 - k // 2))


def _transform(name: str, x: Any, type: int, s: Sizes, axes: Sizes, norm: str | None, inverse: bool) -> Array:
    if type != 2:
        raise NotImplementedError(f"[{name}] Only type 2 is supported, but got type {type}.")
    if norm not in (None, "backward", "ortho"):
        raise ValueError(f"[{name}] norm must be 'backward' or 'ortho', but got {norm!r}.")
    [x] = promote_inexact(name, x)
    for axis, n in axes_and_lengths(name, x, s, axes).items():
        signal = jnp.moveaxis(with_length(x, axis, n), axis, -1)
        x = jnp.moveaxis(_along_last(signal, n, norm == "ortho", inverse), -1, axis)
    return x


def dct(x: Any, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The discrete cosine transform along `axis`. Only type 2 is supported.

    Element `k` is `2 * sum(x[j] * cos(pi * k * (2 * j + 1) / (2 * n)))` over `j`. `n` cuts the signal or pads
    it with zeros, and `norm="ortho"` scales the transform to be orthogonal.
    """
    return _transform("dct", x, type, None if n is None else [n], [axis], norm, inverse=False)


def idct(x: Any, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse discrete cosine transform along `axis`. It undoes a `dct` with the same `norm`."""
    return _transform("idct", x, type, None if n is None else [n], [axis], norm, inverse=True)


def dctn(x: Any, type: int = 2, s: Sizes = None, axes: Sizes = None, norm: str | None = None) -> Array:
    """The discrete cosine transform along `axes`: by default all, or the last `len(s)`. See `dct`."""
    return _transform("dctn", x, type, s, axes, norm, inverse=False)


def idctn(x: Any, type: int = 2, s: Sizes = None, axes: Sizes = None, norm: str | None = None) -> Array:
    """The inverse discrete cosine transform along `axes`. It undoes a `dctn` with the same `norm`."""
    return _transform("idctn", x, type, s, axes, norm, inverse=True)
