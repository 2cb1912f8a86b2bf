"""Matrices that are built from a pattern."""

import operator
from typing import Any

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_ranks
from zyxf.numpy.arguments import common_shape
from zyxf.numpy.promotion import promote, promote_inexact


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
    last = len(batch)
    return ops.windows(jnp.concatenate(parts, -1), (*batch, m, n), [last], [1] * (last + 1), [1])[
        ..., ::-1, :
    ]


def hankel(c: Any, r: Any = None) -> Array:
    """Matrices with constant antidiagonals, first column `c` and last row `r`, by default zeros.

    `r[..., 0]` is not used.
    """
    c, r = map(jnp.atleast_1d, promote("hankel", c, jnp.zeros_like(c) if r is None else r))
    return toeplitz(c[..., ::-1], r)[..., ::-1, :]


def circulant(c: Any) -> Array:
    """Square matrices whose first column is `c`, and each later one the last rolled down by one."""
    c = jnp.atleast_1d(*promote("circulant", c))
    return toeplitz(c, jnp.roll(c[..., ::-1], 1, -1))


def fiedler(a: Any) -> Array:
    """The matrices of distances `abs(a[i] - a[j])`."""
    a = jnp.atleast_1d(*promote("fiedler", a))
    down, across = a[..., :, None], a[..., None, :]
    if jnp.issubdtype(a.dtype, jnp.unsignedinteger):
        return jnp.maximum(down, across) - jnp.minimum(down, across)
    return abs(down - across)


def _coefficients(name: str, a: Any, least: int) -> Array:
    """Those of a monic polynomial after the first, negated."""
    a = jnp.atleast_1d(*promote_inexact(name, a))
    if a.shape[-1] < least:
        raise ValueError(
            f"[{name}] The polynomial needs {least} or more coefficients, but has shape {a.shape}."
        )
    return -a[..., 1:] / a[..., :1]


@mixes_ranks
def companion(a: Any) -> Array:
    """Matrices whose eigenvalues are the roots of the polynomials `a`, which have the highest power first."""
    top = _coefficients("companion", a, 2)
    return leslie(top, jnp.ones_like(top[..., 1:]))


@mixes_ranks
def fiedler_companion(a: Any) -> Array:
    """Like `companion`, but with five diagonals."""
    c = _coefficients("fiedler_companion", a, 1)
    i, j = jnp.indices((c.shape[-1],) * 2, sparse=True)
    is_even = i % 2 == 0
    ones = jnp.where(is_even, j == i + 2, j == jnp.maximum(i - 2, 0)).astype(c.dtype)
    before, after = is_even & (j == jnp.maximum(i - 1, 0)), is_even & (j == i + 1)
    return jnp.where(before, c[..., :, None], jnp.where(after, c[..., None, :], ones))


@mixes_ranks
def leslie(f: Any, s: Any) -> Array:
    """Leslie's matrices of population growth: fecundities `f` in the first row, survivals `s` below it.

    `s` lies along the first subdiagonal, and so has one element fewer than `f`.
    """
    f, s = map(jnp.atleast_1d, promote("leslie", f, s))
    if f.shape[-1] != s.shape[-1] + 1:
        raise ValueError(
            f"[leslie] s needs one element fewer than f, but they have shapes {s.shape}, {f.shape}."
        )
    batch, n = common_shape("leslie", f.shape[:-1], s.shape[:-1]), f.shape[-1]
    i, j = jnp.indices((n - 1, n), sparse=True)
    below = jnp.where(i == j, s[..., None], jnp.zeros_like(s[..., None]))
    return jnp.concatenate(
        [jnp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (f[..., None, :], below)], -2
    )


def convolution_matrix(a: Any, n: int, mode: str = "full") -> Array:
    """The matrices whose product with a vector `v` of `n` elements is `convolve(a, v, mode)`."""
    [a] = promote("convolution_matrix", a)
    if operator.index(n) < 1 or not a.ndim or not a.shape[-1] or mode not in ("full", "same", "valid"):
        raise ValueError(
            "[convolution_matrix] It needs a vector with elements, a positive n, and the mode 'full', 'same' "
            f"or 'valid', but got shape {a.shape}, {n} and {mode!r}."
        )
    zeros, (short, long) = jnp.zeros((*a.shape[:-1], n), a.dtype), sorted((a.shape[-1], n))
    full = toeplitz(jnp.concatenate([a, zeros[..., 1:]], -1), zeros)
    if mode == "same":
        return full[..., (short - 1) // 2 : (short - 1) // 2 + long, :]
    return full if mode == "full" else full[..., short - 1 : long, :]
