"""Divisors and bits of integers."""

from typing import Any

from zyxf import lax
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_ranks
from zyxf.graph import dtypes
from zyxf.numpy.arithmetic import absolute
from zyxf.numpy.creation import arange
from zyxf.numpy.padding import pad
from zyxf.numpy.promotion import as_array, promote, promote_numeric
from zyxf.numpy.shapes import broadcast_arrays, moveaxis
from zyxf.transforms.interpreters.batching import vmap


def bitwise_count(x: Any, /) -> Array:
    """The number of 1 bits in the absolute value of each integer, as uint8."""
    return lax.population_count(absolute(*promote_numeric("bitwise_count", x))).astype(dtypes.UINT8)


def _magnitudes(name: str, x1: Any, x2: Any) -> tuple[Array, ...]:
    x, y = promote(name, x1, x2)
    if not dtypes.is_integer(x.dtype):
        raise ValueError(f"[{name}] Expected integers, but got {x.dtype}.")
    return tuple(broadcast_arrays(absolute(x), absolute(y)))


def _trailing_zeros(x: Array) -> Array:
    return lax.population_count(~x & (x - 1))


def _odd_part(x: Array) -> Array:
    return lax.shift_right_logical(x, _trailing_zeros(x))


# Each pair loops on its own, so that all of its steps are in one kernel.
@vmap
def _stein(x: Array, y: Array) -> Array:
    """The binary algorithm, since no device divides integers quickly."""

    def step(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        lesser = lax.min(*pair)
        return lesser, _odd_part(lax.max(*pair) - lesser)

    odd = _odd_part(x), _odd_part(y)
    common, _ = lax.while_loop(lambda pair: pair[1] != 0, step, (lax.max(*odd), lax.min(*odd)))
    return common << _trailing_zeros(x | y)


def gcd(x1: Any, x2: Any) -> Array:
    """The greatest common divisor of each pair of integers."""
    x, y = _magnitudes("gcd", x1, x2)
    return _stein(x.ravel(), y.ravel()).reshape(x.shape)


def lcm(x1: Any, x2: Any) -> Array:
    """The least common multiple of each pair of integers."""
    x, y = _magnitudes("lcm", x1, x2)
    # Only two zeros have the divisor 0, and then any quotient will do.
    return x * lax.div(y, gcd(x, y))


def _shifts(name: str, bitorder: str) -> Array:
    if bitorder not in ("big", "little"):
        raise ValueError(f"[{name}] bitorder must be 'big' or 'little', but got {bitorder!r}.")
    return arange(8, dtype=dtypes.UINT8)[:: -1 if bitorder == "big" else 1]


def _pad_last(x: Array, count: int) -> Array:
    return pad(x, [(0, 0)] * (x.ndim - 1) + [(0, count)])


@mixes_ranks
def packbits(a: Any, axis: int | None = None, bitorder: str = "big") -> Array:
    """Pack bits into uint8, eight to a byte, along `axis` or the flattened array. Non-zero counts as 1."""
    x = as_array("packbits", a)
    if dtypes.kind(x.dtype) not in "biu":
        raise TypeError(f"[packbits] Expected bools or integers, but got {x._type}.")
    x = x.ravel() if axis is None else moveaxis(x, axis, -1)
    bits = _pad_last((x != 0).astype(dtypes.UINT8), -x.shape[-1] % 8)
    bits = bits.reshape(*x.shape[:-1], bits.shape[-1] // 8, 8) << _shifts("packbits", bitorder)
    return moveaxis(bits.sum(-1, dtypes.UINT8), -1, axis or 0)


@mixes_ranks
def unpackbits(a: Any, axis: int | None = None, count: int | None = None, bitorder: str = "big") -> Array:
    """Expand each uint8 into eight 0s and 1s, along `axis` or the flattened array.

    `count` cuts that axis of the result, or pads it with zeros.
    """
    x = as_array("unpackbits", a)
    if x.dtype != dtypes.UINT8:
        raise TypeError(f"[unpackbits] Expected uint8, but got {x._type}.")
    x = x.ravel() if axis is None else moveaxis(x, axis, -1)
    size = 8 * x.shape[-1]
    bits = (x[..., None] >> _shifts("unpackbits", bitorder) & 1).reshape(*x.shape[:-1], size)
    return moveaxis(_pad_last(bits, max((count or 0) - size, 0))[..., :count], -1, axis or 0)
