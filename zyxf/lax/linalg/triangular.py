"""Triangular systems, and the rules that every linear system shares."""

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
from zyxf.lax.linalg.blocks import in_blocks, padded_size, read, write
from zyxf.lax.linalg.lapack import delegable, lapack
from zyxf.lax.loops import fori_loop
from zyxf.lax.operands import of_one_dtype
from zyxf.transforms.interpreters.batching import MaybeBatched
from zyxf.transforms.interpreters.jvp import Dual, Tangent, add_tangents
from zyxf.transforms.rules.routines import Routine

# The time of a tall system with few right sides is that of its launches, so it takes wide blocks.
_TALL, _FEW_SIDES, _WIDE_BLOCK = 256, 32, 64
_UNROLLED, _MANY_SIDES = 8, 1024


class LinearSystem(Routine):
    """Solves `a @ x = b`. The first operand gives `a`, and the last is `b`."""

    runs_whole = True

    def matrix_tangent(self, tangent: Array) -> Array:
        """How `a` changes with the first operand."""
        return tangent

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Tangent]) -> list[Dual]:
        [x] = self(*primals)
        moved = None if tangents[0] is None else -mat.times(self.matrix_tangent(tangents[0]), x)
        change = add_tangents(tangents[-1], moved)
        return [Dual(x, None if change is None else self(*primals[:-1], change)[0])]

    def batch(self, operands: Sequence[MaybeBatched], size: Dim) -> Sequence[Array]:
        if any(operand.batched for operand in operands[:-1]):
            return super().batch(operands, size)
        # Batch elements that share a matrix are more columns of one system.
        b = operands[-1].array
        b = ops.move_axis(b, 0, b.ndim - 2)
        wide = ops.reshape(b, (*b.shape[:-2], size * b.shape[-1]))
        [x] = self(*(operand.array for operand in operands[:-1]), wide)
        return [ops.move_axis(ops.reshape(x, b.shape), b.ndim - 2, 0)]


def _substitute(a: Array, b: Array, unit: bool) -> Array:
    """Forward substitution, a row at a time."""

    def step(j: Array, x: Array) -> Array:
        column, row = read(a, -1, j), read(x, -2, j)
        if not unit:
            row = row / read(column, -2, j)
        return ops.select(mat.rows(x) > j, x - column * row, ops.select(mat.rows(x) == j, row, x))

    return fori_loop(0, a.shape[-1], step, b)


def _padded(a: Array, b: Array, size: int) -> tuple[Array, Array]:
    """The padding is solved last, so its NaNs reach no other row."""
    return mat.resized(a, size, size), mat.resized(b, size, b.shape[-1])


@dataclass(frozen=True)
class _TriangularSolve(LinearSystem):
    lower: bool
    unit: bool

    def compute(self, *operands: Array) -> list[Array]:
        a, b = operands
        if 0 in b.shape:
            return [b]
        ways = self._in_blocks, self._by_blas, partial(cusolver.solve, lower=self.lower, unit=self.unit)
        return delegable("solve", *ways, a, b, lower=self.lower, unit=self.unit)

    def _by_blas(self, a: Array, b: Array) -> list[Array]:
        form = {"lower": self.lower, "unit": self.unit, "a_t": False, "b_t": False}
        return lapack("trsm", [a, b], [(b.shape[-2:], b.dtype)], **form)

    def _in_blocks(self, a: Array, b: Array) -> list[Array]:
        if dims.is_fixed_within(a.shape[-1], _UNROLLED) and dims.estimate(b.shape[-1]) >= _MANY_SIDES:
            return [self._unrolled(a, b)]
        if not self.lower:
            a, b = ops.flip(a, [a.ndim - 2, a.ndim - 1]), ops.flip(b, [b.ndim - 2])
        n, k = mat.sizes(a)[0], b.shape[-1]
        x = (self._by_columns if n >= _TALL and dims.provably_le(k, _FEW_SIDES) else self._by_rows)(a, b)
        x = mat.resized(x, n, k)
        return [x if self.lower else ops.flip(x, [x.ndim - 2])]

    def _unrolled(self, a: Array, b: Array) -> Array:
        """Substitution with no loop, so that it fuses with its neighbours."""
        found: dict[int, Array] = {}
        for i in range(a.shape[-1])[:: 1 if self.lower else -1]:
            row = b[..., i : i + 1, :]
            for j, known in found.items():
                row = row - a[..., i : i + 1, j : j + 1] * known
            found[i] = row if self.unit else row / a[..., i : i + 1, i : i + 1]
        return ops.concatenate([found[i] for i in sorted(found)], b.ndim - 2)

    def _by_rows(self, a: Array, b: Array) -> Array:
        """Each block of rows first takes in all the solutions before it."""
        n = mat.sizes(a)[0]
        a, b = _padded(a, b, padded_size(n))

        def step(start: Any, width: int, x: Array) -> Array:
            band, rest = read(a, -2, start, width), read(b, -2, start, width)
            if width == n:
                return _substitute(band, rest, self.unit)
            rest = rest - mat.times(mat.only(mat.columns(band) < start, band), x)
            return write(x, -2, start, solve_left(read(band, -1, start, width), rest, True, self.unit))

        return in_blocks(n, step, ops.zeros(b._type))

    def _by_columns(self, a: Array, b: Array) -> Array:
        """Each block's solutions are taken out of all the later rows, which takes fewer kernels."""
        n = mat.sizes(a)[0]
        a, b = _padded(a, b, padded_size(n, _WIDE_BLOCK))

        def step(start: Any, width: int, x: Array) -> Array:
            band = read(a, -1, start, width)
            found = solve_left(read(band, -2, start, width), read(x, -2, start, width), True, self.unit)
            x = ops.select(mat.rows(x) >= start + width, x - mat.times(band, found), x)
            return write(x, -2, start, found)

        return in_blocks(n, step, b, widest=_WIDE_BLOCK)

    def matrix_tangent(self, tangent: Array) -> Array:
        return mat.tril(tangent, -self.unit) if self.lower else mat.triu(tangent, int(self.unit))

    def transpose(self, others: Sequence[Array], cotangent: Array) -> Array:
        return solve_left(ops.swap_last_axes(others[0]), cotangent, not self.lower, self.unit)


