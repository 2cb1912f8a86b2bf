"""Elementwise functions of the bits that store a number."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import ml_dtypes

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dtypes import DType
from zyxf.lax.elementwise import operand_pair
from zyxf.lax.operands import as_operand, requested_dtype
from zyxf.transforms.autodiff.custom_jvp import custom_jvp
from zyxf.transforms.interpreters.jvp import Dual
from zyxf.transforms.rules.routines import Routine


def _viewed(x: Array, dtype: DType, weak: bool = False) -> Array:
    return ops.cast(x if x.dtype == dtype else ops.bitcast(x, dtype), dtype, weak)


def _shift_right(x: Array, count: Any) -> Array:
    return ops.elementwise(scalar.SHIFT_RIGHT, x, count)


def _shift_right_as(view: DType, x: Array, count: Array) -> Array:
    shifted = _shift_right(_viewed(x, view), _viewed(count, view))
    return _viewed(shifted, x.dtype, x.weak_type and count.weak_type)


def shift_right_logical(x: Any, y: Any) -> Array:
    """Shift the bits of each integer in `x` right by `y` places, filling with zeros."""
    x, y = operand_pair("shift_right_logical", x, y, "iu")
    return _shift_right_as(dtypes.unsigned(x.dtype), x, y)


def shift_right_arithmetic(x: Any, y: Any) -> Array:
    """Shift the bits of each integer in `x` right by `y` places, filling with copies of the top bit."""
    x, y = operand_pair("shift_right_arithmetic", x, y, "iu")
    return _shift_right_as(dtypes.signed(x.dtype), x, y)


def population_count(x: Any) -> Array:
    """The number of bits that are set in each integer."""
    x = as_operand("population_count", x, "iu")
    width = dtypes.bits(x.dtype)
    counts, field = _viewed(x, dtypes.unsigned(x.dtype)), 1
    while field < min(width, 8):
        alternate_fields = (2**width - 1) // (2**field + 1)
        low, high = (ops.and_(part, alternate_fields) for part in (counts, _shift_right(counts, field)))
        counts, field = ops.add(low, high), 2 * field
    if width > 8:
        # The top byte of this product is the sum of all the bytes.
        counts = _shift_right(ops.mul(counts, (2**width - 1) // 255), width - 8)
    return _viewed(counts, x.dtype, x.weak_type)


def clz(x: Any) -> Array:
    """The number of leading zero bits in each integer: those above its highest set bit."""
    x = as_operand("clz", x, "iu")
    smeared, distance = x, 1
    while distance < dtypes.bits(x.dtype):
        smeared, distance = ops.or_(smeared, _shift_right(smeared, distance)), 2 * distance
    return population_count(ops.elementwise(scalar.NOT, smeared))


def mulhi(x: Any, y: Any, /) -> Array:
    """The upper half of the bits of the whole product of two integers."""
    a, b = operand_pair("mulhi", x, y, "iu")
    unsigned, half = dtypes.unsigned(a.dtype), dtypes.bits(a.dtype) // 2
    # By halves, since the widest integers have no wider type.
    (a_high, a_low), (b_high, b_low) = (_halves(_viewed(each, unsigned), half) for each in (a, b))
    carry, middle = _halves(a_high * b_low + _shift_right(a_low * b_low, half), half)
    high = _viewed(a_high * b_high + carry + _shift_right(a_low * b_high + middle, half), a.dtype)
    if a.dtype != unsigned:
        high = high - ops.select(a < 0, b, 0) - ops.select(b < 0, a, 0)
    return ops.cast(high, a.dtype, a.weak_type and b.weak_type)


def _halves(x: Array, half: int) -> tuple[Array, Array]:
    high = _shift_right(x, half)
    return high, x - (high << half)


def nextafter(x1: Any, x2: Any) -> Array:
    """The float next to `x1` in the direction of `x2`. It has no derivative."""
    return _next_float(*operand_pair("nextafter", x1, x2, "f"))


@custom_jvp
def _next_float(x: Array, target: Array) -> Array:
    signed = dtypes.signed(x.dtype)
    least, greatest = dtypes.extremes(signed)
    bits, target_bits = ops.bitcast(x, signed), ops.bitcast(target, signed)
    # Comparing bits tells subnormal numbers apart even on a device that flushes them to zero.
    magnitude, target_magnitude = ops.and_(bits, greatest), ops.and_(target_bits, greatest)
    same_sign = ops.le(0, ops.elementwise(scalar.XOR, bits, target_bits))
    outwards = ops.and_(same_sign, ops.lt(magnitude, target_magnitude))
    moved = ops.select(outwards, ops.add(bits, 1), ops.sub(bits, 1))
    moved = ops.select(ops.eq(magnitude, 0), ops.or_(ops.and_(target_bits, least), 1), moved)
    moved = ops.select(ops.eq(moved, least), 0, moved) if x.dtype in dtypes.FNUZ else moved
    arrived = ops.or_(ops.eq(bits, target_bits), ops.eq(ops.or_(magnitude, target_magnitude), 0))
    result = _viewed(ops.select(arrived, target_bits, moved), x.dtype, x.weak_type and target.weak_type)
    return ops.select(ops.or_(ops.ne(x, x), ops.ne(target, target)), float("nan"), result)


@_next_float.defjvp
def _next_float_jvp(primals: Any, tangents: Any) -> NoReturn:
    raise NotImplementedError("nextafter has no derivative. Wrap its operands in zyxf.lax.stop_gradient.")


def bitcast_convert_type(operand: Any, new_dtype: Any) -> Array:
    """Read the bits of each element as another dtype, without converting its value.

    A narrower dtype adds a last axis, with the least significant part first. A wider one consumes such an
    axis.
    """
    x = as_operand("bitcast_convert_type", operand, "biuf")
    dtype = requested_dtype("bitcast_convert_type", new_dtype)
    if x.dtype == dtype:
        return ops.cast(ops.stop_gradient(x), dtype)
    if dtypes.kind(x.dtype) == "b" or dtypes.kind(dtype) not in "iuf":
        raise TypeError(f"[bitcast_convert_type] {x._type} cannot be read as {dtype}. Use astype to convert.")
    if dtypes.bits(x.dtype) == dtypes.bits(dtype):
        return ops.bitcast(x, dtype)
    regroup = _split_words if dtypes.bits(x.dtype) > dtypes.bits(dtype) else _join_words
    return _viewed(regroup(_viewed(x, dtypes.unsigned(x.dtype)), dtypes.unsigned(dtype)), dtype)


def _split_words(words: Array, narrow: DType) -> Array:
    """The parts of each word, least significant first."""
    shape = (*words.shape, dtypes.bits(words.dtype) // dtypes.bits(narrow))
    shifts = ops.mul(ops.iota(shape, words.ndim, words.dtype), dtypes.bits(narrow))
    return ops.cast(_shift_right(ops.broadcast(words, shape, range(words.ndim)), shifts), narrow)


def _join_words(parts: Array, wide: DType) -> Array:
    count, last = dtypes.bits(wide) // dtypes.bits(parts.dtype), parts.ndim - 1
    if parts.shape[-1:] != (count,):
        raise ValueError(
            f"[bitcast_convert_type] {count} elements make one of {dtypes.bits(wide)} bits, so the last "
            f"axis must have size {count}, but got shape {parts.shape}. Reshape the operand first."
        )
    shifts = ops.mul(ops.iota(parts.shape, last, wide), dtypes.bits(parts.dtype))
    return ops.reduce(scalar.OR, ops.elementwise(scalar.SHIFT_LEFT, ops.cast(parts, wide), shifts), (last,))


def reduce_precision(operand: Any, exponent_bits: int, mantissa_bits: int) -> Array:
    """Round floats to those of a format with fewer bits and no subnormal numbers, keeping their dtype.

    Ties go to the even neighbour. A derivative is rounded in the same way.
    """
    x = as_operand("reduce_precision", operand, "f")
    widths = operator.index(exponent_bits), operator.index(mantissa_bits)
    if widths[0] < 1 or widths[1] < 0:
        raise ValueError(
            f"[reduce_precision] It needs an exponent bit, and no negative count, but got {widths}."
        )
    regular = ops.cast(x, dtypes.FLOAT32) if x.dtype in dtypes.FNUZ else x
    return ops.cast(_Rounded(*widths)(regular)[0], x.dtype, x.weak_type)


@dataclass(frozen=True)
class _Rounded(Routine):
    exponent_bits: int
    mantissa_bits: int

    def compute(self, *operands: Array) -> list[Array]:
        [x] = operands
        info, top = ml_dtypes.finfo(x.dtype), 1 << (8 * x.itemsize - 1)
        bits = ops.bitcast(x, dtypes.unsigned(x.dtype))
        size = ops.and_(bits, top - 1)
        if (dropped := info.nmant - self.mantissa_bits) > 0:
            odd = ops.and_(_shift_right(size, dropped), 1)
            size = ops.and_(ops.add(ops.add(size, odd), (1 << dropped - 1) - 1), top - (1 << dropped))
        if self.exponent_bits < info.nexp:
            bias, reach = (1 << info.nexp - 1) - 1, (1 << self.exponent_bits - 1) - 1
            exponent = _shift_right(size, info.nmant)
            size = ops.select(ops.lt(bias + reach, exponent), top - (1 << info.nmant), size)
            size = ops.select(ops.le(exponent, bias - reach), 0, size)
        return [ops.select(ops.ne(x, x), x, ops.bitcast(ops.or_(size, ops.and_(bits, top)), x.dtype))]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array]) -> list[Dual]:
        return [Dual(self(*primals)[0], self(*tangents)[0])]

    def transpose(self, others: Sequence[Array], cotangent: Array) -> Array:
        return self(cotangent)[0]
