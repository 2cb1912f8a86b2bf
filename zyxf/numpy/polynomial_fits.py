"""The polynomial functions that need linear algebra."""

import math
from typing import Any

from zyxf import numpy as jnp
from zyxf.core.array import Array

# `linalg` is built on the rest of this package, so it is looked up when a function is called.
from zyxf.core.leniency import mixes_ranks
from zyxf.graph import dtypes
from zyxf.numpy.promotion import promote_inexact


def roots(p: Any, *, strip_zeros: bool = True) -> Array:
    """The complex roots. Under `jit`, pass `strip_zeros=False`: each leading zero then gives a NaN."""
    p = jnp.atleast_1d(*promote_inexact("roots", p))
    if p.ndim != 1:
        raise ValueError(f"[roots] Expected a vector of coefficients, but got shape {p.shape}.")
    p = jnp.trim_zeros(p, "f") if strip_zeros else p
    if (degree := len(p) - 1) < 1:
        return jnp.zeros(0, dtypes.complex_of(p.dtype))
    # Moved to the end, each leading zero adds a root at 0, which is then replaced.
    leading = (jnp.cumsum(p != 0) == 0).sum()
    p = jnp.roll(p, -leading)
    companion = jnp.eye(degree, k=-1, dtype=p.dtype).at[0].set(-p[1:] / jnp.where(p[0] == 0, 1, p[0]))
    found = jnp.linalg.eigvals(companion)
    found = found[jnp.argsort(found == 0)]
    return jnp.where(jnp.arange(degree) < degree - leading, found, complex(math.nan, math.nan))


@mixes_ranks
def polyfit(
    x: Any, y: Any, deg: int, rcond: float | None = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    """The polynomial of degree `deg` with the least squared error, for `y` or each of its columns.

    `full` adds the residuals, rank, singular values and `rcond`. Otherwise `cov` adds the covariance.
    """
    x, y, weights = promote_inexact("polyfit", x, y, 1 if w is None else w)
    if deg < 0:
        raise ValueError(f"[polyfit] The degree cannot be negative, but got {deg}.")
    if x.ndim != 1 or not x.size or y.ndim > 2 or y.shape[:1] != x.shape:
        raise TypeError(
            f"[polyfit] Expected points and a row of y for each, but got {x.shape} and {y.shape}."
        )
    if w is not None and weights.shape != x.shape:
        raise TypeError(f"[polyfit] Expected weights of shape {x.shape}, but got {weights.shape}.")
    rcond = len(x) * float(jnp.finfo(x.dtype).eps) if rcond is None else rcond
    powers = (jnp.vander(x, deg + 1).T * weights).T
    # Columns of equal length make the problem far better conditioned.
    lengths = jnp.linalg.norm(powers, axis=0)
    powers = powers / lengths
    scaled, residuals, rank, singular = jnp.linalg.lstsq(powers, (y.T * weights).T, rcond)
    coefficients = (scaled.T / lengths).T
    if full:
        return coefficients, residuals, rank, singular, jnp.asarray(rcond)
    if not cov:
        return coefficients
    covariance = jnp.linalg.inv(powers.T @ powers) / jnp.outer(lengths, lengths)
    if cov != "unscaled" and len(x) <= deg + 1:
        raise ValueError(f"[polyfit] Scaling the covariance needs more than {deg + 1} points.")
    noise = jnp.ones_like(residuals) if cov == "unscaled" else residuals / (len(x) - deg - 1)
    return coefficients, covariance * noise[0] if y.ndim == 1 else covariance[..., None] * noise
