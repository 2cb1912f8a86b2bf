"""LU with partial pivoting, and the solution of general systems."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.tracing import assume_le
from zyxf.graph import dtypes
from zyxf.lax.linalg import cusolver
from zyxf.lax.linalg import matrices as mat
from zyxf.lax.linalg.blocks import factor_panel, first_stage, in_blocks, padded_size, read, write
from zyxf.lax.linalg.lapack import delegable, lapack
from zyxf.lax.linalg.triangular import LinearSystem, solve_left, solve_right
from zyxf.lax.loops import fori_loop, scan
from zyxf.lax.operands import as_dim, as_operand
from zyxf.lax.reductions import argmax
from zyxf.transforms.interpreters.jvp import Dual
from zyxf.transforms.rules.routines import Routine


def _pick_row(x: Array, row: Array) -> Array:
    """A row of each matrix. `row` has shape [..., 1, 1]."""
    return mat.take_rows(x, row[..., 0])


def _swap_rows(x: Array, first: Any, second: Array) -> Array:
    kept = ops.select(mat.rows(x) == second, read(x, -2, first), x)
    return ops.select(mat.rows(x) == first, _pick_row(x, second), kept)


def _unpermuted(batch: Sequence[Any], size: Any) -> Array:
    """The rows' order, as a column."""
    return ops.iota((*batch, size, 1), len(batch))


def _order_after(pivots: Array, size: Any) -> Array:
    """The rows' order after their swaps. Each place follows them back alone, so the loop is one kernel."""

    def undo(rows: Array, swap: tuple[Array, Array]) -> tuple[Array, None]:
        first, second = swap[0], swap[1][..., None]
        return ops.select(rows == first, second, ops.select(rows == second, first, rows)), None

    places = _unpermuted(pivots.shape[:-1], size)[..., 0]
    swaps = ops.iota(pivots.shape[-1:], 0), ops.move_axis(pivots, pivots.ndim - 1, 0)
    return places if 0 in pivots.shape else scan(undo, places, swaps, reverse=True)[0]


def _factor_panel(panel: Array, start: Array, m: int, n: int) -> tuple[Array, Array, Array]:
    """The panel's factors, its pivots as a row, and the rows' new order as a column.

    Beyond `m` rows and `n` columns is padding, which causes no swap.
    """

    def step(j: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        panel, pivots, order = carry
        rows, places, top = mat.rows(panel), mat.columns(panel), start + j
        column = read(panel, -1, j)
        # LAPACK's measure, so that the pivots are the same.
        size = abs(mat.real(column)) + abs(ops.imag(column)) if mat.is_complex(column) else abs(column)
        eligible = (rows == top) | ((rows > top) & (rows < m) & (top < n))
        best = argmax(ops.select(eligible, size, -1), panel.ndim - 2, dtypes.INT32)[..., None]
        row, panel = _pick_row(panel, best), _swap_rows(panel, top, best)
        pivot = read(row, -1, j)
        ratios = read(panel, -1, j) / ops.select(pivot == 0, 1, pivot)
        below = ops.select(places > j, panel - ratios * row, ops.select(places == j, ratios, panel))
        pivots = ops.select(places == j, best, pivots)
        return ops.select(rows > top, below, panel), pivots, _swap_rows(order, top, best)

    batch, width = panel.shape[:-2], panel.shape[-1]
    pivots = ops.full((*batch, 1, width), 0, dtypes.INT32)
    return fori_loop(0, width, step, (panel, pivots, _unpermuted(batch, panel.shape[-2])))


@dataclass(frozen=True)
class _LU(Routine):
    runs_whole = True

    def compute(self, *operands: Array) -> list[Array]:
        return delegable("lu", self._in_blocks, self._by_lapack, self._by_cusolver, *operands)

    def _by_cusolver(self, a: Array) -> list[Array]:
        if not cusolver.suits_lu(a):
            return self._in_blocks(a)
        packed, pivots = cusolver.lu(a)
        return [packed, pivots, _order_after(pivots, a.shape[-2])]

    def _by_lapack(self, a: Array) -> list[Array]:
        m, n = a.shape[-2:]
        results = [((n, m), a.dtype), ((mat.shorter(a),), dtypes.INT32), ((m,), dtypes.INT32)]
        packed, pivots, order = lapack("getrf", [ops.swap_last_axes(a)], results)
        return [ops.swap_last_axes(packed), pivots, order]

    def _in_blocks(self, a: Array) -> list[Array]:
        count, axis = first_stage(min(mat.sizes(a))), a.ndim - 2
        a, pivots, order = self._first_columns(a, count)
        if count == min(mat.sizes(a)):
            return [a, pivots, order]
        rest, later, moves = self._in_blocks(a[..., count:, count:])
        below = ops.concatenate([mat.take_rows(a[..., count:, :count], moves), rest], axis + 1)
        parts = [
            (a[..., :count, :], below),
            (pivots, later + count),
            (order[..., :count], mat.take_rows(order[..., count:, None], moves)[..., 0]),
        ]
        return [ops.concatenate(pair, axis) for pair in parts]

    def _first_columns(self, a: Array, k: int) -> list[Array]:
        """The results once `k` columns are eliminated."""
        batch, (m, n), size = a.shape[:-2], mat.sizes(a), padded_size(k)
        a = mat.resized(a, max(m, size), max(n, size))
        by_columns = partial(_factor_panel, m=m, n=n)

        def step(start: Any, width: int, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            a, pivots, order = carry
            panel, chosen, moves = factor_panel("panel_lu", by_columns, read(a, -1, start, width), start)
            if width == n:
                return panel, chosen, moves
            right, below = mat.columns(a) >= start + width, mat.rows(a) >= start + width
            band = mat.take_rows(a, read(moves, -2, start, width)[..., 0])
            band = ops.select(right, solve_left(read(panel, -2, start, width), band, True, unit=True), band)
            # The rows are swapped as they are updated, in one pass over the matrix.
            a = mat.take_rows(a, moves[..., 0])
            a = ops.select(right & below, a - mat.times(panel, band), a)
            a = write(write(a, -2, start, band), -1, start, panel)
            return a, write(pivots, -1, start, chosen), mat.take_rows(order, moves[..., 0])

        carry = a, ops.full((*batch, 1, size), 0, dtypes.INT32), _unpermuted(batch, max(m, size))
        a, pivots, order = carry if 0 in a.shape else in_blocks(k, step, carry)
        return [mat.resized(a, m, n), pivots[..., 0, :k], order[..., :m, 0]]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array]) -> list[Dual]:
        packed, pivots, order = self(*primals)
        m, n = packed.shape[-2:]
        # Both factors are made square.
        lower = mat.resized(mat.tril(packed, -1), m, m) + mat.identity(packed, m, m)
        upper = mat.resized(mat.triu(packed), n, n)
        # Nothing is divided by the last row's pivot, so it may be zero.
        divisor = ops.select(mat.rows(upper) >= m - 1, mat.identity(packed, n, n), upper)
        moved = solve_left(lower, mat.take_rows(tangents[0], order), True, unit=True)
        inner = mat.tril(solve_right(divisor, moved, False), -1)
        change = mat.times(lower, inner) + mat.triu(moved - mat.times(inner, upper))
        return [Dual(packed, change), Dual(pivots), Dual(order)]


