"""A CPU's reductions along slices and windows whose rows are not whole vectors.

A vector that may straddle two such rows is loaded lane by lane, with a division for each.
"""

from zyxf.graph import dims, dtypes
from zyxf.graph.dims import estimate
from zyxf.graph.nodes import Value
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.graph.types import other_axes, without_axes
from zyxf.lower.analysis.access import affine_run
from zyxf.lower.rewrite.inlining import TargetedInliner

# It takes one more kernel, which smaller or shorter reductions would not repay.
_LEAST_ELEMENTS, _LEAST_TERMS = 2**17, 2**13
# What is left of each row after its whole vectors goes one by one.
_LEAST_VECTORS = 4


def reduce_ragged(graph: TargetedInliner, x: Value, op: ScalarOp, axes: tuple[int, ...]) -> Value | None:
    """The reduction of each row and then of their totals, or None if it should be left as it is."""
    shape, width = x.type.shape, graph.target.vector_width
    kept, terms = without_axes(shape, axes), dims.product(shape[axis] for axis in axes)
    if estimate(x.type.size) < _LEAST_ELEMENTS or estimate(terms) < _LEAST_TERMS:
        return None
    run = affine_run(x, axes, graph.producers.get)
    if not isinstance(run, int) or run % width == 0 or run < _LEAST_VECTORS * width:
        return None
    if run == terms or not dims.divides(run, terms):
        return None
    wide = graph.transpose(
        graph.cast(x, dtypes.arithmetic(x.type.dtype)), other_axes(len(shape), axes) + axes
    )
    rows = graph.reshape(wide, (*kept, terms // run, run))
    totals = graph.reduce(graph.reduce(rows, op=op, axes=(len(kept) + 1,)), op=op, axes=(len(kept),))
    return graph.cast(totals, x.type.dtype)
