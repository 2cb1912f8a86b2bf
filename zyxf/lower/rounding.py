"""Chooses where fused arithmetic on narrow floats, which is done in float32, is rounded."""

from collections import Counter
from collections.abc import Iterable

from zyxf.graph import array_ops, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.nodes import Graph, Node, Value
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.lower import access

_PICKING = frozenset(
    {scalar.SELECT, scalar.MAX, scalar.MIN, scalar.NEG, scalar.ABS, array_ops.GATHER, access.COPY}
)


def rounded_values(graph: Graph, stored: Iterable[Value] = ()) -> set[Value]:
    """Those that some user sees rounded, and that the others therefore must.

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
    return {value for value in narrow if users[value] > 1 or value in stored}


def _passes_on(node: Node) -> bool:
    """Whether its result is an element of an operand, or a total that such elements are measured against."""
    return node.primitive in _PICKING or node.primitive is array_ops.REDUCE or access.moves_elements(node)


def _computes(node: Node) -> bool:
    """Whether it takes its operands as they come. A cast, a comparison or a matmul may round them first."""
    return isinstance(node.primitive, ScalarOp) and not node.primitive.compares
