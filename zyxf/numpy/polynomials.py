"""Polynomials, as vectors of coefficients with the highest power first."""

from collections.abc import Callable
from typing import Any

from zyxf import lax
from zyxf.core.array import Array
from zyxf.core.float_ranges import narrowed, widened
from zyxf.graph import dims, dtypes
from zyxf.numpy.arguments import as_shape, common_shape, require_rank
from zyxf.numpy.convolution import convolve
from zyxf.numpy.creation import arange, ones, zeros, zeros_like
from zyxf.numpy.editing import trim_zeros
from zyxf.numpy.joining import concatenate, stack
from zyxf.numpy.promotion import promote, promote_inexact, promote_numeric
from zyxf.numpy.shapes import broadcast_to

_UNROLLED_STEPS = 8
# A longer running product takes a kernel of its own, and its gradient many.
_MULTIPLIED_POWERS = 16


def _scan(
    step: Callable[[Array, Array], tuple[Array, Array]], carry: Array, xs: Array
) -> tuple[Array, Array]:
    """`lax.scan`, but a few steps are written out, so that outside `jit` they compile nothing."""
    if len(xs) > _UNROLLED_STEPS:
        return lax.scan(step, carry, xs)
    rows = []
    for x in xs:
        carry, row = step(carry, x)
        rows.append(row)
    return carry, stack(rows)


def polyval(p: Any, x: Any, *, unroll: int = 16) -> Array:
    """The value at `x` of the polynomial with coefficients `p`, highest power first.

    It uses Horner's rule. More than `unroll` coefficients make a loop, unrolled that many times.
    """
    p, x = promote("polyval", p, x)
    require_rank("polyval", p, 1)
    given, p, x = x, widened(p), widened(x)
    total = zeros(common_shape("polyval", p.shape[1:], x.shape), x.dtype)
    if len(p) > unroll:
        return narrowed(lax.scan(lambda total, c: (total * x + c, None), total, p, unroll=unroll)[0], given)
    for coefficient in p:
        total = total * x + coefficient
    return narrowed(total, given)


def _aligned(name: str, a1: Any, a2: Any) -> list[Array]:
    pair = promote(name, a1, a2)
    for p in pair:
        require_rank(name, p, 1)
    return [concatenate([zeros_like(p, shape=(max(map(len, pair)) - len(p), *p.shape[1:])), p]) for p in pair]


def polyadd(a1: Any, a2: Any) -> Array:
    """The sum of two polynomials, each given as coefficients with the highest power first."""
    p, q = _aligned("polyadd", a1, a2)
    return p + q


def polysub(a1: Any, a2: Any) -> Array:
    """The polynomial `a1` minus `a2`, each given as coefficients with the highest power first."""
    p, q = _aligned("polysub", a1, a2)
    return p - q


def polymul(a1: Any, a2: Any, *, trim_leading_zeros: bool = False) -> Array:
    """The product of two polynomials, each given as coefficients with the highest power first.

    Unlike in NumPy, leading zeros stay, unless `trim_leading_zeros` is set, which cannot be traced.
    """
    pair = [trim_zeros(p, "f") if trim_leading_zeros else p for p in promote_inexact("polymul", a1, a2)]
    p, q = [p if p.size else zeros(1, p.dtype) for p in pair]
    return convolve(p, q)


def polydiv(u: Any, v: Any, *, trim_leading_zeros: bool = False) -> tuple[Array, Array]:
    """The quotient and remainder of the polynomial `u` over `v`, as coefficients, highest power first.

    The remainder is as long as `u`, unless `trim_leading_zeros` is set, which cannot be traced.
    """
    u, v = promote_inexact("polydiv", u, v)
    rest, v, quotient = widened(u), widened(v), zeros(1, u.dtype)

    def divide(pending: Array, coefficient: Array) -> tuple[Array, Array]:
        window = concatenate([pending, coefficient[None]])
        term = window[0] / v[0]
        return window[1:] - term * v[1:], term

    if len(rest) >= len(v):
        pending, quotient = _scan(divide, rest[: len(v) - 1], rest[len(v) - 1 :])
        rest = concatenate([zeros_like(rest[: len(quotient)]), pending])
    rest = trim_zeros(narrowed(rest, u), "f") if trim_leading_zeros else narrowed(rest, u)
    return quotient.astype(u.dtype), rest


def polyder(p: Any, m: int = 1) -> Array:
    """The `m`th derivative of a polynomial, as coefficients with the highest power first."""
    (p,) = promote_inexact("polyder", p)
    if m < 0:
        raise ValueError(f"[polyder] The order cannot be negative, but got {m}. See polyint.")
    for _ in range(m):
        p = p[:-1] * arange(len(p) - 1, 0, -1).astype(p.dtype)
    return p


def polyint(p: Any, m: int = 1, k: Any = None) -> Array:
    """The `m`th antiderivative of a polynomial, highest power first, with integration constants `k`."""
    p, k = promote_inexact("polyint", p, 0 if k is None else k)
    if k.ndim > 1 or k.size not in (1, m):
        raise ValueError(f"[polyint] Expected 1 or {m} constants, but got shape {k.shape}.")
    for constant in broadcast_to(k, as_shape("polyint", m, ValueError)):
        p = concatenate([p / arange(len(p), 0, -1).astype(p.dtype), constant[None]])
    return p


def poly(seq_of_zeros: Any) -> Array:
    """The coefficients, highest power first, of the monic polynomial with this vector of roots.

    The roots of a square matrix are its eigenvalues, so its coefficients are complex.
    """
    (roots,) = promote_inexact("poly", seq_of_zeros)
    if roots.ndim == 2 and roots.shape[0] == roots.shape[1] != 0:
        [roots] = lax.linalg.eig(roots, compute_left_eigenvectors=False, compute_right_eigenvectors=False)
    if roots.ndim > 1:
        raise ValueError(
            f"[poly] Expected a vector of roots or a square matrix, but got shape {roots.shape}."
        )
    wide = widened(roots)
    p, zero = concatenate([ones(1, wide.dtype), zeros(roots.size, wide.dtype)]), zeros(1, wide.dtype)
    if roots.size:
        p = _scan(lambda p, root: (p - root * concatenate([zero, p[:-1]]), root), p, wide.ravel())[0]
    return narrowed(p if roots.size else p[0], roots)


def vander(x: Any, N: int | None = None, increasing: bool = False) -> Array:
    """The Vandermonde matrix, whose columns are the vector `x` to the powers `N - 1` down to 0.

    `N` is `len(x)` by default, and `increasing` reverses the columns.
    """
    (x,) = promote_numeric("vander", x)
    if x.ndim != 1:
        raise ValueError(f"[vander] Expected a vector, but got shape {x.shape}.")
    (count,) = as_shape("vander", x.size if N is None else N, ValueError)
    if dtypes.is_float(x.dtype) and dims.provably_lt(_MULTIPLIED_POWERS, count):
        return x[:, None] ** arange(count, dtype=dtypes.INT32)[None, :: 1 if increasing else -1]
    factors = broadcast_to(x[:, None], (x.size, count)).at[:, :1].set(1)
    return factors.cumprod(1)[:, :: 1 if increasing else -1]
