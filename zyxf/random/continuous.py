"""Continuous distributions, each by inverting its distribution function at a uniform sample."""

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.graph.dims import Shape
from zyxf.graph.dtypes import DType
from zyxf.graph.scalar_ops import ADD, ERF, ERFINV, LOG, MUL, SHIFT_RIGHT, SUB, ScalarOp
from zyxf.lax.operands import require_unset
from zyxf.numpy.promotion import convert, default_float, dtype_or
from zyxf.random.arguments import as_shape, float_dtype, require_mode, sample_shape
from zyxf.random.keys import single_key, split
from zyxf.random.threefry import random_bits
from zyxf.typing import ArrayLike, DTypeLike

_SQRT_2 = math.sqrt(2)


def rounded(op: ScalarOp, *operands: Array) -> Array:
    """`op`, rounded to its dtype even inside a fused 16-bit kernel, where extra bits would change a draw."""
    dtype = operands[0].dtype
    return ops.cast(ops.elementwise(op, *(ops.cast(x, dtypes.arithmetic(dtype)) for x in operands)), dtype)


def unit_interval(key: Array, shape: Shape, dtype: DType) -> Array:
    """Uniform in [0, 1): random bits become the fraction of a number in [1, 2)."""
    fraction_bits = ml_dtypes.finfo(dtype).nmant
    word = dtypes.unsigned(dtype)
    source = dtypes.UINT8 if fraction_bits < 8 else word
    bits = ops.cast(random_bits(key, shape, source), word)
    fraction = ops.elementwise(SHIFT_RIGHT, bits, 8 * source.itemsize - fraction_bits)
    one = ops.bitcast(ops.full((), 1, dtype), word)
    return ops.sub(ops.bitcast(ops.or_(fraction, one), dtype), 1)


def _between(key: Array, shape: Shape, low: Array, high: Array) -> Array:
    offset = rounded(MUL, unit_interval(key, shape, low.dtype), rounded(SUB, high, low))
    return ops.maximum(low, rounded(ADD, offset, low))


def _below_one(key: Array, shape: Shape, dtype: DType, low: Any) -> Array:
    return _between(key, shape, ops.full((), low, dtype), ops.full((), 1, dtype))


def _signed_interval(key: Array, shape: Shape, dtype: DType) -> Array:
    """Uniform in (-1, 1), reaching neither end."""
    return _below_one(key, shape, dtype, float(ml_dtypes.finfo(dtype).epsneg) - 1)


def _checked(name: str, key: ArrayLike, shape: Any, dtype: Any) -> tuple[Array, Shape, DType]:
    return single_key(name, key), as_shape(name, shape), float_dtype(name, dtype)


def uniform(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    minval: ArrayLike = 0.0,
    maxval: ArrayLike = 1.0,
    *,
    out_sharding: None = None,
) -> Array:
    """Uniform in [minval, maxval)."""
    require_unset("uniform", out_sharding=out_sharding)
    key, sizes, chosen = _checked("uniform", key, shape, dtype)
    low, high = (convert("uniform", bound, chosen) for bound in (minval, maxval))
    return _between(key, sample_shape("uniform", sizes, minval=low, maxval=high), low, high)


def _normal_quantile(signed_uniform: Array) -> Array:
    return _SQRT_2 * ops.elementwise(ERFINV, signed_uniform)


def normal(
    key: ArrayLike, shape: Sequence[int] = (), dtype: DTypeLike | None = None, *, out_sharding: None = None
) -> Array:
    """Normal with mean 0 and variance 1, of which each part of a complex sample has half."""
    require_unset("normal", out_sharding=out_sharding)
    dtype = dtype_or(dtype, default_float())
    if dtypes.is_complex(dtype):
        keys = split(single_key("normal", key))
        return ops.complex(*(normal(part, shape, dtypes.real_part(dtype)) / _SQRT_2 for part in keys))
    return _normal_quantile(_signed_interval(*_checked("normal", key, shape, dtype)))


def truncated_normal(
    key: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: None = None,
) -> Array:
    """The standard normal, restricted to the open interval (lower, upper)."""
    require_unset("truncated_normal", out_sharding=out_sharding)
    name = "truncated_normal"
    low, high = (convert(name, bound, float_dtype(name, dtype)) for bound in (lower, upper))
    sizes = sample_shape(name, shape, lower=low, upper=high)
    ends = (rounded(ERF, bound / _SQRT_2) for bound in (low, high))
    sample = _normal_quantile(_between(single_key(name, key), sizes, *ends))
    # Rounding can land on a bound, or past it.
    least = lax.nextafter(ops.stop_gradient(low), ops.full((), math.inf, low.dtype))
    greatest = lax.nextafter(ops.stop_gradient(high), ops.full((), -math.inf, high.dtype))
    return ops.minimum(greatest, ops.maximum(least, sample))


