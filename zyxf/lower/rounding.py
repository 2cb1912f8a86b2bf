"""Chooses where fused arithmetic on narrow floats, which is done in float32, is rounded."""

from collections import Counter
from collections.abc import Iterable

from zyxf.graph import dtypes
from zyxf.graph.nodes import Graph, Value


def rounded_values(graph: Graph, stored: Iterable[Value] = ()) -> set[Value]:
    """Those that are stored or have several users, so that every user sees the same number.

    Otherwise one user could keep the float32 and another read it rounded, and `y - y.min()` be negative.
    """
    users = Counter(value for node in graph.nodes for value in set(node.operands))
    users.update(set(graph.outputs))
    candidates = {*stored, *(value for value, count in users.items() if count > 1)}
    return {v for v in candidates if dtypes.arithmetic(v.type.dtype) != dtypes.storage(v.type.dtype)}
