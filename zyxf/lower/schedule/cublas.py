"""The step of a matmul that cuBLAS computes."""

import hashlib

from zyxf.graph import dims, dtypes
from zyxf.graph.nodes import Node
from zyxf.lower.analysis.primitives import LIBRARY_MATMUL
from zyxf.lower.plan.steps import Gemm, Kernel, Launch, Step
from zyxf.lower.schedule.context import StepContext


def library_steps(schedule: StepContext, node: Node) -> list[Step]:
    a, (*batch, m, n) = node.operands[0].type, map(dims.fixed, node.result.type.shape)
    k = dims.fixed(a.shape[-2 if LIBRARY_MATMUL.params(node)["transposed"][0] else -1])
    regions = [schedule.table.region(schedule.slot_of(value)) for value in (*node.operands, node.result)]
    offsets = tuple(region.offset for region in regions)
    sizes = tuple(sorted(set().union(*map(dims.size_names, offsets))))
    element = (
        "tf32" if LIBRARY_MATMUL.params(node)["may_round"] and a.dtype == dtypes.FLOAT32 else str(a.dtype)
    )
    extents = dims.fixed(dims.product(batch)), m, n, k
    gemm = Gemm(
        *extents,
        LIBRARY_MATMUL.params(node)["transposed"],
        element,
        str(node.result.type.dtype),
        offsets,
        sizes,
    )
    name = f"cublas_gemm_{hashlib.sha256(repr(gemm).encode()).hexdigest()[:8]}"
    kernel = Kernel(name, (), f"// {name} is a call to cuBLAS: {gemm}\n", 1, 3, len(sizes), library=gemm)
    return [Launch(kernel, tuple(region.slot for region in regions), sizes, 1, "a library computes it")]