def lognormal(
    key: ArrayLike,
    sigma: ArrayLike = 1.0,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: None = None,
) -> Array:
    """The exponential of a normal with mean 0 and standard deviation `sigma`."""
    require_unset("lognormal", out_sharding=out_sharding)
    scale = convert("lognormal", sigma, float_dtype("lognormal", dtype))
    sizes = sample_shape("lognormal", shape, sigma=scale)
    return jnp.exp(
        _normal_quantile(_signed_interval(single_key("lognormal", key), sizes, scale.dtype)) * scale
    )


def exponential(
    key: ArrayLike, shape: Sequence[int] = (), dtype: DTypeLike | None = None, *, out_sharding: None = None
) -> Array:
    """Exponential with mean 1."""
    require_unset("exponential", out_sharding=out_sharding)
    return -jnp.log1p(-unit_interval(*_checked("exponential", key, shape, dtype)))


def laplace(
    key: ArrayLike, shape: Sequence[int] = (), dtype: DTypeLike | None = None, *, out_sharding: None = None
) -> Array:
    """The density `exp(-abs(x)) / 2`."""
    require_unset("laplace", out_sharding=out_sharding)
    u = _signed_interval(*_checked("laplace", key, shape, dtype))
    return jnp.sign(u) * jnp.log1p(-abs(u))


def logistic(
    key: ArrayLike, shape: Sequence[int] = (), dtype: DTypeLike | None = None, *, out_sharding: None = None
) -> Array:
    """The distribution whose distribution function is the sigmoid."""
    require_unset("logistic", out_sharding=out_sharding)
    key, sizes, chosen = _checked("logistic", key, shape, dtype)
    u = _below_one(key, sizes, chosen, ml_dtypes.finfo(chosen).tiny)
    return jnp.log(u) - jnp.log1p(-u)


def cauchy(
    key: ArrayLike, shape: Sequence[int] = (), dtype: DTypeLike | None = None, *, out_sharding: None = None
) -> Array:
    """The density `1 / (pi * (1 + x**2))`."""
    require_unset("cauchy", out_sharding=out_sharding)
    key, sizes, chosen = _checked("cauchy", key, shape, dtype)
    return jnp.tan(math.pi * (_below_one(key, sizes, chosen, ml_dtypes.finfo(chosen).eps) - 0.5))


def gumbel(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    mode: str | None = None,
    *,
    out_sharding: None = None,
) -> Array:
    """The density `exp(-x - exp(-x))`. The modes "high" and "highest" spend twice the bits on its tails."""
    require_unset("gumbel", out_sharding=out_sharding)
    return gumbel_noise("gumbel", *_checked("gumbel", key, shape, dtype), mode)


def gumbel_noise(name: str, key: Array, shape: Shape, dtype: DType, mode: str | None) -> Array:
    require_mode(name, "low" if mode is None else mode, ("low", "high", "highest"))
    limits = ml_dtypes.finfo(dtype)
    if mode == "highest":
        if dtype.itemsize < 4:
            raise NotImplementedError(
                f"[{name}] The mode 'highest' needs float32 or float64, but got {dtype}."
            )
        return -jnp.log(_two_tailed_exponential(key, shape, dtype))
    if mode == "high":
        coarse, fine = unit_interval(key, (2, *shape), dtype)
        u = jnp.where(coarse >= 0.5, coarse, coarse + float(limits.eps) * fine + float(limits.tiny))
        return -jnp.log(-jnp.log1p(-u))
    return -rounded(LOG, -rounded(LOG, _below_one(key, shape, dtype, limits.tiny)))


def _two_tailed_exponential(key: Array, shape: Shape, dtype: DType) -> Array:
    """`-log(1 - u)` for a `u` of two words, measured from its nearer end so that neither end rounds."""
    width = 8 * dtype.itemsize
    high, low = random_bits(key, (2, *shape), dtypes.unsigned(dtype))
    near_zero = (high >> (width - 1)) == 0

    def fraction(high: Array, low: Array, carry: int) -> Array:
        return (ops.cast(high, dtype) + (ops.cast(low, dtype) + carry) * 2.0**-width) * 2.0**-width

    return -jnp.where(near_zero, jnp.log1p(-fraction(high, low, 0)), jnp.log(fraction(~high, ~low, 1)))
