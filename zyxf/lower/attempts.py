"""Lowers what one task is about, alone and with given settings, so that a tuner can run it."""

from collections.abc import Sequence
from typing import NamedTuple

from zyxf.graph.nodes import Graph, Node, Value, all_nodes
from zyxf.lower.analysis.fusions import Fusion
from zyxf.lower.choices import ExtractionTask, KernelTask, Knobs, LoweringTask, TuningTask
from zyxf.lower.egraph.estimates import fusion_seconds, graph_seconds
from zyxf.lower.egraph.extraction import cheapest_by_estimate, chosen_alternatives, taking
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


def attempt(task: TuningTask, settings: Settings, target: Target, has_cublas: bool) -> Attempt:
    knobs = Knobs(settings)
    if isinstance(task, ExtractionTask):
        plan = lower(_taken(task.region, target, knobs), target)
    elif isinstance(task, LoweringTask):
        legaliser = Legaliser(target, None, has_cublas, dict.fromkeys(task.subjects, knobs))
        plan = lower_legal(legaliser.legalise(task.region), target)
    else:
        plan = _alone(task.fusion, target, knobs)
    return Attempt(plan, knobs.offered)


def as_graph(task: TuningTask) -> Graph:
    """The inputs and outputs of each of its attempts, and the nodes that they may compute."""
    if not isinstance(task, KernelTask):
        return task.region
    fusion = task.fusion
    nodes: dict[Node, None] = dict.fromkeys([*reversed(fusion.producers.values()), *fusion.anchors])
    return Graph(tuple(fusion.reads), tuple(nodes), tuple(fusion.roots))


def estimated_seconds(task: TuningTask, target: Target) -> float:
    if isinstance(task, KernelTask):
        return fusion_seconds(task.fusion, target)
    is_plain = isinstance(task, LoweringTask)
    region = task.region if is_plain else Inliner().rebuild(_taken(task.region, target, Knobs()))
    return graph_seconds(region, target)


def title(task: TuningTask) -> str:
    """Its main operation, its result, and the user's line."""
    graph = as_graph(task)
    subjects: Sequence[Value] = task.subjects if isinstance(task, LoweringTask) else ()
    nodes = [node for node in all_nodes(graph) if node.results and node.results[0] in subjects]
    if isinstance(task, KernelTask):
        nodes = task.fusion.anchors
    node = (nodes or graph.nodes)[-1]
    where = f" at {node.source}" if node.source else ""
    return f"{node.primitive} {node.results[0].type}{where}"


def _taken(region: Graph, target: Target, knobs: Knobs) -> Graph:
    if "estimated alternatives" not in region.derived:
        region.derived["estimated alternatives"] = cheapest_by_estimate(region, target)
    return taking(region, chosen_alternatives(region, region.derived["estimated alternatives"], knobs))


def _alone(fusion: Fusion, target: Target, knobs: Knobs) -> Plan:
    table = SlotTable([storage_bytes(value) for value in fusion.reads])
    outputs = [table.new(storage_bytes(value)) for value in fusion.roots]
    slots = dict(zip([*fusion.reads, *fusion.roots], range(len(table.nbytes))))
    steps = write_kernels(KernelWriter(fusion, target, table, slots.__getitem__, knobs))
    return plan_memory(steps, table, outputs, target.has_pointers)
