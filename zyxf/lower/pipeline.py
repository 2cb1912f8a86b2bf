"""The compiler, from a graph to a plan. Read this first."""

import dataclasses
from collections.abc import Callable, Collection

from zyxf.graph.nodes import Graph
from zyxf.graph.sizing import conditions
from zyxf.lower.choices import Choices
from zyxf.lower.egraph.extraction import extract
from zyxf.lower.legalise.legaliser import legalise
from zyxf.lower.loops.decoding import decode_within_bodies
from zyxf.lower.loops.motion import optimise_control_flow
from zyxf.lower.loops.recomputation import with_repeated_products_exact
from zyxf.lower.observer import UNOBSERVED, Observer
from zyxf.lower.plan.memory import SlotTable, plan_memory, storage_bytes
from zyxf.lower.plan.steps import Plan
from zyxf.lower.rewrite.bucketing import with_buckets
from zyxf.lower.rewrite.complex_parts import without_complex
from zyxf.lower.rewrite.delegating import with_libraries
from zyxf.lower.rewrite.sub_bytes import without_sub_bytes
from zyxf.lower.schedule.scheduler import Schedule
from zyxf.lower.schedule.sequences import merge_small_steps
from zyxf.lower.target import Target


def lower(
    graph: Graph,
    target: Target,
    donated: Collection[int] = (),
    choices: Choices | None = None,
    observer: Observer = UNOBSERVED,
) -> Plan:
    """A plan that computes `graph`. It may overwrite the inputs at the `donated` positions."""
    passes: dict[str, Callable[[Graph], Graph]] = {
        "widening sub-byte integers": without_sub_bytes,
        "bucketing collectives": with_buckets,
        "matching recomputed products": lambda graph: with_repeated_products_exact(graph, target),
        "choosing libraries": lambda graph: with_libraries(graph, target),
        "extracting from the e-graph": lambda graph: extract(graph, target, choices, observer),
        "splitting complex numbers": without_complex,
        "optimising loops": lambda graph: decode_within_bodies(optimise_control_flow(graph, target)),
        "simplifying and legalising": lambda graph: legalise(graph, target, choices),
    }
    rewritten = graph
    for name, rewrite in passes.items():
        with observer.phase(name):
            rewritten = rewrite(rewritten)
        observer.rewrote(name, rewritten)
    plan = lower_legal(rewritten, target, donated, choices, observer)
    return dataclasses.replace(plan, conditions=conditions(graph))


def lower_legal(
    graph: Graph,
    target: Target,
    donated: Collection[int] = (),
    choices: Choices | None = None,
    observer: Observer = UNOBSERVED,
) -> Plan:
    table = SlotTable([storage_bytes(value) for value in graph.inputs])
    with observer.phase("fusing"):
        schedule = Schedule(graph, target, table, range(len(graph.inputs)), donated, choices, observer)
        outputs = schedule.place_outputs(sorted(donated))
    with observer.phase("writing kernels"):
        steps = schedule.steps()
    with observer.phase("planning memory"):
        plan = plan_memory(steps, table, outputs, target.has_pointers)
    with observer.phase("writing kernels"):
        return plan if target.is_gpu else merge_small_steps(plan, target, observer)
