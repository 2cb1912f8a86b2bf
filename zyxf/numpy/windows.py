"""Window functions for signal processing, and the Bessel function that Kaiser's needs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.lax.special.bessel import plain_i0, scaled_i0
from zyxf.numpy.arguments import as_dim
from zyxf.numpy.arithmetic import absolute
from zyxf.numpy.conversion import asarray
from zyxf.numpy.creation import ones_like
from zyxf.numpy.promotion import default_float, promote_inexact
from zyxf.numpy.transcendental import exp


def _window(name: str, make: Callable[[Any], np.ndarray], size: int) -> Array:
    return asarray(make(as_dim(name, size)), default_float())


def bartlett(M: int) -> Array:
    """The triangular window of `M` points, which is 0 at both ends."""
    return _window("bartlett", np.bartlett, M)


def blackman(M: int) -> Array:
    """Blackman's window of `M` points: `0.42 - 0.5 * cos(t) + 0.08 * cos(2 * t)` for `t` from 0 to 2 pi."""
    return _window("blackman", np.blackman, M)


def hamming(M: int) -> Array:
    """Hamming's window of `M` points: `0.54 - 0.46 * cos(t)` for `t` from 0 to 2 pi."""
    return _window("hamming", np.hamming, M)


def hanning(M: int) -> Array:
    """Hann's window of `M` points: `0.5 - 0.5 * cos(t)` for `t` from 0 to 2 pi."""
    return _window("hanning", np.hanning, M)


def kaiser(M: int, beta: Any) -> Array:
    """Kaiser's window of `M` points. A larger `beta` makes it narrower."""
    arc = _window("kaiser", lambda n: np.sqrt(1 - np.linspace(-1, 1, max(n, 0)) ** 2 * (n > 1)), M)
    (beta,) = promote_inexact("kaiser", beta)
    # The two Bessel functions may overflow, where their quotient cannot.
    top, bottom = absolute(beta * arc), absolute(beta * ones_like(arc))
    return scaled_i0(top) / scaled_i0(bottom) * exp(top - bottom)


def i0(x: Any) -> Array:
    """The modified Bessel function of the first kind and order 0."""
    (given,) = promote_inexact("i0", x)
    if not dtypes.is_float(given.dtype):
        raise ValueError(f"[i0] Expected real numbers, but got {given._type}.")
    return ops.cast(plain_i0(given.astype(dtypes.arithmetic(given.dtype))), given.dtype, given.weak_type)
