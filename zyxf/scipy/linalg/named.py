"""Matrices that depend only on their size. The host computes them in float64 or exactly, and rounds once."""

import operator
from typing import Any

import numpy as np

from zyxf import numpy as jnp
from zyxf.core.array import Array


def _constant(name: str, n: int, dtype: Any = float, **options: Any) -> Array:
    import scipy.linalg  # Slow to import, and seldom needed.

    if operator.index(n) < 0:
        raise ValueError(f"[{name}] The size must not be negative, but got {n}.")
    try:
        matrix = getattr(scipy.linalg, name)(operator.index(n), **options)
    except ValueError as error:
        raise ValueError(f"[{name}] {error}") from None
    with np.errstate(over="ignore"):
        return jnp.asarray(matrix.astype(jnp.result_type(dtype)))


def hilbert(n: int) -> Array:
    """The Hilbert matrix, whose element `[i, j]` is `1 / (i + j + 1)`."""
    return _constant("hilbert", n)


def invhilbert(n: int) -> Array:
    """The inverse of `hilbert(n)`, from its closed form."""
    return _constant("invhilbert", n)


def pascal(n: int, kind: str | None = None) -> Array:
    """Pascal's triangle as a "lower" or an "upper" matrix, or their product, the default "symmetric" one."""
    return _constant("pascal", n, kind=kind or "symmetric", exact=False)


def invpascal(n: int, kind: str | None = None) -> Array:
    """The inverse of `pascal(n, kind)`, from its closed form."""
    return _constant("invpascal", n, kind=kind or "symmetric", exact=False)


def helmert(n: int, full: bool = False) -> Array:
    """`n - 1` orthonormal rows that each sum to 0. With `full`, a constant row comes first."""
    return _constant("helmert", n, full=full)


def hadamard(n: int, dtype: Any = int) -> Array:
    """Sylvester's matrix of 1 and -1, whose rows are orthogonal. `n` must be a power of 2."""
    return _constant("hadamard", n, dtype)


def dft(n: int, scale: str | None = None, *, dtype: Any = None) -> Array:
    """The matrix of the discrete Fourier transform. A `scale` of "sqrtn" or "n" divides it by that."""
    if dtype is not None and not jnp.issubdtype(dtype, jnp.complexfloating):
        raise ValueError(f"[dft] dtype must be complex, but got {dtype}.")
    return _constant("dft", n, complex if dtype is None else dtype, scale=scale)
