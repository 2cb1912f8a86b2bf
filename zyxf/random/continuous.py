"""Continuous distributions, each by inverting its distribution function at a uniform sample.

A narrow dtype is only that of the result: a uniform sample of 7 or 10 bits would leave out the tails.
"""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import ml_dtypes

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.large_calls import in_one_call
from zyxf.core.placement import with_out_sharding
from zyxf.graph import dtypes
from zyxf.graph.dims import Shape
from zyxf.graph.dtypes import DType
from zyxf.graph.scalar_ops import ADD, ERF, ERFINV, MUL, SHIFT_RIGHT, SUB, ScalarOp
from zyxf.lax.special.normal import tail_quantile
from zyxf.lax.special.tools import by_width, refined
from zyxf.numpy.promotion import convert, default_float, dtype_or
from zyxf.random.arguments import as_shape, float_dtype, require_mode, sample_shape
from zyxf.random.keys import single_key, split
from zyxf.random.threefry import random_bits
from zyxf.typing import ArrayLike, DTypeLike

_SQRT_2 = math.sqrt(2)


def _rounded(op: ScalarOp, *operands: Array) -> Array:
    """`op`, rounded to its dtype even inside a fused 16-bit kernel, where extra bits would change a draw."""
    dtype = operands[0].dtype
    return ops.cast(ops.elementwise(op, *(ops.cast(x, dtypes.arithmetic(dtype)) for x in operands)), dtype)


def _source(dtype: DType) -> DType:
    """The random word whose leading bits JAX makes a number of."""
    return dtypes.UINT8 if ml_dtypes.finfo(dtype).nmant < 8 else dtypes.unsigned(dtype)


def _fraction(bits: Array, dtype: DType) -> Array:
    """In [0, 1): the leading bits become the fraction of a number in [1, 2)."""
    word, dropped = dtypes.unsigned(dtype), 8 * bits.dtype.itemsize - ml_dtypes.finfo(dtype).nmant
    fraction = ops.elementwise(SHIFT_RIGHT, ops.cast(bits, word), dropped)
    one = ops.bitcast(ops.full((), 1, dtype), word)
    return ops.sub(ops.bitcast(ops.or_(fraction, one), dtype), 1)


def unit_from(bits: Array, dtype: DType) -> Array:
    """A word of 32 bits or more as a uniform sample in [0, 1), in the format that `dtype` is computed in.

    For a narrow dtype it begins with the bits of `uniform`'s sample, so draws stay near JAX's.
    """
    if dtypes.is_narrow_float(dtype):
        first = 8 * _source(dtype).itemsize
        bits = (bits << (32 - first)) | (bits >> first)
    return _fraction(bits, dtypes.arithmetic(dtype))


@in_one_call
def unit_interval(key: Array, shape: Shape, dtype: DType) -> Array:
    return unit_from(random_bits(key, shape, dtypes.unsigned(dtypes.arithmetic(dtype))), dtype)


def _half_step(u: Array) -> float:
    return float(ml_dtypes.finfo(u.dtype).epsneg)


def open_interval(key: Array, shape: Shape, dtype: DType) -> Array:
    """Uniform in (0, 1). The middle of the first step takes the place of 0."""
    u = unit_interval(key, shape, dtype)
    return ops.maximum(u, _half_step(u))


def _signed_interval(key: Array, shape: Shape, dtype: DType) -> Array:
    """Uniform in (-1, 1), reaching neither end."""
    u = unit_interval(key, shape, dtype)
    return u * 2 + (_half_step(u) - 1)


def _between(u: Array, low: Array, high: Array) -> Array:
    return _rounded(ADD, _rounded(MUL, u, _rounded(SUB, high, low)), low)


def _numbers(*bounds: Any) -> list[float] | None:
    """The bounds, if they are plain numbers. The steps that only other bounds need are then left out."""
    return list(map(float, bounds)) if all(isinstance(x, numbers.Real) for x in bounds) else None


def _checked(name: str, key: ArrayLike, shape: Any, dtype: Any) -> tuple[Array, Shape, DType]:
    return single_key(name, key), as_shape(name, shape), float_dtype(name, dtype)


