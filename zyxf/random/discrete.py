"""Random bits, truth values and integers."""

from collections.abc import Sequence

import ml_dtypes

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes, scalar_ops
from zyxf.graph.dims import Shape
from zyxf.graph.dtypes import DType
from zyxf.lax.operands import require_unset
from zyxf.numpy.promotion import as_array, default_float, default_int, dtype_or
from zyxf.random.arguments import as_shape, require_mode, sample_shape
from zyxf.random.continuous import unit_interval
from zyxf.random.keys import single_key, split
from zyxf.random.threefry import random_bits
from zyxf.typing import ArrayLike, DTypeLike


def bits(
    key: ArrayLike, shape: Sequence[int] = (), dtype: DTypeLike | None = None, *, out_sharding: None = None
) -> Array:
    """Uniform over all the values of an unsigned dtype."""
    require_unset("bits", out_sharding=out_sharding)
    chosen = dtype_or(dtype, dtypes.unsigned(default_int()))
    if dtypes.kind(chosen) != "u":
        raise ValueError(f"[bits] The dtype must be an unsigned integer, but got {chosen}.")
    return random_bits(single_key("bits", key), as_shape("bits", shape), chosen)


def bernoulli(
    key: ArrayLike,
    p: ArrayLike = 0.5,
    shape: Sequence[int] | None = None,
    mode: str = "low",
    *,
    out_sharding: None = None,
) -> Array:
    """True with probability `p`. The mode "high" spends twice the bits, for a `p` that is tiny."""
    require_unset("bernoulli", out_sharding=out_sharding)
    require_mode("bernoulli", mode, ("low", "high"))
    key, p = single_key("bernoulli", key), as_array("bernoulli", p)
    if not dtypes.is_float(p.dtype):
        raise TypeError(f"[bernoulli] The probability must be floating-point, but got {p.aval}.")
    sizes = sample_shape("bernoulli", shape, p=p)
    if mode == "low":
        return unit_interval(key, sizes, p.dtype) < p
    coarse, fine = unit_interval(key, (2, *sizes), p.dtype)
    return fine * float(ml_dtypes.finfo(p.dtype).eps) < p - coarse


def rademacher(
    key: ArrayLike, shape: Sequence[int] = (), dtype: DTypeLike | None = None, *, out_sharding: None = None
) -> Array:
    """-1 or 1, with equal probability."""
    require_unset("rademacher", out_sharding=out_sharding)
    heads = unit_interval(single_key("rademacher", key), as_shape("rademacher", shape), default_float()) < 0.5
    return ops.select(heads, ops.full((), 1, dtype_or(dtype, default_int())), -1)


def randint(
    key: ArrayLike,
    shape: Sequence[int],
    minval: ArrayLike,
    maxval: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: None = None,
) -> Array:
    """Integers in [minval, maxval), as far as the dtype reaches. An empty range gives `minval`."""
    require_unset("randint", out_sharding=out_sharding)
    chosen = dtype_or(dtype, default_int())
    if not dtypes.is_integer(chosen):
        raise TypeError(f"[randint] The dtype must be an integer, but got {chosen}. For floats, see uniform.")
    if isinstance(maxval, tuple):
        raise TypeError("[randint] The shape comes before the bounds: randint(key, shape, minval, maxval).")
    low, high = (_integer_bound(bound) for bound in (minval, maxval))
    sizes = sample_shape("randint", as_shape("randint", shape), minval=low, maxval=high)
    key = single_key("randint", key)
    if chosen.itemsize >= 4:
        return _integers(key, sizes, low, high, chosen)
    # So few bits would leave a visible bias, so narrow dtypes are sampled as int32.
    least, greatest = dtypes.extremes(chosen)
    low = _clamped(ops.cast(low, dtypes.INT32), least, greatest)
    high = _clamped(ops.cast(high, dtypes.INT32), least, greatest + 1)
    return ops.cast(_integers(key, sizes, low, high, dtypes.INT32), chosen)


def _integer_bound(bound: ArrayLike) -> Array:
    array = as_array("randint", bound)
    return array if dtypes.is_integer(array.dtype) else ops.cast(array, default_int())


def _clamped(x: Array, least: int, greatest: int) -> Array:
    own_least, own_greatest = dtypes.extremes(x.dtype)
    return ops.minimum(ops.maximum(x, max(least, own_least)), min(greatest, own_greatest))


def _integers(key: Array, shape: Shape, minval: Array, maxval: Array, dtype: DType) -> Array:
    """Reduces a random number of two words modulo the span, without any wider arithmetic."""
    word = dtypes.unsigned(dtype)
    least, greatest = dtypes.extremes(dtype)
    low, high = (ops.cast(_clamped(bound, least, greatest), dtype) for bound in (minval, maxval))
    span = ops.cast(high - low, word)
    if dtypes.extremes(maxval.dtype)[1] > greatest:
        # If this wraps to 0 the span is the whole dtype, and a remainder by 0 rightly changes nothing.
        span = ops.add(span, ops.cast(ops.lt(greatest, maxval), word))
    span = ops.select(high <= low, 1, span)

    def modulo(x: Array | int) -> Array:
        return ops.elementwise(scalar_ops.REM, x, span)

    upper, lower = (random_bits(part, shape, word) for part in split(key))
    half_word = modulo(2 ** (4 * word.itemsize))
    offset = modulo(modulo(upper) * modulo(half_word * half_word) + modulo(lower))
    return low + ops.cast(offset, dtype)
