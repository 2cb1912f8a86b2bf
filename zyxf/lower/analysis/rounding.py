"""Chooses where fused arithmetic on narrow floats, which is done in float32, is rounded."""

from collections import Counter
from collections.abc import Iterable

from zyxf.graph import array_ops, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.nodes import Graph, Node, Value, subgraphs
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.lower.analysis import access
from zyxf.lower.analysis.primitives import COPY
from zyxf.lower.analysis.remat_cost import is_inlinable

_STEPS = frozenset({scalar.FLOOR, scalar.CEIL, scalar.RINT, scalar.SIGN, scalar.REM, prim.BITCAST})
# Just past the edge of its domain, each of these steps to NaN.
_PARTIAL = frozenset(
    {
        scalar.SQRT,
        scalar.RSQRT,
        scalar.POW,
        scalar.LOG,
        scalar.LOG1P,
        scalar.ASIN,
        scalar.ACOS,
        scalar.ACOSH,
        scalar.ATANH,
        scalar.ERFINV,
    }
)
_PICKING = frozenset({scalar.SELECT, scalar.MAX, scalar.MIN, scalar.NEG, scalar.ABS, array_ops.GATHER, COPY})


def rounded_values(graph: Graph, stored: Iterable[Value] = ()) -> set[Value]:
    """Those that some user sees rounded, and that the others therefore must; and those before a step.

    Otherwise one could keep the float32 and another store it, and `y - y.min()` be negative.
    """
    stored = set(stored)
    seen_rounded = stored | set(graph.outputs)
    users = Counter(set(graph.outputs))
    for node in reversed(graph.nodes):
        users.update(set(node.operands))
        shows_operands = (node.result in seen_rounded) if _passes_on(node) else not _computes(node)
        if shows_operands:
            seen_rounded.update(node.operands)
    narrow = (value for value in seen_rounded if dtypes.is_narrow_float(value.type.dtype))
    # With one user, it is enough that the user's own result is rounded.
    return {value for value in narrow if users[value] > 1 or value in stored} | before_steps(graph)


def before_steps(graph: Graph) -> set[Value]:
    """The narrow floats that a step function is computed from, back to the nearest sums and matmuls.

    Half an ulp in any of them can change its result by a whole step, as in `floor(x / scale * 127)`.
    """
    reached: set[Value] = set()
    for node in reversed(graph.nodes):
        if _has_step(node) or (not reached.isdisjoint(node.results) and _is_reproducible(node)):
            reached.update(node.operands)
    return {value for value in reached if dtypes.is_narrow_float(value.type.dtype)}


def _has_step(node: Node) -> bool:
    """Whether it, or a node of its bodies, is a step function of floats."""
    op = node.primitive
    if op.has_subgraphs:
        return any(_has_step(inner) for body in subgraphs(node.params) for inner in body.nodes)
    if not node.operands or not dtypes.is_float(source := node.operands[-1].type.dtype):
        return False
    if op is prim.CAST:
        result = node.result.type.dtype
        return not dtypes.is_float(result) or result.itemsize == 1 < source.itemsize
    return op in _STEPS or op in _PARTIAL or (isinstance(op, ScalarOp) and op.compares)


def _is_reproducible(node: Node) -> bool:
    """Whether its result follows from its operands' bits, whatever the order of a kernel's work."""
    if node.primitive in (array_ops.REDUCE, array_ops.CUMULATIVE):
        return array_ops.combiner_of(node) in (scalar.MAX, scalar.MIN)
    if node.primitive is array_ops.SCATTER:
        return True
    return is_inlinable(node.primitive)


def _passes_on(node: Node) -> bool:
    """Whether its result is an element of an operand, or a total that such elements are measured against."""
    return node.primitive in _PICKING or node.primitive is array_ops.REDUCE or access.moves_elements(node)


def _computes(node: Node) -> bool:
    """Whether it takes its operands as they come. A cast, a comparison or a matmul may round them first."""
    return isinstance(node.primitive, ScalarOp) and not _has_step(node)
