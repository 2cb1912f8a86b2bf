"""Finds patterns in a function that is being differentiated, though some steps were recorded outside it.

Steps that depend on no differentiated value, such as constants and those on frozen weights, belong to the
enclosing body.
"""

import dataclasses
from collections.abc import Iterable

from zyxf.core.array import Array
from zyxf.core.tracing import Trace, Tracer
from zyxf.graph.nodes import Graph, Node, Value
from zyxf.graph.patterns import registry
from zyxf.graph.patterns.matching import recognise_patterns


def recognise_within(body: Trace, graph: Graph, captures: dict[Value, Array]) -> tuple[Graph, list[Tracer]]:
    """`graph` with its matches, and the values of `body` that it then uses in place of `captures`."""
    if not (patterns := registry.active()):
        return graph, []
    outer = {v: x._value for v, x in captures.items() if isinstance(x, Tracer) and x._trace is body}

    def renamed(values: Iterable[Value]) -> tuple[Value, ...]:
        return tuple(outer.get(value, value) for value in values)

    context = _ancestors(body, outer.values(), max(len(pattern.skeleton.graph.nodes) for pattern in patterns))
    own = [dataclasses.replace(node, operands=renamed(node.operands)) for node in graph.nodes]
    whole = Graph((), (*context, *own), renamed(graph.outputs))
    matched = recognise_patterns(whole, patterns, for_derivatives=True)
    if matched is whole:
        return graph, []
    recorded = {*outer.values(), *(value for node in context for value in node.operands + node.results)}
    nodes = tuple(node for node in matched.nodes if recorded.isdisjoint(node.results))
    return Graph((), nodes, matched.outputs), [Tracer(body, value) for value in recorded]


def _ancestors(body: Trace, values: Iterable[Value], generations: int) -> list[Node]:
    """The pure nodes that lead to `values` within that many steps, in order."""
    found: set[Node] = set()
    for _ in range(generations):
        makers = filter(None, map(body.builder.producers.get, values))
        fresh = {node for node in makers if node not in found and not node.has_effect}
        found |= fresh
        values = [operand for node in fresh for operand in node.operands]
    return [node for node in body.builder.nodes if node in found]
