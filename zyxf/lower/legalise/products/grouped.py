"""Lowers a grouped matmul to the tensor cores' kernels, whose tiles then find their own group."""

from collections.abc import Sequence

from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.attention import swap_last_axes
from zyxf.graph.calls import body_of
from zyxf.graph.dims import estimate
from zyxf.graph.grouped import GROUPED_MATMUL
from zyxf.graph.nodes import Node, Value
from zyxf.lower.analysis.matmul_shapes import LEAST_EXTENT, allows_tensor_cores
from zyxf.lower.analysis.primitives import TENSOR_MATMUL
from zyxf.lower.rewrite.inlining import TargetedInliner
from zyxf.lower.rewrite.packing import contiguous_axis, packed


def lower_grouped_matmul(graph: TargetedInliner, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
    (a, b, sizes), params = operands, GROUPED_MATMUL.params(node)
    (m, k), n, (groups,), shape = a.type.shape, b.type.shape[-1], sizes.type.shape, node.result.type.shape
    if (
        not allows_tensor_cores(a.type.dtype, params["dtype"], params["precision"], graph.target)
        or min(estimate(k), estimate(n)) <= LEAST_EXTENT
        or graph.target.serves_huge_sizes
    ):
        return graph.inline(body_of(node), operands)
    # Where each group starts; then where the rows in no group start, and end.
    rows, steps = graph.number(m, dtypes.INT32), graph.padded(sizes, 0, 1, groups + 2, 0)
    is_last = graph.emit(scalar.EQ, graph.iota((groups + 2,), 0), graph.number(groups + 1, dtypes.INT32))
    ends = graph.cumulative(
        graph.cast(graph.emit(scalar.SELECT, is_last, rows, steps), dtypes.INT64), op=scalar.ADD, axis=0
    )
    bounds = graph.cast(graph.emit(scalar.MIN, ends, graph.cast(rows, dtypes.INT64)), dtypes.INT32)
    # The ragged axis must count whole lines, which can then start anywhere.
    a = packed(graph, a, 1)
    if b.type.ndim == 3:
        b, depth = packed(graph, b, contiguous_axis(b, graph.producers.get)), k
    else:
        a, b = (
            graph.spread(x, (groups, *x.type.shape), 0)
            for x in (swap_last_axes(graph, a), packed(graph, b, 1))
        )
        depth = m
    options = {
        "dtype": params["dtype"],
        "precision": params["precision"],
        "staged": True,
        "is_rounded": False,
    }
    return [
        graph.reshape(
            graph.emit(TENSOR_MATMUL, a, b, bounds, shape=(1, *shape), depth=depth, **options), shape
        )
    ]
