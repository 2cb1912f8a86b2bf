"""Factorisations, with SciPy's defaults and forms."""

from typing import Any

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.lax import linalg
from zyxf.lax.linalg import matrices as mat
from zyxf.lax.operands import require_unset
from zyxf.numpy.linalg.systems import inexact_matrices


def cholesky(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The upper Cholesky factor, or the `lower`. Only that triangle of `a` is read."""
    return jnp.linalg.cholesky(a, upper=not lower, symmetrize_input=False)


def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """The first argument of `cho_solve`."""
    return cholesky(a, lower), lower


def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Array, Array]:
    """The packed factors and the pivots, which are the first argument of `lu_solve`."""
    packed, pivots, _ = linalg.lu(inexact_matrices("lu_factor", a))
    return packed, pivots


def lu(
    a: Any, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, ...]:
    """`(p, l, u)` with `p @ l @ u = a`, or `(p @ l, u)` with `permute_l`."""
    packed, _, order = linalg.lu(inexact_matrices("lu", a))
    m, n = mat.sizes(packed)
    k = min(m, n)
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
    """`(q, r)` in the modes "full" and "economic", and `(r,)` in the mode "r"."""
    if mode not in ("full", "economic", "r"):
        raise ValueError(f"[qr] The mode must be 'full', 'economic' or 'r', but got {mode!r}.")
    q, r = linalg.qr(inexact_matrices("qr", a), pivoting=pivoting, full_matrices=mode != "economic")
    return (r,) if mode == "r" else (q, r)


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
    """The ascending eigenvalues of Hermitian matrices, and the eigenvectors as columns."""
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
    """`(u, s, vh)` with `(u * s) @ vh = a`, or only `s` without `compute_uv`."""
    require_unset("svd", lapack_driver=None if lapack_driver == "gesdd" else lapack_driver)
    return linalg.svd(inexact_matrices("svd", a), full_matrices=full_matrices, compute_uv=compute_uv)
