"""Linear systems, with SciPy's defaults and forms."""

from collections.abc import Callable
from typing import Any

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.lax import linalg
from zyxf.lax.linalg import elimination, positive_definite
from zyxf.lax.linalg import matrices as mat
from zyxf.numpy.linalg.systems import solve_broadcast
from zyxf.numpy.promotion import as_array, promote_inexact


def _transposition(name: str, trans: int | str) -> tuple[bool, bool]:
    """Whether to transpose the matrix, and whether to conjugate it."""
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"[{name}] trans must be 0, 1 or 2, or 'N', 'T' or 'C', but got {trans!r}.")
    return trans not in (0, "N"), trans in (2, "C")


def _solve_with(name: str, solver: Callable[[Array, Array], Array], a: Any, b: Any) -> Array:
    """A `b` with one axis fewer than `a` is a stack of vectors, if its shape allows."""
    a, b = promote_inexact(name, a, b)
    vector = b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape[-1:] == a.shape[-1:])
    return solve_broadcast(name, solver, a, b, vector)


def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    debug: Any = None,
    check_finite: bool = True,
) -> Array:
    """Solve `a @ x = b` for triangular matrices, by substitution.

    Args:
        a: Matrices of shape `(..., n, n)`. Only one triangle is read.
        b: Vectors of shape `(..., n)`, or matrices of shape `(..., n, k)`.
        trans: 1 or "T" solves with the transpose of `a` instead, and 2 or "C" with its conjugate transpose.
        lower: Whether to read the lower triangle instead of the upper one.
        unit_diagonal: Whether to take the diagonal to be ones.
        overwrite_b: Changes nothing.
        debug: Changes nothing.
        check_finite: Changes nothing.

    Returns:
        `x`, with the last axes of `b`.

    Example:
        >>> from zyxf.scipy.linalg import solve_triangular
        >>> solve_triangular(jnp.array([[2.0, 0.0], [1.0, 1.0]]), jnp.array([2.0, 3.0]), lower=True).round(3)
        Array([1., 2.], dtype=float32)
    """
    transpose, conjugate = _transposition("solve_triangular", trans)

    def solver(a: Array, b: Array) -> Array:
        return linalg.triangular_solve(
            a,
            b,
            left_side=True,
            lower=lower,
            transpose_a=transpose,
            conjugate_a=conjugate,
            unit_diagonal=unit_diagonal,
        )

    return _solve_with("solve_triangular", solver, a, b)


def cho_solve(
    c_and_lower: tuple[Any, bool], b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    """Solve `a @ x = b` for a positive definite `a`, given the result of `cho_factor(a)`."""
    factor, lower = c_and_lower

    def solver(c: Array, b: Array) -> Array:
        return positive_definite.solve_factored(
            mat.as_matrices("cho_solve", c if lower else mat.adjoint(c)), b
        )

    return _solve_with("cho_solve", solver, factor, b)


def lu_solve(
    lu_and_piv: tuple[Any, Any], b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    """Solve `a @ x = b`, given the result of `lu_factor(a)`.

    With `trans` 1 the matrix is the transpose of `a`, and with 2 its conjugate transpose.
    """
    transpose, conjugate = _transposition("lu_solve", trans)
    packed, pivots = (as_array("lu_solve", x) for x in lu_and_piv)
    if pivots.shape != packed.shape[:-1]:
        raise ValueError(
            f"[lu_solve] Pivots of shape {pivots.shape} do not fit factors of shape {packed.shape}."
        )

    def solver(packed: Array, b: Array) -> Array:
        packed = mat.as_matrices("lu_solve", ops.conjugate(packed) if conjugate else packed)
        order = linalg.lu_pivots_to_permutation(pivots, packed.shape[-2])
        return elimination.solve_factored(packed, ops.broadcast_to(order, packed.shape[:-1]), b, transpose)

    return _solve_with("lu_solve", solver, packed, b)


def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    debug: bool = False,
    check_finite: bool = True,
    assume_a: str = "gen",
) -> Array:
    """Solve the linear system `a @ x = b`, with the shapes of `zyxf.numpy.linalg.solve`.

    `assume_a="pos"` promises a positive definite `a`, and uses the Cholesky factorisation of its upper
    triangle, or of the `lower` one. "gen", "sym" and "her" all use LU on the whole matrix.
    """
    if assume_a not in ("gen", "sym", "her", "pos"):
        raise ValueError(f"[solve] assume_a must be 'gen', 'sym', 'her' or 'pos', but got {assume_a!r}.")
    if assume_a != "pos":
        return jnp.linalg.solve(a, b)
    a, b = promote_inexact("solve", a, b)
    return solve_broadcast("solve", lambda a, b: positive_definite.solve(a, b, lower), a, b, b.ndim == 1)


def inv(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The inverse of square matrices. A singular one gives infinities or NaN, where SciPy would raise."""
    return jnp.linalg.inv(a)


def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The determinant of the square matrices in the last two axes."""
    return jnp.linalg.det(a)
