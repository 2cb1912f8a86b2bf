"""A cumulative op along a short axis as elementwise steps, which fuse with others and into loops."""

from zyxf.graph import dims, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Value
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.lower.rewrite.inlining import Inliner

_SHORT_AXIS = 16


def is_short(length: Dim) -> bool:
    return length != 0 and dims.is_fixed_within(length, _SHORT_AXIS)


def unrolled_cumulative(graph: Inliner, x: Value, op: ScalarOp, axis: int) -> Value:
    """Each element takes in, one by one, those up to its own place."""
    shape, wide = x.type.shape, graph.cast(x, dtypes.arithmetic(x.type.dtype))
    total, *others = (
        graph.broadcast_to(graph.sliced(wide, axis, at, 1), shape) for at in range(dims.fixed(shape[axis]))
    )
    for at, term in enumerate(others, 1):
        is_before = graph.with_number(scalar.LT, graph.iota(shape, axis), at)
        total = graph.emit(scalar.SELECT, is_before, total, graph.emit(op, total, term))
    return graph.cast(total, x.type.dtype)
