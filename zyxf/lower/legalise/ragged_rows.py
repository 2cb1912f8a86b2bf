"""A CPU's reductions over slices and windows whose rows are not whole vectors.

A vector that may straddle two such rows is loaded lane by lane, with a division for each.
"""

from zyxf.graph import dims, dtypes
from zyxf.graph.dims import estimate
from zyxf.graph.nodes import Value
from zyxf.graph.scalar_ops import ScalarOp, identity_of
from zyxf.graph.types import other_axes, without_axes
from zyxf.lower.analysis.access import affine_run
from zyxf.lower.rewrite.inlining import TargetedInliner

# Either way takes one more kernel, which smaller or shorter reductions would not repay.
_LEAST_ELEMENTS = 2**17
_LEAST_TERMS_ALONG, LEAST_TERMS_ACROSS = 2**13, 9


def reduce_ragged(
    graph: TargetedInliner, x: Value, op: ScalarOp, axes: tuple[int, ...], along_rows: bool
) -> Value | None:
    """The reduction with vectors that stay within rows, or None if it should be left as it is."""
    shape, width = x.type.shape, graph.target.vector_width
    kept, others = without_axes(shape, axes), other_axes(len(shape), axes)
    results, terms = dims.product(kept), dims.product(shape[axis] for axis in axes)
    least_terms = _LEAST_TERMS_ALONG if along_rows else LEAST_TERMS_ACROSS
    if estimate(x.type.size) < _LEAST_ELEMENTS or estimate(terms) < least_terms:
        return None
    run, extent = (
        affine_run(x, axes if along_rows else others, graph.producers.get),
        terms if along_rows else results,
    )
    if not isinstance(run, int) or run % width == 0 or run == extent or not dims.divides(run, extent):
        return None
    # Along a row, what is left over goes one by one. Across rows it is padded, which only a true axis can be
    # without dividing again.
    if not (run >= 4 * width if along_rows else run >= width and run == kept[-1]):
        return None
    wide = graph.cast(x, dtypes.arithmetic(x.type.dtype))
    if along_rows:
        rows = graph.reshape(graph.transpose(wide, others + axes), (results, terms // run, run))
        totals = graph.reduce(graph.reduce(rows, op=op, axes=(2,)), op=op, axes=(1,))
    else:
        rows = graph.reshape(graph.transpose(wide, axes + others), (terms, results // run, run))
        padded = graph.padded(rows, 2, 0, dims.round_up(run, width), identity_of(op, wide.type.dtype))
        totals = graph.sliced(graph.reduce(padded, op=op, axes=(0,)), 1, 0, run)
    return graph.reshape(graph.cast(totals, x.type.dtype), kept)
