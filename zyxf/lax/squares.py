"""Sums of squares, and their roots, which are right even where the squares overflow or underflow."""

import functools
import math
from collections.abc import Sequence

import ml_dtypes

from zyxf.core import ops
from zyxf.core.array import Array, ConcreteArray
from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.transforms.autodiff.custom_jvp import custom_jvp

Axes = tuple[int, ...]


def _parts(x: Array) -> list[Array]:
    return [ops.real(x), ops.imag(x)] if dtypes.is_complex(x.dtype) else [x]


def squared_magnitude(x: Array) -> Array:
    return functools.reduce(ops.add, (ops.mul(part, part) for part in _parts(x)))


def _total(x: Array, axes: Axes) -> Array:
    return ops.reshape(ops.sum(x, axes), [1 if axis in axes else size for axis, size in enumerate(x.shape)])


def root_of_squares(axes: Axes, x: Array, count: Array | int = 1) -> Array:
    """`sqrt(sum(abs(x)**2) / count)`, with `axes` kept, for at least 32 bits. Callers supply its derivative.

    As in Blue's algorithm, the squares are summed at three scales, so memory is read once.
    """
    plain = _total(squared_magnitude(x), axes)
    limit = ml_dtypes.finfo(plain.dtype).maxexp
    edge, step, least = (2.0 ** int(share * limit) for share in (0.2, 0.625, -0.7))
    overflows, underflows = ops.eq(plain, math.inf), ops.lt(plain, least)
    is_extreme = ops.or_(overflows, underflows)
    if isinstance(is_extreme, ConcreteArray) and not ops.reduce(scalar.OR, is_extreme, range(x.ndim)):
        # Un-jitted, each further sum would be several passes.
        return ops.elementwise(scalar.SQRT, ops.div(plain, count))

    # Ordinary numbers are raised to where they still do not matter, since a CPU underflows slowly.
    shrunk = (ops.mul(ops.maximum(ops.absolute(part), edge), 1 / step) for part in _parts(x))
    grown = (ops.mul(part, step) for part in _parts(x))
    large, small = (
        _total(functools.reduce(ops.add, map(squared_magnitude, v)), axes) for v in (shrunk, grown)
    )
    squares = ops.select(overflows, large, ops.select(underflows, small, plain))
    root = ops.elementwise(scalar.SQRT, ops.div(squares, count))
    return ops.select(overflows, ops.mul(root, step), ops.select(underflows, ops.mul(root, 1 / step), root))


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def root_mean_square(axes: Axes, x: Array, count: Array) -> Array:
    """`root_of_squares`, with a slope that is 0 at 0."""
    return root_of_squares(axes, x, count)


@root_mean_square.defjvp
def _root_mean_square_jvp(
    axes: Axes, primals: Sequence[Array], tangents: Sequence[Array]
) -> tuple[Array, Array]:
    (x, count), (dx, dcount) = primals, tangents
    root = root_mean_square(axes, x, count)
    unit = ops.select(ops.eq(root, 0), 1, root)
    terms = (ops.mul(ops.div(part, unit), change) for part, change in zip(_parts(x), _parts(dx)))
    growth = ops.sub(_total(functools.reduce(ops.add, terms), axes), ops.mul(ops.mul(root, 0.5), dcount))
    return root, ops.div(growth, count)
