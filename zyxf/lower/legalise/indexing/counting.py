"""What follows from indices that only count, as those of a batch's rows do."""

from collections.abc import Sequence

from zyxf.graph import primitives as prim
from zyxf.graph.dims import Dim, Shape
from zyxf.graph.nodes import Value
from zyxf.lower.rewrite.inlining import Inliner


def batches_of(graph: Inliner, shape: Shape, indices: Sequence[Value], axes: Sequence[int]) -> Dim:
    """Into how many parts the leading axes cut the array, each with its own run of the updates."""
    found: Dim = 1
    for place, (axis, index) in enumerate(zip(axes, indices[:-1])):
        if axis != place or counted_axes(graph, index) != [axis] or index.type.shape[axis] != shape[axis]:
            break
        found *= shape[axis]
    return found


def name_distinct_places(graph: Inliner, indices: Sequence[Value]) -> bool:
    """Whether each axis of the indices is counted by one of them, as in `x.at[arange(n), labels]`."""
    counted = {axis for index in indices for axis in counted_axes(graph, index)}
    return all(dim == 1 or axis in counted for axis, dim in enumerate(indices[0].type.shape))


def counted_axes(graph: Inliner, index: Value) -> list[int]:
    """The axes along which `index` counts 0, 1, 2 and so on."""
    spread = graph.made_by(index, prim.BROADCAST)
    source, axes = (
        (spread.operands[0], prim.BROADCAST.params(spread)["axes"])
        if spread
        else (index, range(index.type.ndim))
    )
    if reshape := graph.made_by(source, prim.RESHAPE):
        source = reshape.operands[0]
    return [axis for axis in axes if index.type.shape[axis] != 1] if graph.is_count(source) else []
