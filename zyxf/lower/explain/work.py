"""What one step of a plan computes, and for which of the user's lines."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from zyxf.graph.dims import estimate
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Node, SourceLine, Value, all_nodes, producers_of, subgraphs
from zyxf.graph.primitives import VIEWS
from zyxf.graph.types import ArrayType
from zyxf.lower.analysis.fusions import Fusion, Kind
from zyxf.lower.analysis.primitives import ATTENTION_PASS, TENSOR_MATMUL, tables_of
from zyxf.lower.explain.costs import Cost, Sizes, effort, kernel_cost, number, summed
from zyxf.lower.ir.printer import NamedSnippet
from zyxf.lower.plan.steps import Copy, Launch, Nested, Plan, Repeat, Step

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Part:
    """Nodes that were fused. They are usually one launch, but a sort takes several."""

    # Each comes after those that it uses.
    nodes: Sequence[Node]
    reads: Sequence[Value]
    # Each value that it stores, with why that is not computed where it is used.
    stores: Mapping[Value, str]
    launches: int
    # Whether other steps compute the bodies of its node, as those of a loop that the plan runs.
    has_steps_within: bool

    @staticmethod
    def of(fusion: Fusion, reasons: Mapping[Value, str], launches: int) -> Part:
        nodes = _in_order([*reversed(fusion.producers.values()), *reversed(fusion.anchors)])
        stores = {value: reasons.get(value, fusion.reason) for value in fusion.roots}
        return Part(nodes, list(fusion.reads), stores, launches, fusion.kind is Kind.STEP)

    @property
    def all_nodes(self) -> Iterator[Node]:
        """With the bodies that are in its kernel."""
        for node in self.nodes:
            yield node
            for body in () if self.has_steps_within else subgraphs(node.params):
                yield from all_nodes(body)


@dataclass(frozen=True, eq=False)
class Work:
    step: Step
    # How many of the plan's loops and branches are around it.
    depth: int
    # None for a copy of a result, and for a launch that is several steps merged.
    own: Part | None
    snippets: Sequence[NamedSnippet]
    # The steps, at every depth, that a CPU does in this one launch.
    merged: Sequence[Work]

    @property
    def parts(self) -> list[Part]:
        return list(dict.fromkeys(work.own for work in (self, *self.merged) if work.own))

    @functools.cached_property
    def _efforts(self) -> list[tuple[SourceLine, int]]:
        nodes = ((node, part) for part in self.parts for node in part.all_nodes)
        return [
            (node.source, effort(node)) for node, part in nodes if node.source and not _is_filler(node, part)
        ]

    def _ranked(self, key: Callable[[SourceLine], T]) -> list[T]:
        """The one with the most work first."""
        weights: Counter[T] = Counter()
        for source, weight in self._efforts:
            weights[key(source)] += weight
        return [each for each, _ in weights.most_common()]

    @functools.cached_property
    def lines(self) -> list[SourceLine]:
        """The one with the most work first."""
        fillers = (SourceLine(*node.source) for part in self.parts for node in part.nodes if node.source)
        return self._ranked(lambda source: SourceLine(*source)) or list(dict.fromkeys(fillers))

    @functools.cached_property
    def scope(self) -> str:
        """The `named_scope` with the most work in it, or "" if most is in none."""
        return next(iter(self._ranked(lambda source: source.scope)), "")

    @functools.cached_property
    def is_backward(self) -> bool:
        """Whether most of its work is in a gradient's backward pass."""
        return next(iter(self._ranked(lambda source: source.is_backward)), False)

    @property
    def largest_operands(self) -> list[ArrayType]:
        """The two largest arrays that it reads, or if it reads none, that it writes."""
        reads = dict.fromkeys(value for part in self.parts for value in part.reads)
        values = reads or [value for part in self.parts for value in part.stores]
        return sorted((value.type for value in values), key=lambda type: -estimate(type.size))[:2]

    @property
    def tensor_dtype(self) -> DType | None:
        """That of the operands of its tensor cores, if it uses them."""
        for node in (node for part in self.parts for node in part.nodes):
            if node.primitive is TENSOR_MATMUL:
                return node.operands[0].type.dtype
            if node.primitive is ATTENTION_PASS and ATTENTION_PASS.params(node)["tiling"].stages:
                return node.operands[tables_of(node)].type.dtype
        return None

    def cost(self, plan: Plan, sizes: Sizes) -> Cost:
        """Of one launch or copy. With no `sizes`, those that the kernels were planned for are taken."""
        if self.merged:
            return summed(_costs_in_turn(self.merged, plan, sizes))
        if isinstance(self.step, Copy):
            return Cost(2 * number(self.step.source.nbytes, sizes), 0)
        if self.own is None or not isinstance(self.step, Launch):
            return Cost(None, None)
        whole = kernel_cost(self.own.nodes, self.own.reads, self.own.stores, sizes)
        if self.own.launches > 1 or not computes(self.step):
            nbytes = sum(number(plan.slots[slot].nbytes, sizes) for slot in self.step.slots)
            return Cost(nbytes, whole.flops and whole.flops // self.own.launches * computes(self.step))
        return whole


def computes(step: Step) -> bool:
    """Whether it is a launch that does more than clear the next one's counters."""
    return isinstance(step, Launch) and not step.kernel.name.startswith("clear_")


def _in_order(nodes: Sequence[Node]) -> list[Node]:
    """Each after those that it uses. In a horizontal fusion, a node that two of them share can come late."""
    makers = producers_of(nodes)
    ordered: dict[Node, None] = {}
    waiting = list(reversed(nodes))
    while waiting:
        needed = [makers[x] for x in waiting[-1].operands if x in makers and makers[x] not in ordered]
        if needed:
            waiting += needed
        else:
            ordered[waiting.pop()] = None
    return list(ordered)


def _is_filler(node: Node, part: Part) -> bool:
    """A constant or a view does no work, and equal ones are shared among lines."""
    is_stored = any(result in part.stores for result in node.results)
    return not is_stored and (not node.operands or node.primitive in VIEWS)


def _costs_in_turn(works: Sequence[Work], plan: Plan, sizes: Sizes) -> Iterator[Cost]:
    # How often the steps at each depth run.
    trips = [1]
    for work in works:
        del trips[work.depth + 1 :]
        if isinstance(work.step, Repeat):
            trips.append(trips[-1] * number(work.step.count, sizes))
        elif isinstance(work.step, Nested):
            # Only the data says which of its steps run, and how often.
            yield Cost(None, None)
            return
        else:
            yield Cost(*(amount and amount * trips[-1] for amount in work.cost(plan, sizes)))
