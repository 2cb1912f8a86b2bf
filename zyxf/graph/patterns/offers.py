"""Writes each match in a program as an `either`, just before the program is compiled."""

import dataclasses
import functools
from collections.abc import Sequence

from zyxf.graph import calls
from zyxf.graph.builder import GraphBuilder
from zyxf.graph.control import COND, SCAN, WHILE
from zyxf.graph.equivalence import EITHER, EitherParams
from zyxf.graph.nodes import Graph, Node, Value, map_subgraphs, subgraphs
from zyxf.graph.patterns.matching import MATCH, MATCH_TANGENT, recognise_patterns
from zyxf.graph.patterns.registry import Pattern, active

AS_WRITTEN = "as written"
# The bodies of the others are the library's own, and lowering may rely on their form.
_HOLD_USERS_CODE = frozenset({SCAN, WHILE, COND, calls.JIT, calls.CHECKPOINT, calls.CUSTOM_JVP})


def with_offers(graph: Graph) -> Graph:
    """`graph` with the implementations that are registered now, or itself if none applies."""
    graph, patterns = without_offers(graph), active()
    return _offered(graph, patterns) if patterns else graph


def without_offers(graph: Graph) -> Graph:
    """The graph that `with_offers` made this one from, or itself."""
    return graph.derived.get(AS_WRITTEN, graph)


def _offered(graph: Graph, patterns: tuple[Pattern, ...]) -> Graph:
    if ("offered", patterns) not in graph.derived:
        matched, offered = recognise_patterns(graph, patterns, for_derivatives=False), graph
        if any(_changes(node, patterns) for node in matched.nodes):
            rebuilt = _Offerer(patterns).rebuild(matched)
            offered = dataclasses.replace(rebuilt, assumptions=graph.assumptions, name=graph.name)
            offered.derived[AS_WRITTEN] = graph
        graph.derived["offered", patterns] = offered
    return graph.derived["offered", patterns]


def _changes(node: Node, patterns: tuple[Pattern, ...]) -> bool:
    if node.primitive in _HOLD_USERS_CODE:
        return any(_offered(body, patterns) is not body for body in subgraphs(node.params))
    return node.primitive in (MATCH, MATCH_TANGENT)


class _Offerer(GraphBuilder):
    """Inlines all alternatives together, so a forward kernel that a backward pass repeats is shared."""

    def __init__(self, patterns: tuple[Pattern, ...]) -> None:
        super().__init__()
        self._patterns = patterns

    def copy(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if node.primitive in _HOLD_USERS_CODE:
            offer = functools.partial(_offered, patterns=self._patterns)
            return self.add(node.primitive, operands, map_subgraphs(node.params, offer))
        if node.primitive not in (MATCH, MATCH_TANGENT):
            return super().copy(node, operands)
        written = self.inline(calls.body_of(node), operands)
        # A pullback can outlive the registration that it was made under.
        if node.primitive is MATCH_TANGENT or MATCH.params(node)["pattern"] not in self._patterns:
            return written
        self.source = node.source
        other = self._unsearched(MATCH.params(node)["alternative"], operands)
        return self.add(
            EITHER,
            written + other,
            EitherParams(alternatives=(AS_WRITTEN, MATCH.params(node)["pattern"].name)),
        )

    def _unsearched(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        """An implementation is inlined as it is, since it may contain its own pattern."""
        values = dict(zip(graph.inputs, arguments, strict=True))
        for node in graph.nodes:
            operands = [values[operand] for operand in node.operands]
            values.update(zip(node.results, self.add(node.primitive, operands, node.params)))
        return [values[output] for output in graph.outputs]
