"""Arithmetic on values that are held as their logarithms."""

import math
from collections.abc import Sequence

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.lax.elementwise import exp, log, log1p
from zyxf.transforms.custom_jvp import custom_jvp


@custom_jvp
def logaddexp(x: Array, y: Array) -> Array:
    if dtypes.is_complex(x.dtype):
        peak = ops.cast(ops.maximum(ops.real(x), ops.real(y)), x.dtype, x.weak_type and y.weak_type)
        return ops.add(log(ops.add(exp(ops.sub(x, peak)), exp(ops.sub(y, peak)))), peak)
    gap = ops.sub(x, y)
    finite = ops.add(ops.maximum(x, y), log1p(exp(ops.neg(ops.absolute(gap)))))
    # The gap is NaN between equal infinities, and then their sum is the answer.
    return ops.select(ops.ne(gap, gap), ops.add(x, y), finite)


@logaddexp.defjvp
def _logaddexp_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    def bounded(x: Array) -> Array:
        return ops.select(ops.eq(x, math.inf), 0, x)

    result = logaddexp(*primals)
    parts = [ops.mul(t, exp(ops.sub(bounded(x), bounded(result)))) for x, t in zip(primals, tangents)]
    return result, ops.add(*parts)
