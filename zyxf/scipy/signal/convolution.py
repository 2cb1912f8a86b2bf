"""Convolution and correlation along every axis."""

from typing import Any

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.float_ranges import widened
from zyxf.graph.dims import maximum
from zyxf.lax.axes import normalize_axes
from zyxf.numpy.convolution import convolved, require_containment, require_mode
from zyxf.numpy.promotion import promote_inexact
from zyxf.numpy.rearranging import flip
from zyxf.transforms.arguments import as_tuple


def _fast_length(least: Any) -> int:
    """An even length with small factors, which is several times faster to transform than most."""
    # Imported late, so that `import zyxf` stays quick.
    from scipy.fft import next_fast_len

    return 2 * next_fast_len(-(-least // 2), real=True) if isinstance(least, int) and least > 1 else least


def _by_fft(name: str, x: Array, y: Array, mode: str, axes: Any = None) -> Array:
    require_mode(name, mode)
    along = range(x.ndim) if axes is None else normalize_axes(as_tuple(axes), x, name)
    if x.ndim != y.ndim or any(x.shape[n] != y.shape[n] for n in range(x.ndim) if n not in along):
        raise ValueError(
            f"[{name}] The shapes {x.shape} and {y.shape} may differ only along the axes that are convolved."
        )
    if not x.size or not y.size:
        return jnp.zeros(0, x.dtype)
    sizes = [(x.shape[n], y.shape[n]) for n in along]
    require_containment(name, mode, sizes)
    full = [n + m - 1 for n, m in sizes]
    there, back = (jnp.fft.fftn, jnp.fft.ifftn) if jnp.iscomplexobj(x) else (jnp.fft.rfftn, jnp.fft.irfftn)
    padded = list(map(_fast_length, full))
    first, second = (there(widened(z), padded, along) for z in (x, y)) if full else (x, y)
    result = back(first * second, padded, along) if full else first * second
    for axis, (n, m), size in zip(along, sizes, full):
        kept = {"full": size, "same": n, "valid": maximum(n - m, m - n) + 1}[mode]
        result = ops.slice_axis(result, axis, (size - kept) // 2, kept)
    return result.astype(x.dtype)


def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Array:
    """`convolve` by Fourier transforms, along `axes` or all. It suits large kernels.

    Each result's error is relative to the largest result.
    """
    x, y = promote_inexact("fftconvolve", in1, in2)
    return _by_fft("fftconvolve", x, y, mode, axes)


def _by_method(name: str, x: Array, y: Array, mode: str, method: str, precision: Any) -> Array:
    if method not in ("auto", "direct", "fft"):
        raise ValueError(f"[{name}] method must be 'auto', 'direct' or 'fft', but got {method!r}.")
    return _by_fft(name, x, y, mode) if method == "fft" else convolved(name, x, y, mode, precision)


def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto", precision: Any = None) -> Array:
    """The convolution of two arrays of one rank along every axis, as floats.

    `mode` "full" gives every overlap, "same" the middle in the shape of `in1`, and "valid" only the complete
    overlaps. It is computed directly unless `method` is "fft".
    """
    x, y = promote_inexact("convolve", in1, in2)
    return _by_method("convolve", x, y, mode, method, precision)


def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto", precision: Any = None) -> Array:
    """The cross-correlation of two arrays of one rank: `convolve` with `in2` reversed and conjugated."""
    x, y = promote_inexact("correlate", in1, in2)
    return _by_method("correlate", x, flip(y).conj(), mode, method, precision)


def _matrices(name: str, in1: Any, in2: Any, boundary: str, fillvalue: Any) -> list[Array]:
    if boundary != "fill" or fillvalue != 0:
        raise NotImplementedError(f"[{name}] Only boundary='fill' with fillvalue=0 is supported. Pad first.")
    x, y = promote_inexact(name, in1, in2)
    if x.ndim != 2 or y.ndim != 2:
        raise ValueError(f"[{name}] Expected matrices, but got shapes {x.shape} and {y.shape}.")
    return [x, y]


def convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0, precision: Any = None
) -> Array:
    """The convolution of two matrices, with the modes of `convolve`. The boundary can only be zeros."""
    x, y = _matrices("convolve2d", in1, in2, boundary, fillvalue)
    return convolved("convolve2d", x, y, mode, precision)


def correlate2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0, precision: Any = None
) -> Array:
    """The cross-correlation of two matrices, with the modes of `convolve`. The boundary can only be zeros."""
    x, y = _matrices("correlate2d", in1, in2, boundary, fillvalue)
    return convolved("correlate2d", x, flip(y).conj(), mode, precision, late=True)
