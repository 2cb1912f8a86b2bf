"""Gathers, and a CPU's scatters, along an array's last axes, as in `x[:, columns]`, taken row by row.

The primitives put the axes of their indices first, so what they store or walk along would be transposed.
"""

from collections.abc import Sequence

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph.dims import Shape, estimate
from zyxf.graph.nodes import Value
from zyxf.lower.analysis.access import fastest_axis
from zyxf.lower.legalise.joins import joined_for_gather
from zyxf.lower.rewrite.inlining import Inliner, TargetedInliner

# Fewer elements than this stay in the nearest cache, in any order.
_MANY_ELEMENTS = 4096


def picks_within_rows(x: Value, indices: Sequence[Value], axes: tuple[int, ...]) -> bool:
    rows = dims.product(x.type.shape[: axes[0]])
    is_large = estimate(rows * indices[0].type.size) > _MANY_ELEMENTS
    return axes[0] > 0 and axes == tuple(range(axes[0], x.type.ndim)) and is_large


def with_row_indices(graph: Inliner, rows: Shape, indices: Sequence[Value]) -> list[Value]:
    """Indices for every axis, of which the first count the `rows`."""
    shape = (*rows, *indices[0].type.shape)
    dtype = dtypes.INT32 if dims.provably_lt(dims.product(rows), 2**31) else dtypes.INT64
    counters = [graph.iota(shape, axis, dtype) for axis in range(len(rows))]
    return [*counters, *(graph.spread(index, shape, *range(len(rows))) for index in indices)]


def legalise_gather(
    graph: TargetedInliner, x: Value, *indices: Value, axes: tuple[int, ...], unique: bool
) -> Value:
    x = joined_for_gather(graph, x, axes[0], estimate(indices[0].type.size)) if len(axes) == 1 else x
    is_long = estimate(indices[0].type.size) >= (graph.target.warp_size or graph.target.vector_width)
    if not (is_long and picks_within_rows(x, indices, axes) and fastest_axis(x, graph.producers.get) in axes):
        return graph.emit(array_ops.GATHER, x, *indices, axes=axes, unique=unique)
    places, every_axis = with_row_indices(graph, x.type.shape[: axes[0]], indices), tuple(range(x.type.ndim))
    picked = graph.emit(array_ops.GATHER, x, *places, axes=every_axis, unique=unique)
    return graph.transpose(picked, (*range(axes[0], picked.type.ndim), *range(axes[0])))
