"""Lowers what one question is about, alone and with given settings, so that a tuner can run it."""

from collections.abc import Sequence
from typing import NamedTuple

from zyxf.graph.nodes import Graph, Node, Value, all_nodes
from zyxf.lower.analysis.fusions import Group
from zyxf.lower.choices import HowToLower, KernelShape, Knobs, Question, WhichWays
from zyxf.lower.egraph.estimates import graph_seconds, group_seconds
from zyxf.lower.egraph.extraction import cheapest_by_estimate, chosen_ways, taking
from zyxf.lower.kernels import write_kernels
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.legalise.legaliser import Legaliser
from zyxf.lower.pipeline import lower, lower_legal
from zyxf.lower.plan.memory import SlotTable, plan_memory, storage_bytes
from zyxf.lower.plan.steps import Plan, Settings
from zyxf.lower.rewrite.inlining import Inliner
from zyxf.lower.target import Target


class Attempt(NamedTuple):
    plan: Plan
    # The labels of each knob's options at these settings, the default first.
    offered: dict[str, list[str]]


def attempt(question: Question, settings: Settings, target: Target, has_cublas: bool) -> Attempt:
    knobs = Knobs(settings)
    if isinstance(question, WhichWays):
        plan = lower(_taken(question.region, target, knobs), target)
    elif isinstance(question, HowToLower):
        legaliser = Legaliser(target, None, has_cublas, dict.fromkeys(question.subjects, knobs))
        plan = lower_legal(legaliser.legalise(question.region), target)
    else:
        plan = _alone(question.group, target, knobs)
    return Attempt(plan, knobs.offered)


def as_graph(question: Question) -> Graph:
    """The inputs and outputs of each of its attempts, and the nodes that they may compute."""
    if not isinstance(question, KernelShape):
        return question.region
    group = question.group
    nodes: dict[Node, None] = dict.fromkeys([*reversed(group.producers.values()), *group.anchors])
    return Graph(tuple(group.reads), tuple(nodes), tuple(group.roots))


def estimated_seconds(question: Question, target: Target) -> float:
    if isinstance(question, KernelShape):
        return group_seconds(question.group, target)
    is_plain = isinstance(question, HowToLower)
    region = question.region if is_plain else Inliner().rebuild(_taken(question.region, target, Knobs()))
    return graph_seconds(region, target)


def title(question: Question) -> str:
    """Its main operation, its result, and the user's line."""
    graph = as_graph(question)
    subjects: Sequence[Value] = question.subjects if isinstance(question, HowToLower) else ()
    nodes = [node for node in all_nodes(graph) if node.results and node.results[0] in subjects]
    if isinstance(question, KernelShape):
        nodes = question.group.anchors
    node = (nodes or graph.nodes)[-1]
    where = f" at {node.source}" if node.source else ""
    return f"{node.primitive} {node.results[0].type}{where}"


def _taken(region: Graph, target: Target, knobs: Knobs) -> Graph:
    if "estimated ways" not in region.derived:
        region.derived["estimated ways"] = cheapest_by_estimate(region, target)
    return taking(region, chosen_ways(region, region.derived["estimated ways"], knobs))


def _alone(group: Group, target: Target, knobs: Knobs) -> Plan:
    table = SlotTable([storage_bytes(value) for value in group.reads])
    outputs = [table.new(storage_bytes(value)) for value in group.roots]
    slots = dict(zip([*group.reads, *group.roots], range(len(table.nbytes))))
    steps = write_kernels(KernelWriter(group, target, table, slots.__getitem__, knobs))
    return plan_memory(steps, table, outputs, target.has_pointers)
