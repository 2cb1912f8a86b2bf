"""QR by Householder reflections, with LAPACK's signs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes, scalar_ops
from zyxf.graph.dims import Dim
from zyxf.lax.elementwise import sqrt
from zyxf.lax.linalg import cusolver
from zyxf.lax.linalg import matrices as mat
from zyxf.lax.linalg.blocks import factor_panel, in_blocks, padded_size, read, write
from zyxf.lax.linalg.elimination import solve
from zyxf.lax.linalg.lapack import Algorithm, delegable, lapack
from zyxf.lax.linalg.triangular import solve_left, solve_right
from zyxf.lax.loops import fori_loop
from zyxf.lax.operands import of_one_dtype, require_unset
from zyxf.transforms.interpreters.jvp import Dual
from zyxf.transforms.rules.routines import Routine

# A long sum is split into runs of a multiple of this many terms: up to so many for a panel, and for a matrix.
_TERMS, _PANEL_RUNS, _MATRIX_RUNS = 4, 128, 16


def _down(op: scalar_ops.ScalarOp, x: Array) -> Array:
    return ops.reduce(op, x, [x.ndim - 2])[..., None, :]


def _reflector(column: Array, top: Array) -> tuple[Array, Array, Array]:
    """The vector and scale of the reflection that clears `column` below `top`, and what it leaves there."""
    rows = mat.rows(column)
    head, tail = read(column, -2, top), mat.only(rows > top, column)
    tail_peak = _down(scalar_ops.MAX, abs(tail))
    # In units of the peak, as the squares could overflow or vanish, and a subnormal length has few digits.
    peak = ops.maximum(tail_peak, abs(head))
    length = sqrt(_down(scalar_ops.ADD, (abs(mat.only(rows >= top, column)) / peak) ** 2))
    is_clear = (tail_peak == 0) & (head == ops.conjugate(head)) if mat.is_complex(head) else tail_peak == 0
    # The reciprocal tells the sign of a zero.
    left = ops.cast(ops.select(1 / mat.real(head) < 0, length, -length), head.dtype)
    gap = head / peak - left
    vector = ops.select(rows == top, 1, mat.only(~is_clear & (rows > top), tail / peak / gap))
    return vector, mat.only(~is_clear, -gap / left), ops.select(is_clear, head, left * peak)


def _factor_panel(panel: Array, start: Array) -> tuple[Array, Array]:
    def step(j: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        panel, taus = carry
        rows, places, top = mat.rows(panel), mat.columns(panel), start + j
        vector, tau, left = _reflector(read(panel, -1, j), top)
        reflected = panel - vector * (
            ops.conjugate(tau) * _down(scalar_ops.ADD, ops.conjugate(vector) * panel)
        )
        done = ops.select(places == j, ops.select(rows == top, left, vector), panel)
        panel = ops.select(rows >= top, ops.select(places > j, reflected, done), panel)
        return panel, ops.select(places == j, tau, taus)

    width = panel.shape[-1]
    return fori_loop(0, width, step, (panel, ops.full((*panel.shape[:-2], 1, width), 0, panel.dtype)))


def _overlaps(v: Array, c: Array, most: int) -> Array:
    """`adjoint(v) @ c`, in up to `most` short sums.

    A singular matrix can give equal terms, whose roundings add up.
    """
    m = mat.sizes(v)[0]
    terms = _TERMS * -(-m // (_TERMS * most))
    count = -(-m // terms)
    if m <= 2 * _TERMS:
        return mat.times(mat.adjoint(v), c)
    v, c = (
        ops.reshape(mat.resized(x, count * terms, x.shape[-1]), (*x.shape[:-2], count, terms, x.shape[-1]))
        for x in (v, c)
    )
    return ops.sum(mat.times(mat.adjoint(v), c), [v.ndim - 3])


def _reflect(panel: Array, taus: Array, start: Any, c: Array, adjoint: bool) -> Array:
    """The product of a panel's reflections, or its adjoint, times `c`."""
    depth = mat.rows(panel) - mat.columns(panel)
    v = ops.select(depth == start, 1, mat.only(depth > start, panel))
    scales = ops.swap_last_axes(ops.conjugate(taus) if adjoint else taus)
    # Each reflection sees what those before it did, which is a triangular system.
    overlaps = scales * _overlaps(v, v, _PANEL_RUNS)
    return c - mat.times(v, solve_left(overlaps, scales * _overlaps(v, c, _MATRIX_RUNS), adjoint, unit=True))


