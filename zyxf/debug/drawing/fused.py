"""Draws what runs: a box for each kernel, with all that it computes. Only stored values leave a box."""

from collections.abc import Sequence

from zyxf.debug.drawing.diagram import Diagram, Op, Origin, Origins, body_label
from zyxf.debug.drawing.outline import Entry, Outline
from zyxf.debug.drawing.phases import add_inputs, add_results
from zyxf.debug.drawing.subject import Subject
from zyxf.graph import primitives as prim
from zyxf.graph.nodes import Graph, Node, Value
from zyxf.graph.opaque import BARRIER
from zyxf.lower.explain.work import Part
from zyxf.lower.plan.steps import Copy, Nested


def fused_diagram(subject: Subject, outline: Outline) -> Diagram:
    assert subject.report is not None
    diagram, graph = Diagram("kernels"), subject.report.fused
    scope = _Scope(diagram, graph, add_inputs(diagram, subject, graph))
    add_results(diagram, subject, graph, scope.draw(outline.top, None))
    return diagram


class _Scope:
    """The steps of one graph: the program's, or a body of a loop or a branch that the plan runs."""

    def __init__(self, diagram: Diagram, graph: Graph, inputs: Origins) -> None:
        self._diagram, self._graph, self._stored = diagram, graph, inputs
        self._boxes: dict[Part, int] = {}
        self._aliases = {
            result: operand
            for node in graph.nodes
            if node.primitive in (prim.RESHAPE, BARRIER)
            for result, operand in zip(node.results, node.operands)
        }

    def draw(self, entries: Sequence[Entry], box: int | None) -> list[Origin | None]:
        self._add_steps(entries, box)
        return [self._find(output) for output in self._graph.outputs]

    def _find(self, value: Value) -> Origin | None:
        """None for an empty array, which no step writes."""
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
        for node in part.nodes:
            operands = [own[value] if value in own else self._find(value) for value in node.operands]
            origin = self._diagram.origin_of(node, operands, box, _why(node, part))
            own.update(dict.fromkeys(node.results, origin))
        # A kernel that reduces rows may also total its columns, for which the graph has no node.
        if partials := [value for value in part.stores if value not in own]:
            ops = self._diagram.ops
            used = {operand for op in ops[first:] for operand in op.operands}
            terms = [at for at in range(first, len(ops)) if at not in used and ops[at].stored is None]
            types, why = [str(value.type) for value in partials], "another kernel combines these"
            own.update(dict.fromkeys(partials, len(ops)))
            ops.append(Op("op", "partial column totals", types, box, terms, stored=why))
        self._stored.update({value: own[value] for value in part.stores})

    def _add_loop(self, entry: Entry, part: Part, box: int | None) -> None:
        def draw(number: int, body: Graph, inputs: Origins, inner: int) -> list[Origin | None]:
            return _Scope(self._diagram, body, inputs).draw(entry.bodies[number], inner)

        node = part.nodes[-1]
        own = self._diagram.add_box(body_label(node), box, [entry.number])
        end = self._diagram.add_bodies(
            node, list(map(self._find, node.operands)), own, _why(node, part), draw
        )
        self._stored.update(dict.fromkeys(node.results, end))


def _why(node: Node, part: Part) -> str | None:
    return next((part.stores[result] for result in node.results if result in part.stores), None)
