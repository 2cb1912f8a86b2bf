"""Takes one alternative of each e-class, so that the whole program is cheapest.

E-classes that share no work are chosen apart. Those that do are costed together, on a graph in which what
they share appears once.
"""

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from zyxf.graph.nodes import Graph, Node, Value, map_subgraphs, subgraphs
from zyxf.graph.patterns.attention import recognise_attention
from zyxf.lower.choices import Choices, ExtractionTask, Knobs, in_body, key_of
from zyxf.lower.egraph.eclasses import Component, components, eclasses_of, names_of, resolved, stand_ins
from zyxf.lower.egraph.estimates import graph_seconds
from zyxf.lower.egraph.orders import with_other_orders
from zyxf.lower.egraph.regions import Cutter, Sketch, values_of
from zyxf.lower.observer import UNOBSERVED, Observer
from zyxf.lower.rewrite.inlining import Inliner
from zyxf.lower.target import Target

# By estimate alone, a chain of matmuls is regrouped only for a large gain. A tuner can try smaller ones.
_ESTIMATED_RATIO, _MEASURED_RATIO = 4, 1.25
_MOST_COMBINATIONS = 32


def extract(
    graph: Graph, target: Target, choices: Choices | None = None, observer: Observer = UNOBSERVED
) -> Graph:
    """`graph` with no e-class at any depth. One that has no alternatives is returned as it is."""
    grown = _grown(graph, _ESTIMATED_RATIO if choices is None else _MEASURED_RATIO)
    return graph if grown is None else _Extractor(target, choices, observer).extract(Inliner().rebuild(grown))


def _grown(graph: Graph, ratio: float) -> Graph | None:
    """`graph` with other contraction orders. None if it has no e-class even so."""
    bodies = {
        body: grown
        for node in graph.nodes
        if node.primitive.has_subgraphs
        for body in subgraphs(node.params)
        if (grown := _grown(body, ratio)) is not None
    }
    if bodies:
        nodes = (
            dataclasses.replace(node, params=map_subgraphs(node.params, lambda body: bodies.get(body, body)))
            for node in graph.nodes
        )
        graph = dataclasses.replace(graph, nodes=tuple(nodes))
    graph = with_other_orders(graph, ratio)
    return graph if bodies or eclasses_of(graph) else None


class _Extractor:
    def __init__(self, target: Target, choices: Choices | None, observer: Observer) -> None:
        self._target, self._choices, self._observer = target, choices, observer
        # The layers of a model ask the same tasks.
        self._estimated: dict[str, list[int]] = {}

    def extract(self, graph: Graph) -> Graph:
        graph = dataclasses.replace(graph, nodes=tuple(map(self._with_bodies_extracted, graph.nodes)))
        if self._target.is_gpu:
            graph = _without_eclasses_in_attention(graph)
        as_written = dict.fromkeys(eclasses_of(graph), 0)
        if not as_written:
            return graph
        sketch = Sketch(resolved(graph, as_written), self._target)
        cutter = Cutter(graph, sketch, stand_ins(graph, as_written))
        users: dict[Value, list[Node | None]] = defaultdict(list, {value: [None] for value in graph.outputs})
        for node in graph.nodes:
            for value in node.operands:
                users[value].append(node)
        taken: dict[Node, int] = {}
        for component in components(graph):
            inside, outputs = _bounds(component, sketch, users)
            taken.update(zip(component.classes, self._alternatives(cutter.cut(inside, outputs)), strict=True))
        return resolved(graph, taken)

    def _with_bodies_extracted(self, node: Node) -> Node:
        if not any(subgraphs(node.params)):
            return node
        with in_body(self._choices, node):
            return dataclasses.replace(node, params=map_subgraphs(node.params, self.extract))

    def _alternatives(self, region: Graph) -> list[int]:
        task = ExtractionTask(region)
        if (key := key_of(task)) not in self._estimated:
            self._estimated[key] = cheapest_by_estimate(region, self._target)
        settings = () if self._choices is None else self._choices.settle(task)
        alternatives = chosen_alternatives(region, self._estimated[key], Knobs(settings))
        self._observer.chose(region, alternatives, self._estimated[key])
        return alternatives


def _without_eclasses_in_attention(graph: Graph) -> Graph:
    """An alternative for a part of attention, such as its softmax, would have to store the scores."""
    as_written = dict.fromkeys(eclasses_of(graph), 0)
    plain = resolved(graph, as_written) if as_written else graph
    if not as_written or (fused := recognise_attention(plain)) is plain:
        return graph
    chosen = stand_ins(graph, as_written)
    absorbed = {v for node in plain.nodes for v in node.results} - {v for n in fused.nodes for v in n.results}
    return resolved(graph, {node: 0 for node in as_written if chosen[node.results[0]] in absorbed})


def _bounds(
    component: Component, sketch: Sketch, users: dict[Value, list[Node | None]]
) -> tuple[list[Value], list[Value]]:
    """The values of a component's alternatives and of all that fuses with them. Then the outputs."""
    optional = {value for node in component.optional for value in node.results}
    fusions = {fusion for value in optional for fusion in sketch.computers[value]}
    results = [value for node in component.classes for value in node.results]
    inside = {*optional, *results, *(value for fusion in fusions for value in values_of(fusion))}
    outputs = [v for v in results if any(not user or inside.isdisjoint(user.results) for user in users[v])]
    escaping = sorted(sketch.escaping(fusions), key=sketch.time_of)
    return list(inside), [*outputs, *(value for value in escaping if value not in optional)]


def chosen_alternatives(region: Graph, defaults: Sequence[int], knobs: Knobs) -> list[int]:
    """The number of the alternative that each e-class takes. An option is that number and its name."""
    alternatives = []
    for number, (node, default) in enumerate(zip(eclasses_of(region), defaults, strict=True)):
        labels = [f"{alternative}: {name}" for alternative, name in enumerate(names_of(node))]
        alternatives.append(labels.index(knobs.choose(f"class {number}", labels[default], labels)))
    return alternatives


def taking(region: Graph, alternatives: Sequence[int]) -> Graph:
    return resolved(region, dict(zip(eclasses_of(region), alternatives, strict=True)))


def estimated_seconds_taking(region: Graph, alternatives: Sequence[int], target: Target) -> float:
    return graph_seconds(Inliner().rebuild(taking(region, alternatives)), target)


def cheapest_by_estimate(region: Graph, target: Target) -> list[int]:
    counts = [len(names_of(node)) for node in eclasses_of(region)]
    costs: dict[tuple[int, ...], float] = {}

    def cost(alternatives: tuple[int, ...]) -> float:
        if alternatives not in costs:
            costs[alternatives] = estimated_seconds_taking(region, alternatives, target)
        return costs[alternatives]

    if math.prod(counts) <= _MOST_COMBINATIONS:
        return list(min(itertools.product(*map(range, counts)), key=cost))
    # Shared work is saved only when all its users leave it, so that is tried before any single change.
    best = min(
        (tuple(min(alternative, count - 1) for count in counts) for alternative in range(max(counts))),
        key=cost,
    )
    for change in itertools.islice(_single_changes(counts), _MOST_COMBINATIONS):
        best = min(best, (*best[: change[0]], change[1], *best[change[0] + 1 :]), key=cost)
    return list(best)


def _single_changes(counts: Sequence[int]) -> Iterator[tuple[int, int]]:
    return ((number, alternative) for number, count in enumerate(counts) for alternative in range(count))
