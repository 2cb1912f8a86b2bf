"""The dilogarithm (DLMF 25.12)."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.special.tools import bernoulli, by_forward_mode, by_width, polynomial
from zyxf.scipy.special.arguments import promoted, strong
from zyxf.typing import ArrayLike


def _series(u: Array) -> Array:
    """`Li2(1 - exp(-u))`, for `abs(u)` up to `log(2)`."""
    terms = [float(bernoulli(n) / math.factorial(n + 1)) for n in range(0, by_width(u, 10, 20), 2)]
    return u * (polynomial(u * u, terms) - u / 4)


@by_forward_mode
def _spence(x: Array) -> Array:
    log_x, is_large = jnp.log(x), x > 2
    small = jnp.where(is_large, 1 / x, x)
    u = -jnp.log1p(-small)
    reflected = math.pi**2 / 6 + jnp.where(small == 0, 0, jnp.log(small) * u) - _series(u)
    return jnp.where(is_large, -log_x * log_x / 2 - reflected, jnp.where(x < 0.5, reflected, _series(-log_x)))


def spence(x: ArrayLike) -> Array:
    """The dilogarithm of `1 - x`: the integral of `log(t) / (1 - t)` from 1 to `x >= 0`."""
    return strong(promoted("spence", _spence, x))
