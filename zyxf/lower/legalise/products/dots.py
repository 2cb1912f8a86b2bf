"""A CPU's matmuls with too few columns to fill a vector, as dot products along the depth."""

from zyxf.graph import dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.array_ops import matmul_accumulator
from zyxf.graph.attention import swap_last_axes
from zyxf.graph.dims import estimate
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Value
from zyxf.lower.analysis.access import affine_run, fastest_axis
from zyxf.lower.analysis.primitives import COPY
from zyxf.lower.fusion import LINES
from zyxf.lower.rewrite.inlining import TargetedInliner

# A dot product ends by adding up its vector's lanes, so it must be several vectors long.
_LEAST_VECTORS = 4
_MOST_COLUMNS = 4
# Below this many multiplications, one kernel is quicker than three.
_LEAST_WORK = 2**20


def suits_dots(graph: TargetedInliner, a: Value, b: Value) -> bool:
    (m, k), n, width = a.type.shape[-2:], b.type.shape[-1], graph.target.vector_width
    if (
        graph.target.is_gpu
        or not dtypes.is_float(a.type.dtype)
        or not dims.is_fixed_within(n, min(width // 2 - 1, _MOST_COLUMNS))
    ):
        return False
    is_large = estimate(k) >= _LEAST_VECTORS * width and estimate(a.type.size * n) >= _LEAST_WORK
    depth = a.type.ndim - 1
    if not is_large or estimate(m) < width or fastest_axis(a, graph.producers.get) != depth:
        return False
    run = affine_run(a, (depth,), graph.producers.get)
    return run == k or dims.divides(width, run)


def in_lines(graph: TargetedInliner, x: Value) -> Value:
    """A stored copy, which is contiguous along its last axis."""
    graph.place(copy := graph.emit(COPY, x), LINES)
    return copy


def as_dots(graph: TargetedInliner, a: Value, b: Value, dtype: DType) -> Value:
    """One reduction for each column. They share a kernel, which reads `a` once."""
    shape, depth, wide = a.type.shape, a.type.ndim - 1, matmul_accumulator(a.type.dtype, dtype)
    lines, left = in_lines(graph, swap_last_axes(graph, graph.cast(b, wide))), graph.cast(a, wide)
    columns = []
    for column in range(dims.fixed(b.type.shape[-1])):
        line = graph.reshape(graph.sliced(lines, depth - 1, column, 1), (*shape[:-2], shape[-1]))
        terms = graph.emit(scalar.MUL, left, graph.spread(line, shape, depth - 1))
        columns.append(graph.reshape(graph.reduce(terms, op=scalar.ADD, axes=(depth,)), (*shape[:-1], 1)))
    return graph.cast(graph.emit(prim.CONCATENATE, *columns, axis=depth), dtype)
