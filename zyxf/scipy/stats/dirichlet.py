"""The Dirichlet distribution. The categories are the first axis of `x`, which may leave out the last."""

import math

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.numpy.promotion import promote_inexact
from zyxf.scipy import special
from zyxf.typing import ArrayLike

__all__ = ["logpdf", "pdf"]


def logpdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    x, alpha = promote_inexact("dirichlet.logpdf", x, alpha)
    if alpha.ndim != 1 or not x.ndim or x.shape[0] not in (alpha.size, alpha.size - 1):
        raise ValueError(
            "[dirichlet.logpdf] alpha must be a vector, and x as long or one shorter, "
            f"but got shapes {alpha.shape} and {x.shape}."
        )
    if x.shape[0] != alpha.size:
        x = jnp.concatenate([x, 1 - x.sum(0, keepdims=True)])
    inside = (x > 0).all(0) & (abs(x.sum(0) - 1) < 1e-6)
    # The terms are large and cancel, which 16 bits cannot bear.
    dtype, weak = x.dtype, x.weak_type
    x, alpha = (ops.cast(part, dtypes.arithmetic(dtype), weak) for part in (x, alpha))
    powers = special.xlogy(jnp.expand_dims(alpha, tuple(range(1, x.ndim))) - 1, x).sum(0)
    density = powers + special.gammaln(alpha.sum()) - special.gammaln(alpha).sum()
    return jnp.where(inside, ops.cast(density, dtype, density.weak_type), -math.inf)


def pdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    return jnp.exp(logpdf(x, alpha))