def lu(x: Any) -> list[Array]:
    """The LU factorisation of each matrix, with partial pivoting: `x[permutation] = l @ u`.

    Returns `[packed, pivots, permutation]`. `packed` holds `u`, and below it `l` without its unit diagonal.
    Step `i` swapped rows `i` and `pivots[i]`.
    """
    return _LU()(mat.as_matrices("lu", x))


@dataclass(frozen=True)
class _Permutation(Routine):
    size: int

    def compute(self, *operands: Array) -> list[Array]:
        return [_order_after(operands[0], self.size)]


def lu_pivots_to_permutation(pivots: Any, permutation_size: int) -> Array:
    """Turn the row swaps that `lu` returns as `pivots` into a permutation of `permutation_size` rows."""
    name = "lu_pivots_to_permutation"
    pivots, size = as_operand(name, pivots, "i"), as_dim(name, permutation_size)
    if pivots.dtype != dtypes.INT32 or not pivots.ndim or not assume_le(pivots.shape[-1], size):
        raise ValueError(f"[{name}] Expected int32 vectors of at most {size} pivots, but got {pivots._type}.")
    return _Permutation(size)(pivots)[0] if isinstance(size, int) else _order_after(pivots, size)


def solve_factored(packed: Array, order: Array, b: Array, transposed: bool = False) -> Array:
    """Solve the system that `lu` factorised, or its transpose."""
    if 0 in b.shape:
        return b
    if not transposed:
        return solve_left(packed, solve_left(packed, mat.take_rows(b, order), True, unit=True), False)
    packed = ops.swap_last_axes(packed)
    x = solve_left(packed, solve_left(packed, b, True), False, unit=True)
    places = [*(ops.iota(order.shape, axis) for axis in range(x.ndim - 2)), order]
    return ops.scatter(None, ops.zeros(x._type), x, places, range(x.ndim - 1), unique=True)


@dataclass(frozen=True)
class _Solve(LinearSystem):
    """Takes the matrix beside its factors, so that derivatives reuse them and do not go through them."""

    transposed: bool

    def compute(self, *operands: Array) -> list[Array]:
        _, packed, order, b = operands
        return [solve_factored(packed, order, b, self.transposed)]

    def matrix_tangent(self, tangent: Array) -> Array:
        return ops.swap_last_axes(tangent) if self.transposed else tangent

    def transpose(self, others: Sequence[Array], cotangent: Array) -> Array:
        return _Solve(not self.transposed)(*others, cotangent)[0]


def solve_with(a: Array, packed: Array, order: Array, b: Array, transposed: bool = False) -> Array:
    """`solve` of `a` or its transpose, given the factors of `a`."""
    return _Solve(transposed)(a, packed, order, b)[0]


def solve(a: Array, b: Array) -> Array:
    """`inv(a) @ b`, for matrices with equal batch axes."""
    packed, _, order = lu(ops.stop_gradient(a))
    return solve_with(a, packed, order, b)
