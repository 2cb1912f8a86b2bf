"""Rough times, from the launches, the bytes and the arithmetic of the kernels that a graph fuses into."""

from collections.abc import Iterable

from zyxf.graph import dims
from zyxf.graph.array_ops import MATMUL
from zyxf.graph.calls import Call, body_of
from zyxf.graph.control import WHILE
from zyxf.graph.convolution import CONVOLUTION, precision_of
from zyxf.graph.dims import estimate
from zyxf.graph.equivalence import EITHER
from zyxf.graph.nodes import Graph, Node, subgraphs
from zyxf.graph.opaque import BARRIER
from zyxf.lower.analysis.fusions import Fusion
from zyxf.lower.analysis.matmul_shapes import depth_of, staged_dtype
from zyxf.lower.analysis.primitives import FUSED_LOOP, GROUP_LOOP, TENSOR_MATMUL
from zyxf.lower.analysis.thin_matmul import THIN_MATMUL
from zyxf.lower.choices import trips_of
from zyxf.lower.fusion import fuse
from zyxf.lower.rewrite.inlining import Inliner
from zyxf.lower.target import Target

LAUNCH_SECONDS = 3e-6
# What one compute unit does in a second. A CPU's instructions are vectors.
_BYTES = 2e10
_GPU_INSTRUCTIONS, _CPU_INSTRUCTIONS = 1.5e11, 4e9
_TENSOR_SPEEDUP = 12


def graph_seconds(graph: Graph, target: Target) -> float:
    """For a flat graph with no e-classes."""
    return sum(fusion_seconds(fusion, target) for fusion in fuse(graph, target).fusions)


def fusion_seconds(fusion: Fusion, target: Target) -> float:
    """A user's kernel is taken to cost only its launch and the bytes of its operands and results."""
    if any(node.primitive in (BARRIER, EITHER) for node in fusion.anchors):
        return 0
    points = estimate(fusion.rows * fusion.columns)
    nbytes = sum(estimate(value.type.nbytes) for value in (*fusion.reads, *fusion.roots))
    instructions = points * fusion.cost + sum(_multiplications(node, target) for node in fusion.anchors)
    rate = _GPU_INSTRUCTIONS if target.is_gpu else _CPU_INSTRUCTIONS * target.vector_width
    own = LAUNCH_SECONDS + (nbytes / _BYTES + instructions / rate) / target.compute_units
    return own + sum(_body_seconds(node, target) for node in fusion.anchors)


def _multiplications(node: Node, target: Target) -> float:
    if node.primitive not in (MATMUL, TENSOR_MATMUL, CONVOLUTION):
        return 0
    a, depth = node.operands[0].type, depth_of(node)
    shape = node.result.type.shape[node.primitive is TENSOR_MATMUL :]
    precision = precision_of(node) or TENSOR_MATMUL.params(node)["precision"]
    is_staged = staged_dtype(a.dtype, node.result.type.dtype, precision, target) is not None
    # With sums of float64, the tensor cores are about as fast as plain float32.
    is_quick = is_staged and a.dtype.itemsize <= (2 if precision == "highest" else 4)
    return estimate(dims.product(shape) * depth) / (_TENSOR_SPEEDUP if is_quick else 1)


def _costed_bodies(node: Node) -> Iterable[Graph]:
    """A loop's condition is not counted, and a composite's other graphs repeat its body."""
    if node.primitive is WHILE:
        return [WHILE.params(node)["body"]]
    return [body_of(node)] if isinstance(node.primitive, Call) else subgraphs(node.params)


def _body_seconds(node: Node, target: Target) -> float:
    if node.primitive is FUSED_LOOP:
        params = FUSED_LOOP.params(node)
        steps = trips_of(node) * len(params["body"].nodes) * estimate(params["instances"].size)
        return steps / (_GPU_INSTRUCTIONS if target.is_gpu else _CPU_INSTRUCTIONS) / target.compute_units
    if node.primitive is GROUP_LOOP:
        return GROUP_LOOP.params(node)["seconds"]
    if node.primitive is THIN_MATMUL:
        return 0
    bodies = _costed_bodies(node)
    return trips_of(node) * sum(graph_seconds(Inliner().rebuild(body), target) for body in bodies)
