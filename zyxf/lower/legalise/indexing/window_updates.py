"""An update of most of an array, such as a stencil's interior, as an elementwise step.

That fuses with what computes it and what uses it, and needs no copy of the array to update.
"""

from collections.abc import Sequence

from zyxf.graph import dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.nodes import Value
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.graph.types import other_axes
from zyxf.lower.rewrite.inlining import Inliner

_LEAST_SHARE = 0.75


def as_elementwise(
    graph: Inliner,
    x: Value,
    updates: Value,
    indices: Sequence[Value],
    op: ScalarOp | None,
    axes: Sequence[int],
) -> Value | None:
    """None unless each index counts up from a constant, along an axis of its own."""
    shape, window = x.type.shape, indices[0].type.shape
    if len(window) != len(axes) or dims.estimate(updates.type.size) < _LEAST_SHARE * dims.estimate(
        x.type.size
    ):
        return None
    starts = [0] * len(shape)
    for number, (axis, index) in enumerate(zip(axes, indices)):
        start = _start(graph, index, number)
        limits = shape[axis], dtypes.extremes(index.type.dtype)[1]
        if start is None or start < 0 or not all(dims.provably_le(start + window[number], n) for n in limits):
            return None
        starts[axis] = start
    order = [*axes, *other_axes(len(shape), tuple(axes))]
    updates = graph.transpose(updates, map(order.index, range(len(shape))))

    def placed(part: Value) -> Value:
        fill, strides = graph.full(0, part.type.dtype), (1,) * len(shape)
        return graph.emit(prim.PAD, part, fill, starts=tuple(starts), shape=shape, strides=strides)

    new = placed(updates) if op is None else graph.emit(op, x, placed(updates))
    return graph.emit(scalar.SELECT, placed(graph.full(True, dtypes.BOOL, updates.type.shape)), new, x)


def _start(graph: Inliner, index: Value, axis: int) -> int | None:
    """The constant that `index` adds to its position along `axis`, if that is all that it does."""
    if spread := graph.made_by(index, prim.BROADCAST):
        return (
            _start(graph, spread.operands[0], 0) if prim.BROADCAST.params(spread)["axes"] == (axis,) else None
        )
    if total := graph.made_by(index, scalar.ADD):
        for counter, offset in (total.operands, total.operands[::-1]):
            if (shift := graph.uniform(offset)) is not None and graph.made_by(counter, prim.IOTA):
                return int(shift)
    return 0 if graph.made_by(index, prim.IOTA) else None