def _apply_reflections(a: Array, taus: Array, c: Array, adjoint: bool = False) -> Array:
    k = mat.sizes(taus[..., None, :])[1]
    size = padded_size(k)
    # A reflection whose scale is zero does nothing.
    a, taus = mat.resized(a[..., :k], a.shape[-2], size), mat.resized(taus[..., None, :], 1, size)

    def step(start: Any, width: int, c: Array) -> Array:
        return _reflect(read(a, -1, start, width), read(taus, -1, start, width), start, c, adjoint)

    return c if 0 in c.shape else in_blocks(k, step, c, reverse=not adjoint)


def _geqrf(a: Array) -> list[Array]:
    m, n = a.shape[-2:]
    packed, taus = lapack("geqrf", [ops.swap_last_axes(a)], [((n, m), a.dtype), ((mat.shorter(a),), a.dtype)])
    return [ops.swap_last_axes(packed), taus]


@dataclass(frozen=True)
class _Reflections(Routine):
    runs_whole = True

    def compute(self, *operands: Array) -> list[Array]:
        return delegable("qr", self._in_blocks, _geqrf, self._by_cusolver, *operands, raw=True)

    def _by_cusolver(self, a: Array) -> list[Array]:
        return cusolver.reflections(a) if cusolver.suits_qr(a) else self._in_blocks(a)

    def _in_blocks(self, a: Array) -> list[Array]:
        m, n = mat.sizes(a)
        k, size = min(m, n), padded_size(min(m, n))
        a = mat.resized(a, max(m, size), max(n, size))

        def step(start: Any, width: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            a, taus = carry
            panel, scales = factor_panel("panel_qr", _factor_panel, read(a, -1, start, width), start)
            if width < n:
                a = ops.select(mat.columns(a) >= start + width, _reflect(panel, scales, start, a, True), a)
            return write(a, -1, start, panel), write(taus, -1, start, scales)

        carry = a, ops.full((*a.shape[:-2], 1, size), 0, a.dtype)
        a, taus = carry if 0 in a.shape else in_blocks(k, step, carry)
        return [mat.resized(a, m, n), taus[..., 0, :k]]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array]) -> list[Dual]:
        raise NotImplementedError('[qr] mode="raw" has no derivative. Use mode="reduced".')


def reflections(a: Array) -> list[Array]:
    """`r` with the reflections' vectors below it, and their scales."""
    return _Reflections()(a)


def _completion_change(thin: Array, change: Array) -> Array:
    """The change of a full `q`'s other columns. Reflections make them `eye[:, k:] + gap @ weights`."""
    k = thin.shape[-1]
    gap = thin - mat.identity(thin, *thin.shape[-2:])
    top = mat.adjoint(gap[..., :k, :])
    weights = solve(top, mat.adjoint(gap[..., k:, :]))
    moved = mat.adjoint(change[..., k:, :]) - mat.times(mat.adjoint(change[..., :k, :]), weights)
    return mat.times(change, weights) + mat.times(gap, solve(top, moved))


@dataclass(frozen=True)
class _QR(Routine):
    full: bool
    runs_whole = True

    def compute(self, *operands: Array) -> list[Array]:
        return delegable("qr", self._in_blocks, self._by_lapack, self._by_cusolver, *operands, raw=False)

    def _width(self, a: Array) -> Dim:
        return a.shape[-2] if self.full else mat.shorter(a)

    def _in_blocks(self, a: Array) -> list[Array]:
        (packed, taus), k = reflections(a), self._width(a)
        q = _apply_reflections(packed, taus, mat.identity(packed, a.shape[-2], k))
        return [q, mat.triu(packed[..., :k, :])]

    def _by_lapack(self, a: Array) -> list[Array]:
        return self._unpacked(lapack, *_geqrf(a))

    def _by_cusolver(self, a: Array) -> list[Array]:
        if not cusolver.suits_qr(a):
            return self._in_blocks(a)
        return self._unpacked(cusolver.call, *cusolver.reflections(a))

    def _unpacked(self, library: Algorithm, packed: Array, taus: Array) -> list[Array]:
        m, k = packed.shape[-2], self._width(packed)
        [q] = library(
            "orgqr", [ops.swap_last_axes(mat.resized(packed, m, k)), taus], [((k, m), packed.dtype)]
        )
        return [ops.swap_last_axes(q), mat.triu(packed[..., :k, :])]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array]) -> list[Dual]:
        return self._changes(self(*primals), tangents[0])

    def _changes(self, factors: Sequence[Array], tangent: Array) -> list[Dual]:
        is_square = not mat.may_be_tall(tangent)
        (q, r), k = factors, mat.shorter(tangent)
        if self.full and not is_square:
            thin, upper = _QR(full=False)._changes([q[..., :k], r[..., :k, :]], tangent)
            assert thin.tangent is not None and upper.tangent is not None
            q_change = ops.concatenate(
                [thin.tangent, _completion_change(q[..., :k], thin.tangent)], q.ndim - 1
            )
            return [Dual(q, q_change), Dual(r, mat.resized(upper.tangent, *r.shape[-2:]))]
        divisor = r[..., :k]
        if is_square and not mat.is_complex(r):
            # The last column of a square `q` follows from the others, so its pivot may be zero.
            divisor = ops.select(mat.rows(divisor) == k - 1, mat.identity(r, k, k), divisor)
        scaled = solve_right(divisor, tangent[..., :k], lower=False)
        inner = mat.times(mat.adjoint(q), scaled)
        turn = mat.tril(inner, -1) - mat.adjoint(mat.tril(inner, -1))
        if mat.is_complex(q):
            turn = turn + mat.only(mat.on_diagonal(inner), mat.imaginary_part(inner))
        r_change = mat.triu(mat.times(mat.adjoint(q), tangent) - mat.times(turn, r))
        q_change = mat.times(q, turn) if is_square else scaled + mat.times(q, turn - inner)
        return [Dual(q, q_change), Dual(r, r_change)]


