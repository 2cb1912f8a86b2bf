"""Matrices that are built from a pattern."""

from typing import Any

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_ranks
from zyxf.numpy.arguments import common_shape
from zyxf.numpy.promotion import promote


def block_diag(*arrs: Any) -> Array:
    """A matrix with the given matrices along its diagonal, and zeros elsewhere. A vector counts as a row."""
    blocks = [jnp.atleast_2d(x) for x in promote("block_diag", *arrs)] if arrs else [jnp.zeros((1, 0))]
    if any(block.ndim > 2 for block in blocks):
        raise ValueError(
            f"[block_diag] Blocks have at most 2 axes, but got shapes {[x.shape for x in blocks]}."
        )
    width, start, bands = sum(block.shape[1] for block in blocks), 0, []
    for block in blocks:
        bands.append(jnp.pad(block, ((0, 0), (start, width - start - block.shape[1]))))
        start += block.shape[1]
    return jnp.concatenate(bands)


@mixes_ranks
def toeplitz(c: Any, r: Any = None) -> Array:
    """Matrices with constant diagonals, first column `c` and first row `r`, by default `conj(c)`.

    `r[..., 0]` is not used.
    """
    c, r = map(jnp.atleast_1d, promote("toeplitz", c, jnp.conj(c) if r is None else r))
    batch, m, n = common_shape("toeplitz", c.shape[:-1], r.shape[:-1]), c.shape[-1], r.shape[-1]
    if m == 0 or n == 0:
        return jnp.zeros((*batch, m, n), c.dtype)
    parts = [jnp.broadcast_to(x, (*batch, x.shape[-1])) for x in (c[..., ::-1], r[..., 1:])]
    return jnp.concatenate(parts, -1)[..., m - 1 - jnp.arange(m)[:, None] + jnp.arange(n)]
