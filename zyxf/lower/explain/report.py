"""Lowers a graph again, and keeps what a plan leaves out: lines, reasons, IR and the graphs on the way."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from zyxf.graph.calls import ROUTINE
from zyxf.graph.nodes import Graph, Node, SourceLine, Value, map_subgraphs, subgraphs
from zyxf.lower.analysis.fusions import Fusion
from zyxf.lower.analysis.primitives import GROUP_LOOP
from zyxf.lower.choices import Choices
from zyxf.lower.explain.alternatives import Extracted, extracted_eclasses
from zyxf.lower.explain.work import Part, Work, computes
from zyxf.lower.ir.index import Variable
from zyxf.lower.ir.instructions import Snippet
from zyxf.lower.ir.printer import NamedSnippet
from zyxf.lower.observer import Observer
from zyxf.lower.pipeline import lower
from zyxf.lower.plan.steps import Launch, Nested, Picks, Plan, Step, walk_steps
from zyxf.lower.target import Target


class Phase(NamedTuple):
    name: str
    graph: Graph


@dataclasses.dataclass(frozen=True)
class LoweringReport:
    plan: Plan
    # From the traced graph to the one that is fused. A pass that changed nothing is left out.
    phases: Sequence[Phase]
    # The last pass's, whose nodes are those of the works.
    fused: Graph
    choices: Sequence[Extracted]
    # One for each of `walk_steps(plan.steps)`.
    works: Sequence[Work]


def report_of(graph: Graph, target: Target, donated: Collection[int], picks: Picks | None) -> LoweringReport:
    traced = _with_origins(graph)
    recorder = _Recorder(traced, target)
    plan = lower(traced, target, donated, Choices.of(picks), recorder)
    return LoweringReport(
        plan, recorder.phases, recorder.latest, recorder.choices, list(recorder.works(plan.steps, 0))
    )


def _with_origins(graph: Graph, around: SourceLine | None = None, is_shared: bool = False) -> Graph:
    """Each node gets a line of its own. Passes hand it on, so its identity tells what became of that node.

    A routine's body `is_shared` by all its calls, so its nodes take the line of the call `around` them.
    """

    def marked(node: Node) -> Node:
        params, source = node.params, around if is_shared else node.source
        if source is not None:
            scope = around.scope if around and not is_shared else ""
            source = source.within(scope, around is not None and around.is_backward)
        if node.primitive.has_subgraphs:
            shares = is_shared or node.primitive is ROUTINE
            params = map_subgraphs(params, lambda body: _with_origins(body, source or around, shares))
        return dataclasses.replace(node, params=params, source=source)

    return dataclasses.replace(graph, nodes=tuple(map(marked, graph.nodes)))


class _Recorder(Observer):
    def __init__(self, traced: Graph, target: Target) -> None:
        self.phases = [Phase("traced", traced)]
        self.latest = traced
        self.choices: list[Extracted] = []
        self._target = target
        self._reasons: dict[Value, str] = {}
        self._snippets: dict[str, list[NamedSnippet]] = {}
        # Equal steps can come from different lines, so each is known by identity, and kept alive.
        self._parts: dict[int, tuple[object, Part]] = {}
        self._merged: dict[int, tuple[Step, Sequence[Step]]] = {}

    def rewrote(self, phase: str, graph: Graph) -> None:
        self.latest = graph
        if _outline(graph) != _outline(self.phases[-1].graph):
            self.phases.append(Phase(phase, graph))

    def chose(self, region: Graph, alternatives: Sequence[int], estimated: Sequence[int]) -> None:
        self.choices += extracted_eclasses(region, alternatives, estimated, self._target)

    def fused(self, reasons: Mapping[Value, str]) -> None:
        self._reasons.update(reasons)

    def rendered(
        self,
        kernel: str,
        snippets: Sequence[Snippet],
        counters: Sequence[Variable],
        context: Mapping[str, Any],
    ) -> None:
        # A template may be given a snippet in pieces, so it is known by its last instruction.
        names = {id(item): name for name, value in context.items() for item in _within(value)}
        self._snippets[kernel] = [
            NamedSnippet(names.get(id(each[-1]), "snippet"), each, tuple(counters))
            for each in snippets
            if each
        ]

    def wrote(self, fusion: Fusion, steps: Sequence[Step]) -> None:
        if fusion.anchors and fusion.anchors[0].primitive is GROUP_LOOP:
            # The others only keep track of its pauses.
            steps = [
                x
                for x in walk_steps(steps)
                if isinstance(x, Launch) and x.kernel.name.startswith("group_loop")
            ]
        part = Part.of(fusion, self._reasons, sum(map(computes, steps)))
        self._parts.update({id(_mark(step)): (_mark(step), part) for step in steps})

    def merged(self, steps: Sequence[Step], launch: Launch) -> None:
        self._merged[id(launch)] = launch, steps

    def works(self, steps: Sequence[Step], depth: int) -> Iterator[Work]:
        for step in steps:
            _, part = self._parts.get(id(_mark(step)), (None, None))
            _, within = self._merged.get(id(step), (None, ()))
            snippets = self._snippets.get(step.kernel.name, []) if isinstance(step, Launch) else []
            yield Work(step, depth, part, snippets, tuple(self.works(within, 0)))
            for body in step.bodies if isinstance(step, Nested) else ():
                yield from self.works(body, depth + 1)


def _mark(step: Step) -> object:
    """A loop or a branch is copied when the steps of its bodies are merged, but its slots are not."""
    return step.slots if isinstance(step, Nested) else step


def _within(value: Any) -> Iterator[Any]:
    """A template's argument, and what it holds, down to the instructions of snippets."""
    yield value
    for item in (
        value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    ):
        yield from _within(item)


def _outline(graph: Graph) -> list[Any]:
    return [
        (node.primitive, [result.type for result in node.results], *map(_outline, subgraphs(node.params)))
        for node in graph.nodes
    ]
