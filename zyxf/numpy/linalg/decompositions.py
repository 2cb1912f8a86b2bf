"""Factorisations."""

from typing import Any, NamedTuple

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax import linalg
from zyxf.lax.linalg import matrices as mat
from zyxf.lax.linalg.householder import reflections
from zyxf.numpy.linalg.systems import inexact_matrices


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


def cholesky(a: Any, *, upper: bool = False, symmetrize_input: bool = True) -> Array:
    """The lower `l` with `l @ l.conj().T = a`, or its adjoint. NaN unless `a` is positive definite."""
    a = inexact_matrices("cholesky", a, square=True)
    factor = linalg.cholesky(mat.adjoint(a) if upper else a, symmetrize_input=symmetrize_input)
    return mat.adjoint(factor) if upper else factor


def qr(a: Any, mode: str = "reduced") -> Any:
    """`(Q, R)` with `Q @ R = a`. The mode is "reduced", "complete", "r" for `R` alone, or LAPACK's "raw"."""
    a = inexact_matrices("qr", a)
    if mode == "raw":
        packed, taus = reflections(a)
        return QRResult(packed.mT, taus)
    if mode not in ("reduced", "complete", "r", "full"):
        raise ValueError(f"[qr] The mode must be 'reduced', 'complete', 'r' or 'raw', but got {mode!r}.")
    q, r = linalg.qr(a, full_matrices=mode == "complete")
    return r if mode == "r" else QRResult(q, r)


def eigh(a: Any, UPLO: str | None = None, symmetrize_input: bool = True) -> EighResult:
    """The ascending eigenvalues of Hermitian matrices, and the eigenvectors as columns."""
    if UPLO not in (None, "L", "U"):
        raise ValueError(f"[eigh] UPLO must be 'L' or 'U', but got {UPLO!r}.")
    v, w = linalg.eigh(inexact_matrices("eigh", a), lower=UPLO != "U", symmetrize_input=symmetrize_input)
    return EighResult(w, v)


def eigvalsh(a: Any, UPLO: str | None = "L", *, symmetrize_input: bool = True) -> Array:
    return eigh(a, UPLO, symmetrize_input).eigenvalues


def eig(a: Any) -> EigResult:
    """The complex eigenvalues, and the right eigenvectors as columns."""
    return EigResult(*linalg.eig(inexact_matrices("eig", a), compute_left_eigenvectors=False))


def eigvals(a: Any) -> Array:
    a = inexact_matrices("eigvals", a)
    return linalg.eig(a, compute_left_eigenvectors=False, compute_right_eigenvectors=False)[0]


def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> Any:
    """`(U, S, Vh)` with `(U * S) @ Vh = a` and `S` descending, or only `S` without `compute_uv`."""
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
    return svd(x, compute_uv=False)
