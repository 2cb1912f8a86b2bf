"""The discrete Fourier transform of lines that are short enough for one group, and its plan of passes."""

import functools
from typing import TypedDict

import numpy as np

from zyxf.graph.nodes import Primitive
from zyxf.graph.types import ArrayType

# The real and imaginary parts of a line fit in the least local memory that OpenCL allows.
LINE_BYTES = 2**15
# A pass holds this many complex numbers in registers. A prime above it is dearer than Bluestein's way.
LARGEST_RADIX = 16


@functools.lru_cache(maxsize=4096)
def radices(n: int, largest: int = LARGEST_RADIX) -> tuple[int, ...] | None:
    """The fewest and most even factors up to `largest`, or None. Powers of two lead, to keep runs aligned."""
    if n <= largest:
        return (n,)
    ways = [(f, *rest) for f in range(2, largest + 1) if n % f == 0 and (rest := radices(n // f, f))]
    best = min(ways, key=lambda way: (len(way), max(way)), default=None)
    return best and tuple(sorted(best, key=lambda factor: (-(factor & -factor), -factor)))


def roots(powers: np.ndarray, n: int) -> np.ndarray:
    """`exp(-2j * pi * powers / n)`, exact at the quarter turns."""
    powers = powers % n
    found = np.exp(-2j * np.pi / n * powers)
    return np.where(4 * powers % n == 0, np.round(found), found)


def twiddles(n: int) -> np.ndarray:
    """The real and imaginary parts of the factors that the passes need.

    Where the earlier passes have made transforms of length `span`, input `j` of a butterfly at offset `m` in
    one of those has its factor at `j * span + m`.
    """
    table, span = np.ones(n, complex), 1
    for radix in radices(n) or ():
        table[span : span * radix] = roots(np.outer(range(1, radix), range(span)), span * radix).ravel()
        span *= radix
    return np.stack([table.real, table.imag])


class FourierParams(TypedDict):
    axis: int


class Fourier(Primitive[FourierParams]):
    """The unscaled forward transform along `axis`. Its two parts lie along a new last axis.

    The operands are the signal's real and imaginary parts, and the `twiddles` of its length.
    """

    def infer(self, real: ArrayType, imaginary: ArrayType, table: ArrayType, *, axis: int) -> ArrayType:
        return ArrayType((*real.shape, 2), real.dtype)

    def evaluate(
        self, real: np.ndarray, imaginary: np.ndarray, table: np.ndarray, *, axis: int
    ) -> np.ndarray:
        signal = np.empty(real.shape, np.complex128)
        signal.real, signal.imag = real, imaginary
        spectrum = np.fft.fft(signal, axis=axis)
        return np.stack([spectrum.real, spectrum.imag], -1).astype(real.dtype)


# Only a routine's body has one, so no transform meets it.
FOURIER = Fourier("fourier", internal=True)
