"""Distributions that need a matrix factorisation."""

from collections.abc import Sequence
from typing import Any

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_ranks
from zyxf.core.placement import with_out_sharding
from zyxf.numpy import linalg
from zyxf.numpy.promotion import promote_inexact
from zyxf.random.arguments import as_shape, float_dtype, sample_shape
from zyxf.random.continuous import normal
from zyxf.random.keys import single_key
from zyxf.typing import ArrayLike, DTypeLike


@with_out_sharding
@mixes_ranks
def multivariate_normal(
    key: ArrayLike,
    mean: ArrayLike,
    cov: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    method: str = "cholesky",
    *,
    out_sharding: Any = None,
) -> Array:
    """Sample vectors from the normal distribution with a given mean and covariance.

    Args:
        key: One random key. The same key always gives the same sample.
        mean: Vectors of shape `(..., n)`.
        cov: Matrices of shape `(..., n, n)`.
        shape: The shape of the result without its last axis. By default the one that the leading axes
            broadcast to.
        dtype: The floating-point dtype of the noise, by default that of the parameters.
        method: How to factorise `cov`. "cholesky" needs it positive definite. "eigh" and "svd" allow a
            singular one.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        An array of shape `(*shape, n)`.

    Example:
        >>> random.multivariate_normal(random.key(0), jnp.zeros(2), jnp.eye(2), (5,)).shape
        (5, 2)
    """
    key = single_key("multivariate_normal", key)
    name = "multivariate_normal"
    if method not in ("cholesky", "eigh", "svd"):
        raise ValueError(f"[{name}] The method must be 'cholesky', 'eigh' or 'svd', but got {method!r}.")
    mean, cov = promote_inexact(name, mean, cov)
    chosen = float_dtype(name, mean.dtype if dtype is None else dtype)
    if not mean.ndim or cov.shape[-2:] != mean.shape[-1:] * 2:
        raise ValueError(
            f"[{name}] Expected shapes (..., n) and (..., n, n), but got {mean.shape} and {cov.shape}."
        )
    batch: Any = sample_shape(name, shape, mean=mean.shape[:-1], cov=cov.shape[:-2])
    if method == "cholesky":
        factor = linalg.cholesky(cov)
    else:
        variances, axes = linalg.eigh(cov) if method == "eigh" else linalg.svd(cov)[1::-1]
        # Rounding may leave a variance of 0 just below it.
        noise_level = (
            mean.shape[-1] * float(jnp.finfo(cov.dtype).eps) * variances.max(-1, keepdims=True, initial=0)
        )
        variances = jnp.where((variances < 0) & (variances >= -4 * noise_level), 0, variances)
        factor = axes * jnp.sqrt(variances)[..., None, :]
    noise = normal(key, (*batch, mean.shape[-1]), chosen)
    return mean + jnp.einsum("...ij,...j->...i", factor, noise, precision="highest")


@with_out_sharding
def orthogonal(
    key: ArrayLike,
    n: int,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    m: int | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sample evenly from the `n` by `m` matrices, by default square, with orthonormal rows or columns.

    `shape` gives the axes before those two.
    """
    key, chosen = single_key("orthogonal", key), float_dtype("orthogonal", dtype)
    rows, columns = n, n if m is None else m
    sizes: Any = (*as_shape("orthogonal", shape), max(rows, columns), min(rows, columns))
    q, r = linalg.qr(normal(key, sizes, chosen))
    # The signs that the factorisation chooses would bias the distribution.
    q = q * jnp.sign(jnp.diagonal(r, 0, -2, -1))[..., None, :]
    return ops.swap_last_axes(q) if rows < columns else q
