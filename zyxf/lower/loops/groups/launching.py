"""Estimates how many cycles a loop takes if the plan launches its kernels. It errs on the low side."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from zyxf.graph import array_ops
from zyxf.graph import primitives as prim
from zyxf.graph.control import COND, SCAN, WHILE
from zyxf.graph.dims import estimate
from zyxf.graph.nodes import Graph, Node, Value, all_nodes, subgraphs
from zyxf.graph.opaque import BARRIER
from zyxf.lower.analysis.matmul_shapes import allows_tensor_cores
from zyxf.lower.analysis.remat_cost import cost_of, is_inlinable
from zyxf.lower.analysis.small_matrices import SMALL_MATRICES
from zyxf.lower.choices import trips_of
from zyxf.lower.loops.fused_loop import has_short_nodes
from zyxf.lower.target import Target

# A kernel of a step that the plan runs, and the plan's choice of what to run next.
LAUNCH, CHOICE = 4000, 6000
# What a compute unit does in a cycle: instructions, and bytes from the device's cache.
_INSTRUCTIONS, _BYTES = 96, 24
_TENSOR_SPEEDUP = 6
# The cycles between a warp's instructions, if it has its scheduler to itself.
_LONE_WARP = 1.5
# Even a small matmul loads, multiplies and stores, one after another.
_MATMUL_LATENCY = 2000
# For each column of a factorisation.
_PIVOT = 300
# A step that is one elementwise kernel takes this share of a launch.
_LONE_MAP = 0.6
# A gather or a concatenation may fuse, but is so likely to end a kernel.
_SHUFFLE = 0.25
# A reduction of so few terms needs no kernel of its own.
_FUSED_TERMS = 8


def points(node: Node) -> int:
    """The elements, or the products, that it computes."""
    if node.primitive.has_subgraphs or node.primitive in prim.VIEWS:
        return 1
    if node.primitive is array_ops.MATMUL:
        return estimate(node.result.type.size * node.operands[0].type.shape[-1])
    values = node.operands[1:2] if node.primitive is array_ops.SCATTER else node.results
    return sum(estimate(x.type.size) for x in values)


def instruction_count(node: Node) -> int:
    """For a node with no nested graphs."""
    if node.primitive is array_ops.REDUCE:
        return estimate(node.operands[0].type.size)
    return points(node) * (2 if node.primitive is array_ops.MATMUL else cost_of(node))


def divergence(lanes: int) -> float:
    """How many more steps the slowest of so many lanes of a while loop is taken to have than a usual one."""
    return 1 + math.log2(max(lanes, 1)) / 8


def instructions_in_all(node: Node, among: int = 1, once: bool = False) -> float:
    """Those of each of so many work-items. With `once`, every loop takes one step."""
    if not node.primitive.has_subgraphs:
        return max(instruction_count(node) / among, cost_of(node))
    inner = (instructions_in_all(x, among, once) for graph in subgraphs(node.params) for x in graph.nodes)
    return sum(inner) * (1 if once else trips_of(node))


def work_item_cycles(loop: Node, instances: int, target: Target) -> float:
    """At least about so many, if a work-item runs each of these."""
    return instructions_in_all(loop, instances) * max(
        _LONE_WARP, instances / _INSTRUCTIONS / target.compute_units
    )


class Launching(NamedTuple):
    target: Target
    # The cycles of an inner loop if groups ran it, which are infinite if they would not.
    in_groups: Callable[[Node], float]

    def loop(self, loop: Node, graphs: Sequence[Graph]) -> float:
        step = sum(map(self._graph, graphs))
        if loop.primitive is SCAN:
            return trips_of(loop) * step
        lanes = estimate(WHILE.params(loop)["condition"].outputs[0].type.size)
        return trips_of(loop) * (step + CHOICE) * divergence(lanes)

    def _graph(self, graph: Graph) -> float:
        """The kernels on its longest path cannot fuse with each other. Half of the others may."""
        total, kernels, depths = 0.0, 0.0, dict[Value, int]()
        for node in graph.nodes:
            is_short = node.primitive is array_ops.REDUCE and has_short_nodes([node], _FUSED_TERMS)
            is_fused = is_inlinable(node.primitive) or is_short or node.primitive is BARRIER
            depth = max((depths.get(operand, 0) for operand in node.operands), default=0)
            depths.update(dict.fromkeys(node.results, depth + (not is_fused)))
            kernels += _SHUFFLE if node.primitive in (array_ops.GATHER, prim.CONCATENATE) else not is_fused
            if node.primitive is COND:
                total += CHOICE + min(map(self._graph, subgraphs(node.params)))
            elif node.primitive in (SCAN, WHILE):
                total += self._inner_loop(node)
            else:
                total += self._work(node)
        mapped = sum(estimate(x.type.nbytes) for x in graph.outputs if depths.get(x) == 0)
        launches = max((kernels + max(depths.values(), default=0)) / 2, _LONE_MAP)
        return total + LAUNCH * launches + 2 * mapped / _BYTES / self.target.compute_units

    def _inner_loop(self, loop: Node) -> float:
        """At the best level that it may have alone."""
        graphs = list(subgraphs(loop.params))
        nodes = [node for graph in graphs for node in all_nodes(graph)]
        if not has_short_nodes(nodes) or any(node.primitive is array_ops.SCATTER for node in nodes):
            return min(self.loop(loop, graphs), self.in_groups(loop))
        plain = [node for node in nodes if not node.primitive.has_subgraphs]
        in_work_items = max(sum(map(self._work, plain)), 2 * sum(map(cost_of, plain)))
        return min(self.loop(loop, graphs), trips_of(loop) * in_work_items)

    def _work(self, node: Node) -> float:
        """What the whole device takes for it, beyond a launch."""
        if node.primitive is BARRIER or not node.operands:
            return 0
        source, units = node.operands[0].type, self.target.compute_units
        if node.primitive is SMALL_MATRICES:
            return (_PIVOT + 2 * estimate(source.size) / _INSTRUCTIONS / units) * estimate(source.shape[-1])
        if node.primitive is array_ops.MATMUL:
            params = array_ops.MATMUL.params(node)
            is_quick = allows_tensor_cores(source.dtype, params["dtype"], params["precision"], self.target)
            nbytes = sum(estimate(value.type.nbytes) for value in (*node.operands, node.result))
            return _MATMUL_LATENCY + (
                max(points(node) / (_TENSOR_SPEEDUP if is_quick else 1) / _INSTRUCTIONS, nbytes / _BYTES)
                / units
            )
        return instruction_count(node) / _INSTRUCTIONS / units
