"""Sums of squares, and their roots, which are right even where the squares overflow or underflow."""

import math
from collections.abc import Callable

import ml_dtypes

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.transforms.custom_jvp import custom_jvp

# Sums or averages a function of the elements. Its result broadcasts against them.
Total = Callable[[Callable[[Array], Array]], Array]


def squared_magnitude(x: Array) -> Array:
    if dtypes.is_complex(x.dtype):
        return ops.add(squared_magnitude(ops.real(x)), squared_magnitude(ops.imag(x)))
    return ops.mul(x, x)


def root_of_squares(total: Total) -> Array:
    """`sqrt(total(squared_magnitude))`, for elements of at least 32 bits."""
    squares, factor = _scaled_squares(total)
    root = ops.div(ops.elementwise(scalar.SQRT, squares), factor)
    unit = ops.select(ops.eq(root, 0), 1, root)
    one = _as_one(total(lambda x: squared_magnitude(ops.div(x, ops.cast(unit, x.dtype, x.weak_type)))))
    return ops.mul(root, ops.elementwise(scalar.SQRT, one))


@custom_jvp
def _as_one(x: Array) -> Array:
    """1, with the derivatives of an `x` that equals 1. Under `jit`, `x` itself is never computed.

    So derivatives are taken of squares that have been normalised, and need no range of their own.
    """
    return ops.full(x.shape, 1, x.dtype, x.weak_type)


_as_one.defjvps(lambda tangent, *_: tangent)


def _scaled_squares(total: Total) -> tuple[Array, Array]:
    """`total(squared_magnitude) * factor**2`, and a `factor`, usually 1, that keeps it in range.

    As in Blue's algorithm, the very large and very small have sums of their own, so memory is read once.
    """
    plain = total(lambda x: squared_magnitude(ops.stop_gradient(x)))
    info = ml_dtypes.finfo(plain.dtype)
    edge, step, least = (2.0 ** int(share * info.maxexp) for share in (0.2, 0.625, -0.7))

    def rescaled(factor: float, counts: Callable[[Array], Array]) -> Array:
        def term(x: Array) -> Array:
            x = ops.stop_gradient(x)
            return squared_magnitude(ops.mul(ops.select(counts(ops.absolute(x)), x, 0), factor))

        return total(term)

    overflows, underflows = ops.eq(plain, math.inf), ops.lt(plain, least)
    large = rescaled(1 / step, lambda size: ops.lt(edge, size))
    small = rescaled(step, lambda size: ops.lt(size, 1 / edge))
    one = ops.full(plain.shape, 1, plain.dtype, plain.weak_type)
    return (
        ops.select(overflows, large, ops.select(underflows, small, plain)),
        ops.select(overflows, 1 / step, ops.select(underflows, step, one)),
    )
