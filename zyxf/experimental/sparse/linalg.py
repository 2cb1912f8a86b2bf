"""A direct solver and an eigensolver for sparse matrices."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import zyxf.numpy as jnp
from zyxf import Array, ShapeDtypeStruct, lax, pure_callback
from zyxf.experimental.sparse.bcsr import BCSR

__all__ = ["lobpcg_standard", "spsolve"]


def _by_superlu(is_transposed: bool, *arrays: Any) -> np.ndarray:
    import scipy.sparse.linalg

    data, indices, indptr, b = map(np.array, arrays)
    # By columns, these arrays are the transpose.
    turned = scipy.sparse.csc_array((data, indices, indptr), (len(b), len(b)))
    try:
        return scipy.sparse.linalg.splu(turned).solve(b, "N" if is_transposed else "T")
    except RuntimeError:
        return np.full_like(b, np.nan)


def spsolve(data: Any, indices: Any, indptr: Any, b: Any, tol: float = 1e-6, reorder: int = 1) -> Array:
    """The solution of `a @ x = b` for a vector `b`. The first three are the arrays of a square CSR matrix.

    SciPy's SuperLU solves it on the host, and a singular matrix gives NaN. It has derivatives in `data` and
    `b`. `tol` and `reorder` are for cuSOLVER's method, and change nothing, as on JAX's CPU.
    """
    data, b = jnp.asarray(data), jnp.asarray(b)
    if b.ndim != 1 or data.dtype != b.dtype or not jnp.issubdtype(b.dtype, jnp.inexact) or b.itemsize < 4:
        raise ValueError(
            f"[spsolve] data and b must be vectors of one float dtype, but got {data.aval} and {b.aval}."
        )
    matrix = BCSR((data, indices, indptr), shape=b.shape * 2)

    def solve(is_transposed: bool, _: Any, b: Array) -> Array:
        arrays = lax.stop_gradient(data), matrix.indices, matrix.indptr, b
        result = ShapeDtypeStruct(b.shape, b.dtype)
        return pure_callback(partial(_by_superlu, is_transposed), result, *arrays, vmap_method="sequential")

    return lax.custom_linear_solve(lambda x: matrix @ x, b, partial(solve, False), partial(solve, True))


def lobpcg_standard(
    A: Array | Callable[[Array], Array], X: Any, m: int = 100, tol: Any = None
) -> tuple[Array, Array, Array]:
    """The largest eigenvalues of a Hermitian matrix, by Knyazev's locally optimal block conjugate gradients.

    Args:
        A: An `(n, n)` matrix, dense or sparse, or a function that multiplies a block of columns by it.
        X: `k` independent columns to start from, where `0 < 5 * k < n`.
        m: The most steps to take.
        tol: It stops once each residual is under `10 * n * tol` times the sizes of its two terms. By default
            that is the dtype's epsilon.

    Returns:
        The `k` values in descending order, their vectors as columns, and the number of steps.
    """
    X, times = jnp.asarray(X), partial(jnp.matmul, precision="highest")
    if X.ndim != 2 or not 0 < 5 * X.shape[1] < X.shape[0]:
        raise ValueError(f"[lobpcg_standard] X needs a shape (n, k) with 0 < 5 * k < n, but has {X.shape}.")
    apply = A if callable(A) else partial(times, A) if isinstance(A, Array | np.ndarray) else A.__matmul__
    (n, k), tol = X.shape, jnp.finfo(X.dtype).eps if tol is None else tol

    def best_among(columns: Array) -> tuple[Array, ...]:
        """Rayleigh and Ritz's values and vectors, their images, and what is new in the vectors."""
        # Householder's basis is orthonormal even once the columns depend on each other.
        images = apply(basis := jnp.linalg.qr(columns)[0])
        values, weights = jnp.linalg.eigh(times(basis.conj().T, images))
        values, weights = values[::-1][:k], weights[:, ::-1][:, :k]
        return values, times(basis, weights), times(images, weights), times(basis[:, k:], weights[k:])

    def is_open(state: tuple[Array, ...]) -> Array:
        count, values, vectors, images, _ = state
        allowed = 10 * n * tol * (abs(values) + jnp.linalg.norm(images, axis=0))
        return (count < m) & ~(jnp.linalg.norm(images - vectors * values[None], axis=0) < allowed).all()

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, values, vectors, images, directions = state
        return count + 1, *best_among(jnp.hstack([vectors, images - vectors * values[None], directions]))

    count, values, vectors, *_ = lax.while_loop(is_open, step, (jnp.int32(0), *best_among(X)))
    return values, vectors, count
