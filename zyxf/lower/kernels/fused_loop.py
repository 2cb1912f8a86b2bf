"""The kernel of a loop whose lanes are independent."""

from zyxf.lower.analysis.primitives import FUSED_LOOP
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.passes import hoist_from_loops
from zyxf.lower.kernels.maps import launch_map
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.loops.fused_loop import InstanceEmitter
from zyxf.lower.plan.steps import Step


def write_loop(writer: KernelWriter) -> list[Step]:
    fusion = writer.fusion
    (node,) = fusion.anchors
    if all(result.type.size == 0 for result in node.results):
        return []
    body = InstanceEmitter(
        fusion.producers,
        fusion.rounded,
        writer.buffer_of,
        FUSED_LOOP.params(node)["instances"],
        ix.of(fusion.point),
    )
    body.run_and_store(node)
    return launch_map(writer, hoist_from_loops(body.emitter.snippet), fusion.point)