@dataclass(frozen=True)
class _PivotedQR(_QR):
    def compute(self, *operands: Array) -> list[Array]:
        [a], (m, n) = operands, operands[0].shape[-2:]
        if 0 in a.shape:
            return [*self._in_blocks(a), ops.iota((*a.shape[:-2], n), a.ndim - 2)]
        results = [((n,), dtypes.INT32), ((n, m), a.dtype), ((mat.shorter(a),), a.dtype)]
        order, packed, taus = lapack("geqp3", [a], results)
        return [*self._unpacked(lapack, ops.swap_last_axes(packed), taus), order]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array]) -> list[Dual]:
        *factors, order = self(*primals)
        return [*self._changes(factors, mat.take_rows(tangents[0].mT, order).mT), Dual(order)]


def qr(
    x: Any, *, pivoting: bool = False, full_matrices: bool = True, use_magma: None = None
) -> tuple[Array, ...]:
    """The QR factorisation `(q, r)` of each matrix: `q @ r = x`, with orthonormal columns in `q`.

    `r` is upper triangular. For an [m, n] matrix, `q` has `m` columns, or `min(m, n)` without
    `full_matrices`. With `pivoting` the result is `(q, r, p)`, where `q @ r = x[:, p]` and the diagonal of
    `r` falls in magnitude. LAPACK then factorises it, on the host.
    """
    require_unset("qr", use_magma=use_magma or None)
    return tuple((_PivotedQR if pivoting else _QR)(bool(full_matrices))(mat.as_matrices("qr", x)))


def _checked_reflections(name: str, a: Any, taus: Any) -> tuple[Array, Array]:
    a, taus = of_one_dtype(name, (mat.as_matrices(name, a), taus))
    # Any number of reflections can act on no rows.
    m, n = mat.sizes(a)
    if not taus.ndim or taus.shape[:-1] != a.shape[:-2] or taus.shape[-1] > min(m or n, n):
        raise ValueError(
            f"[{name}] Expected shapes [..., m, n] and [..., k] with k <= min(m, n), "
            f"but got {a.shape} and {taus.shape}."
        )
    return a, taus


def householder_product(a: Any, taus: Any) -> Array:
    """Multiply Householder reflections together, and return the first columns, in the shape of `a`.

    As in LAPACK's QR, the reflections' vectors lie below the diagonal of `a`, and `taus` holds their scales.
    """
    a, taus = _checked_reflections("householder_product", a, taus)
    m, n = mat.sizes(a)
    if m < n:
        raise ValueError(
            f"[householder_product] Expected no more columns than rows, but got shape {a.shape}."
        )
    return _apply_reflections(a, taus, mat.identity(a, m, n))


def ormqr(a: Any, taus: Any, c: Any, *, left: bool = True, transpose: bool = False) -> Array:
    """Multiply `c` by the product `q` of Householder reflections, without forming `q`.

    The result is `q @ c` if `left`, and otherwise `c @ q`. `transpose` takes the adjoint of `q`. `a` and
    `taus` are as for `householder_product`.
    """
    a, taus = _checked_reflections("ormqr", a, taus)
    a, c = of_one_dtype("ormqr", (a, mat.as_matrices("ormqr", c)))
    if c.shape[:-2] != a.shape[:-2] or c.shape[-2 if left else -1] != a.shape[-2]:
        raise ValueError(f"[ormqr] Reflections of shape {a.shape} cannot multiply shape {c.shape}.")
    if left:
        return _apply_reflections(a, taus, c, transpose)
    return mat.adjoint(_apply_reflections(a, taus, mat.adjoint(c), not transpose))
