"""The Dirichlet distribution. The categories are the first axis of `x`, which may leave out the last."""

import functools
import math

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.lax.special.densities import log_gamma_density
from zyxf.lax.special.ratios import product_minus
from zyxf.lax.special.tools import Function
from zyxf.numpy.promotion import common_type, inexact_dtype
from zyxf.scipy.stats.formulas import evaluate, exp_of
from zyxf.typing import ArrayLike

__all__ = ["logpdf", "pdf"]


def _logpdf(tolerance: float, x: Array, alpha: Array) -> Array:
    if alpha.ndim != 1 or not x.ndim or x.shape[0] not in (alpha.size, alpha.size - 1):
        raise ValueError(
            "[dirichlet.logpdf] alpha must be a vector, and x as long or one shorter, "
            f"but got shapes {alpha.shape} and {x.shape}."
        )
    if x.shape[0] != alpha.size:
        x = jnp.concatenate([x, 1 - x.sum(0, keepdims=True)])
    inside = (x > 0).all(0) & (abs(x.sum(0) - 1) < tolerance)
    total, alpha = alpha.sum(), jnp.expand_dims(alpha, tuple(range(1, x.ndim)))
    x = jnp.where(x > 0, x, 1)
    # Independent gamma variables, given their sum: unlike the usual terms, their densities do not cancel.
    # Any sum would do, and one of at least 1 keeps the variables from underflowing.
    fixed, size = ops.stop_gradient(x), jnp.maximum(ops.stop_gradient(total), 1)
    parts = log_gamma_density(alpha, size * fixed, product_minus(size, fixed, alpha)) + jnp.log(size)
    density = parts.sum(0) - (log_gamma_density(total, size) + jnp.log(size))
    # This is 0, and carries the derivatives in `x`.
    moved = ((alpha - 1) * (jnp.log(x) - jnp.log(fixed))).sum(0)
    return jnp.where(inside, density + moved, -math.inf)


def _formula(x: ArrayLike) -> Function:
    """Allows for the rounding of `x`, which may keep it from summing to 1."""
    dtype = inexact_dtype(common_type("dirichlet.logpdf", x)[0])
    return functools.partial(_logpdf, max(1e-6, float(jnp.finfo(dtype).eps)))


def logpdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """The log-density at `x` of the Dirichlet distribution with the vector of concentrations `alpha`.

    The categories are the first axis of `x`, which may leave out the last of them.
    """
    return evaluate("dirichlet.logpdf", _formula(x), x, alpha, weak="never", of_vectors=True)


def pdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """The density at `x` of the Dirichlet distribution with concentrations `alpha`. See `logpdf`."""
    return evaluate("dirichlet.pdf", exp_of(_formula(x)), x, alpha, weak="never", of_vectors=True)
