"""Box and Cox's power transforms."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.special.tools import by_forward_mode, by_width, partial_derivative, polynomial, with_slopes
from zyxf.scipy.special.arguments import promoted
from zyxf.typing import ArrayLike


@by_forward_mode
def _growth(log_x: Array, power: Array) -> Array:
    # The series also has the slope in a power of 0.
    t = power * jnp.where((power == 0) & jnp.isinf(log_x), 0, log_x)
    series = polynomial(t, [1 / math.factorial(k) for k in range(1, by_width(t, 10, 17))])
    return jnp.where(abs(t) < 0.5, log_x * series, jnp.expm1(t) / power)


def _power_slope(_: Array, log_x: Array, power: Array) -> Array:
    return partial_derivative(_growth, 1, 2)(log_x, power)


# The slope of `expm1` comes from its result, which may have rounded to -1.
@with_slopes(lambda _, log_x, power: jnp.exp(power * log_x), _power_slope)
def _transform(log_x: Array, power: Array) -> Array:
    return _growth(log_x, power)


def boxcox(x: ArrayLike, lmbda: ArrayLike) -> Array:
    """`(x**lmbda - 1) / lmbda`, or its limit `log(x)` where `lmbda` is 0."""
    return promoted("boxcox", lambda x, power: _transform(jnp.log(x), power), x, lmbda)


def boxcox1p(x: ArrayLike, lmbda: ArrayLike) -> Array:
    """`boxcox(1 + x, lmbda)`, accurate for a tiny `x`."""
    return promoted("boxcox1p", lambda x, power: _transform(jnp.log1p(x), power), x, lmbda)
