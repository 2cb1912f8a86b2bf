"""The Cholesky factorisation, and the solution of positive definite systems."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes, scalar_ops
from zyxf.lax.elementwise import sqrt
from zyxf.lax.linalg import cusolver
from zyxf.lax.linalg import matrices as mat
from zyxf.lax.linalg.blocks import in_blocks, is_one_block, padded_size, read, write
from zyxf.lax.linalg.lapack import delegable, lapack
from zyxf.lax.linalg.triangular import LinearSystem, solve_left, solve_right, triangle_times
from zyxf.lax.loops import fori_loop
from zyxf.transforms.interpreters.jvp import Dual
from zyxf.transforms.rules.routines import Routine


def _by_columns(a: Array) -> Array:
    def step(j: Array, a: Array) -> Array:
        column, places = read(a, -1, j), mat.columns(a)
        root = sqrt(mat.real(read(column, -2, j)))
        column = ops.select(
            mat.rows(a) == j, ops.cast(root, a.dtype), mat.only(mat.rows(a) > j, column / root)
        )
        return ops.select(places > j, a - column * mat.adjoint(column), ops.select(places == j, column, a))

    return fori_loop(0, a.shape[-1], step, a)


def _or_nan(factor: Array, has_failed: Array | bool = False) -> list[Array]:
    positive = ops.reduce(scalar_ops.AND, mat.real(mat.diagonal(factor)) > 0, [factor.ndim - 2])
    return [mat.tril(ops.select((positive > has_failed)[..., None, None], factor, math.nan))]


def _in_blocks(a: Array) -> list[Array]:
    n = mat.sizes(a)[0]
    if is_one_block(n):
        return _or_nan(_by_columns(a))
    size = padded_size(n)
    a = mat.resized(a, size, size)
    a = ops.select(mat.rows(a) < n, a, mat.identity(a, size, size))

    def step(start: Any, width: int, factor: Array) -> Array:
        panel = read(a, -1, start, width) - mat.times(factor, mat.adjoint(read(factor, -2, start, width)))
        [corner] = _Cholesky()(read(panel, -2, start, width))
        below = mat.only(
            mat.rows(panel) >= start + width, solve_right(mat.adjoint(corner), panel, lower=False)
        )
        return write(factor, -1, start, write(below, -2, start, corner))

    return _or_nan(mat.resized(in_blocks(n, step, ops.zeros(a._type)), n, n))


def _by_lapack(a: Array) -> list[Array]:
    # OpenBLAS does not report a NaN on the diagonal.
    factor, failures = lapack("potrf", [a], [(a.shape[-2:], a.dtype), ((), dtypes.INT32)])
    return _or_nan(factor, failures != 0)


def _by_cusolver(a: Array) -> list[Array]:
    return _or_nan(*cusolver.cholesky(a))


@dataclass(frozen=True)
class _Cholesky(Routine):
    runs_whole = True

    def compute(self, *operands: Array) -> list[Array]:
        [a] = operands
        return [a] if 0 in a.shape else delegable("cholesky", _in_blocks, _by_lapack, _by_cusolver, a)

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array]) -> list[Dual]:
        [factor] = self(*primals)
        inner = solve_left(factor, solve_right(mat.adjoint(factor), tangents[0], lower=False), lower=True)
        half = ops.select(mat.on_diagonal(inner), inner * 0.5, mat.tril(inner))
        return [Dual(factor, triangle_times(factor, half, lower=True))]


def cholesky(x: Any, *, symmetrize_input: bool = True) -> Array:
    """The Cholesky factor of each matrix: the lower triangular `l` with `l @ l.conj().T = x`.

    Its lower triangle is NaN unless `x` is positive definite. `symmetrize_input` first averages `x` with its
    adjoint.
    """
    return _Cholesky()(mat.as_hermitian("cholesky", x, symmetrize_input))[0]


def solve_factored(factor: Array, b: Array) -> Array:
    """Solve the system whose lower Cholesky factor is given."""
    return solve_left(mat.adjoint(factor), solve_left(factor, b, lower=True), lower=False)


@dataclass(frozen=True)
class _SolvePositive(LinearSystem):
    """Takes the matrix beside its factor, so that derivatives reuse it and do not go through it."""

    def compute(self, *operands: Array) -> list[Array]:
        return [solve_factored(*operands[1:])]

    def transpose(self, others: Sequence[Array], cotangent: Array) -> Array:
        return self(*map(ops.conjugate, others), cotangent)[0]


def solve(a: Array, b: Array, lower: bool) -> Array:
    """`inv(a) @ b`, for matrices with equal batch axes. One triangle of `a` is factorised."""
    factor = cholesky(ops.stop_gradient(a if lower else mat.adjoint(a)), symmetrize_input=False)
    return _SolvePositive()(a, factor, b)[0]
