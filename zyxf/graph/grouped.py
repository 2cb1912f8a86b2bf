"""A matmul whose rows, or whose depth, are cut into groups of sizes that only the data gives."""

from collections.abc import Callable
from typing import Any

from zyxf.graph.calls import Call, CallParams
from zyxf.graph.dtypes import DType


class GroupedMatmulParams(CallParams):
    dtype: DType
    precision: str
    # Applies another such product, as a derivative does: to two arrays, the sizes, a dtype and a precision.
    product: Callable[..., Any]


class GroupedMatmul(Call[GroupedMatmulParams]):
    """Of `a` [m, k], `b`, and the groups' sizes. Rows in no group count for nothing.

    With `b` [groups, k, n], each group of rows meets its own matrix, which gives [m, n]. With `b` [m, n],
    each group's rows are summed over, which gives [groups, k, n].
    """

    is_call = False
    is_step = True


GROUPED_MATMUL = GroupedMatmul("grouped_matmul")
