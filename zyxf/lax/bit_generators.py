"""The keyed hashes of Salmon et al. (2011), and the raw generator that runs them on a counter."""

import enum
import math
from collections.abc import Sequence
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.placement import with_out_sharding
from zyxf.graph import dtypes
from zyxf.graph.types import replaced
from zyxf.lax.bits import bitcast_convert_type, mulhi
from zyxf.lax.operands import as_operand, as_shape, requested_dtype
from zyxf.lax.shapes import stack

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA
_PHILOX_FACTORS, _PHILOX_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)


class RandomAlgorithm(enum.IntEnum):
    """The hash that `rng_bit_generator` uses. The default is Philox."""

    RNG_DEFAULT = 0
    RNG_THREE_FRY = 1
    RNG_PHILOX = 2


def threefry(key_high: Any, key_low: Any, x: Any, y: Any) -> tuple[Any, Any]:
    """Threefry-2x32 with 20 rounds, on uint32 arrays of zyxf's or of NumPy's."""
    schedule = (key_high, key_low, key_high ^ key_low ^ _KEY_PARITY)
    x, y = x + schedule[0], y + schedule[1]
    for group in range(1, 6):
        for distance in _ROTATIONS[(group - 1) % 2]:
            x = x + y
            y = x ^ ((y << distance) | (y >> (32 - distance)))
        x, y = x + schedule[group % 3], y + (schedule[(group + 1) % 3] + group)
    return x, y


def _philox(key: Sequence[Array], a: Array, b: Array, c: Array, d: Array) -> list[Array]:
    """Philox-4x32 with 10 rounds."""
    left, right = (ops.full((), factor, dtypes.UINT32) for factor in _PHILOX_FACTORS)
    for _ in range(10):
        a, b, c, d = mulhi(c, right) ^ b ^ key[0], c * right, mulhi(a, left) ^ d ^ key[1], a * left
        key = [word + step for word, step in zip(key, _PHILOX_STEPS)]
    return [a, b, c, d]


def _advanced(state: Sequence[Array], steps: Any) -> list[Array]:
    """The two words of the state's counter, plus `steps`."""
    low, high = state[2:]
    total = low + steps
    return [total, high + ops.cast(total < low, dtypes.UINT32)]


def _by_philox(state: Sequence[Array], shape: tuple[int, ...]) -> tuple[Array, int]:
    count = -(-math.prod(shape) // 4)
    counters = _advanced(state, ops.iota((count,), 0, dtypes.UINT32))
    words = stack(_philox(state[:2], *counters, *(ops.broadcast_to(x, (count,)) for x in state[:2])), 1)
    return ops.reshape(ops.reshape(words, (4 * count,))[: math.prod(shape)], shape), count


def _by_threefry(state: Sequence[Array], shape: tuple[int, ...], axis: int) -> tuple[Array, int]:
    """Each hash gives two neighbours along `axis`."""
    halves: Any = replaced(shape, axis, -(-shape[axis] // 2))
    steps = ops.reshape(ops.iota((math.prod(halves),), 0, dtypes.UINT32), halves)
    pairs = stack(threefry(*state[:2], *_advanced(state, steps)), axis + 1)
    words = ops.reshape(pairs, replaced(shape, axis, 2 * halves[axis]))
    return ops.slice_axis(words, axis, 0, shape[axis]), math.prod(halves)


@with_out_sharding
def _as_bits(words: Array, shape: Any, dtype: Any, *, out_sharding: Any = None) -> Array:
    is_wide = dtype == dtypes.UINT64
    return bitcast_convert_type(words, dtype) if is_wide else ops.reshape(ops.cast(words, dtype), shape)


def rng_bit_generator(
    key: Any,
    shape: Any,
    dtype: Any = dtypes.UINT32,
    algorithm: RandomAlgorithm = RandomAlgorithm.RNG_DEFAULT,
    *,
    out_sharding: Any = None,
) -> tuple[Array, Array]:
    """The next state, and random unsigned integers of a `shape`. `zyxf.random` is what most programs want.

    The state, `key`, is four uint32s or two uint64s: a key, and then a counter. The bits are JAX's on a CPU.
    """
    name = "rng_bit_generator"
    key, dtype = as_operand(name, key, "u"), requested_dtype(name, dtype)
    if (key.shape, key.dtype) not in (((4,), dtypes.UINT32), ((2,), dtypes.UINT64)) or dtypes.kind(
        dtype
    ) != "u":
        raise TypeError(
            f"[{name}] Give uint32[4] or uint64[2], and an unsigned dtype, not {key._type} and {dtype}."
        )
    state, is_wide = list(ops.reshape(bitcast_convert_type(key, dtypes.UINT32), (4,))), dtype == dtypes.UINT64
    shape = as_shape(name, shape)
    sizes: Any = (*shape, 2) if is_wide else shape or (1,)
    if RandomAlgorithm(algorithm) is RandomAlgorithm.RNG_THREE_FRY:
        first_even = next((axis for axis, n in enumerate(sizes) if n % 2 == 0), sizes.index(max(sizes)))
        words, used = _by_threefry(state, sizes, len(shape) if is_wide else first_even)
    else:
        words, used = _by_philox(state, sizes)
    after = stack([*state[:2], *_advanced(state, used)])
    after = (
        after if key.dtype == dtypes.UINT32 else bitcast_convert_type(ops.reshape(after, (2, 2)), key.dtype)
    )
    return after, _as_bits(words, shape, dtype, out_sharding=out_sharding)
