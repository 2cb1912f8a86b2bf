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


def _product_diagonal(a: Array, b: Array, offset: Array) -> Array:
    """Element `[i, i + offset]` of `a @ b`, in row `i` of a column."""
    return jnp.sum(a * _ahead(b.mT, offset), -1, keepdims=True)


def _by_diagonals(values: Array, following: Callable[[Array, Array], Array]) -> Array:
    """The upper triangle whose diagonal is the column `values`, and then each `following(so_far, offset)`."""
    n = values.shape[-2]
    offsets = jnp.arange(n) - jnp.arange(n)[:, None]

    def step(offset: Array, known: Array) -> Array:
        return jnp.where(offsets == offset, following(known, offset), known)

    first = jnp.where(offsets == 0, values, 0)
    return first if 0 in first.shape else lax.fori_loop(1, n, step, first)


@dataclass(frozen=True)
class _SquareRoot(Routine):
    runs_whole = True

    def compute(self, *operands: Array) -> list[Array]:
        t, z = lax.linalg.schur(operands[0])
        roots, identity = jnp.sqrt(mat.diagonal(t))[..., None], mat.identity(t, *mat.sizes(t))

        def following(u: Array, offset: Array) -> Array:
            rest = _product_diagonal(identity, t, offset) - _product_diagonal(u, u, offset)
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

    def following(f: Array, offset: Array) -> Array:
        rest = _product_diagonal(t, f, offset) - _product_diagonal(f, t, offset)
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
