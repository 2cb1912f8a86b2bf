"""Divisors and bits of integers."""

from typing import Any

from zyxf import lax
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_ranks
from zyxf.graph import dtypes
from zyxf.numpy.arithmetic import absolute
from zyxf.numpy.creation import arange
from zyxf.numpy.logic import where
from zyxf.numpy.padding import pad
from zyxf.numpy.promotion import as_array, promote, promote_numeric
from zyxf.numpy.shapes import broadcast_arrays, moveaxis


def bitwise_count(x: Any, /) -> Array:
    """The number of 1 bits in the absolute value of each integer, as uint8."""
    return lax.population_count(absolute(*promote_numeric("bitwise_count", x))).astype(dtypes.UINT8)


def _magnitudes(name: str, x1: Any, x2: Any) -> tuple[Array, ...]:
    x, y = promote(name, x1, x2)
    if not dtypes.is_integer(x.dtype):
        raise ValueError(f"[{name}] Expected integers, but got {x.dtype}.")
    return tuple(broadcast_arrays(absolute(x), absolute(y)))


def gcd(x1: Any, x2: Any) -> Array:
    """The greatest common divisor of each pair of integers."""

    def euclid(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        x, y = pair
        return where(y == 0, x, y), x % where(y == 0, 1, y)

    return absolute(lax.while_loop(lambda pair: (pair[1] != 0).any(), euclid, _magnitudes("gcd", x1, x2))[0])


def lcm(x1: Any, x2: Any) -> Array:
    """The least common multiple of each pair of integers."""
    x, y = _magnitudes("lcm", x1, x2)
    divisor = gcd(x, y)
    return x * (y // where(divisor == 0, 1, divisor))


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
