"""Threefry-2x32 with 20 rounds (Salmon et al., 2011): a keyed hash that turns counters into random bits.

Each element hashes its own position, so a sample is elementwise work that fuses into whatever uses it.
"""

from typing import Any

import numpy as np

from zyxf.core import eager, ops, tracing
from zyxf.core.array import Array, ConcreteArray
from zyxf.core.large_calls import in_one_call
from zyxf.core.sharded import ShardedArray
from zyxf.graph import dims, scalar_ops
from zyxf.graph.dims import Dim, Shape
from zyxf.graph.dtypes import KEY, UINT32, UINT64, DType
from zyxf.graph.types import ArrayType
from zyxf.lax.bit_generators import threefry
from zyxf.runtime.discovery import default_device
from zyxf.settings import config
from zyxf.transforms.staging.jit import jit

Words = tuple[Array, Array]


def split_words(wide: Array) -> Words:
    """The high and the low 32 bits of keys or of 64-bit integers."""
    bits = ops.bitcast(wide, UINT64)
    return ops.cast(ops.elementwise(scalar_ops.SHIFT_RIGHT, bits, 32), UINT32), ops.cast(bits, UINT32)


def join_words(high: Array, low: Array, dtype: DType = KEY) -> Array:
    shifted = ops.elementwise(scalar_ops.SHIFT_LEFT, ops.cast(high, UINT64), 32)
    return ops.bitcast(ops.or_(shifted, ops.cast(low, UINT64)), dtype)


_fused_rounds = jit(threefry)


def hash_counters(key: Array, high: Array, low: Array) -> Words:
    """Two random words for each counter. `high` is a scalar, or has the shape of `low`."""
    words: list[Any] = [*split_words(key), tracing.live(high), tracing.live(low)]
    if any(isinstance(word, ShardedArray) for word in words):
        return _fused_rounds(*words)
    concrete = [word for word in words if isinstance(word, ConcreteArray)]
    committed = eager.committed_device(concrete)
    # The hash is over a hundred ops. A GPU compiles them into one kernel sooner than a CPU does.
    if not (committed or default_device()).shares_host_memory:
        return _fused_rounds(*words)
    if tracing.owner(words) is not None:
        return threefry(*words)
    with np.errstate(over="ignore"):
        x, y = map(np.asarray, threefry(*(word._read() for word in concrete)))
    type = ArrayType(low.shape, UINT32)
    return ConcreteArray(type, x, None, committed), ConcreteArray(type, y, None, committed)


def hash_positions(key: Array, shape: Shape) -> Words:
    """Two random words for each element of `shape`, from its position in row-major order."""
    size = dims.product(shape)
    if isinstance(size, int) and size <= 2**32:
        positions = ops.reshape(ops.iota((size,), 0, UINT32), shape)
        return hash_counters(key, ops.full((), 0, UINT32), positions)
    return hash_counters(key, *split_words(ops.reshape(ops.iota((size,), 0, UINT64), shape)))


def _paired_words(key: Array, count: Dim) -> Words:
    """The two halves of JAX's older stream of `count` words, in which each hash gives a word to both."""
    half = dims.ceil_div(count, 2)
    first = ops.iota((half,), 0, UINT32)
    # With an odd count, the last position has no partner, and is paired with 0.
    second = (first + ops.full((), half, UINT32)) % ops.full((), count, UINT32)
    return hash_counters(key, first, second)


def _older_words(key: Array, count: Dim) -> Array:
    return ops.slice_axis(ops.concatenate(list(_paired_words(key, count)), 0), 0, 0, count)


def _older_bits(key: Array, size: Dim, dtype: DType) -> Array:
    if dtype == UINT64:
        return join_words(*_paired_words(key, 2 * size), UINT64)
    parts = 4 // dtype.itemsize
    words = _older_words(key, dims.ceil_div(size, parts))
    shifts = ops.iota((words.shape[0], parts), 1, UINT32) * (8 * dtype.itemsize)
    pieces = ops.reshape(words, (words.shape[0], 1)) >> shifts
    return ops.cast(ops.slice_axis(ops.reshape(pieces, (words.shape[0] * parts,)), 0, 0, size), dtype)


def split_key(key: Array, shape: Shape) -> Words:
    """The words of a new key for each element of `shape`."""
    if config.read("threefry_partitionable"):
        return hash_positions(key, shape)
    size = dims.product(shape)
    pairs = ops.reshape(_older_words(key, 2 * size), (size, 2))
    high, low = (ops.reshape(ops.slice_axis(pairs, 1, word, 1), shape) for word in (0, 1))
    return high, low


@in_one_call
def random_bits(key: Array, shape: Shape, dtype: DType) -> Array:
    """Uniform values of an unsigned dtype."""
    if not config.read("threefry_partitionable"):
        return ops.reshape(_older_bits(key, dims.product(shape), dtype), shape)
    high, low = hash_positions(key, shape)
    return join_words(high, low, UINT64) if dtype == UINT64 else ops.cast(high ^ low, dtype)
