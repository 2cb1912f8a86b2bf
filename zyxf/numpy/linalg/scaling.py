"""Scaling by powers of two, which is exact, to keep a formula's steps within the range of floats."""

from collections.abc import Sequence

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.float_ranges import widened
from zyxf.graph import dtypes
from zyxf.lax.linalg import matrices as mat
from zyxf.numpy.floats import power_of_two

# The exponent of zero. It is far below any other, and a sum of a few stays an int32.
NOTHING = -(2**20)
# Rows are scaled in steps of this many bits, so a matrix that is well scaled keeps LAPACK's pivots.
_ROW_STEP = 8


def exponent(x: Array) -> Array:
    """`floor(log2(abs(x)))` of the larger part, limited so that 2 to it or its negative is normal."""
    x = widened(ops.stop_gradient(x))
    size = ops.maximum(abs(ops.real(x)), abs(ops.imag(x))) if mat.is_complex(x) else abs(x)
    info = jnp.finfo(size.dtype)
    biased = ops.cast(ops.bitcast(size, dtypes.signed(size.dtype)) >> info.nmant, dtypes.INT32)
    return jnp.where(size == 0, NOTHING, jnp.clip(biased + (info.minexp - 1), info.minexp, -info.minexp))


def or_zero(exponents: Array) -> Array:
    """Where there were only zeros, no scale is needed."""
    return jnp.where(exponents < NOTHING // 2, 0, exponents)


def peak_exponent(x: Array, axes: int | Sequence[int] | None = None) -> Array:
    """That of the largest element along `axes`, which are kept if they are given."""
    return or_zero(jnp.max(exponent(x), axes, keepdims=axes is not None, initial=NOTHING))


def shifted(x: Array, bits: Array) -> Array:
    """`ldexp` of real or complex values."""
    if mat.is_complex(x):
        return ops.complex(jnp.ldexp(ops.real(x), bits), jnp.ldexp(ops.imag(x), bits))
    return jnp.ldexp(x, bits)


def nudged(x: Array, bits: Array) -> Array:
    """`shifted` in one multiplication, so by no more than a normal number's exponent."""
    wide = dtypes.arithmetic(dtypes.real_part(x.dtype))
    least = jnp.finfo(wide).minexp
    factor = power_of_two(jnp.clip(bits, least, -least), wide)
    if mat.is_complex(x):
        return ops.complex(ops.mul(ops.real(x), factor), ops.mul(ops.imag(x), factor))
    return ops.cast(ops.mul(widened(x), factor), x.dtype)


def row_shifts(a: Array) -> Array:
    """A column of the bits that bring rows to a like size. Elimination loses a row that others dwarf."""
    if 0 in a.shape:
        return ops.full((*a.shape[:-1], 1), 0, dtypes.INT32)
    exponents, floor = exponent(a), jnp.finfo(a.dtype).minexp
    peaks = or_zero(jnp.max(exponents, -1, keepdims=True))
    goal = jnp.clip(0, jnp.min(peaks, -2, keepdims=True), jnp.max(peaks, -2, keepdims=True))
    # No element may vanish.
    least = jnp.min(jnp.where(exponents == NOTHING, -floor, exponents), -1, keepdims=True)
    bits = jnp.maximum(ops.div(goal - peaks, _ROW_STEP) * _ROW_STEP, floor - least)
    return jnp.clip(bits, floor, -floor)