@with_out_sharding
def uniform(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    minval: ArrayLike = 0.0,
    maxval: ArrayLike = 1.0,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sample floats evenly from `minval` up to, but not including, `maxval`.

    Args:
        key: One random key. The same key always gives the same sample.
        shape: The shape of the result, by default a scalar.
        dtype: A floating-point dtype: by default float32, or float64 with `enable_x64`.
        minval: The lower bound, which broadcasts to `shape`.
        maxval: The upper bound, likewise.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        An array of that shape and dtype.

    Example:
        >>> random.uniform(random.key(0), (3,)).round(2)
        Array([0.95, 0.98, 0.33], dtype=float32)
    """
    key, sizes, chosen = _checked("uniform", key, shape, dtype)
    low, high = (convert("uniform", bound, chosen) for bound in (minval, maxval))
    # As in JAX, `minval` of one element gives a scalar its axes, and `maxval` may have spare axes of 1.
    if not sizes and low.size == 1:
        sizes = low.shape
    while high.ndim > len(sizes) and high.shape[0] == 1:
        high = ops.reshape(high, high.shape[1:])
    sizes = sample_shape("uniform", sizes, minval=low, maxval=high)
    u, known = _fraction(random_bits(key, sizes, _source(chosen)), chosen), _numbers(minval, maxval)
    if known == [0, 1]:
        return u
    if known and sum(map(abs, known)) < float(ml_dtypes.finfo(chosen).max) / 2:
        x = _between(u, low, high)
    else:
        # Half of a range is finite even if the whole is not.
        scale = ops.select(_rounded(SUB, high, low) == math.inf, ops.full((), 2, chosen), 1)
        x = _between(u, low / scale, high / scale) * scale
        high = ops.select(high == math.inf, math.nan, high)
    # Rounding takes half a step from `low`, and gives it to `high`.
    return ops.select(high <= x, low, x)


def _normal_quantile(signed_uniform: Array) -> Array:
    return _SQRT_2 * ops.elementwise(ERFINV, signed_uniform)


@in_one_call
def standard_normal(key: Array, shape: Shape, dtype: DType) -> Array:
    """`normal`, before it is rounded to `dtype`."""
    return _normal_quantile(_signed_interval(key, shape, dtype))


def standard_exponential(key: Array, shape: Shape, dtype: DType) -> Array:
    """`exponential`, before it is rounded to `dtype`."""
    return -jnp.log1p(-unit_interval(key, shape, dtype))


@with_out_sharding
def normal(
    key: ArrayLike, shape: Sequence[int] = (), dtype: DTypeLike | None = None, *, out_sharding: Any = None
) -> Array:
    """Sample the standard normal distribution, with mean 0 and variance 1.

    For another, use `mean + std * normal(key, shape)`.

    Args:
        key: One random key. The same key always gives the same sample.
        shape: The shape of the result, by default a scalar.
        dtype: By default float32, or float64 with `enable_x64`. Each part of a complex sample has variance
            1/2.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        An array of that shape and dtype.

    Example:
        >>> random.normal(random.key(0), (3,)).round(2)
        Array([ 1.62,  2.03, -0.43], dtype=float32)
    """
    dtype = dtype_or(dtype, default_float())
    if dtypes.is_complex(dtype):
        keys = split(single_key("normal", key))
        return ops.complex(*(normal(part, shape, dtypes.real_part(dtype)) / _SQRT_2 for part in keys))
    return ops.cast(standard_normal(*_checked("normal", key, shape, dtype)), dtype)


def _is_thin_tail(first: Any, last: Any, like: Array) -> Any:
    """Whether too few numbers lie between these values of `erf`, both near 1 or -1, to spread a sample."""
    return (last - first < by_width(like, 1e-3, 1e-9)) & ((first > 0.7) | (last < -0.7))


def _truncated_quantile(u: Array, low: Array, high: Array, known: list[float] | None) -> Array:
    first, last = (ops.elementwise(ERF, bound / _SQRT_2) for bound in (low, high))
    signed, edge = _between(u, first, last), 1 - _half_step(u)
    sample = _normal_quantile(ops.select(signed > edge, edge, ops.select(signed < -edge, -edge, signed)))
    if known and not _is_thin_tail(math.erf(known[0] / _SQRT_2), math.erf(known[1] / _SQRT_2), u):
        return sample
    thin, mirrored = _is_thin_tail(first, last, u) & (low < high), low < 0
    start, end = ops.select(mirrored, -high, low), ops.select(mirrored, -low, high)
    share = ops.select(mirrored, ops.minimum(1 - u, edge), u)
    far = tail_quantile(ops.select(thin, start, 2), ops.select(thin, end, 3), share)
    return ops.select(thin, ops.select(mirrored, -far, far), sample)


@with_out_sharding
def truncated_normal(
    key: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sample the standard normal distribution, restricted to lie strictly between two bounds.

    Args:
        key: One random key. The same key always gives the same sample.
        lower: The lower bound.
        upper: The upper bound.
        shape: The shape of the result. By default the one that the parameters broadcast to.
        dtype: A floating-point dtype: by default float32, or float64 with `enable_x64`.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        An array of that shape and dtype. It is not rescaled, so its variance is below 1.

    Example:
        >>> random.truncated_normal(random.key(0), -1, 1, (3,)).round(2)
        Array([ 0.86,  0.94, -0.29], dtype=float32)
    """
    name = "truncated_normal"
    low, high = (convert(name, bound, float_dtype(name, dtype)) for bound in (lower, upper))
    sizes = sample_shape(name, shape, lower=low, upper=high)
    u = unit_interval(single_key(name, key), sizes, low.dtype)
    sample = _truncated_quantile(u, ops.cast(low, u.dtype), ops.cast(high, u.dtype), _numbers(lower, upper))
    sample = ops.cast(sample, low.dtype)
    # Rounding can land on a bound, or past it.
    least = lax.nextafter(ops.stop_gradient(low), ops.full((), math.inf, low.dtype))
    greatest = lax.nextafter(ops.stop_gradient(high), ops.full((), -math.inf, high.dtype))
    return refined(sample, ops.minimum(greatest, ops.maximum(least, sample)))


@with_out_sharding
def lognormal(
    key: ArrayLike,
    sigma: ArrayLike = 1.0,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sample the log-normal distribution: `exp` of a normal with mean 0 and standard deviation `sigma`."""
    scale = convert("lognormal", sigma, float_dtype("lognormal", dtype))
    sizes = sample_shape("lognormal", shape, sigma=scale)
    z = standard_normal(single_key("lognormal", key), sizes, scale.dtype)
    return ops.cast(jnp.exp(z * ops.cast(scale, z.dtype)), scale.dtype)


@with_out_sharding
def exponential(
    key: ArrayLike, shape: Sequence[int] = (), dtype: DTypeLike | None = None, *, out_sharding: Any = None
) -> Array:
    """Sample the exponential distribution with mean 1. Divide the sample by a rate for another.

    Args:
        key: One random key. The same key always gives the same sample.
        shape: The shape of the result, by default a scalar.
        dtype: A floating-point dtype: by default float32, or float64 with `enable_x64`.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        An array of that shape and dtype, with no negative element.

    Example:
        >>> random.exponential(random.key(0), (3,)).round(2)
        Array([2.95, 3.84, 0.4 ], dtype=float32)
    """
    key, sizes, chosen = _checked("exponential", key, shape, dtype)
    return ops.cast(standard_exponential(key, sizes, chosen), chosen)


@with_out_sharding
def laplace(
    key: ArrayLike, shape: Sequence[int] = (), dtype: DTypeLike | None = None, *, out_sharding: Any = None
) -> Array:
    """Sample the standard Laplace distribution, whose density is `exp(-abs(x)) / 2`."""
    key, sizes, chosen = _checked("laplace", key, shape, dtype)
    u = _signed_interval(key, sizes, chosen)
    return ops.cast(jnp.sign(u) * jnp.log1p(-abs(u)), chosen)


@with_out_sharding
def logistic(
    key: ArrayLike, shape: Sequence[int] = (), dtype: DTypeLike | None = None, *, out_sharding: Any = None
) -> Array:
    """Sample the standard logistic distribution, whose distribution function is `1 / (1 + exp(-x))`."""
    key, sizes, chosen = _checked("logistic", key, shape, dtype)
    u = open_interval(key, sizes, chosen)
    return ops.cast(jnp.log(u) - jnp.log1p(-u), chosen)


@with_out_sharding
def cauchy(
    key: ArrayLike, shape: Sequence[int] = (), dtype: DTypeLike | None = None, *, out_sharding: Any = None
) -> Array:
    """Sample the standard Cauchy distribution, whose density is `1 / (pi * (1 + x**2))`."""
    key, sizes, chosen = _checked("cauchy", key, shape, dtype)
    u = unit_interval(key, sizes, chosen)
    step, greatest = 2 * _half_step(u), float(ml_dtypes.finfo(chosen).max)
    x = jnp.tan(math.pi * (u * (1 - step) + step - 0.5))
    return ops.cast(jnp.clip(x, -greatest, greatest) if greatest < 1 / step else x, chosen)


@with_out_sharding
def gumbel(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    mode: str | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sample the standard Gumbel distribution, whose density is `exp(-x - exp(-x))`.

    `mode` is "low" by default. "high" and "highest" draw twice the bits, to reach further into the tails.
    """
    key, sizes, chosen = _checked("gumbel", key, shape, dtype)
    return ops.cast(gumbel_noise("gumbel", key, sizes, chosen, mode), chosen)


def gumbel_noise(name: str, key: Array, shape: Shape, dtype: DType, mode: str | None) -> Array:
    """`gumbel`, before it is rounded to `dtype`."""
    require_mode(name, "low" if mode is None else mode, ("low", "high", "highest"))
    if mode == "highest":
        return -jnp.log(_two_tailed_exponential(key, shape, dtypes.arithmetic(dtype)))
    if mode == "high":
        coarse, fine = unit_interval(key, (2, *shape), dtype)
        limits = ml_dtypes.finfo(coarse.dtype)
        u = jnp.where(coarse >= 0.5, coarse, coarse + float(limits.eps) * fine + float(limits.tiny))
        return -jnp.log(-jnp.log1p(-u))
    return -jnp.log(-jnp.log(open_interval(key, shape, dtype)))


def _two_tailed_exponential(key: Array, shape: Shape, dtype: DType) -> Array:
    """`-log(1 - u)` for a `u` of two words, measured from its nearer end so that neither end rounds."""
    width = 8 * dtype.itemsize
    high, low = random_bits(key, (2, *shape), dtypes.unsigned(dtype))
    near_zero = (high >> (width - 1)) == 0

    def fraction(high: Array, low: Array, carry: int) -> Array:
        return (ops.cast(high, dtype) + (ops.cast(low, dtype) + carry) * 2.0**-width) * 2.0**-width

    return -jnp.where(near_zero, jnp.log1p(-fraction(high, low, 0)), jnp.log(fraction(~high, ~low, 1)))
