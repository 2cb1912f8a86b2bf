"""Shuffling, and choosing among categories or the elements of an array."""

import math
from collections.abc import Sequence
from typing import Any

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.float_ranges import scale_along, widened
from zyxf.core.placement import with_out_sharding
from zyxf.core.tracing import assume_le
from zyxf.graph import dims, dtypes
from zyxf.graph.types import without_axes
from zyxf.lax.axes import normalize_axis
from zyxf.lax.operands import as_dim
from zyxf.numpy.promotion import as_array, default_int, promote_inexact
from zyxf.random.arguments import as_shape, sample_shape
from zyxf.random.continuous import gumbel_noise, unit_interval
from zyxf.random.discrete import randint
from zyxf.random.keys import single_key, split
from zyxf.random.threefry import random_bits
from zyxf.typing import ArrayLike

# Sorting by random words leaves ties in order, so it is repeated until about size**3 keys are possible.
# These are the longest axes that 0, 1 and 2 rounds serve.
_MOST_SHUFFLED = [int((2**32 - 1) ** (rounds / 3)) for rounds in range(3)]
_LARGE_LOGIT = 1024


def _shuffled_positions(key: Array, shape: tuple[Any, ...], axis: int) -> Array:
    """A random order of the positions along `axis`, drawn separately for each of its lines."""

    def shuffled(key: Array, positions: Array | None) -> tuple[Array, Array]:
        key, subkey = split(key)
        words = ops.move_axis(random_bits(subkey, shape, dtypes.UINT32), axis, last)
        if positions is None:
            return key, ops.move_axis(ops.argsort(words), last, axis)
        return key, ops.move_axis(ops.sort(words, ops.move_axis(positions, axis, last)), last, axis)

    size, positions, last = shape[axis], ops.iota(shape, axis), len(shape) - 1
    if not isinstance(size, int):
        rounds = 1 + sum(dims.minimum((size - 1) // most, 1) for most in _MOST_SHUFFLED[1:])
        return lax.fori_loop(0, rounds, lambda _, state: shuffled(*state), (key, positions))[1]
    for repeat in range(sum(size > most for most in _MOST_SHUFFLED)):
        key, positions = shuffled(key, positions if repeat else None)
    return positions


def _count(name: str, x: Any) -> Any:
    """The `n` of a scalar argument that stands for `arange(n)`."""
    if not dtypes.is_integer(as_array(name, x).dtype):
        raise TypeError(f"[{name}] Expected an integer, or an array with at least one axis, but got {x!r}.")
    return as_dim(name, x)


@with_out_sharding
def permutation(
    key: ArrayLike, x: ArrayLike, axis: int = 0, independent: bool = False, *, out_sharding: Any = None
) -> Array:
    """Shuffle an array along an axis, or the integers below a number.

    Args:
        key: One random key. The same key always gives the same sample.
        x: The array, or an integer that stands for `arange(x)` and cannot be traced.
        axis: The axis to shuffle.
        independent: Whether each vector along `axis` gets an order of its own. By default whole slices move
            together.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        The shuffled array.

    Example:
        >>> random.permutation(random.key(1), 5)
        Array([3, 2, 0, 1, 4], dtype=int32)
    """
    key, array = single_key("permutation", key), as_array("permutation", x)
    axis = normalize_axis(axis, array.shape or (1,), "permutation")
    if not array.shape:
        return ops.cast(
            _shuffled_positions(key, (dims.maximum(_count("permutation", x), 0),), 0), default_int()
        )
    if independent:
        return jnp.take_along_axis(array, _shuffled_positions(key, array.shape, axis), axis, mode="clip")
    return jnp.take(array, _shuffled_positions(key, (array.shape[axis],), 0), axis, mode="clip")


def _near_zero(logits: Array, axis: int) -> Array:
    """Beside large logits, the noise would round away. Small ones stay as they are, to give JAX's draws."""
    peak = jnp.max(logits, axis, keepdims=True, initial=-math.inf)
    return logits - jnp.where(jnp.isfinite(peak) & (abs(peak) > _LARGE_LOGIT), peak, 0)


@with_out_sharding
def categorical(
    key: ArrayLike,
    logits: ArrayLike,
    axis: int = -1,
    shape: Sequence[int] | None = None,
    replace: bool = True,
    mode: str | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sample the indices of categories, with the probabilities `softmax(logits, axis)`.

    Args:
        key: One random key. The same key always gives the same sample.
        logits: Log-probabilities as floats, which need not be normalised. `-inf` rules a category out.
        axis: The axis of the categories.
        shape: The shape of the result, by default that of the other axes of `logits`. Axes in front of those
            ask for several draws.
        replace: Whether those draws may repeat a category.
        mode: The precision of the Gumbel noise, as in `gumbel`.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        An array of integers.

    Example:
        >>> logits = jnp.array([0.0, 1.0, -jnp.inf])
        >>> random.categorical(random.key(1), logits, shape=(6,))
        Array([1, 1, 0, 0, 1, 1], dtype=int32)
    """
    name = "categorical"
    key, logits = single_key(name, key), as_array(name, logits)
    if not dtypes.is_float(logits.dtype):
        raise ValueError(f"[categorical] The logits must be floating-point, but got {logits._type}.")
    axis = normalize_axis(axis, logits, name)
    categories = logits.shape[axis]
    sizes = sample_shape(name, shape, **{"the logits' other axes": without_axes(logits.shape, (axis,))})
    leading = len(sizes) - (logits.ndim - 1)
    wide = _near_zero(widened(logits), axis)
    if replace:
        place = leading + axis
        noise = gumbel_noise(name, key, (*sizes[:place], categories, *sizes[place:]), logits.dtype, mode)
        return jnp.argmax(ops.add(noise, ops.cast(wide, noise.dtype)), place)
    draws: Any = dims.product(sizes[:leading])
    if not assume_le(draws, categories):
        raise ValueError(f"[categorical] Cannot draw {draws} of {categories} categories with replace=False.")
    noise = gumbel_noise(name, key, logits.shape, logits.dtype, mode)
    scores = noise + ops.cast(wide, noise.dtype)
    best = lax.top_k(jnp.moveaxis(scores, axis, -1), draws)[1]
    return ops.reshape(jnp.moveaxis(best, -1, 0), sizes)


def choice(
    key: ArrayLike,
    a: ArrayLike,
    shape: Sequence[int] = (),
    replace: bool = True,
    p: ArrayLike | None = None,
    axis: int = 0,
    mode: str | None = None,
) -> Array:
    """Sample elements of an array, or integers below a number.

    Args:
        key: One random key. The same key always gives the same sample.
        a: The array, or an integer that stands for `arange(a)` and cannot be traced.
        shape: The shape of the draws, as a sequence. By default there is one.
        replace: Whether an element may be drawn more than once.
        p: A vector with a weight for each element, which need not sum to 1. By default they are equal.
        axis: The axis of `a` to draw along.
        mode: With `p` and without `replace`, the precision of the Gumbel noise, as in `gumbel`.

    Returns:
        An array in which `shape` replaces `axis`.

    Example:
        >>> random.choice(random.key(2), jnp.array([10, 20, 30, 40]), (2,), replace=False)
        Array([30, 20], dtype=int32)
    """
    if not isinstance(shape, Sequence):
        raise TypeError(f"[choice] The shape must be a sequence, such as ({shape},), but got {shape!r}.")
    key, array, sizes = single_key("choice", key), as_array("choice", a), as_shape("choice", shape)
    if not array.shape:
        return ops.cast(_chosen_positions(key, _count("choice", a), sizes, replace, p, mode), default_int())
    axis = normalize_axis(axis, array, "choice")
    return jnp.take(
        array, _chosen_positions(key, array.shape[axis], sizes, replace, p, mode), axis, mode="clip"
    )


def _chosen_positions(
    key: Array, count: int, shape: tuple[Any, ...], replace: bool, p: ArrayLike | None, mode: str | None
) -> Array:
    draws = math.prod(shape)
    if draws == 0:
        return ops.full(shape, 0, dtypes.INT32)
    if not (assume_le(1, count) and (replace or assume_le(draws, count))):
        raise ValueError(f"[choice] Cannot draw {draws} of {count} elements with replace={replace}.")
    if p is None:
        if replace:
            return randint(key, shape, 0, count)
        return ops.reshape(_shuffled_positions(key, (count,), 0)[:draws], shape)
    [weights] = promote_inexact("choice", p)
    if weights.shape != (count,):
        raise ValueError(
            f"[choice] p needs one weight for each of {count} elements, but has shape {weights.shape}."
        )
    dtype, weights = weights.dtype, ops.cast(weights, dtypes.arithmetic(weights.dtype))
    if replace:
        # Sums that are taken in parallel round apart, and so could give a zero weight a share.
        totals = lax.cummax(jnp.where(weights == 0, 0, jnp.cumsum(weights / scale_along(weights, (0,)))))
        return jnp.searchsorted(totals, totals[-1] * (1 - unit_interval(key, shape, dtype)))
    scores = gumbel_noise("choice", key, (count,), dtype, mode) + jnp.log(weights)
    return ops.reshape(lax.top_k(scores, draws)[1], shape)
