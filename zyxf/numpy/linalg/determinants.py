"""Determinants. Their partial products are kept as a fraction and an exponent, so that none overflows."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.float_ranges import widened
from zyxf.core.tracing import assume_le
from zyxf.graph import dtypes
from zyxf.graph.dims import Dim, ceil_div, provably_le
from zyxf.lax.linalg import elimination, lu
from zyxf.lax.linalg import matrices as mat
from zyxf.lax.linalg.householder import reflections
from zyxf.numpy.linalg.scaling import NOTHING, exponent, nudged, or_zero, row_shifts, shifted
from zyxf.numpy.linalg.systems import inexact_matrices, inv
from zyxf.numpy.promotion import promote_inexact
from zyxf.transforms.autodiff.custom_jvp import custom_jvp
from zyxf.transforms.autodiff.derivatives import jvp
from zyxf.transforms.interpreters.jvp import Dual
from zyxf.transforms.rules.routines import Routine

# So many fractions have a product that is in range.
_FACTORS = 64


class SlogdetResult(NamedTuple):
    """A determinant, as `sign * exp(logabsdet)`."""

    sign: Array
    logabsdet: Array


class _Wide(NamedTuple):
    """`fraction * 2**bits`."""

    fraction: Array
    bits: Array


def _split(x: Array) -> _Wide:
    bits = exponent(x)
    return _Wide(nudged(x, -bits), bits)


def _product(x: Array) -> _Wide:
    """Along the last axis."""
    fractions, bits = _split(x)
    total = jnp.sum(or_zero(bits), -1, dtypes.INT32)
    if not isinstance(count := x.shape[-1], int):
        return _running_product(fractions, total)
    if count == 1:
        return _Wide(fractions[..., 0], total)
    groups = -(-count // _FACTORS) or 1
    width = -(-count // groups)
    rest = _product(_group_products(fractions, groups, width))
    return _Wide(rest.fraction, rest.bits + total)


def _group_products(x: Array, groups: Dim, width: int) -> Array:
    padded = jnp.pad(x, [*[(0, 0)] * (x.ndim - 1), (0, groups * width - x.shape[-1])], constant_values=1)
    return jnp.prod(padded.reshape(*x.shape[:-1], groups, width), -1)


def _running_product(fractions: Array, bits: Array) -> _Wide:
    """For a named size, which gives no number of rounds."""

    def step(total: _Wide, factor: Array) -> tuple[_Wide, None]:
        fraction, more = _split(total.fraction * factor)
        return _Wide(fraction, total.bits + or_zero(more)), None

    factors = _group_products(fractions, ceil_div(fractions.shape[-1], _FACTORS), _FACTORS)
    return lax.scan(step, _Wide(jnp.ones_like(factors[..., 0]), bits), jnp.moveaxis(factors, -1, 0))[0]


def _minor(a: _Wide, b: _Wide, c: _Wide, d: _Wide) -> _Wide:
    """`a * d - b * c`. The products of the leading bits are exact, so they may cancel."""
    bits = jnp.maximum(a.bits + d.bits, b.bits + c.bits)
    grain = 2.0 ** (jnp.finfo(a.fraction.dtype).nmant // 2 - 1)

    def terms(x: _Wide, y: _Wide) -> list[Array]:
        p, q = (jnp.round(z.fraction * grain) * (1 / grain) for z in (x, y))
        rest = p * (y.fraction - q) + (x.fraction - p) * y.fraction
        return [nudged(part, x.bits + y.bits - bits) for part in (p * q, rest)]

    leading, rest = (x - y for x, y in zip(terms(a, d), terms(b, c)))
    total = leading + rest
    return _Wide(total, jnp.where(total == 0, NOTHING, bits))


def _small_cofactors(a: Array) -> Array:
    """Of 2 or 3 rows."""
    if a.shape[-1] == 2:
        return ops.select(mat.on_diagonal(a), a, -a)[..., ::-1, ::-1]

    def onward(rows: int, columns: int) -> Array:
        return jnp.roll(a, (-rows, -columns), (-2, -1))

    return onward(1, 1) * onward(2, 2) - onward(1, 2) * onward(2, 1)


@custom_jvp
def _small_determinant(a: Array) -> Array:
    """Of 2 or 3 rows, with no loop, so that it fuses."""
    n = mat.sizes(a)[0]
    plain = [[a[..., i, j] for j in range(n)] for i in range(n)]
    *_, upper, lower = rows = [[_split(x) for x in row] for row in plain]
    if n == 2:
        total, bits = _minor(*upper, *lower)
        direct = plain[0][0] * plain[1][1] - plain[0][1] * plain[1][0]
    else:
        others = (1, 2), (2, 0), (0, 1)
        minors = [_minor(upper[i], upper[j], lower[i], lower[j]) for i, j in others]
        terms = [_Wide(x.fraction * m.fraction, x.bits + m.bits) for x, m in zip(rows[0], minors)]
        bits = jnp.maximum(jnp.maximum(terms[0].bits, terms[1].bits), terms[2].bits)
        first, second, third = (nudged(term.fraction, term.bits - bits) for term in terms)
        total = first + second + third
        first, second, third = (
            x * (plain[1][i] * plain[2][j] - plain[1][j] * plain[2][i]) for x, (i, j) in zip(plain[0], others)
        )
        direct = first + second + third
    # An infinite element has no trailing bits.
    return jnp.where(jnp.isnan(total), direct, shifted(total, bits))


@_small_determinant.defjvp
def _small_determinant_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    return _small_determinant(*primals), jnp.sum(_small_cofactors(*primals) * tangents[0], (-2, -1))


def _parity(swaps: Array, axes: Any, dtype: Any) -> Array:
    return (1 - 2 * (jnp.sum(swaps, axes) % 2)).astype(dtype)


def _from_factors(packed: Array, pivots: Array) -> _Wide:
    fraction, bits = _product(mat.diagonal(packed))
    swaps = pivots != ops.iota(pivots.shape, pivots.ndim - 1)
    return _Wide(fraction * _parity(swaps, -1, packed.dtype), bits)


def _factorised(a: Array, by_qr: bool = False) -> _Wide:
    """The determinant."""
    shifts = row_shifts(a)
    if by_qr:
        packed, taus = reflections(nudged(a, shifts))
        diagonal = mat.diagonal(packed)
        fraction, bits = _product(diagonal * jnp.where(taus == 0, 1, -taus / ops.conjugate(taus)))
    else:
        packed, pivots, _ = lu(nudged(a, shifts))
        diagonal, (fraction, bits) = mat.diagonal(packed), _from_factors(packed, pivots)
    bits = bits - jnp.sum(shifts, (-2, -1), dtypes.INT32)
    return _Wide(jnp.where(jnp.any(diagonal == 0, -1), 0, fraction), bits)


@dataclass(frozen=True)
class _CompletePivots(Routine):
    """The turn of each row, and of each column, in elimination with complete pivoting.

    It takes a matrix and the exponents of its elements' scales. The last three turns are in any order.
    """

    def compute(self, *operands: Array) -> list[Array]:
        a, scales = operands
        n = a.shape[-1]

        def step(turn: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            a, rows, columns = carry
            sizes = jnp.where((rows >= n) & (columns >= n), exponent(a) + scales, 2 * NOTHING)
            best = jnp.argmax(sizes.reshape(*a.shape[:-2], n * n), -1)[..., None, None]
            in_row, in_column = mat.rows(a) == best // n, mat.columns(a) == best % n
            row = jnp.sum(mat.only(in_row, a), -2, keepdims=True)
            column = jnp.sum(mat.only(in_column, a), -1, keepdims=True)
            pivot = jnp.sum(mat.only(in_column, row), -1, keepdims=True)
            a = a - column / jnp.where(pivot == 0, 1, pivot) * row
            return a, jnp.where(in_row, turn, rows), jnp.where(in_column, turn, columns)

        waiting = (ops.broadcast_to(n + x, (*a.shape[:-2], *x.shape)) for x in (mat.rows(a), mat.columns(a)))
        _, rows, columns = lax.fori_loop(0, n - 3, step, (a, *waiting))
        return [rows[..., 0], columns[..., 0, :]]


def _permutation(turns: Array, dtype: Any) -> tuple[Array, Array]:
    """The matrix that puts rows in the order of their turns, and its determinant."""
    earlier = turns[..., :, None] < turns[..., None, :]
    matrix = mat.rows(earlier) == jnp.sum(earlier, -2, keepdims=True)
    return matrix.astype(dtype), _parity(
        earlier & (mat.rows(earlier) > mat.columns(earlier)), (-2, -1), dtype
    )


@custom_jvp
def _growth(a: Array, inverse: Array) -> Array:
    """`det(a)` over its present value: 1, with the derivatives of a determinant."""
    return ops.full(a.shape[:-2], 1, a.dtype)


@_growth.defjvp
def _growth_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    one = _growth(*primals)
    return one, one * jnp.sum(primals[1].mT * tangents[0], (-2, -1))


def _cofactors(a: Array) -> Array:
    """Of more than 3 rows. The value and two derivatives are right at any rank.

    Complete pivoting leaves the three least pivots in a Schur complement, whose cofactors need no division.
    If the block before it is singular too, all of those are zero.
    """
    k, exponents = a.shape[-1] - 3, exponent(a)
    of_rows = or_zero(jnp.max(exponents, -1, keepdims=True))
    scales = of_rows + or_zero(jnp.max(exponents - of_rows, -2, keepdims=True))
    a = shifted(a, -scales)
    turns = _CompletePivots()(ops.stop_gradient(a), scales)
    (left, left_sign), (right, right_sign) = (_permutation(x, a.dtype) for x in turns)
    a = mat.times(mat.times(left, a), right.mT)

    block, beside, below = a[..., :k, :k], a[..., :k, k:], a[..., k:, :k]
    packed, pivots, order = lu(ops.stop_gradient(block))
    fraction, bits = _from_factors(packed, pivots)
    packed = jnp.where(mat.on_diagonal(packed) & (packed == 0), 1, packed)
    solve = functools.partial(elimination.solve_with, block, packed, order)
    inverse, across, down = solve(mat.identity(a, k, k)), solve(beside), solve(below.mT, transposed=True)
    complement = a[..., k:, k:] - mat.times(below, across)

    small, eye = _small_cofactors(complement), mat.identity(a, 3, 3)
    spread = mat.times(jnp.concatenate([-down, eye], -2), small)
    spread = mat.times(spread, jnp.concatenate([-across.mT, eye], -1))
    corner = jnp.sum(complement[..., :1, :] * small[..., :1, :], -1, keepdims=True) * inverse.mT
    cofactors = mat.times(mat.times(left.mT, spread + mat.resized(corner, k + 3, k + 3)), right)
    factor = fraction * left_sign * right_sign * _growth(block, inverse)
    bits = bits + jnp.sum(mat.diagonal(scales), -1, dtypes.INT32)
    return shifted(factor[..., None, None] * cofactors, bits[..., None, None] - scales)


@dataclass(frozen=True)
class _Cofactors(Routine):
    """The determinant times the inverse's transpose, where both exist. That is far cheaper than pivoting.

    Near a singular matrix their errors offset each other, but those of their derivatives do not.
    """

    def compute(self, *operands: Array) -> list[Array]:
        [a] = operands
        shifts = row_shifts(a)
        packed, pivots, order = lu(nudged(a, shifts))
        fraction, bits = _from_factors(packed, pivots)
        inverse = elimination.solve_factored(packed, order, mat.identity(a, *a.shape[-2:]), False)
        bits = bits[..., None, None] + shifts - jnp.sum(shifts, -2, dtypes.INT32, keepdims=True)
        product = shifted(fraction[..., None, None] * inverse.mT, bits)
        return [lax.cond(jnp.all(jnp.isfinite(product)), lambda: product, lambda: _cofactors(a))]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array]) -> list[Dual]:
        return [Dual(*jvp(_cofactors, tuple(primals), tuple(tangents)))]


@dataclass(frozen=True)
class _Determinant(Routine):
    def compute(self, *operands: Array) -> list[Array]:
        return [shifted(*_factorised(operands[0]))]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array]) -> list[Dual]:
        [a], [change] = primals, tangents
        terms = _Cofactors()(a)[0] * change if not provably_le(a.shape[-1], 1) else change
        return [Dual(self(a)[0], jnp.sum(terms, (-2, -1)))]


def det(a: Any) -> Array:
    """The determinant of square matrices.

    Args:
        a: Matrices of shape `(..., n, n)`. Integers are converted to floats.

    Returns:
        An array of shape `(...)`. Where it would overflow or underflow, use `slogdet`.

    Example:
        >>> jnp.linalg.det(jnp.array([[1.0, 2.0], [3.0, 4.0]])).round(3)
        Array(-2., dtype=float32)
    """
    [a] = promote_inexact("det", a)
    mat.require_matrices("det", a, square=True)
    if not assume_le(4, a.shape[-1]) and a.shape[-1] > 1:
        return ops.cast(_small_determinant(ops.cast(a, widened(a).dtype)), a.dtype, a.weak_type)
    return _Determinant()(mat.as_matrices("det", a))[0]


@dataclass(frozen=True)
class _LogDeterminant(Routine):
    by_qr: bool

    def compute(self, *operands: Array) -> list[Array]:
        fraction, bits = _factorised(operands[0], self.by_qr)
        # Near 1, the logarithms of the two parts would cancel.
        near = jnp.clip(bits, -2, 2)
        size = nudged(abs(fraction), near)
        return [jnp.sign(fraction), jnp.log(size) + (bits - near).astype(size.dtype) * math.log(2)]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array]) -> list[Dual]:
        sign, logarithm = self(*primals)
        change = jnp.sum(inv(*primals).mT * tangents[0], (-2, -1))
        turn = sign * mat.imaginary_part(change) if mat.is_complex(sign) else None
        return [Dual(sign, turn), Dual(logarithm, mat.real(change))]


def slogdet(a: Any, *, method: str | None = None) -> SlogdetResult:
    """The sign of the determinant and the logarithm of its absolute value, which does not overflow.

    Args:
        a: Matrices of shape `(..., n, n)`.
        method: The factorisation to use: "lu", the default, or "qr".

    Returns:
        The named pair `(sign, logabsdet)`. A singular matrix gives 0 and `-inf`.

    Example:
        >>> sign, logabsdet = jnp.linalg.slogdet(jnp.array([[1.0, 2.0], [3.0, 4.0]]))
        >>> float(sign), round(float(logabsdet), 3)
        (-1.0, 0.693)
    """
    if method not in (None, "lu", "qr"):
        raise ValueError(f"[slogdet] The method must be 'lu' or 'qr', but got {method!r}.")
    return SlogdetResult(*_LogDeterminant(method == "qr")(inexact_matrices("slogdet", a, square=True)))
