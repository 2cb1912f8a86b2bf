"""Factorisations, and what follows from the singular values."""

from typing import Any, NamedTuple

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.lax import linalg
from zyxf.lax.linalg import matrices as mat
from zyxf.lax.linalg.householder import reflections
from zyxf.numpy.linalg.systems import inexact_matrices
from zyxf.numpy.promotion import promote_inexact
from zyxf.transforms.custom_jvp import custom_jvp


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


def _one_of(name: str, rtol: Any, other_name: str, other: Any) -> Any:
    if rtol is not None and other is not None:
        raise ValueError(f"[{name}] Give only one of rtol and {other_name}.")
    return other if rtol is None else rtol


def matrix_rank(M: Any, rtol: Any = None, *, hermitian: bool = False, tol: Any = None) -> Array:
    """The number of singular values above `rtol` times the largest, or above `tol`."""
    [a] = promote_inexact("matrix_rank", M)
    limit = _one_of("matrix_rank", rtol, "tol", tol)
    if a.ndim < 2:
        return jnp.any(a != 0).astype(jnp.int32)
    s = svd(a, compute_uv=False, hermitian=hermitian)
    limit = jnp.asarray(max(mat.sizes(a)) * jnp.finfo(s.dtype).eps if limit is None else limit)[..., None]
    return jnp.sum(s > (limit * s[..., :1] if tol is None else limit), -1)


def _pseudoinverse(hermitian: bool, a: Array, rtol: Array) -> Array:
    u, s, vh = svd(a, full_matrices=False, hermitian=hermitian)
    s = jnp.where(s <= rtol[..., None] * s[..., :1], jnp.inf, s)
    return jnp.matmul(mat.adjoint(vh), mat.adjoint(u) / s[..., None], precision="highest")


_pinv = custom_jvp(_pseudoinverse, nondiff_argnums=(0,))


@_pinv.defjvp
def _pinv_jvp(hermitian: bool, primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> Any:
    """Golub and Pereyra's formula. Unlike the derivative of the SVD, it allows equal singular values."""
    a, change, p = primals[0], tangents[0], _pinv(hermitian, *primals)
    if hermitian:
        a, change = mat.hermitian_part(a), mat.hermitian_part(change)
    a, change = (ops.broadcast_to(x, p.mT.shape) for x in (a, change))
    left = mat.times(mat.times(p, mat.adjoint(p)), mat.adjoint(change))
    right = mat.times(mat.times(mat.adjoint(change), mat.adjoint(p)), p)
    within = mat.times(p, change) + mat.times(left, a)
    return p, left + right - mat.times(within, p) - mat.times(mat.times(p, a), right)


def pinv(a: Any, rtol: Any = None, hermitian: bool = False, *, rcond: Any = None) -> Array:
    """The pseudoinverse. Singular values of at most `rtol` times the largest count as zero."""
    a, rtol = inexact_matrices("pinv", a), _one_of("pinv", rtol, "rcond", rcond)
    precision = jnp.finfo(a.dtype)
    rtol = 10 * max(mat.sizes(a)) * precision.eps if rtol is None else rtol
    return _pinv(hermitian, a, jnp.asarray(rtol, precision.dtype))


def lstsq(
    a: Any, b: Any, rcond: Any = None, *, numpy_resid: bool = False
) -> tuple[Array, Array, Array, Array]:
    """The shortest `x` that minimises `norm(a @ x - b)`, the squared residuals, rank and singular values.

    With `numpy_resid` the residuals are empty unless `a` is tall and of full rank, which jit cannot know.
    """
    a, b = promote_inexact("lstsq", a, b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise TypeError(
            f"[lstsq] Expected a matrix, and a vector or matrix, but got {a.shape} and {b.shape}."
        )
    if a.shape[0] != b.shape[0]:
        raise ValueError(f"[lstsq] Shapes {a.shape} and {b.shape} must have the same number of rows.")
    (m, n), eps, targets = mat.sizes(a), jnp.finfo(a.dtype).eps, b[:, None] if b.ndim == 1 else b
    u, s, vh = svd(a, full_matrices=False)
    rcond = eps * max(m, n) if rcond is None else jnp.where(rcond < 0, eps, rcond)
    kept = (s > 0) & (s >= jnp.asarray(rcond, s.dtype) * s[:1])
    inverse = jnp.where(kept, 1 / jnp.where(kept, s, 1), 0)
    x = mat.times(mat.adjoint(vh), inverse[:, None] * mat.times(mat.adjoint(u), targets))
    rank, residuals = jnp.sum(kept), jnp.sum(abs(targets - mat.times(a, x)) ** 2, 0)
    if numpy_resid and (m <= n or rank < n):
        residuals = residuals[:0]
    return x[:, 0] if b.ndim == 1 else x, residuals, rank, s
