"""The kernel of a fused loop: a whole `scan` or `while_loop` whose instances are independent."""

from zyxf.lower.analysis.primitives import FUSED_LOOP
from zyxf.lower.ir import index as ix
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.passes import hoist_from_loops
from zyxf.lower.kernels.any.elementwise import Purpose, launch_map
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.loops.fused_loop import InstanceEmitter
from zyxf.lower.plan.steps import Step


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
    return launch_map(writer, snippet, fusion.point, Purpose(kind, summary, "instance"))
