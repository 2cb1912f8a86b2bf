"""Sylvester's equation, by the method of Bartels and Stewart."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.linalg import matrices as mat
from zyxf.lax.linalg.lapack import lapack
from zyxf.numpy.arguments import common_shape
from zyxf.numpy.promotion import promote_inexact
from zyxf.transforms.interpreters.jvp import Dual, Tangent, add_tangents
from zyxf.transforms.rules.routines import Routine


def _eigenvalues(t: Array) -> Array:
    """Those of a Schur form. LAPACK gives each 2 by 2 block an even diagonal."""
    pairs = jnp.sqrt(abs(jnp.diagonal(t, 1, -2, -1))) * jnp.sqrt(abs(jnp.diagonal(t, -1, -2, -1)))
    zero = jnp.zeros((*t.shape[:-2], 1), pairs.dtype)
    return mat.diagonal(t) + 1j * (jnp.concatenate([pairs, zero], -1) - jnp.concatenate([zero, pairs], -1))


@dataclass(frozen=True)
class Sylvester(Routine):
    """Solves `a @ x + x @ b = c`. It gives NaN if an eigenvalue of `a` is within `tol` of one of `-b`."""

    tol: float = 0.0
    runs_whole = True

    def compute(self, *operands: Array) -> list[Array]:
        a, b, c = operands
        if 0 in c.shape:
            return [c]
        (r, u), (s, v) = lax.linalg.schur(a), lax.linalg.schur(b)
        [y] = lapack("trsyl", [r, s, mat.chain(mat.adjoint(u), c, v)], [(c.shape[-2:], c.dtype)])
        sums = abs(_eigenvalues(r)[..., :, None] + _eigenvalues(s)[..., None, :])
        is_regular = jnp.all(sums > self.tol, (-2, -1), keepdims=True)
        return [jnp.where(is_regular, mat.chain(u, y, mat.adjoint(v)), math.nan)]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Tangent]) -> list[Dual]:
        [x], (a_change, b_change, change) = self(*primals), tangents
        if a_change is not None:
            change = add_tangents(change, -mat.times(a_change, x))
        if b_change is not None:
            change = add_tangents(change, -mat.times(x, b_change))
        return [Dual(x, None if change is None else self(*primals[:2], change)[0])]

    def transpose(self, others: Sequence[Array], cotangent: Array) -> Array:
        return self(others[0].mT, others[1].mT, cotangent)[0]


def solve_sylvester(A: Any, B: Any, C: Any, *, method: str = "schur", tol: float = 1e-8) -> Array:
    """The `X` with `A @ X + X @ B = C`, for square `A` and `B`. Batch axes broadcast.

    The result is NaN if an eigenvalue of `A` is within `tol` of one of `-B`, where the equation is singular.
    Either `method`, "schur" or "eigen", uses Schur forms, which every matrix has.
    """
    name = "solve_sylvester"
    if method not in ("schur", "eigen"):
        raise ValueError(f"[{name}] method must be 'schur' or 'eigen', but got {method!r}.")
    a, b, c = promote_inexact(name, A, B, C)
    a, b = (mat.as_matrices(name, x, square=True) for x in (a, b))
    if c.shape[-2:] != (a.shape[-1], b.shape[-1]):
        raise ValueError(
            f"[{name}] C needs A's rows and B's columns, but got {a.shape}, {b.shape}, {c.shape}."
        )
    batch = common_shape(name, *(x.shape[:-2] for x in (a, b, c)))
    return Sylvester(float(tol))(*(jnp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b, c)))[0]
