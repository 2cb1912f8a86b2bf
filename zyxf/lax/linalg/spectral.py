"""Eigenvalues and singular values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.lax.linalg import cusolver
from zyxf.lax.linalg import matrices as mat
from zyxf.lax.linalg.algorithms import EighImplementation, EigImplementation, SvdAlgorithm, unless_lapack
from zyxf.lax.linalg.elimination import solve
from zyxf.lax.linalg.gaps import changes, over_gaps
from zyxf.lax.linalg.householder import qr
from zyxf.lax.linalg.lapack import delegable, lapack
from zyxf.lax.operands import require_unset
from zyxf.lax.reductions import argmax
from zyxf.transforms.interpreters.jvp import Dual
from zyxf.transforms.rules.routines import Routine


def _subset(name: str, subset: Any, count: Any) -> slice:
    if subset is None or tuple(subset) == (0, count):
        return slice(None)
    if len(subset) != 2 or not 0 <= subset[0] < subset[1] <= count:
        raise ValueError(f"[{name}] subset_by_index needs 0 <= start < stop <= {count}, but is {subset}.")
    return slice(*subset)


@dataclass(frozen=True)
class _Eigh(Routine):
    lower: bool
    runs_whole = True

    def compute(self, *operands: Array) -> list[Array]:
        by_cusolver = partial(cusolver.eigh, lower=self.lower)
        return delegable("eigh", self._by_lapack, self._by_lapack, by_cusolver, *operands, lower=self.lower)

    def _by_lapack(self, a: Array) -> list[Array]:
        n, a = a.shape[-1], mat.tril(a) if self.lower else mat.triu(a)
        results = [((n,), dtypes.real_part(a.dtype)), ((n, n), a.dtype)]
        if 0 in a.shape:
            return [ops.full((*a.shape[:-2], *shape), 0, dtype) for shape, dtype in results]
        values, vectors = lapack("syevd", [ops.swap_last_axes(a)], results, lower=self.lower)
        return [values, ops.swap_last_axes(vectors)]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array]) -> list[Dual]:
        w, v = self(*primals)
        w_change, turns = changes(w, mat.chain(mat.adjoint(v), tangents[0], v))
        return [Dual(w, mat.real(w_change)), Dual(v, mat.times(v, turns))]


def eigh(
    x: Any,
    *,
    lower: bool = True,
    symmetrize_input: bool = True,
    sort_eigenvalues: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    implementation: EighImplementation | None = None,
) -> tuple[Array, Array]:
    """The `(eigenvectors, eigenvalues)` of each symmetric or Hermitian matrix, in that order.

    The vectors are columns, and the values always ascend. `symmetrize_input` first averages `x` with its
    adjoint; without it, only the triangle that `lower` names is read. All are computed, even if
    `subset_by_index` keeps only those from `start` to before `stop`.
    """
    require_unset("eigh", implementation=unless_lapack(implementation))
    x = mat.as_hermitian("eigh", x, symmetrize_input)
    kept = _subset("eigh", subset_by_index, x.shape[-1])
    w, v = _Eigh(bool(lower))(x)
    return (v, w) if kept == slice(None) else (v[..., kept], w[..., kept])


def counterturns(s: Array, change: Array) -> Array:
    """The skew-Hermitian part of `change`, over the sums of two singular values. It is 0 where both are."""
    means = ops.cast(ops.add(s[..., None, :] * 0.5, s[..., :, None] * 0.5), change.dtype)
    return mat.only(means != 0, (change - mat.adjoint(change)) * 0.25 / ops.select(means == 0, 1, means))


@dataclass(frozen=True)
class _SVD(Routine):
    full: bool
    vectors: bool
    runs_whole = True

    def compute(self, *operands: Array) -> list[Array]:
        return delegable(
            "svd", self._by_lapack, self._by_lapack, self._by_cusolver, *operands, full=self.full
        )

    def _by_cusolver(self, a: Array) -> list[Array]:
        return cusolver.svd(a, qr, self.full, self.vectors) if cusolver.suits_svd(a) else self._by_lapack(a)

    def _by_lapack(self, a: Array) -> list[Array]:
        (m, n), k = a.shape[-2:], mat.shorter(a)
        shapes = [] if not self.vectors else [(m, m), (n, n)] if self.full else [(k, m), (n, k)]
        if 0 in a.shape:
            values = ops.full((*a.shape[:-2], k), 0, dtypes.real_part(a.dtype))
            vectors = [mat.identity(a, *shape) for shape in shapes]
        else:
            results = [((k,), dtypes.real_part(a.dtype)), *((shape, a.dtype) for shape in shapes)]
            values, *vectors = lapack("gesdd", [ops.swap_last_axes(a)], results, full=self.full)
        vectors = list(map(ops.swap_last_axes, vectors))
        return [*vectors[:1], values, *vectors[1:]]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array]) -> list[Dual]:
        [a], [change] = primals, tangents
        if self.vectors and self.full and (mat.may_be_tall(a) or mat.may_be_wide(a)):
            raise NotImplementedError(
                "[svd] The full factors of a matrix that is not square are not unique, so they have no "
                "derivative. Pass full_matrices=False."
            )
        u, s, vh = _SVD(full=False, vectors=True)(a)
        v = mat.adjoint(vh)
        inner = mat.chain(mat.adjoint(u), change, v)
        if not self.vectors:
            return [Dual(s, mat.real(mat.diagonal(inner)))]
        # The Hermitian part turns both sides' vectors together, and the rest turns them apart.
        s_change, together = changes(s, mat.hermitian_part(inner))
        apart, values = counterturns(s, inner), Dual(s, mat.real(s_change))
        row = ops.cast(s[..., None, :], a.dtype)
        inverse = mat.only(row != 0, 1 / ops.select(row == 0, 1, row))
        # The phase of a complex pair is given to `u`.
        phases = mat.only(mat.on_diagonal(apart), apart)
        u_change, v_change = mat.times(u, together + apart + phases), mat.times(v, together - apart + phases)
        if mat.may_be_tall(a):
            u_change = u_change + (mat.times(change, v) - mat.times(u, inner)) * inverse
        if mat.may_be_wide(a):
            v_change = (
                v_change + (mat.times(mat.adjoint(change), u) - mat.times(v, mat.adjoint(inner))) * inverse
            )
        return [Dual(u, u_change), values, Dual(vh, mat.adjoint(v_change))]


def svd(
    x: Any,
    *,
    full_matrices: bool = True,
    compute_uv: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    algorithm: SvdAlgorithm | None = None,
) -> Any:
    """The singular value decomposition `(u, s, vh)` of each matrix, or only `s` without `compute_uv`.

    `s` descends. With `full_matrices`, `u` and `vh` are square; without it, `(u * s) @ vh = x`. All are
    computed, even if `subset_by_index` keeps only a range of `s`.
    """
    require_unset("svd", algorithm=unless_lapack(algorithm))
    x = mat.as_matrices("svd", x)
    kept = _subset("svd", subset_by_index, mat.shorter(x))
    results = _SVD(bool(full_matrices), bool(compute_uv))(x)
    if kept != slice(None):
        if full_matrices and compute_uv:
            raise ValueError("[svd] subset_by_index needs full_matrices=False.")
        results = [*(part[..., kept] for part in results[:2]), *(vh[..., kept, :] for vh in results[2:])]
    return tuple(results) if compute_uv else results[0]


@dataclass(frozen=True)
class _Eig(Routine):
    left: bool
    right: bool
    vector_derivatives: bool = False
    runs_whole = True

    def compute(self, *operands: Array) -> list[Array]:
        # cuSOLVER finds no left vectors.
        if self.left or not cusolver.suits_eig(*operands):
            return self._by_lapack(*operands)
        by_cusolver = partial(cusolver.eig, vectors=self.right)
        return delegable("eig", self._by_lapack, self._by_lapack, by_cusolver, *operands)

    def _by_lapack(self, a: Array) -> list[Array]:
        n, dtype = a.shape[-1], dtypes.complex_of(a.dtype)
        results = [((n,), dtype), *[((n, n), dtype)] * (self.left + self.right)]
        if 0 in a.shape:
            return [ops.full((*a.shape[:-2], *shape), 0, dtype) for shape, _ in results]
        return lapack("geev", [a], results, left=self.left, right=self.right)

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array]) -> list[Dual]:
        if (self.left or self.right) and not self.vector_derivatives:
            raise NotImplementedError(
                "[eig] Eigenvectors have a derivative only if the eigenvalues are distinct. Use eigvals or "
                "eigh, or promise that with lax.linalg.eig(x, enable_eigvec_derivs=True)."
            )
        w, *lefts, v = _Eig(self.left, True, vector_derivatives=True)(*primals)
        change = ops.cast(tangents[0], v.dtype)
        w_change, v_change = _eigen_changes(w, v, change)
        # The left vectors are the right ones of the adjoint.
        sides = [Dual(u, _eigen_changes(ops.conjugate(w), u, mat.adjoint(change))[1]) for u in lefts]
        return [Dual(w, w_change), *sides, *[Dual(v, v_change)] * self.right]


def _eigen_changes(w: Array, v: Array, a_change: Array) -> tuple[Array, Array]:
    inner = solve(v, mat.times(a_change, v))
    change, down = mat.times(v, over_gaps(w, inner)), [v.ndim - 2]
    # Each vector keeps a length of 1, and its largest element stays real.
    largest = mat.rows(v) == argmax(abs(v), v.ndim - 2, dtypes.INT32)[..., None, :]
    stretch = mat.real(ops.sum(ops.conjugate(v) * change, down))
    twist = mat.imaginary_part(ops.sum(mat.only(largest, change), down) / ops.sum(mat.only(largest, v), down))
    return mat.diagonal(inner), change - v * (stretch + twist)[..., None, :]


def eig(
    x: Any,
    *,
    compute_left_eigenvectors: bool = True,
    compute_right_eigenvectors: bool = True,
    enable_eigvec_derivs: bool = False,
    implementation: EigImplementation | None = None,
    use_magma: None = None,
) -> list[Array]:
    """The complex eigenvalues of each square matrix, then the left and right eigenvectors asked for.

    The vectors are columns. They have a derivative only with `enable_eigvec_derivs`, which promises
    that the eigenvalues are distinct. LAPACK computes them on the host, unless CUDA has large matrices and
    no left vectors are asked for.
    """
    require_unset("eig", implementation=unless_lapack(implementation), use_magma=use_magma or None)
    options = map(bool, (compute_left_eigenvectors, compute_right_eigenvectors, enable_eigvec_derivs))
    return _Eig(*options)(mat.as_matrices("eig", x, square=True))
