"""The rules of matmul."""

from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.tracing import reapply
from zyxf.graph import array_ops
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Node
from zyxf.transforms.interpreters.batching import MaybeBatched
from zyxf.transforms.interpreters.jvp import Tangent
from zyxf.transforms.interpreters.transpose import not_linear
from zyxf.transforms.rules.array_op import bilinear_tangent, define_array_op


def _transpose(node: Node, ct: Array, a: Any, b: Any) -> list[Tangent]:
    if a is None and b is None:
        raise not_linear(node)
    dtype, precision = node.operands[0].type.dtype, array_ops.MATMUL.params(node)["precision"]
    common = max(ct.dtype, dtype, key=lambda candidate: candidate.itemsize)
    ct, other = ops.cast(ct, common), ops.swap_last_axes(ops.cast(b if a is None else a, common))
    if a is None:
        return [ops.matmul(ct, other, dtype, precision), None]
    return [None, ops.matmul(other, ct, dtype, precision)]


def _batch(node: Node, size: Dim, a: MaybeBatched, b: MaybeBatched) -> Array:
    """A shared operand is not repeated: the batch becomes more rows, or more columns, of one matmul."""
    if a.batched and b.batched:
        return reapply(node, [a.array, b.array])[0]
    *batch, m, n = node.result.type.shape
    k, rank = node.operands[0].type.shape[-1], len(batch)
    if a.batched:
        rows = ops.reshape(ops.move_axis(a.array, 0, rank), (*batch, size * m, k))
        return ops.move_axis(ops.reshape(reapply(node, [rows, b.array])[0], (*batch, size, m, n)), rank, 0)
    columns = ops.reshape(ops.move_axis(ops.swap_last_axes(b.array), 0, rank), (*batch, size * n, k))
    (transposed,) = reapply(node, [columns, ops.swap_last_axes(a.array)])
    return ops.swap_last_axes(ops.move_axis(ops.reshape(transposed, (*batch, size, n, m)), rank, 0))


define_array_op(array_ops.MATMUL, tangent=bilinear_tangent, transpose=_transpose, batch=_batch)
