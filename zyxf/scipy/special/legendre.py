"""Associated Legendre functions, with Condon and Shortley's phase, and spherical harmonics."""

import math
import operator
from typing import Any

import numpy as np

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_dtypes, mixes_ranks
from zyxf.numpy.promotion import promote_inexact
from zyxf.typing import ArrayLike


def _coefficients(top: int, is_normalized: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each diagonal value's ratio to the last, and by degree and order, the weights of two lower degrees."""
    degree, order = np.indices((top + 1, top + 1), float)
    with np.errstate(all="ignore"):
        if is_normalized:
            ratios = np.r_[1 / math.sqrt(4 * math.pi), -np.sqrt(1 + 0.5 / order[0, 1:])]
            near = np.sqrt((4 * degree**2 - 1) / (degree**2 - order**2))
            far = near * np.sqrt(((degree - 1) ** 2 - order**2) / (4 * (degree - 1) ** 2 - 1))
        else:
            ratios = np.r_[1, 1 - 2 * order[0, 1:]]
            near, far = (2 * degree - 1) / (degree - order), (degree + order - 1) / (degree - order)
    return ratios, np.where(order < degree, near, 0), np.where(order < degree - 1, far, 0)


def _table(top: int, cosine: Array, sine: Array, is_normalized: bool) -> Array:
    """By degree, then point, then order."""
    ratios, near, far = (jnp.asarray(x, cosine.dtype) for x in _coefficients(top, is_normalized))
    orders = jnp.arange(top + 1)
    diagonal = jnp.cumprod(ratios * jnp.where(orders == 0, 1, sine[..., None]), -1)

    def step(lower: tuple[Array, Array], inputs: tuple[Array, ...]) -> tuple[tuple[Array, Array], Array]:
        degree, near, far = inputs
        row = jnp.where(orders == degree, diagonal, near * cosine[..., None] * lower[0] - far * lower[1])
        return (row, lower[0]), row

    return lax.scan(step, (jnp.zeros_like(diagonal), jnp.zeros_like(diagonal)), (orders, near, far))[1]


@mixes_ranks
def lpmn_values(m: int, n: int, z: ArrayLike, is_normalized: bool) -> Array:
    """The Legendre functions of each order up to `m` and degree up to `n`, at a vector of points in [-1, 1].

    The result's axes are the order, the degree and the point. `is_normalized` scales them as in `sph_harm_y`.
    """
    [x] = promote_inexact("lpmn_values", z)
    if x.ndim != 1 or not 0 <= operator.index(m) <= operator.index(n) or jnp.iscomplexobj(x):
        raise ValueError(
            f"[lpmn_values] It needs 0 <= m <= n and a real vector, but got {m}, {n}, {x._type}."
        )
    return _table(n, x, jnp.sqrt((1 - x) * (1 + x)), is_normalized).transpose(2, 0, 1)[: m + 1]


@mixes_ranks
@mixes_dtypes
def sph_harm_y(
    n: ArrayLike, m: ArrayLike, theta: ArrayLike, phi: ArrayLike, diff_n: Any = None, n_max: int | None = None
) -> Array:
    """The spherical harmonic of degree `n` and order `m`, at the polar angle `theta` and the azimuth `phi`.

    If `n` is traced, give its greatest value as `n_max`. A degree above that gives NaN.
    """
    if diff_n is not None:
        raise NotImplementedError("[sph_harm_y] diff_n is not supported. Use jacfwd.")
    top = int(np.max(np.asarray(n), initial=0)) if n_max is None else operator.index(n_max)
    degree, order, polar, azimuth = jnp.broadcast_arrays(n, m, *promote_inexact("sph_harm_y", theta, phi))
    if not jnp.issubdtype(jnp.result_type(degree, order), jnp.integer):
        raise TypeError(f"[sph_harm_y] n and m must be integers, but are {degree.dtype} and {order.dtype}.")
    table = _table(top, jnp.cos(polar).ravel(), abs(jnp.sin(polar)).ravel(), True)
    size = table[degree.ravel(), jnp.arange(polar.size), abs(order).ravel()].reshape(polar.shape)
    size = jnp.where(abs(order) > degree, 0, jnp.where((order < 0) & (order % 2 == 1), -size, size))
    return jnp.where(degree > top, math.nan, size) * jnp.exp(1j * (order * azimuth))
