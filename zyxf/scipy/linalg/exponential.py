"""The matrix exponential, by scaling and squaring a Padé approximant (Higham, 2005)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.lax.linalg import elimination
from zyxf.lax.linalg import matrices as mat
from zyxf.lax.linalg.triangular import solve_left
from zyxf.numpy.linalg.scaling import nudged, peak_exponent, shifted
from zyxf.numpy.linalg.systems import inexact_matrices
from zyxf.numpy.promotion import promote_inexact
from zyxf.transforms.autodiff.derivatives import jvp
from zyxf.transforms.interpreters.jvp import Dual, Tangent, add_tangents
from zyxf.transforms.rules.routines import Routine

# The degree for floats of 4 and 8 bytes, and the 1-norm up to which it is accurate. Higher degrees reach
# further, but their terms cancel where the exponential decays.
_APPROXIMANTS = {4: (5, 1.88), 8: (9, 2.09)}
# The norm, for floats of those sizes, that `max_squarings` counts from in JAX.
_COUNTED_FROM = {4: 3.92, 8: 5.37}


def _pade_minus_one(a: Array, degree: int, upper_triangular: bool) -> Array:
    weights = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    power, square = mat.identity(a, *a.shape[-2:]), mat.times(a, a)
    even, odd = weights[0] * power, weights[1] * power
    for k in range(2, degree, 2):
        power = square if k == 2 else mat.times(power, square)
        even, odd = even + weights[k] * power, odd + weights[k + 1] * power
    odd = mat.times(a, odd)
    if upper_triangular:
        return solve_left(even - odd, 2 * odd, lower=False)
    return elimination.solve(even - odd, 2 * odd)


def _halvings(a: Array, reach: float) -> Array:
    """How often `a` must be halved for its norm to be `reach`. It is not rounded."""
    bits = peak_exponent(a, (-2, -1))
    norm = jnp.linalg.matrix_norm(nudged(lax.stop_gradient(a), -bits), ord=1, keepdims=True)
    return jnp.log2(norm / reach) + bits.astype(norm.dtype)


def _exponential(a: Array, upper_triangular: bool = False, may_settle: bool = False) -> Array:
    """The diagonal is also kept less 1. Otherwise the slow modes of a stiff matrix would round to 1.

    If it `may_settle`, a matrix that is its own square, but for rounding, is squared no more, since that
    would only double the error. A Markov chain's comes to that. Its derivative goes on growing.
    """
    if 0 in a.shape:
        return a
    degree, reach = _APPROXIMANTS[dtypes.real_part(a.dtype).itemsize]
    halvings = _halvings(a, reach)
    squarings = jnp.where(jnp.isfinite(halvings) & (halvings > 0), jnp.ceil(halvings), 0).astype(dtypes.INT32)
    on_diagonal = mat.on_diagonal(a)

    def square(i: Array, parts: tuple[Array, ...]) -> tuple[Array, ...]:
        rest, diagonal, excess = parts
        product = mat.times(rest, rest)
        returning = mat.diagonal(product)[..., None]
        rest = mat.only(~on_diagonal, product + (diagonal + diagonal.mT) * rest)
        diagonal, excess = diagonal * diagonal + returning, excess * (diagonal + 1) + returning
        near = abs(excess) < 0.5
        squared = rest, jnp.where(near, excess + 1, diagonal), jnp.where(near, excess, diagonal - 1)
        goes_on = i < squarings
        if may_settle:
            noise = jnp.minimum(jnp.exp2(i.astype(halvings.dtype)) * (4 * jnp.finfo(a.dtype).eps), 2**-6)
            for_each = [abs(new - old) <= noise * abs(old) for new, old in zip(squared, parts)]
            goes_on &= ~jnp.all(for_each[0] & for_each[1] & for_each[2], (-2, -1), keepdims=True)
        return tuple(jnp.where(goes_on, new, old) for new, old in zip(squared, parts))

    start = _pade_minus_one(shifted(a, -squarings), degree, upper_triangular)
    excess = mat.diagonal(start)[..., None]
    parts = mat.only(~on_diagonal, start), excess + 1, excess
    rest, diagonal, _ = lax.fori_loop(jnp.int32(0), jnp.max(squarings), square, parts)
    return jnp.where(on_diagonal, diagonal, rest)


@dataclass(frozen=True)
class _Frechet(Routine):
    """The derivative of the exponential at the first operand, along the second."""

    def compute(self, *operands: Array) -> list[Array]:
        a, direction = operands
        bits = peak_exponent(direction, (-2, -1))
        return [nudged(jvp(_exponential, (a,), (nudged(direction, -bits),))[1], bits)]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Tangent]) -> list[Dual]:
        """It is a corner of the exponential of `[[a, direction], [0, a]]`."""
        (a, direction), (a_change, turn), n = primals, tangents, primals[0].shape[-1]
        change = None if turn is None else self(a, turn)[0]
        if a_change is not None:
            zeros, bits = ops.zeros(a._type), peak_exponent(direction, (-2, -1))
            doubled = jnp.block([[a, nudged(direction, -bits)], [zeros, a]])
            [whole] = self(doubled, jnp.block([[a_change, zeros], [zeros, a_change]]))
            change = add_tangents(change, nudged(whole[..., :n, n:], bits))
        return [Dual(self(*primals)[0], change)]

    def transpose(self, others: Sequence[Array], cotangent: Array) -> Array:
        return self(others[0].mT, cotangent)[0]


@dataclass(frozen=True)
class _Exponential(Routine):
    upper_triangular: bool

    def compute(self, *operands: Array) -> list[Array]:
        return [_exponential(operands[0], self.upper_triangular, may_settle=True)]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array]) -> list[Dual]:
        return [Dual(*self(*primals), *_Frechet()(*primals, *tangents))]


def expm(A: Any, *, upper_triangular: bool = False, max_squarings: int | None = None) -> Array:
    """The matrix exponential of square matrices: the sum of their powers `A^k / k!`.

    `upper_triangular` is a promise that saves work. If `max_squarings` is given, the result is NaN where the
    norm is so large that it needs more squarings.
    """
    a = inexact_matrices("expm", A, square=True)
    [result] = _Exponential(bool(upper_triangular))(a)
    if max_squarings is None:
        return result
    halvings = _halvings(a, _COUNTED_FROM[dtypes.real_part(a.dtype).itemsize])
    return jnp.where(jnp.floor(halvings) > max_squarings, math.nan, result)


def expm_frechet(A: Any, E: Any, *, method: str | None = None, compute_expm: bool = True) -> Any:
    """`expm(A)` and its derivative in the direction `E`, or only that without `compute_expm`.

    Either of SciPy's methods, "SPS" and "blockEnlarge", gives the derivative of the squarings.
    """
    if method not in (None, "SPS", "blockEnlarge"):
        raise ValueError(f"[expm_frechet] method must be 'SPS' or 'blockEnlarge', but got {method!r}.")
    a, e = (inexact_matrices("expm_frechet", x, square=True) for x in promote_inexact("expm_frechet", A, E))
    if a.shape[-1] != e.shape[-1]:
        raise ValueError(
            f"[expm_frechet] A and E must have one size, but have shapes {a.shape} and {e.shape}."
        )
    a, e = jnp.broadcast_arrays(a, e)
    [change] = _Frechet()(a, e)
    return (expm(a), change) if compute_expm else change
