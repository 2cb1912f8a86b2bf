"""The cost of a whole program, as `cost_analysis` gives it."""

from collections import Counter
from collections.abc import Sequence

from zyxf.graph import array_ops, dims
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.control import COND, SCAN
from zyxf.graph.convolution import CONVOLUTION
from zyxf.graph.nodes import Graph, Node, subgraphs
from zyxf.graph.primitives import VIEWS
from zyxf.lower.explain.costs import operations
from zyxf.lower.explain.work import Work
from zyxf.lower.plan.steps import Nested, Plan, Repeat

FLOPS, TRANSCENDENTALS, BYTES = "flops", "transcendentals", "bytes accessed"
_TRANSCENDENTAL = frozenset(
    {scalar.POW, scalar.SQRT, scalar.RSQRT, scalar.CBRT, scalar.EXP, scalar.LOG, scalar.SIGMOID}
    | {scalar.SIN, scalar.COS, scalar.TAN, scalar.ASIN, scalar.ACOS, scalar.ATAN}
    | {scalar.SINH, scalar.COSH, scalar.TANH, scalar.ASINH, scalar.ACOSH, scalar.ATANH}
    | {scalar.ERF, scalar.ERFC, scalar.ERFINV}
)


def graph_totals(graph: Graph) -> Counter[str]:
    """As if each node were a kernel. A while loop counts one step, and a `cond` its dearest branch."""
    totals: Counter[str] = Counter()
    for node in graph.nodes:
        totals += _node_totals(node)
    return totals


def _node_totals(node: Node) -> Counter[str]:
    if node.primitive.has_subgraphs:
        totals: Counter[str] = Counter()
        for body in map(graph_totals, subgraphs(node.params)):
            totals = totals | body if node.primitive is COND else totals + body
        steps = dims.estimate(SCAN.params(node)["length"]) if node.primitive is SCAN else 1
        return Counter({name: amount * steps for name, amount in totals.items()})
    if node.primitive in VIEWS or node.primitive is scalar.STOP_GRADIENT or not node.operands:
        return Counter()
    nbytes = sum(dims.estimate(value.type.nbytes) for value in (*node.operands, *node.results))
    return Counter(
        {BYTES: nbytes, TRANSCENDENTALS if node.primitive in _TRANSCENDENTAL else FLOPS: _flops(node)}
    )


def _flops(node: Node) -> int:
    if node.primitive is CONVOLUTION:
        terms = dims.product(node.operands[1].type.shape[1:-1])
        return dims.estimate(2 * node.result.type.size * terms)
    if node.primitive is array_ops.MATMUL:
        return dims.estimate(2 * node.result.type.size * node.operands[0].type.shape[-1])
    if node.primitive is array_ops.REDUCE:
        # A sum of n terms takes n - 1 additions.
        return max(dims.estimate(node.operands[0].type.size - node.result.type.size), 0)
    if isinstance(node.primitive, scalar.ScalarOp):
        return dims.estimate(node.result.type.size)
    return operations(node, None) or 0


def kernel_bytes(works: Sequence[Work], plan: Plan) -> int:
    """What a plan's kernels read and write. A while loop counts one step, and every branch counts."""
    total, trips = 0, [1]
    for work in works:
        del trips[work.depth + 1 :]
        if isinstance(work.step, Nested):
            trips.append(trips[-1] * (dims.estimate(work.step.count) if isinstance(work.step, Repeat) else 1))
        else:
            nbytes = kernel_bytes(work.merged, plan) if work.merged else work.cost(plan, None).nbytes
            total += trips[-1] * (nbytes or 0)
    return total
