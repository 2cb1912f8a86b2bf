"""Factorisations."""

from typing import Any, NamedTuple

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax import linalg
from zyxf.lax.linalg import matrices as mat
from zyxf.lax.linalg.householder import reflections
from zyxf.numpy.linalg.systems import inexact_matrices


class QRResult(NamedTuple):
    """The factors of `Q @ R`: `Q` has orthonormal columns, and `R` is upper triangular."""

    Q: Array
    R: Array


class SVDResult(NamedTuple):
    """The left singular vectors as columns, the singular values, and the conjugated right ones as rows."""

    U: Array
    S: Array
    Vh: Array


class EighResult(NamedTuple):
    """The real eigenvalues in rising order, and the eigenvectors as columns."""

    eigenvalues: Array
    eigenvectors: Array


class EigResult(NamedTuple):
    """The complex eigenvalues, and the right eigenvectors as columns."""

    eigenvalues: Array
    eigenvectors: Array


def cholesky(a: Any, *, upper: bool = False, symmetrize_input: bool = True) -> Array:
    """Factorise Hermitian positive definite matrices as `L @ L.conj().mT`, with `L` lower triangular.

    Args:
        a: Matrices of shape `(..., n, n)`.
        upper: Whether to return the conjugate transpose of `L` instead.
        symmetrize_input: Whether to average `a` with its conjugate transpose first. If false, only one
            triangle is read.

    Returns:
        The factor. For a matrix that is not positive definite it has NaN, where NumPy would raise.

    Example:
        >>> jnp.linalg.cholesky(jnp.array([[4.0, 2.0], [2.0, 10.0]])).round(3)
        Array([[2., 0.],
               [1., 3.]], dtype=float32)
    """
    a = inexact_matrices("cholesky", a, square=True)
    factor = linalg.cholesky(mat.adjoint(a) if upper else a, symmetrize_input=symmetrize_input)
    return mat.adjoint(factor) if upper else factor


def qr(a: Any, mode: str = "reduced") -> Any:
    """Factorise matrices as `Q @ R`, where `Q` has orthonormal columns and `R` is upper triangular.

    Args:
        a: Matrices of shape `(..., m, n)`.
        mode: "reduced" gives `Q` only `min(m, n)` columns, and "complete" all `m`. "r" gives the reduced `R`
            alone. "raw" gives LAPACK's packed reflectors, transposed, and their scales.

    Returns:
        The named pair `(Q, R)`, or in mode "r" only `R`.

    Example:
        >>> a = jnp.array([[3.0, 1.0], [4.0, 2.0], [0.0, 2.0]])
        >>> q, r = jnp.linalg.qr(a)
        >>> q.shape, r.shape, bool(jnp.allclose(q @ r, a, atol=1e-5))
        ((3, 2), (2, 2), True)
    """
    a = inexact_matrices("qr", a)
    if mode == "raw":
        packed, taus = reflections(a)
        return QRResult(packed.mT, taus)
    if mode not in ("reduced", "complete", "r", "full"):
        raise ValueError(f"[qr] The mode must be 'reduced', 'complete', 'r' or 'raw', but got {mode!r}.")
    q, r = linalg.qr(a, full_matrices=mode == "complete")
    return r if mode == "r" else QRResult(q, r)


def eigh(a: Any, UPLO: str | None = None, symmetrize_input: bool = True) -> EighResult:
    """The eigenvalues and eigenvectors of real symmetric or complex Hermitian matrices.

    Args:
        a: Matrices of shape `(..., n, n)`.
        UPLO: The triangle to read without `symmetrize_input`: "L", the default, or "U".
        symmetrize_input: Whether to average `a` with its conjugate transpose first. If false, only one
            triangle is read.

    Returns:
        The named pair `(eigenvalues, eigenvectors)`. The values are real and rising, and the vectors are
        orthonormal columns.

    Example:
        >>> values, vectors = jnp.linalg.eigh(jnp.array([[2.0, 1.0], [1.0, 2.0]]))
        >>> values.round(3)
        Array([1., 3.], dtype=float32)
    """
    if UPLO not in (None, "L", "U"):
        raise ValueError(f"[eigh] UPLO must be 'L' or 'U', but got {UPLO!r}.")
    v, w = linalg.eigh(inexact_matrices("eigh", a), lower=UPLO != "U", symmetrize_input=symmetrize_input)
    return EighResult(w, v)


def eigvalsh(a: Any, UPLO: str | None = "L", *, symmetrize_input: bool = True) -> Array:
    """The real eigenvalues, in rising order, of symmetric or Hermitian matrices. See `eigh`."""
    return eigh(a, UPLO, symmetrize_input).eigenvalues


def eig(a: Any) -> EigResult:
    """The eigenvalues of square matrices, and their right eigenvectors as columns, as a named pair.

    Unlike in NumPy, both are always complex. For symmetric or Hermitian matrices, use `eigh`.
    """
    return EigResult(*linalg.eig(inexact_matrices("eig", a), compute_left_eigenvectors=False))


def eigvals(a: Any) -> Array:
    """The eigenvalues of square matrices. Unlike in NumPy, they are always complex."""
    a = inexact_matrices("eigvals", a)
    return linalg.eig(a, compute_left_eigenvectors=False, compute_right_eigenvectors=False)[0]


def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> Any:
    """The singular value decomposition: `a` is `U @ diag(S) @ Vh`, with orthonormal `U` and `Vh`.

    Args:
        a: Matrices of shape `(..., m, n)`.
        full_matrices: Whether `U` and `Vh` are square. If false, they have only `min(m, n)` columns and rows,
            as the formula above needs, and as derivatives do if `a` is not square.
        compute_uv: If false, only `S` is returned.
        hermitian: A promise that `a` is symmetric or Hermitian, so that `eigh` can be used.
        subset_by_index: Not supported: leave it out.

    Returns:
        The named triple `(U, S, Vh)`, with `S` in falling order, or only `S`.

    Example:
        >>> u, s, vh = jnp.linalg.svd(jnp.array([[0.0, 2.0, 0.0], [3.0, 0.0, 0.0]]), full_matrices=False)
        >>> u.shape, s.round(3), vh.shape
        ((2, 2), Array([3., 2.], dtype=float32), (2, 3))
    """
    a = inexact_matrices("svd", a, square=hermitian)
    if not hermitian:
        found = linalg.svd(
            a, full_matrices=full_matrices, compute_uv=compute_uv, subset_by_index=subset_by_index
        )
        return SVDResult(*found) if compute_uv else found
    v, w = linalg.eigh(a, subset_by_index=subset_by_index)
    order = jnp.flip(jnp.argsort(abs(w), axis=-1), -1)
    w, u = jnp.take_along_axis(w, order, -1), jnp.take_along_axis(v, order[..., None, :], -1)
    return SVDResult(u, abs(w), mat.adjoint(jnp.where(w[..., None, :] < 0, -u, u))) if compute_uv else abs(w)


def svdvals(x: Any, /) -> Array:
    """The singular values of the matrices in the last two axes, in falling order."""
    return svd(x, compute_uv=False)
