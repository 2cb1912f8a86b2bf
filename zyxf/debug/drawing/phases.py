"""Draws the graph of one phase, with each node in the box of the kernel that it went into."""

from collections import defaultdict
from collections.abc import Iterable

from zyxf.debug.drawing.diagram import Diagram, Origin, Origins, body_label, constant_text, has_bodies
from zyxf.debug.drawing.outline import Entry, Outline
from zyxf.debug.drawing.subject import Subject
from zyxf.graph.nodes import Graph, Node, Value, subgraphs
from zyxf.lower.explain.report import Phase
from zyxf.lower.plan.steps import Copy, Nested

_EVALUATED = "NumPy evaluates one operation at a time"


def evaluated_diagram(subject: Subject, phase: Phase) -> Diagram:
    """For the numpy device, which has no kernels and stores every value that it computes."""
    diagram = Diagram(phase.name)
    stored = _EVALUATED if phase is subject.phases[-1] else None
    outputs = diagram.add_graph(phase.graph, add_inputs(diagram, subject, phase.graph), None, stored)
    add_results(diagram, subject, phase.graph, outputs)
    return diagram


def add_inputs(diagram: Diagram, subject: Subject, graph: Graph) -> Origins:
    pairs = zip(graph.inputs, subject.input_names, strict=True)
    return {value: diagram.add_end("input", name, value, None, None) for value, name in pairs}


def add_results(diagram: Diagram, subject: Subject, graph: Graph, outputs: Iterable[Origin | None]) -> None:
    for value, name, origin in zip(graph.outputs, subject.result_names, outputs, strict=True):
        diagram.add_end("output", name, value, origin, None)


class Destinations:
    """Which step each node of any phase went into."""

    def __init__(self, outline: Outline) -> None:
        self._by_origin: dict[int, list[tuple[Entry, Node, bool]]] = defaultdict(list)
        for entry in outline.entries:
            part = entry.work.own
            if part and not isinstance(entry.work.step, Copy):
                for node in (node for node in part.all_nodes if node.source):
                    is_stored = any(result in part.stores for result in node.results)
                    self._by_origin[id(node.source)].append((entry, node, is_stored))

    def of(self, node: Node, user: Entry | None = None) -> Entry | None:
        """Of those that run no later than `user`, one with the same operation; best if it stores that."""
        found = [
            (entry, other, is_stored)
            for entry, other, is_stored in self._by_origin.get(id(node.source), ())
            if (has_bodies(node) or not isinstance(entry.work.step, Nested))
            and (user is None or entry.number <= user.number)
        ]
        best = max(found, key=lambda each: (each[1].primitive is node.primitive, each[2]), default=None)
        return best[0] if best else None


def phase_diagram(subject: Subject, phase: Phase, destinations: Destinations) -> Diagram:
    diagram = Diagram(phase.name)
    inputs = add_inputs(diagram, subject, phase.graph)
    outputs = _Grouper(diagram, destinations).draw(phase.graph, inputs, None, ())
    add_results(diagram, subject, phase.graph, outputs)
    return diagram


class _Grouper:
    def __init__(self, diagram: Diagram, destinations: Destinations) -> None:
        self._diagram, self._destinations = diagram, destinations
        self._boxes: dict[tuple[int | None, Entry], int] = {}

    def draw(
        self, graph: Graph, origins: Origins, box: int | None, around: tuple[Entry, ...]
    ) -> list[Origin]:
        """`around` are the kernels whose boxes hold `box`."""
        homes = self._homes(graph)
        for node in graph.nodes:
            operands = [origins[operand] for operand in node.operands]
            origin = constant_text(node, operands) or self._add(node, operands, homes[node], box, around)
            origins.update(dict.fromkeys(node.results, origin))
        return [origins[output] for output in graph.outputs]

    def _add(
        self,
        node: Node,
        operands: list[Origin],
        home: Entry | None,
        box: int | None,
        around: tuple[Entry, ...],
    ) -> int:
        loops = [home.number] if home and isinstance(home.work.step, Nested) else []
        for entry in (home.launch, None if loops else home) if home else ():
            if entry and entry not in around:
                if (box, entry) not in self._boxes:
                    self._boxes[box, entry] = self._diagram.add_kernel_box(entry, box)
                box, around = self._boxes[box, entry], (*around, entry)
        if not has_bodies(node):
            return self._diagram.add_node(node, operands, box, None)

        def draw(number: int, body: Graph, inputs: Origins, inner: int) -> list[Origin]:
            if home and not loops:
                return self._diagram.add_graph(body, inputs, inner, None)
            return self.draw(body, inputs, inner, around)

        own = self._diagram.add_box(body_label(node), box, loops)
        return self._diagram.add_bodies(node, operands, own, None, draw)

    def _homes(self, graph: Graph) -> dict[Node, Entry | None]:
        """A node of which nothing is left goes with the first that uses it."""
        homes: dict[Node, Entry | None] = {}
        users: dict[Value, Entry | None] = {}
        for node in reversed(graph.nodes):
            user = _first(users.get(result) for result in node.results)
            home, within = self._destinations.of(node, user), self._within(node)
            if home is None and len(within) == 1:
                (home,) = within
            elif home is None and not within:
                home = user
            elif home and not isinstance(home.work.step, Nested) and within - {home}:
                # Its body was inlined, and shared out among kernels.
                home = None
            homes[node] = home
            if not (home and isinstance(home.work.step, Nested)):
                first = home or _first(within)
                users.update({value: _first([first, users.get(value)]) for value in node.operands})
        return homes

    def _within(self, node: Node) -> set[Entry]:
        found = set()
        for inner in (inner for body in subgraphs(node.params) for inner in body.nodes):
            found |= self._within(inner)
            if inner.operands and (entry := self._destinations.of(inner)):
                found.add(entry)
        return found


def _first(entries: Iterable[Entry | None]) -> Entry | None:
    return min(filter(None, entries), key=lambda entry: entry.number, default=None)
