"""How the gamma distribution's CDF and samples move with its shape."""

from typing import Any

import numpy as np

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.lax.elementwise import exp, log
from zyxf.lax.special.densities import log_poisson
from zyxf.lax.special.gamma import psi
from zyxf.lax.special.incomplete import LOWER_GAMMA
from zyxf.lax.special.tools import partial_derivative, strict

# Below this logarithm the distribution function is a power of x, and x itself may underflow.
LOG_TINY = -40


def log_sample_slope(a: Array, x: Array, log_x: Array) -> Array:
    """How `log(x)` moves with `a` if its quantile stays fixed (Figurnov, Mohamed and Mnih, 2018).

    `x` is used only where `log_x` is not tiny, and `log_x` only where it is.
    """
    slope = -partial_derivative(LOWER_GAMMA.probability, 0, 2)(a, x) / (a * exp(log_poisson(a, x)))
    # An infinite slope would make a NaN of that of an `x` that is 0.
    near_zero = ops.minimum((psi(a + 1) - log_x) / a, float(np.finfo(a.dtype).max))
    return ops.select(log_x < LOG_TINY, near_zero, slope)


def igamma_grad_a(a: Any, x: Any) -> Array:
    """The derivative of `igamma(a, x)` in `a`."""
    return strict("igamma_grad_a", partial_derivative(LOWER_GAMMA.probability, 0, 2), a, x)


def random_gamma_grad(a: Any, x: Any) -> Array:
    """The derivative in `a` of a sample `x` of the gamma distribution of that shape, at a fixed quantile."""
    return strict("random_gamma_grad", lambda a, x: x * log_sample_slope(a, x, log(x)), a, x)
