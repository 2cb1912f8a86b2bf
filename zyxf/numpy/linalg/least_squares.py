"""Ranks, pseudoinverses and least squares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_ranks
from zyxf.core.tracing import assume_le
from zyxf.graph.dims import Dim, estimate, maximum, minimum
from zyxf.lax.linalg import matrices as mat
from zyxf.numpy.linalg.decompositions import svd
from zyxf.numpy.linalg.scaling import exponent, nudged, or_zero
from zyxf.numpy.linalg.systems import inexact_matrices
from zyxf.numpy.promotion import promote_inexact
from zyxf.transforms.autodiff.custom_jvp import custom_jvp
from zyxf.transforms.autodiff.derivatives import jvp
from zyxf.transforms.interpreters.jvp import Dual, Tangent, add_tangents
from zyxf.transforms.rules.routines import Routine

# Rounding does not grow with an axis. Unlimited, NumPy's tolerance gives a million float32 rows no rank.
_LONGEST = 1024


def default_cutoff(length: Dim, dtype: Any) -> Any:
    """The singular value, relative to the largest, that rounding alone could explain."""
    counted: Any = minimum(length, _LONGEST)
    return counted * float(jnp.finfo(dtype).eps)


def _one_of(name: str, rtol: Any, other_name: str, other: Any) -> Any:
    if rtol is not None and other is not None:
        raise ValueError(f"[{name}] Give only one of rtol and {other_name}.")
    return other if rtol is None else rtol


@mixes_ranks
def matrix_rank(M: Any, rtol: Any = None, *, hermitian: bool = False, tol: Any = None) -> Array:
    """The rank of matrices: how many singular values are above `rtol` times the largest, or above `tol`.

    By default `rtol` is the dtype's epsilon times the longer axis, counted up to 1024.
    """
    [a] = promote_inexact("matrix_rank", M)
    limit = _one_of("matrix_rank", rtol, "tol", tol)
    if a.ndim < 2:
        return jnp.any(a != 0).astype(jnp.int32)
    s = svd(a, compute_uv=False, hermitian=hermitian)
    limit = jnp.asarray(default_cutoff(maximum(*a.shape[-2:]), s.dtype) if limit is None else limit)[
        ..., None
    ]
    return jnp.sum(s > (limit * s[..., :1] if tol is None else limit), -1)


class _Factors(NamedTuple):
    """An SVD that derivatives do not go through, since its own have no value where singular values tie."""

    u: Array
    v: Array
    # As rows: the reciprocals of the singular values that are kept, and those that are dropped. Each has
    # zeros for the others.
    reciprocals: Array
    dropped: Array

    def of_adjoint(self) -> "_Factors":
        return self._replace(u=self.v, v=self.u)


def _centred(a: Array, u: Array, s: Array, vh: Array, kept: Array) -> tuple[Array, _Factors, Array]:
    """`a` scaled so that its kept singular values lie about 1, its factors, and the bits of the scale."""
    u, s, vh = map(ops.stop_gradient, (u, s[..., None, :], vh))
    kept = kept[..., None, :]
    least = jnp.min(s, -1, keepdims=True, where=kept, initial=jnp.inf)
    bits = -(or_zero(exponent(jnp.max(s, -1, keepdims=True, initial=0))) + exponent(least)) // 2
    bits = jnp.where(jnp.isfinite(least), bits, 0)
    s = nudged(s, bits)
    weights = mat.only(kept, 1 / jnp.where(kept, s, 1)), mat.only(~kept, s)
    return nudged(a, bits), _Factors(u, mat.adjoint(vh), *(ops.cast(x, a.dtype) for x in weights)), bits


@dataclass(frozen=True)
class _Stein(Routine):
    """The `x` with `x - left @ x @ right = c`, given eigenvectors `v` of both and `1 / (1 - l[i] * r[j])`."""

    def compute(self, *operands: Array) -> list[Array]:
        _, _, v, weights, c = operands
        return [mat.chain(v, weights * mat.chain(mat.adjoint(v), c, v), mat.adjoint(v))]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Tangent]) -> list[Dual]:
        [x], (left, right), change = self(*primals), primals[:2], tangents[-1]
        if tangents[0] is not None:
            change = add_tangents(change, mat.chain(tangents[0], x, right))
        if tangents[1] is not None:
            change = add_tangents(change, mat.chain(left, x, tangents[1]))
        return [Dual(x, None if change is None else self(*primals[:-1], change)[0])]

    def transpose(self, others: Sequence[Array], cotangent: Array) -> Array:
        return self(*map(ops.conjugate, others), cotangent)[0]


@custom_jvp
def _parts(a: Array, factors: _Factors) -> tuple[Array, Array]:
    """Of matrices that are not wide: the pseudoinverse, and the part of `a` that it drops."""
    u, v, reciprocals, dropped = factors
    return mat.times(v * reciprocals, mat.adjoint(u)), mat.times(u * dropped, mat.adjoint(v))


@_parts.defjvp
def _parts_jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """Golub and Pereyra's formula, with the terms for dropped values that are not zero.

    `right` and `p.H @ left` turn the dropped singular vectors towards the kept ones.
    """
    (a, factors), e, (p, d) = primals, tangents[0], _parts(*primals)
    ph, eh, dh = map(mat.adjoint, (p, e, d))
    pp, dd, pe, pa = mat.times(p, ph), mat.times(dh, d), mat.times(p, e), mat.times(p, a)
    ratios = factors.reciprocals.mT * factors.dropped
    side = pe - mat.times(pe, pa) + mat.times(pp, mat.times(eh, d))
    [right] = _Stein()(pp, dd, factors.v, 1 / ((1 - ratios) * (1 + ratios)), side)
    left = eh - mat.chain(eh, a, p) + mat.times(right, dh)
    p_change = mat.times(mat.adjoint(right) - pe, p) + mat.times(pp, left)
    outside = e - mat.times(a, pe)
    d_change = outside - mat.times(outside, pa) - mat.times(ph, mat.times(left, d))
    return (p, d), (p_change, d_change - mat.times(d, mat.adjoint(right)))


def _is_wide(a: Array) -> bool:
    """Where named sizes leave that open, the trace assumes the likelier answer."""
    m, n = a.shape[-2:]
    return not assume_le(n, m) if estimate(n) <= estimate(m) else assume_le(m, n)


def _pseudoinverse(a: Array, factors: _Factors) -> Array:
    if _is_wide(a):
        return mat.adjoint(_parts(mat.adjoint(a), factors.of_adjoint())[0])
    return _parts(a, factors)[0]


@mixes_ranks
def pinv(a: Any, rtol: Any = None, hermitian: bool = False, *, rcond: Any = None) -> Array:
    """The Moore-Penrose pseudoinverse of matrices, which need not be square or of full rank.

    Args:
        a: Matrices of shape `(..., m, n)`.
        rtol: Singular values of at most this times the largest count as zero. By default it is 10 times the
            dtype's epsilon times the longer axis, counted up to 1024.
        hermitian: A promise that `a` is symmetric or Hermitian, so that `eigh` can be used.
        rcond: Another name for `rtol`. Give only one of the two.

    Returns:
        Matrices of shape `(..., n, m)`.

    Example:
        >>> jnp.linalg.pinv(jnp.array([[3.0, 4.0]])).round(3)
        Array([[0.12],
               [0.16]], dtype=float32)
    """
    a, rtol = inexact_matrices("pinv", a, square=hermitian), _one_of("pinv", rtol, "rcond", rcond)
    rtol = 10 * default_cutoff(maximum(*a.shape[-2:]), a.dtype) if rtol is None else rtol
    rtol = jnp.asarray(rtol, jnp.finfo(a.dtype).dtype)
    a = jnp.broadcast_to(a, (*jnp.broadcast_shapes(a.shape[:-2], rtol.shape), *a.shape[-2:]))
    a = mat.hermitian_part(a) if hermitian else a
    u, s, vh = svd(ops.stop_gradient(a), full_matrices=False, hermitian=hermitian)
    a, factors, bits = _centred(a, u, s, vh, ~(s <= rtol[..., None] * s[..., :1]))
    return nudged(_pseudoinverse(a, factors), bits)


@custom_jvp
def _shortest(a: Array, factors: _Factors, b: Array) -> Array:
    """`pinv(a) @ b`. A factor at a time leaves a smaller residual."""
    return mat.times(factors.v, factors.reciprocals.mT * mat.times(mat.adjoint(factors.u), b))


@_shortest.defjvp
def _shortest_jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Array, Array]:
    a, factors, b = primals
    p, change = jvp(lambda a: _pseudoinverse(a, factors), (a,), (tangents[0],))
    return _shortest(*primals), mat.times(change, b) + mat.times(p, tangents[2])


def lstsq(
    a: Any, b: Any, rcond: Any = None, *, numpy_resid: bool = False
) -> tuple[Array, Array, Array, Array]:
    """The least-squares solution of `a @ x = b`. Of several, it is the one of least norm.

    Args:
        a: One matrix, of shape `(m, n)`.
        b: A vector of size `m`, or a matrix with a right-hand side in each column.
        rcond: Singular values below this times the largest count as zero. By default it is the dtype's
            epsilon times the longer axis, counted up to 1024.
        numpy_resid: If true, the residuals are empty unless `a` is tall and of full rank, as in NumPy. `jit`
            cannot know the rank.

    Returns:
        `(x, residuals, rank, singular values)`, where the residuals are each column's sum of squared errors.

    Example:
        >>> a = jnp.array([[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]])
        >>> x, *_ = jnp.linalg.lstsq(a, jnp.array([1.0, 3.0, 5.0]))
        >>> x.round(3)
        Array([1., 2.], dtype=float32)
    """
    a, b = promote_inexact("lstsq", a, b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise TypeError(
            f"[lstsq] Expected a matrix, and a vector or matrix, but got {a.shape} and {b.shape}."
        )
    if a.shape[0] != b.shape[0]:
        raise ValueError(f"[lstsq] Shapes {a.shape} and {b.shape} must have the same number of rows.")
    (m, n), eps, targets = a.shape, jnp.finfo(a.dtype).eps, b[:, None] if b.ndim == 1 else b
    # The derivative needs that assumption, and may be taken after the trace has ended.
    _is_wide(a)
    u, s, vh = svd(a, full_matrices=False)
    rcond = default_cutoff(maximum(m, n), a.dtype) if rcond is None else jnp.where(rcond < 0, eps, rcond)
    kept = (s > 0) & (s >= jnp.asarray(rcond, s.dtype) * s[:1])
    scaled, factors, bits = _centred(a, u, s, vh, kept)
    x = nudged(_shortest(scaled, factors, targets), bits)
    errors = targets - mat.times(a, x)
    rank, residuals = jnp.sum(kept), jnp.sum(mat.real(errors * ops.conjugate(errors)), 0)
    if numpy_resid and (m <= n or rank < n):
        residuals = residuals[:0]
    return x[:, 0] if b.ndim == 1 else x, residuals, rank, s
