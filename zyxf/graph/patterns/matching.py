"""Replaces each place that computes a pattern with one node, which holds both alternatives."""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from zyxf.graph.calls import Call, CallParams, TransposableParams
from zyxf.graph.nodes import Graph, Node, Value, remove_dead_nodes
from zyxf.graph.patterns.attention import recognise_attention
from zyxf.graph.patterns.numbering import Numbering
from zyxf.graph.patterns.registry import Pattern
from zyxf.graph.patterns.skeleton import Wiring
from zyxf.graph.types import ArrayType


class MatchParams(CallParams):
    alternative: Graph
    pattern: Pattern
    derived: bool


# A match's `body` is the program's own steps, and `alternative` is what `pattern` offers for them. Being a
# call, it runs only its body until compilation makes it an `either`. If it is `derived` it is part of a
# derivative, and only its body may be differentiated again.
MATCH: Call[MatchParams] = Call("match")
# From a match's `residuals`, and tangents, to its results' tangents. `backward` makes its transpose a match.
MATCH_TANGENT: Call[TransposableParams] = Call("match_tangent")

_MOST_TRIALS = 64


class _Place(NamedTuple):
    pattern: Pattern
    inputs: tuple[Value, ...]
    results: tuple[Value, ...]
    meaning: Graph
    alternative: Graph


def recognise_patterns(graph: Graph, patterns: Sequence[Pattern], for_derivatives: bool) -> Graph:
    """`graph` with its matches, or itself if it has none. Steps that something else uses stay as well."""
    if not patterns:
        return graph
    finder = _Finder(graph, for_derivatives)
    # The largest pattern claims a result. The others are then found within its body.
    by_size = sorted(patterns, key=lambda pattern: -len(pattern.skeleton.graph.nodes))
    places: dict[int, list[_Place]] = defaultdict(list)
    for place in itertools.chain.from_iterable(map(finder.places, by_size)):
        places[max(finder.positions.get(v, 0) for v in place.inputs + place.results)].append(place)
    if not places:
        return graph

    nodes: list[Node] = []
    renamed: dict[Value, Value] = {}

    def current(values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(renamed.get(value, value) for value in values)

    for position, node in enumerate(graph.nodes):
        nodes.append(dataclasses.replace(node, operands=current(node.operands)))
        for place in places.get(position, ()):
            others = [pattern for pattern in patterns if pattern is not place.pattern]
            body = recognise_patterns(finder.body_of(place), others, for_derivatives)
            params: MatchParams = {
                "body": recognise_attention(body) if for_derivatives else body,
                "alternative": place.alternative,
                "pattern": place.pattern,
                "derived": False,
            }
            results = tuple(Value(result.type) for result in place.results)
            nodes.append(Node(MATCH, current(place.inputs), params, results, node.source))
            renamed.update(zip(place.results, results))
    return remove_dead_nodes(Graph(graph.inputs, tuple(nodes), current(graph.outputs)))


class _Finder:
    def __init__(self, graph: Graph, for_derivatives: bool) -> None:
        self._graph = graph
        self._for_derivatives = for_derivatives
        self._wiring = Wiring(graph)
        self._numbering = Numbering(for_derivatives)
        self._claimed: set[Value] = set()
        self.positions = {value: at for at, node in enumerate(graph.nodes) for value in node.results}

    @functools.cached_property
    def _numbers(self) -> dict[Value, Value]:
        return self._numbering.number(self._graph, self._graph.inputs)

    @functools.cached_property
    def _holders(self) -> dict[tuple[Value, ArrayType], list[Value]]:
        """The results that each representative stands for."""
        holders = defaultdict(list)
        # A match within attention, such as its softmax, would cost it its fused gradient.
        graph = recognise_attention(self._graph) if self._for_derivatives else self._graph
        for node in graph.nodes:
            for result in filter(self._numbers.__contains__, node.results):
                holders[self._numbers[result], result.type].append(result)
        return holders

    def places(self, pattern: Pattern) -> Iterator[_Place]:
        examples = pattern.skeleton.graph.input_types
        for proposals in pattern.skeleton.proposals(self._wiring):
            trials = (inputs for choices in proposals for inputs in _likeliest_first(choices, examples))
            for inputs in itertools.islice(trials, _MOST_TRIALS):
                if place := self._verified(pattern, inputs):
                    self._claimed.update(place.results)
                    yield place
                    break

    def _verified(self, pattern: Pattern, inputs: tuple[Value, ...]) -> _Place | None:
        types = tuple(input.type for input in inputs)
        is_fixed = all(isinstance(dim, int) for type in types for dim in type.shape)
        if not is_fixed or (meaning := pattern.meaning(types)) is None:
            return None
        numbers = self._numbering.number(meaning, [self._numbers.get(input, input) for input in inputs])
        results: list[Value] = []
        for output in meaning.outputs:
            holders = self._holders.get((numbers[output], output.type), ())
            free = (v for v in holders if v not in self._claimed and v not in inputs and v not in results)
            if (result := next(free, None)) is None:
                return None
            results.append(result)
        alternative = pattern.alternative(types)
        return None if alternative is None else _Place(pattern, inputs, tuple(results), meaning, alternative)

    def body_of(self, place: _Place) -> Graph:
        """The program's own nodes, so that they are shared with other users, or else the pattern's.

        Its own will not do if they cannot tell the inputs apart, as in `pattern(x, x)`.
        """
        nodes: set[Node] = set()
        pending = list(place.results)
        while pending:
            if (value := pending.pop()) not in place.inputs:
                node = self._wiring.producers.get(value)
                if node is None or len(nodes) > 4 * len(place.meaning.nodes):
                    return place.meaning
                pending += () if node in nodes else node.operands
                nodes.add(node)
        ordered = sorted(nodes, key=lambda node: self.positions[node.results[0]])
        own = Graph(place.inputs, tuple(ordered), place.results)
        strangers = [Value(input.type) for input in place.inputs]
        ours, theirs = (self._numbering.number(graph, strangers) for graph in (own, place.meaning))
        agree = all(ours[x] is theirs[y] for x, y in zip(own.outputs, place.meaning.outputs))
        return own if agree and len(set(place.inputs)) == len(place.inputs) else place.meaning


def _likeliest_first(choices: list[list[Value]], examples: Sequence[ArrayType]) -> list[tuple[Value, ...]]:
    """Candidate inputs: first those with the examples' ranks and dtypes, then those before any view."""

    def unlikeness(value: Value, example: ArrayType) -> int:
        return (value.type.ndim != example.ndim) + (value.type.dtype != example.dtype)

    combinations = itertools.islice(itertools.product(*(c[::-1] for c in choices)), _MOST_TRIALS**2)
    return sorted(combinations, key=lambda inputs: sum(map(unlikeness, inputs, examples)))
