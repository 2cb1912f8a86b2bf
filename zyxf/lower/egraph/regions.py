"""Cuts from a graph the part whose kernels a choice can change, so that it can be costed alone."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from zyxf.graph import primitives as prim
from zyxf.graph.nodes import Graph, Node, Value
from zyxf.graph.opaque import BARRIER
from zyxf.lower.analysis.fusions import Fusion
from zyxf.lower.egraph.eclasses import with_operands
from zyxf.lower.fusion import fuse
from zyxf.lower.target import Target


class Sketch:
    """How a flat graph that is not yet legal would roughly fuse."""

    def __init__(self, graph: Graph, target: Target) -> None:
        self.graph = graph
        self.fusions, self._stored_as, _ = fuse(graph, target)
        self._order = {fusion: place for place, fusion in enumerate(self.fusions)}
        self.writers = {value: fusion for fusion in self.fusions for value in fusion.roots}
        self.computers: dict[Value, list[Fusion]] = defaultdict(list)
        self.readers: dict[Value, list[Fusion]] = defaultdict(list)
        for fusion in self.fusions:
            for value in values_of(fusion):
                self.computers[value].append(fusion)
            for value in fusion.reads:
                self.readers[value].append(fusion)
        self.outputs = {self._stored_as.get(value, value) for value in graph.outputs}

    def escaping(self, fusions: Collection[Fusion]) -> list[Value]:
        """What these fusions store for others."""
        return [
            value
            for fusion in fusions
            for value in fusion.roots
            if value in self.outputs or any(reader not in fusions for reader in self.readers[value])
        ]

    def time_of(self, value: Value) -> int:
        """The place of the fusion that stores it, or -1."""
        writer = self.writers.get(self._stored_as.get(value, value))
        return -1 if writer is None else self._order[writer]


def values_of(fusion: Fusion) -> list[Value]:
    return list(dict.fromkeys([*fusion.producers, *fusion.roots]))


class Cutter:
    def __init__(self, graph: Graph, sketch: Sketch, stand_ins: Mapping[Value, Value]) -> None:
        """`sketch` is of `graph` with the `stand_ins` in place of its e-classes' results."""
        self._nodes, self._sketch, self._stand_ins = graph.nodes, sketch, stand_ins
        self._places = {result: place for place, node in enumerate(graph.nodes) for result in node.results}
        self._varying = set(graph.inputs)
        for node in graph.nodes:
            if node.primitive.several_results or not self._varying.isdisjoint(node.operands):
                self._varying.update(node.results)

    def cut(self, inside: Iterable[Value], outputs: Sequence[Value]) -> Graph:
        """The nodes that make the `inside` values. A e-class that is not among them has its stand-in.

        The views of its inputs come too, and what needs no input, such as a causal mask.
        """
        pending = [self._places[value] for value in inside]
        places = set(pending)
        nodes: dict[int, Node] = {}
        while pending:
            node = self._nodes[place := pending.pop()]
            outer = {
                v: self._stand_ins[v]
                for v in node.operands
                if v in self._stand_ins and self._places[v] not in places
            }
            nodes[place] = with_operands(node, outer)
            for value in nodes[place].operands:
                if self._comes_free(value) and self._places[value] not in places:
                    places.add(self._places[value])
                    pending.append(self._places[value])
        ordered = [nodes[place] for place in sorted(nodes)]
        made = {result for node in ordered for result in node.results}
        inputs = dict.fromkeys(value for node in ordered for value in node.operands if value not in made)
        kept = sorted(dict.fromkeys(outputs), key=self._places.__getitem__)
        return Graph(tuple(inputs), tuple(self._with_waits(ordered, inputs, kept)), tuple(kept))

    def _comes_free(self, value: Value) -> bool:
        if value not in self._places:
            return False
        return value not in self._varying or self._nodes[self._places[value]].primitive in prim.VIEWS

    def _with_waits(
        self, nodes: Sequence[Node], inputs: Collection[Value], outputs: Sequence[Value]
    ) -> list[Node]:
        """An input that the program makes after an output waits for it, or the two ends would fuse."""

        def precedes(output: Value, value: Value) -> bool:
            stored_at = self._sketch.time_of(self._stand_ins.get(output, output))
            return self._places[output] < self._places.get(
                value, -1
            ) and 0 <= stored_at < self._sketch.time_of(value)

        waiting: dict[Value, Value] = {}
        ordered = []
        for node in nodes:
            for value in node.operands:
                earlier = [output for output in outputs if value in inputs and precedes(output, value)]
                if earlier and value not in waiting:
                    waiting[value] = Value(value.type)
                    results = waiting[value], Value(earlier[-1].type)
                    ordered.append(Node(BARRIER, (value, earlier[-1]), {}, results, node.source))
            ordered.append(with_operands(node, waiting))
        return ordered
