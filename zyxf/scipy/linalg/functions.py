"""Functions of a matrix, by recurrences on its Schur form (Higham, Functions of Matrices, 4.6 and 6.2)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_dtypes, mixes_ranks
from zyxf.lax.linalg import matrices as mat
from zyxf.numpy.linalg.systems import inexact_matrices
from zyxf.scipy.linalg.similarity import as_complex
from zyxf.scipy.linalg.sylvester import Sylvester
from zyxf.transforms.interpreters.jvp import Dual
from zyxf.transforms.rules.routines import Routine


def _ahead(column: Array, offset: Array) -> Array:
    return jnp.roll(column, -offset, -2)


def _product_diagonal(a: Array, b_t: Array, offset: Array) -> Array:
    """Element `[i, i + offset]` of `a @ b_t.mT`, in row `i` of a column."""
    return jnp.sum(a * _ahead(b_t, offset), -1, keepdims=True)


def _by_diagonals(values: Array, following: Callable[[Array, Array, Array], Array]) -> Array:
    """The upper triangle whose diagonal is the column `values`, and then each that is `following`.

    That takes the triangle so far, its transpose, and an offset. With both, every sum runs along rows.
    """
    rows = jnp.arange(n := values.shape[-2])

    # The real and imaginary parts are carried apart, so that each is updated in place.
    def step(offset: Array, both: list[list[Array]]) -> list[list[Array]]:
        known, known_t = (lax.complex(*parts) for parts in both)
        new, columns = following(known, known_t, offset)[..., 0], rows + offset
        return [
            [
                x.at[..., i, j].set(y, mode="drop", unique_indices=True)
                for x, y in zip(parts, (new.real, new.imag))
            ]
            for parts, (i, j) in zip(both, [(rows, columns), (columns, rows)])
        ]

    first = jnp.where(rows == rows[:, None], values, 0)
    if 0 in first.shape:
        return first
    return lax.complex(*lax.fori_loop(1, n, step, [[first.real, first.imag]] * 2)[0])


@dataclass(frozen=True)
class _SquareRoot(Routine):
    runs_whole = True

    def compute(self, *operands: Array) -> list[Array]:
        t, z = lax.linalg.schur(operands[0])
        roots, rows = jnp.sqrt(mat.diagonal(t))[..., None], jnp.arange(t.shape[-1])

        def following(u: Array, u_t: Array, offset: Array) -> Array:
            rest = t.at[..., rows, rows + offset].get(mode="clip")[..., None] - _product_diagonal(
                u, u_t, offset
            )
            return jnp.where(rest == 0, 0, rest / (roots + _ahead(roots, offset)))

        return [mat.chain(z, _by_diagonals(roots, following), mat.adjoint(z))]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array]) -> list[Dual]:
        [root] = self(*primals)
        return [Dual(root, *Sylvester()(root, root, tangents[0]))]


def sqrtm(A: Any, blocksize: int = 1) -> Array:
    """The principal square root of square matrices, which is complex. It is not finite if there is none.

    Only a `blocksize` of 1 is supported.
    """
    if blocksize != 1:
        raise NotImplementedError(f"[sqrtm] blocksize={blocksize} is not supported. Leave it out.")
    return _SquareRoot()(as_complex(inexact_matrices("sqrtm", A, square=True)))[0]


@mixes_ranks
@mixes_dtypes
def funm(A: Any, func: Callable[[Array], Array], disp: bool = True) -> Any:
    """The complex matrix that has the eigenvectors of `A`, and `func` of its eigenvalues.

    Close eigenvalues lose digits unless `A` is normal, and equal ones give NaN where the result may depend on
    the derivative of `func`. Without `disp`, the result is a pair, with an estimate of the relative error.
    """
    t, z = lax.linalg.schur(as_complex(inexact_matrices("funm", A, square=True)))
    values, eps = mat.diagonal(t)[..., None], jnp.finfo(t.dtype).eps
    coupling = abs(mat.triu(t, 1))
    noise = 4 * t.shape[-1] * eps * jnp.max(abs(t), (-2, -1), keepdims=True, initial=0)
    # A row or a column with nothing off the diagonal belongs to an eigenvector, and stays so.
    free_rows, free_columns = (jnp.all(x <= noise, -1, keepdims=True) for x in (coupling, coupling.mT))

    # Stored, or every step would read it across its rows.
    t_t = lax.optimization_barrier(t.mT)

    def following(f: Array, f_t: Array, offset: Array) -> Array:
        rest = _product_diagonal(t, f_t, offset) - _product_diagonal(f, t_t, offset)
        gap = _ahead(values, offset) - values
        is_free = free_rows | _ahead(free_columns, offset)
        return jnp.where(gap == 0, jnp.where(is_free, 0, math.nan), rest / gap)

    f = _by_diagonals(jnp.asarray(func(values[..., 0]), t.dtype)[..., None], following)
    result = mat.chain(z, f, mat.adjoint(z))
    if disp:
        return result
    is_exempt = free_rows | free_columns.mT | (mat.rows(t) >= mat.columns(t))
    gaps = jnp.where(is_exempt, math.inf, abs(values - values.mT))
    loss = jnp.max(coupling, (-2, -1), initial=0) / jnp.min(gaps, (-2, -1), initial=math.inf)
    return result, jnp.clip(eps * loss, eps, 1)
