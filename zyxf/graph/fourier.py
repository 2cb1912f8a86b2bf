"""The discrete Fourier transform of lines that are short enough for one group, and its plan of passes."""

import functools
import math
from typing import Any, TypedDict

import numpy as np

from zyxf.graph.calls import Call, CallParams
from zyxf.graph.nodes import Primitive
from zyxf.graph.types import ArrayType

# The real and imaginary parts of a line fit in the least local memory that OpenCL allows.
LINE_BYTES = 2**15
# A pass holds this many complex numbers in registers. A prime above it is dearer than Bluestein's way.
LARGEST_RADIX = 16
# What a GPU with room for it takes in one group, and what one of its work-items holds in registers.
LONG_LINE_BYTES, LARGEST_BUTTERFLY_BYTES = 2**17, 2**8


@functools.lru_cache(maxsize=4096)
def radices(n: int, largest: int = LARGEST_RADIX) -> tuple[int, ...] | None:
    """The fewest and most even factors up to `largest`, or None. Powers of two lead, to keep runs aligned."""
    if n <= largest:
        return (n,)
    ways = [(f, *rest) for f in range(2, largest + 1) if n % f == 0 and (rest := radices(n // f, f))]
    best = min(ways, key=lambda way: (len(way), max(way)), default=None)
    return best and tuple(sorted(best, key=lambda factor: (-(factor & -factor), -factor)))


def convolution_radices(n: int, largest: int) -> tuple[int, ...] | None:
    """The first and the last are equal, so that one butterfly ends a transform and starts the next."""
    middles = {end: radices(n // end**2, largest) for end in (16, 8, 4) if n % end**2 == 0}
    ways = [(end, *(() if middle == (1,) else middle), end) for end, middle in middles.items() if middle]
    return min(ways, key=lambda way: (len(way), max(way)), default=None)


def roots(powers: np.ndarray, n: int) -> np.ndarray:
    """`exp(-2j * pi * powers / n)`. From the nearest quarter turn, the angle has a small rounding error."""
    quarters, rest = np.divmod(4 * (powers % n) + n // 2, n)
    return np.array([1, -1j, -1, 1j, 1])[quarters] * np.exp(-0.5j * np.pi * ((rest - n // 2) / n))


def twiddles(passes: tuple[int, ...]) -> np.ndarray:
    """The real and imaginary parts of the factors that the passes need.

    Where the earlier passes have made transforms of length `span`, input `j` of a butterfly at offset `m` in
    one of those has its factor at `j * span + m`.
    """
    table, span = np.ones(math.prod(passes), complex), 1
    for radix in passes:
        table[span : span * radix] = roots(np.outer(range(1, radix), range(span)), span * radix).ravel()
        span *= radix
    return np.stack([table.real, table.imag])


class FourierParams(TypedDict):
    axis: int
    radices: tuple[int, ...]


class Fourier(Primitive[FourierParams]):
    """The unscaled forward transform along `axis`. Its two parts lie along a new last axis.

    The operands are the signal's real and imaginary parts, and last the `twiddles` of its `radices`. The two
    parts of some gains may come between. Then it is a convolution, which only a GPU has: the spectrum is
    multiplied by them, and transformed back, unscaled.
    """

    def infer(self, real: ArrayType, *others: ArrayType, **params: Any) -> ArrayType:
        return ArrayType((*real.shape, 2), real.dtype)

    def evaluate(self, *operands: np.ndarray, axis: int, **params: Any) -> np.ndarray:
        real, imaginary, *gains, _ = operands
        result = np.fft.fft(_joined(real, imaginary), axis=axis)
        if gains:
            result = np.fft.ifft(result * _joined(*gains), axis=axis, norm="forward")
        return np.stack([result.real, result.imag], -1).astype(real.dtype)


def _joined(*parts: np.ndarray) -> np.ndarray:
    z = np.empty(parts[0].shape, np.complex128)
    z.real, z.imag = parts
    return z


class FourierOrStepsParams(CallParams, FourierParams):
    # How many of the leading operands only `body` takes.
    captures: int


class FourierOrSteps(Call[FourierOrStepsParams]):
    """The two parts of `fourier`, on a device that has room for its lines. Elsewhere `body` gives them."""

    computing = ("body", "axis", "radices", "captures")


# Only a routine's body has these, so no transform meets them.
FOURIER = Fourier("fourier", internal=True)
FOURIER_OR_STEPS = FourierOrSteps("fourier_or_steps", internal=True)