def solve_left(a: Array, b: Array, lower: bool, unit: bool = False) -> Array:
    """`inv(a) @ b`, reading one triangle of `a`."""
    return _TriangularSolve(bool(lower), bool(unit))(a, b)[0]


def solve_right(a: Array, b: Array, lower: bool, unit: bool = False) -> Array:
    """`b @ inv(a)`, reading one triangle of `a`."""
    return ops.swap_last_axes(solve_left(ops.swap_last_axes(a), ops.swap_last_axes(b), not lower, unit))


@dataclass(frozen=True)
class _TriangularProduct(Routine):
    lower: bool

    def compute(self, *operands: Array) -> list[Array]:
        by_cublas = partial(cusolver.multiply, lower=self.lower)
        return delegable("product", self._in_full, self._in_full, by_cublas, *operands)

    def _in_full(self, a: Array, b: Array) -> list[Array]:
        return [mat.times(a, b)]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Tangent]) -> list[Dual]:
        (a, b), (a_change, b_change) = primals, tangents
        parts = (
            None if a_change is None else mat.times(a_change, b),
            None if b_change is None else self(a, b_change)[0],
        )
        return [Dual(self(a, b)[0], add_tangents(*parts))]

    def transpose(self, others: Sequence[Array], cotangent: Array) -> Array:
        return triangle_times(ops.swap_last_axes(others[0]), cotangent, not self.lower)


def triangle_times(a: Array, b: Array, lower: bool) -> Array:
    """`a @ b`, where `a` is zero outside one triangle. A library can skip that half of the work."""
    return _TriangularProduct(lower)(a, b)[0] if cusolver.is_worth_skipping_zeros(a) else mat.times(a, b)


def triangular_solve(
    a: Any,
    b: Any,
    *,
    left_side: bool = False,
    lower: bool = False,
    transpose_a: bool = False,
    conjugate_a: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    """Solve `a @ x = b` if `left_side`, and otherwise `x @ a = b`, for a triangular `a`.

    Only the triangle that `lower` names is read, and with `unit_diagonal` the diagonal is taken to be ones.
    `transpose_a` and `conjugate_a` then apply to that triangular matrix.
    """
    a, b = of_one_dtype("triangular_solve", (a, b), "fc")
    mat.require_matrices("triangular_solve", a, square=True)
    shapes, dtype, is_vector = f"{a.shape} and {b.shape}", b.dtype, b.ndim == a.ndim - 1
    if is_vector:
        b = b[..., None] if left_side else b[..., None, :]
    if a.ndim != b.ndim or a.shape[:-2] != b.shape[:-2] or a.shape[-1] != b.shape[-2 if left_side else -1]:
        expected = "[..., n, k]" if left_side else "[..., k, n]"
        raise TypeError(
            f"[triangular_solve] Expected shapes [..., n, n] and {expected} with equal batch axes, "
            f"but got {shapes}."
        )
    if a.itemsize < 4:
        a, b = ops.cast(a, dtypes.FLOAT32), ops.cast(b, dtypes.FLOAT32)
    if conjugate_a:
        a = ops.conjugate(a)
    if transpose_a:
        a, lower = ops.swap_last_axes(a), not lower
    x = ops.cast((solve_left if left_side else solve_right)(a, b, lower, unit_diagonal), dtype)
    return ops.reshape(x, a.shape[:-1]) if is_vector else x
