"""The e-classes of an e-graph, which is a graph whose `EITHER` nodes join equal values."""

import dataclasses
import heapq
from collections.abc import Mapping
from typing import NamedTuple

from zyxf.graph.equivalence import EITHER, by_alternative
from zyxf.graph.nodes import Graph, Node, Value, dependents, remove_dead_nodes


class Component(NamedTuple):
    """E-classes whose alternatives share work with each other, and with no other e-class's."""

    classes: list[Node]
    # The nodes that run, or not, according to the alternatives that are taken.
    optional: set[Node]


def eclasses_of(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if node.primitive is EITHER]


def names_of(eclass: Node) -> tuple[str, ...]:
    """The names of its alternatives."""
    return EITHER.params(eclass)["alternatives"]


def stand_ins(graph: Graph, taken: Mapping[Node, int]) -> dict[Value, Value]:
    """For each result of an e-class in `taken`, the value that the alternative with that number computes."""
    chosen: dict[Value, Value] = {}
    for node in graph.nodes:
        if node in taken:
            alternative = by_alternative(node.operands, names_of(node))[taken[node]]
            chosen.update(zip(node.results, (chosen.get(value, value) for value in alternative)))
    return chosen


def with_operands(node: Node, replacements: Mapping[Value, Value]) -> Node:
    if replacements.keys().isdisjoint(node.operands):
        return node
    return dataclasses.replace(node, operands=tuple(replacements.get(v, v) for v in node.operands))


def resolved(graph: Graph, taken: Mapping[Node, int]) -> Graph:
    """`graph` with only the alternative that is `taken` for each of those e-classes. Its values stay."""
    chosen = stand_ins(graph, taken)
    nodes = tuple(with_operands(node, chosen) for node in graph.nodes if node not in taken)
    return remove_dead_nodes(Graph(graph.inputs, nodes, tuple(chosen.get(v, v) for v in graph.outputs)))


def components(graph: Graph) -> list[Component]:
    places = {result: place for place, node in enumerate(graph.nodes) for result in node.results}
    certain = {places[value] for value in graph.outputs if value in places}
    partial: dict[int, set[int]] = {}
    for place, node in reversed(list(enumerate(graph.nodes))):
        if node.primitive is EITHER:
            partial[place], common = _needs(graph, node, places, certain)
            certain |= common if place in certain else set()
        elif place in certain or node.has_effect:
            certain.add(place)
            certain.update(places[value] for value in node.operands if value in places)

    # E-classes with an optional node in common get one leader. What needs no input is no work to share.
    leaders: dict[int, int] = {}

    def leader(place: int) -> int:
        while leaders.setdefault(place, place) != place:
            leaders[place] = leaders[leaders[place]]
            place = leaders[place]
        return place

    varying = dependents(graph, graph.inputs, effects=False)
    for place, needed in partial.items():
        for other in needed - certain:
            if not varying.isdisjoint(graph.nodes[other].results):
                leaders[leader(other)] = leader(place)
    found: dict[int, Component] = {}
    for place in sorted(partial):
        component = found.setdefault(leader(place), Component([], set()))
        component.classes.append(graph.nodes[place])
        component.optional.update(graph.nodes[other] for other in partial[place] - certain)
    return list(found.values())


def _needs(
    graph: Graph, node: Node, places: Mapping[Value, int], certain: set[int]
) -> tuple[set[int], set[int]]:
    """The places of the nodes that only some alternatives need, and of the last that they all need."""
    alternatives = by_alternative(node.operands, names_of(node))
    needers: dict[int, set[int]] = {}
    pending: list[int] = []

    def need(values: tuple[Value, ...], numbers: set[int]) -> None:
        for place in (places[value] for value in values if value in places):
            if place not in needers:
                heapq.heappush(pending, -place)
            needers.setdefault(place, set()).update(numbers)

    for number, alternative in enumerate(alternatives):
        need(alternative, {number})
    partial, common = set(), set()
    while pending:
        place = -heapq.heappop(pending)
        if place in certain or len(needers[place]) == len(alternatives):
            common.add(place)
        else:
            partial.add(place)
            need(graph.nodes[place].operands, needers[place])
    return partial, common
