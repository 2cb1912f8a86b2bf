"""The kernel of a fused loop: a whole `scan` or `while_loop` whose instances are independent."""

import dataclasses

from zyxf.graph import dims
from zyxf.lower.analysis.primitives import FUSED_LOOP
from zyxf.lower.choices import WHILE_TRIPS
from zyxf.lower.ir import index as ix
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.loop_costs import LONG_CYCLES, instruction_count
from zyxf.lower.ir.passes import hoist_from_loops
from zyxf.lower.kernels.any.elementwise import Purpose, launch_map
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.loops.fused_loop import InstanceEmitter
from zyxf.lower.plan.steps import Launch, Step

# The work-items that a compute unit advances in a cycle, and the cycles for which each waits for a result.
_GPU_LANES, _LATENCY = 64, 4


def write_loop(writer: KernelWriter) -> list[Step]:
    fusion = writer.fusion
    (node,) = fusion.anchors
    if all(result.type.size == 0 for result in node.results):
        return []
    elemental = InstanceEmitter(
        fusion.producers,
        fusion.rounded,
        writer.buffer_of,
        FUSED_LOOP.params(node)["instances"],
        ix.of(fusion.point),
    )
    elemental.run_and_store(node)
    snippet = hoist_from_loops(elemental.emitter.snippet)
    is_counted = any(isinstance(step, ir.Loop) and step.counter for step in ir.usual(snippet))
    kind, loop = ("scan_loop", "scan") if is_counted else ("while_loop", "while_loop")
    summary = f"Runs every step of a {loop}, for instances that are independent of each other."
    target, instances = writer.target, dims.bounds(fusion.point.high + 1)[1]
    at_once = target.compute_units * (_GPU_LANES if target.is_gpu else target.vector_width)
    is_long = instruction_count(snippet) * max(instances / at_once, _LATENCY) > LONG_CYCLES
    steps = launch_map(writer, snippet, fusion.point, Purpose(kind, summary, "instance", is_long))
    if target.is_gpu or not isinstance(fusion.point.high, int):
        return steps
    work = int(min(instruction_count(snippet, WHILE_TRIPS) * instances, 2**62))
    return [dataclasses.replace(step, work=work) if isinstance(step, Launch) else step for step in steps]
