"""Tridiagonal systems, in time that is linear in their size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph.scalar_ops import MAX
from zyxf.lax.linalg import matrices as mat
from zyxf.lax.linalg.cyclic_reduction import solve_in_chains
from zyxf.lax.linalg.lapack import delegable
from zyxf.lax.linalg.triangular import LinearSystem
from zyxf.lax.loops import scan
from zyxf.lax.operands import of_one_dtype
from zyxf.transforms.interpreters.jvp import Dual, Tangent, add_tangents

# A GPU takes fewer rows in turn as fast as it launches the kernels of a reduction.
_LEAST_FOR_CHAINS = 512
# Three coefficients from some column on, and then the right-hand sides.
_Row = tuple[Array, ...]


def _neighbours(x: Array, step: int) -> Array:
    """The matrices whose row `i` is row `i + step` of `x`, or zeros if there is none."""
    axis, (m, _) = x.ndim - 2, x.shape[-2:]
    kept = ops.slice_axis(x, axis, max(step, 0), m - 1)
    return ops.pad(kept, 0, [*[0] * axis, max(-step, 0), 0], x.shape, [1] * x.ndim)


def _eliminate(current: _Row, following: _Row) -> tuple[_Row, _Row]:
    """What is left of two rows once the larger has cleared their first column, and that larger one."""
    swaps = abs(following[0]) > abs(current[0])
    pivot = tuple(ops.select(swaps, a, b) for a, b in zip(following, current))
    other = tuple(ops.select(swaps, b, a) for a, b in zip(following, current))
    factor = ops.select(pivot[0] == 0, 0, other[0] / pivot[0])
    first, second, sides = (a - factor * b for a, b in zip(other[1:], pivot[1:]))
    return (first, second, ops.zeros(first._type), sides), pivot


def _substitute(known: tuple[Array, Array], row: _Row) -> tuple[tuple[Array, Array], Array]:
    x = (row[3] - row[1] * known[0] - row[2] * known[1]) / row[0]
    return (x, known[0]), x


def _away_from_zero(factor: _Row) -> Array:
    """The pivots, of which none is below a rounding error of the factor's greatest entry."""
    pivots, first, second = factor
    greatest = ops.reduce(MAX, ops.maximum(abs(pivots), ops.maximum(abs(first), abs(second))), [0])
    least = ops.select(greatest == 0, 1, greatest) * float(np.finfo(pivots.dtype).eps)
    raised = ops.cast(ops.select(mat.real(pivots) < 0, -least, least), pivots.dtype)
    return ops.select(abs(pivots) < least, raised, pivots)


@dataclass(frozen=True)
class _TridiagonalSolve(LinearSystem):
    """The three diagonals come as columns, `[..., m, 1]`."""

    perturbs: bool

    def compute(self, *operands: Array) -> list[Array]:
        m = operands[3].shape[-2]
        if self.perturbs or not isinstance(m, int) or m < _LEAST_FOR_CHAINS or 0 in operands[3].shape:
            return self._in_turn(*operands)
        return delegable("chains", solve_in_chains, self._in_turn, solve_in_chains, *operands)

    def _in_turn(self, lower: Array, middle: Array, upper: Array, b: Array) -> list[Array]:
        if 0 in b.shape:
            return [b]
        axis, upper = b.ndim - 2, _neighbours(_neighbours(upper, -1), 1)
        first = (middle[..., 0, :], upper[..., 0, :], ops.zeros(middle[..., 0, :]._type), b[..., 0, :])
        # These end with a row of zeros, which leaves the last true row as its pivot.
        later = tuple(ops.move_axis(_neighbours(x, 1), axis, 0) for x in (lower, middle, upper, b))
        rows = scan(_eliminate, first, later)[1]
        if self.perturbs:
            rows = (_away_from_zero(rows[:3]), *rows[1:])
        beyond = ops.zeros(first[3]._type)
        return [ops.move_axis(scan(_substitute, (beyond, beyond), rows, reverse=True)[1], 0, axis)]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Tangent]) -> list[Dual]:
        [x], change = self(*primals), tangents[3]
        for step, tangent in zip((-1, 0, 1), tangents):
            if tangent is not None and 0 not in x.shape:
                change = add_tangents(change, -tangent * (_neighbours(x, step) if step else x))
        return [Dual(x, None if change is None else self(*primals[:3], change)[0])]

    def transpose(self, others: Sequence[Array], cotangent: Array) -> Array:
        lower, middle, upper = others
        if 0 in cotangent.shape:
            return cotangent
        return self(_neighbours(upper, -1), middle, _neighbours(lower, 1), cotangent)[0]


def tridiagonal_solve(dl: Any, d: Any, du: Any, b: Any, *, perturb_singular: bool = False) -> Array:
    """Solve `a @ x = b` for a tridiagonal `a`, by elimination with partial pivoting.

    A GPU solves long systems in parallel, by rotations.

    Args:
        dl: The entries left of the diagonal, `[..., m]`. The first is not used.
        d: The diagonal, `[..., m]`.
        du: The entries right of the diagonal, `[..., m]`. The last is not used.
        b: The right-hand sides, `[..., m, k]`.
        perturb_singular: Whether to raise tiny pivots to the size of a rounding error, so that a singular
            matrix gives a finite result, as inverse iteration needs.

    Returns:
        `x`, in the shape of `b`.

    Example:
        >>> ones, b = jnp.ones(3), jnp.array([[4.0], [8.0], [8.0]])
        >>> print(lax.linalg.tridiagonal_solve(ones, 2 * ones, ones, b).round(3).T)
        [[1. 2. 3.]]
    """
    name = "tridiagonal_solve"
    *diagonals, b = of_one_dtype(name, (dl, d, du, b), "fc")
    if b.ndim < 2 or any(x.shape != b.shape[:-1] for x in diagonals):
        shapes = ", ".join(str(x.shape) for x in (*diagonals, b))
        raise TypeError(f"[{name}] Expected three diagonals [..., m] and b [..., m, k], but got {shapes}.")
    columns = (x[..., None] for x in diagonals)
    return _TridiagonalSolve(bool(perturb_singular))(*columns, mat.as_matrices(name, b))[0]
