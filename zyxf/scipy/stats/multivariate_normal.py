"""The normal distribution of vectors along a last axis."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.graph.dims import estimate
from zyxf.lax.linalg import cholesky, triangular_solve
from zyxf.lax.operands import require_unset
from zyxf.scipy.stats.formulas import evaluate, exp_of
from zyxf.typing import ArrayLike

__all__ = ["logpdf", "pdf"]


def _logpdf(x: Array, mean: Array, cov: Array) -> Array:
    offset = x - mean
    if not cov.ndim:
        each = -0.5 * (offset / cov * offset + (jnp.log(cov) + math.log(2 * math.pi)))
        return each.sum(-1) if mean.ndim else each
    if not mean.ndim or cov.shape[-2:] != mean.shape[-1:] * 2:
        raise ValueError(
            "[multivariate_normal.logpdf] Expected shapes (..., n) and (..., n, n), "
            f"but got {mean.shape} and {cov.shape}."
        )
    factor = cholesky(cov)
    if cov.ndim == 2 and estimate(count := math.prod(offset.shape[:-1])) < estimate(cov.shape[0]):
        points = offset.reshape(count, cov.shape[0]).T
        z = triangular_solve(factor, points, left_side=True, lower=True).T.reshape(offset.shape)
    else:
        # Inverting the factor once serves every point that shares it.
        identity = jnp.broadcast_to(jnp.eye(mean.shape[-1], dtype=cov.dtype), cov.shape)
        inverse = triangular_solve(factor, identity, left_side=True, lower=True)
        z = jnp.einsum("...ij,...j->...i", inverse, offset, precision="highest")
    return -0.5 * (z * z + math.log(2 * math.pi)).sum(-1) - jnp.log(jnp.diagonal(factor, 0, -2, -1)).sum(-1)


def logpdf(x: ArrayLike, mean: ArrayLike, cov: ArrayLike, allow_singular: None = None) -> Array:
    """The log-density of the normal distribution with `mean` and covariance `cov`, at vectors `x`.

    `x` and `mean` have shape `(..., n)`. `cov` is positive definite, of shape `(..., n, n)`, or is one
    variance. `allow_singular` is not supported.
    """
    require_unset("multivariate_normal.logpdf", allow_singular=allow_singular)
    return evaluate("multivariate_normal.logpdf", _logpdf, x, mean, cov, of_vectors=True)


def pdf(x: ArrayLike, mean: ArrayLike, cov: ArrayLike) -> Array:
    """The density of the normal distribution with `mean` and covariance `cov`, at `x`. See `logpdf`."""
    return evaluate("multivariate_normal.pdf", exp_of(_logpdf), x, mean, cov, of_vectors=True)
