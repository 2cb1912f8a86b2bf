"""Factorisations, with SciPy's defaults and forms."""

from typing import Any

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.lax import linalg
from zyxf.lax.linalg import matrices as mat
from zyxf.lax.operands import require_unset
from zyxf.numpy.linalg.systems import inexact_matrices
from zyxf.numpy.promotion import promote_inexact


def cholesky(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The upper triangular `u` with `u.conj().mT @ u = a`, or with `lower` its conjugate transpose.

    Only that triangle of `a` is read. If `a` is not positive definite the result has NaN, where SciPy would
    raise.
    """
    return jnp.linalg.cholesky(a, upper=not lower, symmetrize_input=False)


def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """The Cholesky factorisation of positive definite matrices, as `(factor, lower)` for `cho_solve`.

    Example:
        >>> from zyxf.scipy.linalg import cho_factor, cho_solve
        >>> factors = cho_factor(jnp.array([[2.0, 1.0], [1.0, 3.0]]))
        >>> cho_solve(factors, jnp.array([4.0, 7.0])).round(3)
        Array([1., 2.], dtype=float32)
    """
    return cholesky(a, lower), lower


def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Array, Array]:
    """The LU factorisation with row pivoting, as `(l and u in one matrix, pivots)` for `lu_solve`."""
    packed, pivots, _ = linalg.lu(inexact_matrices("lu_factor", a))
    return packed, pivots


def lu(
    a: Any, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, ...]:
    """Factorise matrices as `p @ l @ u`: a permutation, a unit lower triangle and an upper triangle.

    The result is `(p, l, u)`, or `(p @ l, u)` with `permute_l`.
    """
    packed, _, order = linalg.lu(inexact_matrices("lu", a))
    m, k = packed.shape[-2], mat.shorter(packed)
    p = ops.cast(mat.rows(packed) == order[..., None, :], packed.dtype)
    lower, upper = mat.tril(packed[..., :k], -1) + mat.identity(packed, m, k), mat.triu(packed[..., :k, :])
    return (mat.times(p, lower), upper) if permute_l else (mat.real(p), lower, upper)


def qr(
    a: Any,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Array, ...]:
    """Factorise matrices as `q @ r`, where `q` has orthonormal columns and `r` is upper triangular.

    The result is `(q, r)`, with a square `q` in mode "full", and with no more columns than `a` in mode
    "economic". In mode "r" it is `(r,)`. `pivoting` adds an order `p` of the columns, for which
    `q @ r = a[:, p]` and the diagonal of `r` falls in magnitude.
    """
    if mode not in ("full", "economic", "r"):
        raise ValueError(f"[qr] The mode must be 'full', 'economic' or 'r', but got {mode!r}.")
    parts = linalg.qr(inexact_matrices("qr", a), pivoting=pivoting, full_matrices=mode != "economic")
    return parts[1:] if mode == "r" else parts


def qr_multiply(
    a: Any,
    c: Any,
    mode: str = "right",
    pivoting: bool = False,
    conjugate: bool = False,
    overwrite_a: bool = False,
    overwrite_c: bool = False,
) -> tuple[Array, ...]:
    """The economic `qr` of `a`, with `c @ q` in place of `q`, or `q @ c` in mode "left".

    `conjugate` conjugates `q` first.
    """
    if mode not in ("left", "right"):
        raise ValueError(f"[qr_multiply] The mode must be 'left' or 'right', but got {mode!r}.")
    a, c = promote_inexact("qr_multiply", a, c)
    q, *others = qr(a, mode="economic", pivoting=pivoting)
    q = q.conj() if conjugate else q
    return (jnp.matmul(*((q, c) if mode == "left" else (c, q)), precision="highest"), *others)


def polar(
    a: Any, side: str = "right", *, method: str = "qdwh", eps: None = None, max_iterations: None = None
) -> tuple[Array, Array]:
    """The polar decomposition `(u, p)`: `u @ p = a`, or `p @ u = a` if `side` is "left".

    `u` has orthonormal columns or rows, and `p` is positive semidefinite. Either `method`, "qdwh" or "svd",
    uses the SVD, so `eps` and `max_iterations` are not supported.
    """
    if side not in ("left", "right") or method not in ("qdwh", "svd"):
        raise ValueError(
            f"[polar] side must be 'left' or 'right', and method 'qdwh' or 'svd', but got "
            f"{side!r} and {method!r}."
        )
    require_unset("polar", eps=eps, max_iterations=max_iterations)
    x = inexact_matrices("polar", a)
    left, _, right = linalg.svd(x, full_matrices=False)
    u = mat.times(left, right)
    return u, mat.hermitian_part(
        mat.times(x, mat.adjoint(u)) if side == "left" else mat.times(mat.adjoint(u), x)
    )


def eigh(
    a: Any,
    b: Any = None,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    turbo: bool = True,
    eigvals: None = None,
    type: int = 1,
    check_finite: bool = True,
) -> Any:
    """The rising eigenvalues of symmetric or Hermitian matrices, and the eigenvectors as columns.

    `eigvals_only` leaves out the vectors. The generalised problem (`b` and `type`) and a subset (`eigvals`)
    are not supported.
    """
    require_unset("eigh", b=b, eigvals=eigvals, type=None if type == 1 else type)
    v, w = linalg.eigh(inexact_matrices("eigh", a), lower=lower)
    return w if eigvals_only else (w, v)


def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    """The singular value decomposition `(u, s, vh)`, or only `s` without `compute_uv`.

    `s` is in falling order. Without `full_matrices`, `u @ diag(s) @ vh` is `a`; with it, `u` and `vh` are
    square.
    """
    require_unset("svd", lapack_driver=None if lapack_driver == "gesdd" else lapack_driver)
    return linalg.svd(inexact_matrices("svd", a), full_matrices=full_matrices, compute_uv=compute_uv)
