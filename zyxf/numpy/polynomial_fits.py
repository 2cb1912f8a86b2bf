"""The polynomial functions that need linear algebra."""

import math
from typing import Any, NamedTuple

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_ranks
from zyxf.graph import dtypes
from zyxf.lax.linalg import matrices as mat
from zyxf.numpy.linalg.least_squares import default_cutoff
from zyxf.numpy.linalg.scaling import exponent, nudged, or_zero, peak_exponent, shifted
from zyxf.numpy.promotion import promote_inexact


def roots(p: Any, *, strip_zeros: bool = True) -> Array:
    """The complex roots of the polynomial with coefficients `p`, highest power first.

    Under `jit`, pass `strip_zeros=False`: each leading zero of `p` then gives a NaN.
    """
    p = jnp.atleast_1d(*promote_inexact("roots", p))
    if p.ndim != 1:
        raise ValueError(f"[roots] Expected a vector of coefficients, but got shape {p.shape}.")
    p = jnp.trim_zeros(p, "f") if strip_zeros else p
    if (degree := len(p) - 1) < 1:
        return jnp.zeros(0, dtypes.complex_of(p.dtype))
    # Moved to the end, each leading zero adds a root at 0, which is then replaced.
    leading = (jnp.cumsum(p != 0) == 0).sum()
    p = jnp.roll(p, -leading)
    # The variable is scaled only so far as to keep the coefficients' ratios in range.
    powers, room = jnp.arange(1, degree + 1, dtype=dtypes.INT32), jnp.finfo(p.dtype).maxexp - 8
    first = or_zero(exponent(p[0]))
    spans = exponent(p[1:]) - first
    bits = jnp.min((spans + room) // powers, where=p[1:] != 0, initial=0)
    bits = jnp.maximum(bits, jnp.max(-((room - spans) // powers)))
    ratios = shifted(p[1:], -first - bits * powers) / jnp.where(p[0] == 0, 1, shifted(p[0], -first))
    found = shifted(jnp.linalg.eigvals(jnp.eye(degree, k=-1, dtype=p.dtype).at[0].set(-ratios)), bits)
    found = found[jnp.argsort(found == 0)]
    return jnp.where(jnp.arange(degree) < degree - leading, found, complex(math.nan, math.nan))


class _Fit(NamedTuple):
    coefficients: Array
    residuals: Array
    rank: Array
    singular: Array
    # What is linear in the weighted values: times its adjoint, it is the unscaled covariance.
    sensitivity: Array | None


def _fit(x: Array, y: Array, weights: Array, deg: int, rcond: Any, cov: bool) -> _Fit:
    powers = jnp.vander(x, deg + 1) * weights[:, None]
    # Columns of equal length make the problem far better conditioned.
    lengths = jnp.linalg.norm(powers, axis=0)
    lengths = jnp.where(lengths == 0, 1, lengths).astype(x.dtype)[:, None]
    powers = powers / lengths.T
    scaled, residuals, rank, singular = jnp.linalg.lstsq(powers, y * weights[:, None], rcond)
    sensitivity = jnp.linalg.pinv(powers, 0) / lengths if cov else None
    return _Fit(scaled / lengths, residuals, rank, singular, sensitivity)


def _moved(p: Array, centre: Array) -> Array:
    """Given the columns of `p` as polynomials in `x - centre`, the same in `x`."""
    total, zero = p[:1], jnp.zeros_like(p[:1])
    for row in range(1, len(p)):
        total = jnp.concatenate([total, p[row : row + 1]]) - centre * jnp.concatenate([zero, total])
    return total


def _about_centre(plain: _Fit, x: Array, y: Array, weights: Array, deg: int, rcond: Any) -> _Fit:
    """Far from 0 the powers of `x` are nearly parallel, and those of its distance from the centre are not.

    The plain fit is kept if no one polynomial is best, or if rounding the best one would lose all of `y`.
    """
    points, sizes = lax.stop_gradient(x), abs(lax.stop_gradient(weights))
    shares = jnp.square(nudged(sizes, -peak_exponent(sizes))).astype(x.dtype)
    total = jnp.sum(shares)
    centre = jnp.sum(shares * points) / jnp.where(total == 0, 1, total)
    bits = peak_exponent(jnp.where(sizes > 0, points - centre, 0))
    fit = _fit(nudged(x - centre, -bits), y, weights, deg, rcond, plain.sensitivity is not None)

    def in_x(p: Array) -> Array:
        return _moved(shifted(p, -bits * _degrees(deg)), centre)

    coefficients = in_x(fit.coefficients)
    rounding = jnp.polyval(abs(coefficients), abs(centre)) * float(jnp.finfo(x.dtype).eps) / 2
    unique = fit.rank == deg + 1
    better = unique & (rounding <= jnp.max(abs(y), 0, where=sizes[:, None] > 0, initial=0))
    return _Fit(
        jnp.where(better, coefficients, plain.coefficients),
        jnp.where(better, fit.residuals, plain.residuals),
        jnp.where(unique & jnp.all(better), fit.rank, plain.rank),
        plain.singular,
        None if fit.sensitivity is None else jnp.where(unique, in_x(fit.sensitivity), plain.sensitivity),
    )


def _degrees(deg: int) -> Array:
    return jnp.arange(deg, -1, -1, dtype=dtypes.INT32)[:, None]


@mixes_ranks
def polyfit(
    x: Any, y: Any, deg: int, rcond: float | None = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    """The coefficients, highest power first, of the least-squares fit of degree `deg` to the points `(x, y)`.

    Each column of a matrix `y` gets its own fit. `w` multiplies each point's error, and `rcond` is as in
    `linalg.lstsq`. `full` also returns the residuals, rank, singular values and `rcond`. Otherwise `cov` also
    returns the coefficients' covariance, which is scaled by the residuals unless it is "unscaled".
    """
    x, y, weights = promote_inexact("polyfit", x, y, 1 if w is None else w)
    if deg < 0:
        raise ValueError(f"[polyfit] The degree cannot be negative, but got {deg}.")
    if x.ndim != 1 or not x.size or y.ndim > 2 or y.shape[:1] != x.shape:
        raise TypeError(
            f"[polyfit] Expected points and a row of y for each, but got {x.shape} and {y.shape}."
        )
    if w is not None and weights.shape != x.shape:
        raise TypeError(f"[polyfit] Expected weights of shape {x.shape}, but got {weights.shape}.")
    if cov and not full and cov != "unscaled" and len(x) <= deg + 1:
        raise ValueError(f"[polyfit] Scaling the covariance needs more than {deg + 1} points.")
    columns, weights = y[:, None] if y.ndim == 1 else y, jnp.broadcast_to(weights, x.shape)
    # Scaled, since the powers could overflow.
    bits = peak_exponent(jnp.where(weights == 0, 0, x))
    x, cutoff = nudged(x, -bits), default_cutoff(len(x), x.dtype) if rcond is None else rcond
    fit = _fit(x, columns, weights, deg, cutoff, bool(cov) and not full)
    if rcond is None and deg:
        fit = _about_centre(fit, x, columns, weights, deg, cutoff)
    coefficients = shifted(fit.coefficients, -bits * _degrees(deg)).reshape(deg + 1, *y.shape[1:])
    if full:
        return coefficients, fit.residuals, fit.rank, fit.singular, jnp.asarray(cutoff)
    if fit.sensitivity is None:
        return coefficients
    sensitivity = shifted(fit.sensitivity, -bits * _degrees(deg))
    covariance = mat.times(sensitivity, mat.adjoint(sensitivity))
    noise = jnp.ones_like(fit.residuals) if cov == "unscaled" else fit.residuals / (len(x) - deg - 1)
    noise = noise.astype(covariance.dtype)
    return coefficients, covariance * noise[0] if y.ndim == 1 else covariance[..., None] * noise
