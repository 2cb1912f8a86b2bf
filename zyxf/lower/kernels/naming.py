"""The words in a kernel's name, and the ops that its header lists."""

from collections.abc import Iterator

from zyxf.graph import array_ops
from zyxf.graph.nodes import Node, all_nodes, subgraphs
from zyxf.graph.quantised import DEQUANTISE
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.lower.analysis.fusions import Fusion

_MOST_OPS = 3
_MOST_WORDS = 6
_REDUCTIONS = {"add": "sum", "mul": "prod"}
# These say more of a kernel than any arithmetic does.
_NOTABLE = {array_ops.GATHER: 100, DEQUANTISE: 100}
# Masks and indices are made of these, so they name a kernel only if nothing else does.
_PLUMBING = {"eq", "ne", "lt", "le", "select", "and", "or", "not", "copy"}


def reduction_name(op: str) -> str:
    return _REDUCTIONS.get(op, op)


def fused_ops(fusion: Fusion) -> dict[str, int]:
    """The name and the cost of each distinct op, in the order of the graph. Views and casts are omitted."""
    ops = {}
    for node in _nodes(fusion):
        op = array_ops.combiner_of(node) or node.primitive
        if isinstance(op, ScalarOp) and op.cost:
            ops[reduction_name(op.name) if node.primitive is array_ops.REDUCE else op.name] = op.cost
        elif node.primitive in _NOTABLE:
            ops[node.primitive.name] = _NOTABLE[node.primitive]
    return ops


def _nodes(fusion: Fusion) -> Iterator[Node]:
    yield from reversed(fusion.producers.values())
    for graph in (graph for anchor in fusion.anchors for graph in subgraphs(anchor.params)):
        yield from all_nodes(graph)


def with_costliest_ops(kind: str, ops: dict[str, int]) -> str:
    """Such as `row_reduce_max_sum_exp_div`, for the kind `row_reduce_max_sum`."""
    words = kind.split("_")
    others = [op for op in ops if op not in words]
    telling = [op for op in others if op not in _PLUMBING]
    others = sorted(telling or (others if kind == "elementwise" else []), key=lambda op: -ops[op])
    return "_".join([kind, *others[: max(min(_MOST_WORDS - len(words), _MOST_OPS), 0)]])
