"""Finds the values whose elements are never negative, so that no sum of them cancels."""

from zyxf.graph import array_ops, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.nodes import Graph, Node, Value

_ALWAYS = frozenset({scalar.ABS, scalar.EXP, scalar.SQRT, scalar.SIGMOID})
_KEEPING = frozenset({scalar.ADD, scalar.MUL, scalar.DIV, scalar.MIN, array_ops.REDUCE, *prim.VIEWS})


def never_negative(graph: Graph) -> set[Value]:
    """Only floats are found, since integers wrap around."""
    found: set[Value] = set()
    for node in graph.nodes:
        is_float = not node.primitive.several_results and dtypes.is_float(node.result.type.dtype)
        if is_float and _is_never_negative(node, found):
            found.add(node.result)
    return found


def _is_never_negative(node: Node, found: set[Value]) -> bool:
    op, operands = node.primitive, node.operands
    if op is prim.CONSTANT:
        return bool(prim.CONSTANT.params(node)["literal"].value >= 0)
    if op is prim.CAST:
        return operands[0] in found or operands[0].type.dtype == dtypes.BOOL
    if op is scalar.MAX:
        return not found.isdisjoint(operands)
    if op is scalar.SELECT:
        return found.issuperset(operands[1:])
    is_square = op is scalar.MUL and operands[0] is operands[1]
    return is_square or op in _ALWAYS or (op in _KEEPING and found.issuperset(operands))
