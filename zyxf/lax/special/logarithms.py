"""Arithmetic on values that are held as their logarithms."""

import math
from collections.abc import Sequence

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.float_ranges import is_infinite
from zyxf.graph import dtypes
from zyxf.graph.scalar_ops import RINT
from zyxf.lax.elementwise import exp, log1p
from zyxf.transforms.autodiff.custom_jvp import custom_jvp


def _real_part(x: Array) -> Array:
    return ops.real(x) if dtypes.is_complex(x.dtype) else x


def _ratio(x: Array, y: Array) -> tuple[Array, Array]:
    """Whether `exp(x)` is the smaller, and the smaller exponential over the larger."""
    is_less = ops.lt(_real_part(x), _real_part(y))
    # Equal infinities have no difference.
    is_tie = ops.and_(ops.eq(x, y), is_infinite(x))
    gap = ops.select(is_tie, 0, ops.sub(x, y))
    return is_less, exp(ops.select(is_less, gap, ops.neg(gap)))


@custom_jvp
def logaddexp(x: Array, y: Array) -> Array:
    is_less, ratio = _ratio(x, y)
    result = ops.add(ops.select(is_less, y, x), log1p(ratio))
    if not dtypes.is_complex(x.dtype):
        return result
    angle = ops.imag(result)
    turns = ops.elementwise(RINT, ops.div(angle, math.tau))
    return ops.complex(ops.real(result), ops.sub(angle, ops.mul(turns, math.tau)))


@logaddexp.defjvp
def _logaddexp_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """The weights come from the gap, which a large result has rounded away. Two of -inf get none."""
    result, (is_less, ratio) = logaddexp(*primals), _ratio(*primals)
    larger = ops.select(ops.eq(result, -math.inf), 0, ops.div(1, ops.add(1, ratio)))
    smaller = ops.mul(ratio, larger)
    weights = ops.select(is_less, smaller, larger), ops.select(is_less, larger, smaller)
    return result, ops.add(*map(ops.mul, tangents, weights))
