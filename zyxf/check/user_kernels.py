"""Programs with a user's kernels: one from the builder, and one from source."""

from typing import Any

import ml_dtypes
import numpy as np

import zyxf
import zyxf.numpy as jnp
from zyxf import Array, kernel
from zyxf.check.program import CheckProgram, whole


@kernel.define(results=lambda a, b: zyxf.ShapeDtypeStruct((16, 24), np.float32), groups=1, group_size=32)
def product_less_peak(k: Any, a: Any, b: Any, c: Any) -> None:
    tile, sums = k.local(a.shape, a.dtype), k.accumulator(c.shape)
    for i, j in k.spread(a.shape):
        tile[i, j] = a[i, j]
    k.barrier()
    k.mma(sums, tile, b)
    peak = k.group_max(tile[0, k.item].astype(np.float32))
    for i, j, value in sums:
        c[i, j] = value - peak


doubled = kernel.from_template(
    "doubled",
    "{{ y }}[{{ group }}] = 2 * {{ x }}[{{ group }}];",
    arrays=["x", "y"],
    results=lambda x: x,
    groups=lambda x: x.size,
    group_size=1,
)


def with_kernels(a: Array, b: Array) -> Array:
    return doubled(product_less_peak(a, b))


def without_kernels(a: Array, b: Array) -> Array:
    return 2 * (jnp.matmul(a, b, preferred_element_type=np.float32) - a[0].max().astype(np.float32))


PROGRAMS = {
    "users' kernels": CheckProgram(
        with_kernels, whole((16, 32), (32, 24), dtype=ml_dtypes.bfloat16), meaning=without_kernels
    )
}
