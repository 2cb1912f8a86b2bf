"""Window functions for signal processing, and the Bessel function that Kaiser's needs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.lax.special.tools import by_forward_mode
from zyxf.numpy.arguments import as_dim
from zyxf.numpy.arithmetic import absolute
from zyxf.numpy.conversion import asarray
from zyxf.numpy.creation import ones_like
from zyxf.numpy.logic import isinf, where
from zyxf.numpy.promotion import default_float, promote_inexact
from zyxf.numpy.transcendental import exp, sqrt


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
    (top, top_log), (bottom, bottom_log) = _split_i0(beta * arc), _split_i0(beta * ones_like(arc))
    return top / bottom * exp(top_log - bottom_log)


def i0(x: Any) -> Array:
    """The modified Bessel function of the first kind and order 0."""
    (given,) = promote_inexact("i0", x)
    if not dtypes.is_float(given.dtype):
        raise ValueError(f"[i0] Expected real numbers, but got {given._type}.")
    return ops.cast(_i0(given.astype(dtypes.arithmetic(given.dtype))), given.dtype, given.weak_type)


@by_forward_mode
def _i0(x: Array) -> Array:
    factor, exponent = _split_i0(x)
    root = exp(exponent / 2)
    return where(isinf(x), math.inf, root * factor * root)


def _split_i0(x: Array) -> tuple[Array, Array]:
    """A factor and an exponent, such that `i0(x)` is `factor * exp(exponent)`."""
    x = absolute(x)
    # The power series below the switch, and the asymptotic one above it, both reach the dtype's precision.
    switch, terms = (20, 36) if x.dtype == dtypes.FLOAT64 else (10, 18)
    small, large = where(x < switch, x, 0), where(x < switch, switch, x)
    near: Any = 1
    far: Any = 1
    for k in range(terms, 0, -1):
        near = 1 + near * (small * small) * (0.25 / k**2)
        far = 1 + far * (1 / large) * ((2 * k - 1) ** 2 / (8 * k))
    return where(x < switch, near, far / sqrt(2 * math.pi * large)), where(x < switch, 0, x)
