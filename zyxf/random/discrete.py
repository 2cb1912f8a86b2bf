"""Random bits, truth values and integers."""

import numbers
from collections.abc import Sequence
from typing import Any

import ml_dtypes

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.large_calls import mapped
from zyxf.core.placement import with_out_sharding
from zyxf.graph import dtypes, scalar_ops
from zyxf.graph.dims import Shape
from zyxf.graph.dtypes import DType
from zyxf.numpy.promotion import as_array, default_float, default_int, dtype_or
from zyxf.random.arguments import as_shape, require_mode, sample_shape
from zyxf.random.continuous import unit_from, unit_interval
from zyxf.random.keys import single_key, split
from zyxf.random.threefry import hash_positions, random_bits
from zyxf.typing import ArrayLike, DTypeLike

# Below this, the step of a float32 uniform sample is over a thousandth of a probability.
_RARE = 2.0**-13


@with_out_sharding
def bits(
    key: ArrayLike, shape: Sequence[int] = (), dtype: DTypeLike | None = None, *, out_sharding: Any = None
) -> Array:
    """Sample random bits: every value of an unsigned integer dtype, by default uint32, is equally likely."""
    chosen = dtype_or(dtype, dtypes.unsigned(default_int()))
    if dtypes.kind(chosen) != "u":
        raise ValueError(f"[bits] The dtype must be an unsigned integer, but got {chosen}.")
    return ops.cast(
        random_bits(single_key("bits", key), as_shape("bits", shape), dtypes.arithmetic(chosen)), chosen
    )


@with_out_sharding
def bernoulli(
    key: ArrayLike,
    p: ArrayLike = 0.5,
    shape: Sequence[int] | None = None,
    mode: str = "low",
    *,
    out_sharding: Any = None,
) -> Array:
    """Sample bools that are true with probability `p`.

    Args:
        key: One random key. The same key always gives the same sample.
        p: The probability, as a float or an array of floats.
        shape: The shape of the result, by default that of `p`.
        mode: "low", or "high" to draw twice the bits, which resolves `p` more finely.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        A bool array.

    Example:
        >>> random.bernoulli(random.key(0), 0.5, (4,))
        Array([False, False,  True,  True], dtype=bool)
    """
    require_mode("bernoulli", mode, ("low", "high"))
    may_be_rare = not (isinstance(p, numbers.Real) and float(p) >= _RARE)
    key, p = single_key("bernoulli", key), as_array("bernoulli", p)
    if not dtypes.is_float(p.dtype):
        raise TypeError(f"[bernoulli] The probability must be floating-point, but got {p._type}.")
    sizes = sample_shape("bernoulli", shape, p=p)
    chance = ops.cast(p, dtypes.arithmetic(p.dtype))
    step = float(ml_dtypes.finfo(chance.dtype).eps)
    if mode == "high":
        coarse, fine = unit_interval(key, (2, *sizes), p.dtype)
        return fine * step < chance - coarse
    if not may_be_rare or chance.dtype == dtypes.FLOAT64:
        return unit_interval(key, sizes, p.dtype) < chance
    return mapped(_finely_below, ops.broadcast_to(chance, sizes), key, options=(p.dtype, step))


def _finely_below(chance: Array, key: Array, dtype: DType, step: float) -> Array:
    """The hash has a word to spare, which places the sample within its step."""
    high, low = hash_positions(key, chance.shape)
    weight = ops.select(chance < _RARE, ops.full((), step * 2.0**-32, chance.dtype), 0)
    return ops.add(unit_from(high ^ low, dtype), ops.mul(ops.cast(low, chance.dtype), weight)) < chance


@with_out_sharding
def rademacher(
    key: ArrayLike, shape: Sequence[int] = (), dtype: DTypeLike | None = None, *, out_sharding: Any = None
) -> Array:
    """Sample -1 or 1 with equal probability, by default as integers."""
    heads = unit_interval(single_key("rademacher", key), as_shape("rademacher", shape), default_float()) < 0.5
    return ops.select(heads, ops.full((), 1, dtype_or(dtype, default_int())), -1)


