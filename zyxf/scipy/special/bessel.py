"""Modified Bessel functions of the first kind."""

from zyxf.core.array import Array
from zyxf.lax.special.bessel import plain_i0, plain_i1, scaled_i0, scaled_i1
from zyxf.scipy.special.arguments import promoted
from zyxf.typing import ArrayLike


def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and order 0."""
    return promoted("i0", plain_i0, x)


def i1(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and order 1."""
    return promoted("i1", plain_i1, x)


def i0e(x: ArrayLike) -> Array:
    """The scaled modified Bessel function `exp(-abs(x)) * i0(x)`, which does not overflow."""
    return promoted("i0e", scaled_i0, x)


def i1e(x: ArrayLike) -> Array:
    """The scaled modified Bessel function `exp(-abs(x)) * i1(x)`, which does not overflow."""
    return promoted("i1e", scaled_i1, x)
