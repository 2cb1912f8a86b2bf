"""The exact half of matching: values that provably hold the same get the same representative."""

from collections.abc import Mapping, Sequence
from typing import Any

from zyxf.graph.calls import CUSTOM_JVP
from zyxf.graph.nodes import Graph, Node, Primitive, Value, all_nodes, computing_params, structure_key
from zyxf.graph.patterns.skeleton import COMMUTATIVE
from zyxf.graph.simplify import Simplifier


class Numbering(Simplifier):
    """A simplifier that also orders commutative operands, and knows nested graphs by their structure.

    With `for_derivatives`, calls are the same only if their custom rules are.
    """

    def __init__(self, for_derivatives: bool) -> None:
        super().__init__()
        self._for_derivatives = for_derivatives
        self._ranks: dict[Value, int] = {}
        self._nested: dict[Any, Sequence[Value]] = {}

    def number(self, graph: Graph, arguments: Sequence[Value]) -> dict[Value, Value]:
        """The representative of each result and input. A value from outside the graph is its own."""
        known = dict(zip(graph.inputs, arguments, strict=True))
        for node in graph.nodes:
            known.update(zip(node.results, self.copy(node, [known.get(v, v) for v in node.operands])))
        return known

    def copy(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if not (node.primitive.has_subgraphs or node.primitive.is_step):
            return self.add(node.primitive, operands, node.params)
        fresh = [Value(result.type) for result in node.results]
        if node.has_effect:
            return fresh
        params = computing_params(node)
        rules = _rules(node) if self._for_derivatives else ()
        return self._nested.setdefault((node.primitive, structure_key(params), rules, *operands), fresh)

    def add(
        self, primitive: Primitive, operands: Sequence[Value], params: Mapping[str, Any]
    ) -> Sequence[Value]:
        if primitive in COMMUTATIVE:
            shape = primitive.infer(*(operand.type for operand in operands)).shape
            spread = [self.broadcast_to(operand, shape) for operand in operands]
            operands = sorted(spread, key=lambda value: self._ranks.setdefault(value, len(self._ranks)))
        return super().add(primitive, operands, params)


def _rules(node: Node) -> tuple[object, ...]:
    """The identities of the custom rules within a node."""
    calls = (inner for inner in all_nodes(Graph((), (node,), ())) if inner.primitive is CUSTOM_JVP)
    return tuple(params.get("function") or params["rule"] for params in map(CUSTOM_JVP.params, calls))