@with_out_sharding
def randint(
    key: ArrayLike,
    shape: Sequence[int],
    minval: ArrayLike,
    maxval: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sample integers evenly from `minval` up to, but not including, `maxval`.

    Args:
        key: One random key. The same key always gives the same sample.
        shape: The shape of the result. Unlike in NumPy, it comes before the bounds.
        minval: The least value, which broadcasts to `shape`.
        maxval: One more than the greatest value, likewise. An empty range gives `minval`.
        dtype: An integer dtype: by default int32, or int64 with `enable_x64`. The range is cut to what it
            holds.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        An array of that shape and dtype.

    Example:
        >>> random.randint(random.key(0), (5,), 0, 10)
        Array([9, 0, 2, 3, 1], dtype=int32)
    """
    chosen = dtype_or(dtype, default_int())
    if not dtypes.is_integer(chosen):
        raise TypeError(f"[randint] The dtype must be an integer, but got {chosen}. For floats, see uniform.")
    if isinstance(maxval, tuple):
        raise TypeError("[randint] The shape comes before the bounds: randint(key, shape, minval, maxval).")
    low, high = (_integer_bound(bound) for bound in (minval, maxval))
    sizes = sample_shape("randint", as_shape("randint", shape), minval=low, maxval=high)
    key = single_key("randint", key)
    if chosen.itemsize >= 4:
        known = (
            isinstance(minval, int) and isinstance(maxval, int) and maxval - minval <= 2 * _negligible(chosen)
        )
        return _integers(key, sizes, low, high, chosen, may_be_wide=not known)
    # So few bits would leave a visible bias, so narrow dtypes are sampled as int32.
    least, greatest = dtypes.extremes(chosen)
    low = _clamped(ops.cast(low, dtypes.INT32), least, greatest)
    high = _clamped(ops.cast(high, dtypes.INT32), least, greatest + 1)
    return ops.cast(_integers(key, sizes, low, high, dtypes.INT32, may_be_wide=False), chosen)


def _integer_bound(bound: ArrayLike) -> Array:
    array = as_array("randint", bound)
    return array if dtypes.is_integer(array.dtype) else ops.cast(array, default_int())


def _clamped(x: Array, least: int, greatest: int) -> Array:
    own_least, own_greatest = dtypes.extremes(x.dtype)
    return ops.minimum(ops.maximum(x, max(least, own_least)), min(greatest, own_greatest))


def _negligible(dtype: DType) -> int:
    """So many values of a word, out of place, move less than 0.2% of the probability."""
    return 2 ** (8 * dtype.itemsize - 9)


def _high_product(x: Array, y: Array) -> Array:
    """The upper word of a product."""
    half = 4 * x.dtype.itemsize
    mask = 2**half - 1
    middle = (x >> half) * (y & mask) + ((x & mask) * (y & mask) >> half)
    carry = (x & mask) * (y >> half) + (middle & mask) >> half
    return (x >> half) * (y >> half) + (middle >> half) + carry


def _evened(offset: Array, word: Array, spare: Array, span: Array) -> Array:
    """`offset` is `word % span`. Where `word` is in the last, partial run of `span` values, it is redrawn.

    The new draw is `spare`, as a fraction, times `span`. The place within the run gives it further digits.
    """
    run = offset - word
    place, length, whole = (ops.cast(x, dtypes.FLOAT32) for x in (offset, run, span))
    product = spare * span
    carries = product + ops.cast(place / ops.maximum(length, 1) * whole, span.dtype) < product
    redrawn = ops.minimum(_high_product(spare, span) + ops.cast(carries, span.dtype), span - 1)
    is_uneven = (run < span) & (ops.minimum(run, span - run) > _negligible(span.dtype))
    return ops.select(is_uneven, redrawn, offset)


def _integers(
    key: Array, shape: Shape, minval: Array, maxval: Array, dtype: DType, may_be_wide: bool
) -> Array:
    """Reduces a random number of two words modulo the span. Past half a word, only the lower one counts."""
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
    return low + ops.cast(_evened(offset, lower, upper, span) if may_be_wide else offset, dtype)
