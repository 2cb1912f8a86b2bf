"""Linear systems and inverses."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.lax.axes import normalize_axes
from zyxf.lax.linalg import elimination
from zyxf.lax.linalg import matrices as mat
from zyxf.numpy.arguments import common_shape
from zyxf.numpy.linalg.scaling import nudged, row_shifts
from zyxf.numpy.promotion import as_array, promote_inexact


def inexact_matrices(name: str, a: Any, square: bool = False) -> Array:
    return mat.as_matrices(name, promote_inexact(name, a)[0], square)


def solve_broadcast(
    name: str, solver: Callable[[Array, Array], Array], a: Array, b: Array, vector: bool
) -> Array:
    """`solver(a, b)`, which needs matrices with equal batch axes, where the batch axes only broadcast."""
    mat.require_matrices(name, a, square=True)
    if b.ndim < 2 - vector or b.shape[-1 if vector else -2] != a.shape[-1]:
        raise ValueError(
            f"[{name}] For shape {a.shape}, the right-hand side needs shape ({a.shape[-1]},) or "
            f"[..., {a.shape[-1]}, k], but has {b.shape}. Give a stack of vectors as b[..., None]."
        )
    b = b[..., None] if vector else b
    batch = common_shape(name, a.shape[:-2], b.shape[:-2])
    if a.ndim == 2 and batch:
        # One matrix is factorised once.
        tall = jnp.moveaxis(b, -2, 0)
        x = solver(a, tall.reshape(tall.shape[0], math.prod(tall.shape[1:])))
        x = jnp.moveaxis(x.reshape(tall.shape), 0, -2)
    else:
        x = solver(*(ops.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b)))
    return x[..., 0] if vector else x


def _equilibrated_solve(a: Array, b: Array) -> Array:
    shifts = row_shifts(a)
    return elimination.solve(nudged(a, shifts), nudged(b, shifts))


def solve(a: Any, b: Any) -> Array:
    """Solve the linear system `a @ x = b`, by LU factorisation with pivoting.

    Args:
        a: Matrices of shape `(..., n, n)`.
        b: One vector of size `n`, or matrices of shape `(..., n, k)` whose leading axes broadcast with those
            of `a`. Give a stack of vectors as `b[..., None]`.

    Returns:
        `x`. For a singular matrix it has infinities or NaN, where NumPy would raise.

    Example:
        >>> jnp.linalg.solve(jnp.array([[2.0, 1.0], [1.0, 3.0]]), jnp.array([4.0, 7.0])).round(3)
        Array([1., 2.], dtype=float32)
    """
    a, b = promote_inexact("solve", a, b)
    return solve_broadcast("solve", _equilibrated_solve, mat.as_matrices("solve", a), b, b.ndim == 1)


def inv(a: Any) -> Array:
    """The inverse of square matrices. To multiply by it, `solve` is faster and more accurate.

    Args:
        a: Matrices of shape `(..., n, n)`.

    Returns:
        Matrices of the same shape. For a singular one they have infinities or NaN, where NumPy would raise.

    Example:
        >>> jnp.linalg.inv(jnp.array([[2.0, 1.0], [1.0, 1.0]])).round(3)
        Array([[ 1., -1.],
               [-1.,  2.]], dtype=float32)
    """
    a = inexact_matrices("inv", a, square=True)
    return _equilibrated_solve(a, mat.identity(a, *a.shape[-2:]))


def matrix_power(a: Any, n: int) -> Array:
    """Square matrices to the integer power `n`, which cannot be traced. A negative `n` inverts them first."""
    a = as_array("matrix_power", a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise TypeError(f"[matrix_power] Expected matrices of shape [..., n, n], but got shape {a.shape}.")
    if not hasattr(n, "__index__"):
        raise TypeError(f"[matrix_power] The exponent must be an integer, but got {n!r}.")
    n = operator.index(n)
    if n == 0:
        return mat.identity(a, *a.shape[-2:])
    result = base = inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        result = jnp.matmul(result, result)
        result = jnp.matmul(result, base) if bit == "1" else result
    return result


def tensorinv(a: Any, ind: int = 2) -> Array:
    """The inverse of `a` for `tensordot(inverse, a, ind)`.

    `a` is read as a square matrix whose rows are its first `ind` axes. In the result those axes come last.
    """
    a = as_array("tensorinv", a)
    outer, inner = a.shape[:ind], a.shape[ind:]
    if ind <= 0 or math.prod(outer) != math.prod(inner):
        raise ValueError(f"[tensorinv] ind={ind} must split shape {a.shape} into two parts of equal size.")
    return inv(a.reshape(math.prod(outer), math.prod(inner))).reshape(*inner, *outer)


def tensorsolve(a: Any, b: Any, axes: Sequence[int] | None = None) -> Array:
    """The `x` with `tensordot(a, x, x.ndim) = b`, after `axes` of `a` are moved to its end."""
    a, b = promote_inexact("tensorsolve", a, b)
    if axes is not None:
        moved = normalize_axes(axes, a, "tensorsolve")
        a = jnp.moveaxis(a, moved, tuple(range(-len(moved), 0)))
    shape = a.shape[b.ndim :]
    if a.shape[: b.ndim] != b.shape or math.prod(shape) != b.size:
        raise ValueError(
            f"[tensorsolve] Shape {a.shape} must be {b.shape} followed by axes of the same total size."
        )
    return solve(a.reshape(b.size, b.size), b.ravel()).reshape(shape)
