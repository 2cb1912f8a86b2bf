"""Making keys, and making more keys from them.

A typed key is one element of dtype `key<fry>`. A raw key is the same two words as a uint32 array of shape
(2,). Every function takes both, and gives back the kind that it was given.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zyxf.core import ops
from zyxf.core.array import Array, is_array_like
from zyxf.core.tracing import to_array
from zyxf.graph import dtypes
from zyxf.graph.dtypes import KEY, UINT32
from zyxf.numpy.promotion import as_array
from zyxf.random import threefry
from zyxf.random.arguments import as_shape
from zyxf.typing import ArrayLike, DTypeLike

_GENERATOR = "threefry2x32"


def _require_threefry(name: str, impl: Any, dtype: Any) -> None:
    if impl is not None and dtype is not None:
        raise ValueError(f"[{name}] Give impl or dtype, but not both.")
    choice = dtype if impl is None else impl
    if choice not in (None, _GENERATOR, KEY):
        raise ValueError(f"[{name}] The only generator is {_GENERATOR!r}, but got {choice!r}.")


def _from_seed(name: str, seed: ArrayLike) -> Array:
    # A Python seed may use 64 bits even if the array that it becomes keeps only 32 of them.
    number = as_array(name, np.int64(seed) if isinstance(seed, int) else seed)
    if number.shape or not dtypes.is_integer(number.dtype):
        remedy = " Use vmap to make a key for each of several seeds." if number.shape else ""
        raise TypeError(f"[{name}] The seed must be one integer, but got {number._type}.{remedy}")
    if number.itemsize < 8:
        number = ops.cast(ops.cast(number, UINT32), dtypes.UINT64)
    return ops.bitcast(number, KEY)


def key(seed: ArrayLike, *, impl: str | None = None, dtype: DTypeLike | None = None) -> Array:
    """Make a random key from an integer seed.

    Args:
        seed: One integer, which may be traced. Without `enable_x64`, only its low 32 bits count.
        impl: The generator. There is only "threefry2x32".
        dtype: The generator's key dtype, as another way to name it.

    Returns:
        An array of shape `()` and dtype `key<fry>`, for a sampler, `split` or `fold_in`.

    Example:
        >>> key = random.key(0)
        >>> bool(random.uniform(key) == random.uniform(key))
        True
    """
    _require_threefry("key", impl, dtype)
    return _from_seed("key", seed)


def PRNGKey(seed: ArrayLike, *, impl: str | None = None) -> Array:
    """Make a raw random key, a uint32 array of shape `(2,)`, from an integer seed.

    It gives the same samples as `key(seed)`, whose own dtype guards against arithmetic on it.
    """
    _require_threefry("PRNGKey", impl, None)
    return key_data(_from_seed("PRNGKey", seed))


def _as_keys(name: str, keys: Any) -> Array:
    """Typed or raw keys, as they are."""
    array = to_array(keys) if is_array_like(keys) else None
    if array is None or not (array.dtype is KEY or (array.dtype == UINT32 and array.shape[-1:] == (2,))):
        raise TypeError(
            f"[{name}] Expected a key, or uint32 key data whose last axis has size 2, but got "
            f"{type(keys).__name__ if array is None else array._type}. Make one with zyxf.random.key(seed)."
        )
    return array


def _typed(keys: Array) -> Array:
    if keys.dtype is KEY:
        return keys
    high, low = (
        ops.reshape(ops.slice_axis(keys, keys.ndim - 1, word, 1), keys.shape[:-1]) for word in (0, 1)
    )
    return threefry.join_words(high, low)


def _raw(words: threefry.Words) -> Array:
    return ops.concatenate([ops.reshape(word, (*word.shape, 1)) for word in words], words[0].ndim)


def single_key(name: str, key: ArrayLike) -> Array:
    """The key argument of the function `name`, as one typed key."""
    typed = _typed(_as_keys(name, key))
    if typed.shape:
        raise ValueError(
            f"[{name}] Expected a single key, but got keys of shape {typed.shape}. "
            "Pick one by indexing, or use vmap to sample with each."
        )
    return typed


def key_data(keys: ArrayLike) -> Array:
    """The contents of random keys as plain numbers: two uint32 words for each, along a new last axis."""
    array = _as_keys("key_data", keys)
    return _raw(threefry.split_words(array)) if array.dtype is KEY else array


def wrap_key_data(
    key_bits_array: ArrayLike, *, impl: str | None = None, dtype: DTypeLike | None = None
) -> Array:
    """Make typed random keys from uint32 words with a last axis of size 2: the inverse of `key_data`."""
    _require_threefry("wrap_key_data", impl, dtype)
    data = _as_keys("wrap_key_data", key_bits_array)
    if data.dtype is KEY:
        raise TypeError("[wrap_key_data] Expected uint32 key data, but these keys are typed already.")
    return _typed(data)


def key_impl(keys: ArrayLike) -> str:
    """The name of the generator that made these keys, as `key` and `wrap_key_data` take it for `impl`."""
    _as_keys("key_impl", keys)
    return _GENERATOR


def key_dtype(impl_spec: str | None = None) -> Any:
    """The dtype of a generator's typed keys."""
    _require_threefry("key_dtype", impl_spec, None)
    return KEY


def clone(key: ArrayLike) -> Array:
    """Return the key as it is. It tells the reader that using a key twice is deliberate."""
    return _as_keys("clone", key)


def _like(original: Any, words: threefry.Words) -> Array:
    return threefry.join_words(*words) if original.dtype is KEY else _raw(words)


def split(key: ArrayLike, num: int | Sequence[int] = 2) -> Array:
    """Derive several new, independent random keys from one.

    Args:
        key: One key. Do not also sample with it.
        num: How many keys, or a shape of them. It cannot be traced.

    Returns:
        An array of keys, to unpack, index or `vmap` over. They are raw if `key` is.

    Example:
        >>> key, subkey = random.split(random.key(0))
        >>> keys = random.split(subkey, 4)
        >>> zyxf.vmap(random.normal)(keys).shape
        (4,)
    """
    return _like(key, threefry.split_key(single_key("split", key), as_shape("split", num)))


def fold_in(key: ArrayLike, data: ArrayLike) -> Array:
    """Derive a new random key from a key and an integer, such as a step number.

    Args:
        key: One key.
        data: A 32-bit integer scalar, which may be traced. Each value gives an independent key.

    Returns:
        One key, which is raw if `key` is.

    Example:
        >>> key = random.key(0)
        >>> [int(random.randint(random.fold_in(key, step), (), 0, 100)) for step in range(3)]
        [91, 22, 59]
    """
    typed = single_key("fold_in", key)
    if isinstance(data, int) and not 0 <= data < 2**32:
        raise OverflowError(f"[fold_in] The Python integer {data} does not fit in uint32.")
    counter = as_array("fold_in", np.uint32(data) if isinstance(data, int) else data)
    if counter.shape:
        raise TypeError(
            f"[fold_in] The data must be a scalar, but has shape {counter.shape}. Use vmap for several."
        )
    return _like(key, threefry.hash_counters(typed, ops.full((), 0, UINT32), ops.cast(counter, UINT32)))
