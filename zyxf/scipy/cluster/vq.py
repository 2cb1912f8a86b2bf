"""Vector quantisation."""

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.numpy.promotion import promote_inexact
from zyxf.typing import ArrayLike

__all__ = ["vq"]


def vq(obs: ArrayLike, code_book: ArrayLike, check_finite: bool = True) -> tuple[Array, Array]:
    """For each row of `obs`, the index of the nearest row of `code_book`, and the distance to it.

    Two vectors count as columns. `check_finite` has no effect.
    """
    points, codes = promote_inexact("vq", obs, code_book)
    if points.ndim not in (1, 2) or points.shape[1:] != codes.shape[1:] or not codes.ndim:
        raise ValueError(
            f"[vq] Expected two vectors, or matrices of one width, but got {points.shape} and {codes.shape}."
        )
    if points.ndim == 1:
        points, codes = points[:, None], codes[:, None]
    nearest = jnp.argmin(jnp.linalg.norm(points[:, None] - codes[None], axis=-1), -1)
    return nearest, jnp.linalg.norm(points - codes[nearest], axis=-1)
