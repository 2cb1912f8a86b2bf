"""Modified Bessel functions of the first kind."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.special.bessel import scaled_i0, scaled_i1
from zyxf.lax.special.tools import partial_derivative, with_slopes
from zyxf.scipy.special.arguments import promoted
from zyxf.typing import ArrayLike


def _unscaled(scaled: Array, x: Array) -> Array:
    # The whole exponential would overflow before the result does.
    half = jnp.exp(jnp.sign(x) * x / 2)
    return scaled * half * half


@with_slopes(lambda _, x: _i1(x))
def _i0(x: Array) -> Array:
    return jnp.where(jnp.isinf(x), math.inf, _unscaled(scaled_i0(x), x))


def _i1_slope(_: Array, x: Array) -> Array:
    scaled = partial_derivative(scaled_i1, 0, 1)(x) + jnp.sign(x) * scaled_i1(x)
    return jnp.where(jnp.isinf(x), math.inf, _unscaled(scaled, x))


@with_slopes(_i1_slope)
def _i1(x: Array) -> Array:
    return jnp.where(jnp.isinf(x), x, _unscaled(scaled_i1(x), x))


def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and order 0."""
    return promoted("i0", _i0, x)


def i1(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and order 1."""
    return promoted("i1", _i1, x)


def i0e(x: ArrayLike) -> Array:
    """The scaled modified Bessel function `exp(-abs(x)) * i0(x)`, which does not overflow."""
    return promoted("i0e", scaled_i0, x)


def i1e(x: ArrayLike) -> Array:
    """The scaled modified Bessel function `exp(-abs(x)) * i1(x)`, which does not overflow."""
    return promoted("i1e", scaled_i1, x)
