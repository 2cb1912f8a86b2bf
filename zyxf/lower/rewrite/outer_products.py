"""A matmul as a sum of elementwise products."""

from zyxf.graph import array_ops
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Value
from zyxf.lower.rewrite.inlining import Inliner


def outer_product(graph: Inliner, a: Value, b: Value, dtype: DType) -> Value:
    """The matmul of matrices whose depth is 1."""
    terms = matmul_terms(graph, a, b, dtype)
    return graph.cast(graph.emit(array_ops.REDUCE, terms, op=scalar.ADD, axes=(a.type.ndim - 1,)), dtype)


def matmul_terms(graph: Inliner, a: Value, b: Value, dtype: DType) -> Value:
    shape, rank = (*a.type.shape, b.type.shape[-1]), a.type.ndim - 2
    wide = array_ops.matmul_accumulator(a.type.dtype, dtype)
    left = graph.spread(graph.cast(a, wide), shape, rank + 2)
    right = graph.spread(graph.cast(b, wide), shape, rank)
    return graph.emit(scalar.MUL, left, right)
