"""Linear systems, inverses and determinants."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_ranks
from zyxf.lax.axes import normalize_axes
from zyxf.lax.linalg import elimination, lu
from zyxf.lax.linalg import matrices as mat
from zyxf.lax.linalg.householder import reflections
from zyxf.lax.linalg.triangular import solve_left
from zyxf.numpy.arguments import common_shape
from zyxf.numpy.promotion import as_array, promote_inexact
from zyxf.transforms.forward import Dual
from zyxf.transforms.routines import Routine


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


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


def solve(a: Any, b: Any) -> Array:
    """The `x` with `a @ x = b`. `b` is one vector, or matrices whose batch axes broadcast with `a`."""
    a, b = promote_inexact("solve", a, b)
    return solve_broadcast("solve", elimination.solve, mat.as_matrices("solve", a), b, b.ndim == 1)


def inv(a: Any) -> Array:
    """The inverse. That of a singular matrix has infinities or NaNs."""
    a = inexact_matrices("inv", a, square=True)
    return elimination.solve(a, mat.identity(a, *mat.sizes(a)))


def _swap_sign(pivots: Array, dtype: Any) -> Array:
    swaps = jnp.sum(pivots != ops.iota(pivots.shape, pivots.ndim - 1), -1)
    return (1 - 2 * (swaps % 2)).astype(dtype)


def _sign_and_log(sign: Array, diagonal: Array) -> list[Array]:
    singular = jnp.any(diagonal == 0, -1)
    logarithm = jnp.where(singular, -math.inf, jnp.sum(jnp.log(abs(diagonal)), -1))
    return [jnp.where(singular, 0, sign * jnp.prod(jnp.sign(diagonal), -1)), logarithm]


@dataclass(frozen=True)
class _LogDeterminant(Routine):
    by_qr: bool

    def compute(self, *operands: Array) -> list[Array]:
        if self.by_qr:
            packed, taus = reflections(*operands)
            turns = jnp.where(taus == 0, 1, -taus / ops.conjugate(taus))
            return _sign_and_log(jnp.prod(turns, -1), mat.diagonal(packed))
        packed, pivots, _ = lu(*operands)
        return _sign_and_log(_swap_sign(pivots, packed.dtype), mat.diagonal(packed))

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array]) -> list[Dual]:
        sign, logarithm = self(*primals)
        change = jnp.sum(inv(*primals).mT * tangents[0], (-2, -1))
        turn = sign * mat.imaginary_part(change) if mat.is_complex(sign) else None
        return [Dual(sign, turn), Dual(logarithm, mat.real(change))]


def slogdet(a: Any, *, method: str | None = None) -> SlogdetResult:
    """The determinant's sign and the logarithm of its size, which does not overflow."""
    if method not in (None, "lu", "qr"):
        raise ValueError(f"[slogdet] The method must be 'lu' or 'qr', but got {method!r}.")
    return SlogdetResult(*_LogDeterminant(method == "qr")(inexact_matrices("slogdet", a, square=True)))


@mixes_ranks
def _adjugate(a: Array) -> Array:
    """`det(a) * inv(a)`, which is finite for a singular matrix too."""
    packed, pivots, order = lu(a)
    diagonal, eye = mat.diagonal(packed), mat.identity(a, *mat.sizes(a))
    # Ones stand in for zero pivots, and the Sherman-Morrison formula takes the first out again.
    is_zero = diagonal == 0
    first = is_zero & (jnp.cumsum(is_zero, -1) == 1)
    inverse = solve_left(jnp.where(mat.on_diagonal(a) & is_zero[..., None], 1, packed), eye, lower=False)
    update = mat.times(mat.only(first[..., None, :], inverse), inverse)
    upper = jnp.where(jnp.any(is_zero, -1)[..., None, None], update, inverse)
    scale = _swap_sign(pivots, a.dtype) * jnp.prod(jnp.where(first, 1, diagonal), -1)
    lower = solve_left(packed, mat.take_rows(eye, order), lower=True, unit=True)
    return scale[..., None, None] * mat.times(upper, lower)


@dataclass(frozen=True)
class _Determinant(Routine):
    def compute(self, *operands: Array) -> list[Array]:
        packed, pivots, _ = lu(*operands)
        diagonal = mat.diagonal(packed)
        product = _swap_sign(pivots, packed.dtype) * jnp.prod(diagonal, -1)
        # A partial product may overflow or vanish though the whole does not.
        sign, logarithm = _sign_and_log(_swap_sign(pivots, packed.dtype), diagonal)
        in_range = jnp.isfinite(product) & (abs(product) >= jnp.finfo(product.dtype).tiny)
        return [jnp.where(in_range, product, sign * jnp.exp(logarithm))]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array]) -> list[Dual]:
        return [Dual(self(*primals)[0], jnp.sum(_adjugate(*primals).mT * tangents[0], (-2, -1)))]


def det(a: Any) -> Array:
    """The determinant."""
    [a] = promote_inexact("det", a)
    mat.require_matrices("det", a, square=True)

    def minor(row: int, i: int, j: int) -> Array:
        return a[..., row, i] * a[..., row + 1, j] - a[..., row, j] * a[..., row + 1, i]

    if a.shape[-1] == 2:
        return minor(0, 0, 1)
    if a.shape[-1] == 3:
        return a[..., 0, 0] * minor(1, 1, 2) - a[..., 0, 1] * minor(1, 0, 2) + a[..., 0, 2] * minor(1, 0, 1)
    return _Determinant()(mat.as_matrices("det", a))[0]


def matrix_power(a: Any, n: int) -> Array:
    """`a` times itself `n` times, by repeated squaring. A negative `n` inverts it first."""
    a = as_array("matrix_power", a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise TypeError(f"[matrix_power] Expected matrices of shape [..., n, n], but got shape {a.shape}.")
    if not hasattr(n, "__index__"):
        raise TypeError(f"[matrix_power] The exponent must be an integer, but got {n!r}.")
    n = operator.index(n)
    if n == 0:
        return mat.identity(a, *mat.sizes(a))
    result = base = inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        result = jnp.matmul(result, result, precision="highest")
        result = jnp.matmul(result, base, precision="highest") if bit == "1" else result
    return result


def tensorinv(a: Any, ind: int = 2) -> Array:
    """The inverse of `a` as a map from its axes after the first `ind` to those first ones."""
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
