"""Gives loops and branches the words of the quantised arrays that they read, to decode for themselves."""

from collections.abc import Sequence

from zyxf.graph import primitives as prim
from zyxf.graph.control import COND, SCAN, WHILE, loop_params
from zyxf.graph.nodes import Graph, Node, Value, map_subgraphs
from zyxf.graph.quantised import DEQUANTISE
from zyxf.lower.rewrite.inlining import Inliner


def decode_within_bodies(graph: Graph) -> Graph:
    """For a graph whose loops' bodies have had their calls inlined."""
    primitives = {node.primitive for node in graph.nodes}
    if DEQUANTISE not in primitives or primitives.isdisjoint((SCAN, WHILE, COND)):
        return graph
    return _Sinker().rebuild(graph)


class _Sinker(Inliner):
    def rewrite(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if node.primitive not in (SCAN, WHILE, COND):
            return self.add(node.primitive, operands, node.params)
        # A branch's index is no input of its bodies.
        skipped = int(node.primitive is COND)
        given = operands[skipped:]
        constants = len(given) if node.primitive is COND else loop_params(node)["constants"]
        chains = [self._chain(value) if place < constants else [] for place, value in enumerate(given)]

        def decoding(body: Graph) -> Graph:
            inner = _Sinker()
            inputs = [
                Value((chain[0].operands[0] if chain else own).type)
                for chain, own in zip(chains, body.inputs)
            ]
            arguments = []
            for chain, value in zip(chains, inputs):
                for step in chain:
                    value = inner.emit(step.primitive, value, **step.params)
                arguments.append(value)
            return inner.finish(inputs, inner.inline(body, arguments))

        sources = [chain[0].operands[0] if chain else value for chain, value in zip(chains, given)]
        return self.add(node.primitive, [*operands[:skipped], *sources], map_subgraphs(node.params, decoding))

    def _chain(self, value: Value) -> list[Node]:
        """The decoding and the views of it that make `value`, if that is all that it is."""
        chain = []
        while (node := self.producers.get(value)) and node.primitive in prim.VIEWS:
            chain.append(node)
            value = node.operands[0]
        return [node, *reversed(chain)] if node and node.primitive is DEQUANTISE else []
