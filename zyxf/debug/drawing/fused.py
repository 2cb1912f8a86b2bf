"""Draws what runs: a box for each kernel, with all that it computes. Only stored values leave a box."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from zyxf.debug.drawing.diagram import Diagram, Op, Origin, Origins, body_label, has_bodies
from zyxf.debug.drawing.outline import Entry, Outline
from zyxf.debug.drawing.stages import add_inputs, add_results
from zyxf.debug.drawing.subject import Subject
from zyxf.graph import primitives as prim
from zyxf.graph.nodes import Graph, Node, Value
from zyxf.graph.opaque import BARRIER
from zyxf.lower.account.work import Part
from zyxf.lower.plan import Copy, Nested


def fused_diagram(subject: Subject, outline: Outline) -> Diagram:
    diagram, graph = Diagram("kernels"), subject.stages[-1].graph
    scope = _Scope(diagram, graph, add_inputs(diagram, subject, graph))
    add_results(diagram, subject, graph, scope.draw(outline.top, None))
    return diagram


class _Scope:
    """The steps of one graph: the program's, or a body of a loop or a branch that the plan runs."""

    def __init__(self, diagram: Diagram, graph: Graph, inputs: Origins) -> None:
        self._diagram, self._graph, self._stored = diagram, graph, inputs
        self._boxes: dict[Part, int] = {}
        self._twins: dict[Value, Value] = {}
        self._aliases = {
            result: operand
            for node in graph.nodes
            if node.primitive in (prim.RESHAPE, BARRIER)
            for result, operand in zip(node.results, node.operands)
        }

    def draw(self, entries: Sequence[Entry], box: int | None) -> list[Origin | None]:
        level = [inner for entry in entries for inner in (entry.bodies[0] if entry.work.merged else [entry])]
        parts = dict.fromkeys(entry.work.own for entry in level)
        self._twins = _twins([node for part in parts if part for node in part.nodes], self._graph)
        self._add_steps(entries, box)
        return [self._find(output) for output in self._graph.outputs]

    def _find(self, value: Value) -> Origin | None:
        """None for an empty array, which no step writes."""
        value = self._twins.get(value, value)
        while value not in self._stored and value in self._aliases:
            value = self._aliases[value]
        return self._stored.get(value)

    def _add_steps(self, entries: Sequence[Entry], box: int | None) -> None:
        for entry in entries:
            part, step = entry.work.own, entry.work.step
            if entry.work.merged:
                self._add_steps(entry.bodies[0], self._diagram.add_kernel_box(entry, box))
            elif part is None or isinstance(step, Copy):
                continue
            elif part in self._boxes:
                self._diagram.boxes[self._boxes[part]].steps.append(entry.number)
            elif isinstance(step, Nested):
                self._add_loop(entry, part, box)
            else:
                self._boxes[part] = self._diagram.add_kernel_box(entry, box)
                self._add_part(part, self._boxes[part])

    def _add_part(self, part: Part, box: int) -> None:
        own: Origins = {}
        first = len(self._diagram.ops)
        for node in _in_order(part.nodes):
            operands = [own[value] if value in own else self._find(value) for value in node.operands]
            origin = self._diagram.origin_of(node, operands, box, _why(node, part))
            own.update(dict.fromkeys(node.results, origin))
        # A kernel that reduces rows may also total its columns, for which the graph has no node.
        if shares := [value for value in part.stores if value not in own]:
            ops = self._diagram.ops
            used = {operand for op in ops[first:] for operand in op.operands}
            terms = [at for at in range(first, len(ops)) if at not in used and ops[at].stored is None]
            types, why = [str(value.type) for value in shares], "another kernel combines these shares"
            own.update(dict.fromkeys(shares, len(ops)))
            ops.append(Op("op", "shares of column totals", types, box, terms, stored=why))
        self._stored.update({self._twins.get(value, value): own[value] for value in part.stores})

    def _add_loop(self, entry: Entry, part: Part, box: int | None) -> None:
        def draw(number: int, body: Graph, inputs: Origins, inner: int) -> list[Origin | None]:
            return _Scope(self._diagram, body, inputs).draw(entry.bodies[number], inner)

        node = part.nodes[-1]
        own = self._diagram.add_box(body_label(node), box, [entry.number])
        end = self._diagram.add_bodies(
            node, list(map(self._find, node.operands)), own, _why(node, part), draw
        )
        self._stored.update({self._twins.get(value, value): end for value in node.results})


def _in_order(nodes: Sequence[Node]) -> list[Node]:
    """Each after those that it uses. In a bundle of maps, a node that two of them share can come late."""
    makers = {result: node for node in nodes for result in node.results}
    ordered: dict[Node, None] = {}
    waiting = list(reversed(nodes))
    while waiting:
        needed = [makers[x] for x in waiting[-1].operands if x in makers and makers[x] not in ordered]
        if needed:
            waiting += needed
        else:
            ordered[waiting.pop()] = None
    return list(ordered)


def _why(node: Node, part: Part) -> str | None:
    return next((part.stores[result] for result in node.results if result in part.stores), None)


def _twins(nodes: Sequence[Node], graph: Graph) -> dict[Value, Value]:
    """The value in `graph` for each that the nodes use or make, if they are from a copy of it.

    They are when the last pass changed nothing, since an account leaves such a pass out.
    """
    if not set(graph.nodes).isdisjoint(nodes):
        return {}

    def key(node: Node) -> tuple[Any, ...]:
        # Rebuilding a loop can give it the line of a node in its body.
        origin = None if has_bodies(node) else id(node.source)
        return origin, node.primitive, *(result.type.shape for result in node.results)

    alike = defaultdict(list)
    for node in graph.nodes:
        alike[key(node)].append(node)
    twins: dict[Value, Value] = {}
    for node in dict.fromkeys(nodes):
        fitting = [
            other
            for other in alike[key(node)]
            if all(twins.get(ours, theirs) is theirs for ours, theirs in zip(node.operands, other.operands))
        ]
        if fitting:
            twin = max(fitting, key=lambda other: (other.source is node.source, other.params == node.params))
            alike[key(node)].remove(twin)
            twins.update(zip(node.operands + node.results, twin.operands + twin.results))
    return twins
