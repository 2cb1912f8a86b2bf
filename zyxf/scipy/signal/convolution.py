"""Convolution and correlation along every axis."""

from typing import Any

from zyxf.core.array import Array
from zyxf.numpy.convolution import convolved
from zyxf.numpy.promotion import promote_inexact
from zyxf.numpy.rearranging import flip


def _operands(name: str, in1: Any, in2: Any, method: str) -> list[Array]:
    if method == "fft":
        raise NotImplementedError(f"[{name}] method='fft' is not supported. Use 'direct'.")
    if method not in ("auto", "direct"):
        raise ValueError(f"[{name}] method must be 'auto' or 'direct', but got {method!r}.")
    return promote_inexact(name, in1, in2)


def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto", precision: Any = None) -> Array:
    """The convolution of two arrays of one rank along every axis, as floats.

    `mode` "full" gives every overlap, "same" the middle in the shape of `in1`, and "valid" only the complete
    overlaps. It is always computed directly: `method="fft"` is not supported.
    """
    x, y = _operands("convolve", in1, in2, method)
    return convolved("convolve", x, y, mode, precision)


def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto", precision: Any = None) -> Array:
    """The cross-correlation of two arrays of one rank: `convolve` with `in2` reversed and conjugated."""
    x, y = _operands("correlate", in1, in2, method)
    return convolved("correlate", x, flip(y).conj(), mode, precision)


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
