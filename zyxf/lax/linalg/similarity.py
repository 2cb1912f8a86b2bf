"""Unitary similarities to the Schur, Hessenberg and tridiagonal forms. Libraries find them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dims, dtypes
from zyxf.graph.dims import Dim
from zyxf.lax.linalg import cusolver
from zyxf.lax.linalg import matrices as mat
from zyxf.lax.linalg.lapack import delegable, lapack
from zyxf.lax.operands import require_unset
from zyxf.transforms.interpreters.jvp import Dual
from zyxf.transforms.rules.routines import Routine


class _Reduction(Routine):
    runs_whole = True

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array]) -> list[Dual]:
        name = type(self).__name__.strip("_").lower()
        raise NotImplementedError(f"[{name}] This decomposition has no derivative. Use stop_gradient.")


@dataclass(frozen=True)
class _Schur(_Reduction):
    vectors: bool

    def compute(self, *operands: Array) -> list[Array]:
        [a], count = operands, 1 + self.vectors
        return [a] * count if 0 in a.shape else lapack("gees", [a], [(a.shape[-2:], a.dtype)] * count)


def schur(
    x: Any, *, compute_schur_vectors: bool = True, sort_eig_vals: bool = False, select_callable: None = None
) -> list[Array]:
    """The Schur form `t` of each square matrix, then the unitary `z` with `z @ t @ z.conj().mT = x`.

    `t` is upper triangular, but for a real matrix has a 2 by 2 block for each pair of complex eigenvalues.
    Sorting is not supported.
    """
    require_unset("schur", sort_eig_vals=sort_eig_vals or None, select_callable=select_callable)
    return _Schur(bool(compute_schur_vectors))(mat.as_matrices("schur", x, square=True))


def _beside_diagonal(a: Array) -> tuple[Dim]:
    return (dims.maximum(a.shape[-1] - 1, 0),)


@dataclass(frozen=True)
class _Hessenberg(_Reduction):
    def compute(self, *operands: Array) -> list[Array]:
        [a] = operands
        if 0 in a.shape or a.shape[-1] == 1:
            return [a, ops.full((*a.shape[:-2], *_beside_diagonal(a)), 0, a.dtype)]
        return lapack("gehrd", [a], [(a.shape[-2:], a.dtype), (_beside_diagonal(a), a.dtype)])


def hessenberg(a: Any) -> list[Array]:
    """Reduce square matrices to upper Hessenberg form, which is zero below the first subdiagonal.

    The results are that form, with the vectors of Householder reflections in place of its zeros, and the
    reflections' scales. `scipy.linalg.hessenberg` unpacks them.
    """
    return _Hessenberg()(mat.as_matrices("hessenberg", a, square=True))


@dataclass(frozen=True)
class _Tridiagonal(_Reduction):
    lower: bool

    def compute(self, *operands: Array) -> list[Array]:
        [a] = operands
        real, beside = dtypes.real_part(a.dtype), _beside_diagonal(a)
        if 0 in a.shape or a.shape[-1] == 1:
            empty = [ops.full((*a.shape[:-2], *beside), 0, dtype) for dtype in (real, a.dtype)]
            return [a, mat.real(mat.diagonal(a)), *empty]
        results = [(a.shape[-2:], a.dtype), (a.shape[-1:], real), (beside, real), (beside, a.dtype)]

        def by_lapack(a: Array) -> list[Array]:
            return lapack("sytrd", [a], results, lower=self.lower)

        by_cusolver = partial(cusolver.tridiagonal, lower=self.lower) if cusolver.suits_eig(a) else by_lapack
        return delegable("tridiagonal", by_lapack, by_lapack, by_cusolver, a, lower=self.lower)


def tridiagonal(a: Any, *, lower: bool = True) -> list[Array]:
    """Reduce symmetric or Hermitian matrices, of which one triangle is read, to real tridiagonal form.

    The results are `a` with that triangle replaced by the form and the vectors of Householder reflections;
    the form's diagonal; the entries beside that; and the reflections' scales.
    """
    return _Tridiagonal(bool(lower))(mat.as_matrices("tridiagonal", a, square=True))
