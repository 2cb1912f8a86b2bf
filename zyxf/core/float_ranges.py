"""What formulas use to keep their intermediate values within a float's range."""

import math

import ml_dtypes

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar


def widened(x: Array) -> Array:
    """A narrow float as float32. Other dtypes stay."""
    return ops.cast(x, dtypes.arithmetic(x.dtype), x.weak_type)


def narrowed(result: Array, like: Array) -> Array:
    """Undoes `widened(like)`, for a result that was computed from it."""
    return ops.cast(result, like.dtype, result.weak_type)


def is_infinite(x: Array) -> Array:
    return ops.eq(ops.absolute(x), math.inf)


def binade(size: Array) -> Array:
    """The power of two at or below a real `size`, by which division is exact. It has no derivative.

    Both it and its reciprocal are normal numbers, even if `size` is 0, infinite or NaN.
    """
    info, bits = ml_dtypes.finfo(size.dtype), dtypes.signed(size.dtype)
    exponent = ops.and_(ops.bitcast(ops.stop_gradient(size), bits), (2**info.nexp - 1) << info.nmant)
    exponent = ops.minimum(ops.maximum(exponent, 1 << info.nmant), (2**info.nexp - 3) << info.nmant)
    return ops.cast(ops.bitcast(exponent, size.dtype), size.dtype, size.weak_type)


def inverse_binade(power: Array) -> Array:
    """`1 / power` for a result of `binade`, with no division."""
    info, bits = ml_dtypes.finfo(power.dtype), dtypes.signed(power.dtype)
    exponent = ops.sub((2**info.nexp - 2) << info.nmant, ops.bitcast(power, bits))
    return ops.cast(ops.bitcast(exponent, power.dtype), power.dtype, power.weak_type)


def common_scale(x: Array, y: Array | float) -> Array:
    """The `binade` of the larger magnitude of each pair, in the dtype of `x`."""
    other = ops.absolute(ops.stop_gradient(y)) if isinstance(y, Array) else y
    scale = binade(ops.maximum(ops.absolute(ops.stop_gradient(x)), other))
    return ops.cast(scale, x.dtype, scale.weak_type)


def scale_along(x: Array, axes: tuple[int, ...]) -> Array:
    """The `binade` of the largest magnitude along `axes`, which stay with size 1."""
    largest = ops.reduce(scalar.MAX, ops.absolute(ops.stop_gradient(x)), axes)
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return ops.cast(ops.reshape(binade(largest), shape), x.dtype, weak=x.weak_type)


def direction(x: Array, y: Array) -> tuple[Array, Array]:
    """`(x, y) / hypot(x, y)`, or zeros at the origin. Its derivatives neither overflow nor cancel."""
    is_steep = ops.lt(ops.absolute(x), ops.absolute(y))
    longer, shorter = ops.select(is_steep, y, x), ops.select(is_steep, x, y)
    ratio = ops.div(shorter, ops.select(ops.eq(longer, 0), 1, longer))
    along = ops.mul(
        ops.elementwise(scalar.SIGN, longer), ops.elementwise(scalar.RSQRT, ops.add(1, ops.mul(ratio, ratio)))
    )
    across = ops.mul(along, ratio)
    return ops.select(is_steep, across, along), ops.select(is_steep, along, across)
