"""Products of operands that are quantised in blocks."""

from typing import Any

from zyxf import lax
from zyxf.core.array import Array
from zyxf.graph.dtypes import FLOAT32
from zyxf.lax.operands import require_unset


def scaled_matmul(
    lhs: Any, rhs: Any, lhs_scales: Any, rhs_scales: Any, preferred_element_type: Any = FLOAT32
) -> Array:
    """`[batch, m, k]` by `[batch, n, k]`, giving `[batch, m, n]`. Each scale serves a run along `k`."""
    scales = {"lhs_scale": lhs_scales, "rhs_scale": rhs_scales}
    product = lax.scaled_dot(
        lhs, rhs, **scales, dimension_numbers=(((2,), (2,)), ((0,), (0,))), preferred_element_type=FLOAT32
    )
    return lax.convert_element_type(product, preferred_element_type)


def scaled_dot_general(
    lhs: Any,
    rhs: Any,
    dimension_numbers: Any,
    preferred_element_type: Any = FLOAT32,
    configs: None = None,
    implementation: None = None,
) -> Array:
    """`lax.dot_general`, as in JAX without `configs`. Those are for cuDNN, and are not supported."""
    require_unset("scaled_dot_general", configs=configs, implementation=implementation)
    return lax.dot_general(lhs, rhs, dimension_numbers, preferred_element_type=preferred_element_type)
