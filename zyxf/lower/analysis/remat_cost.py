"""The cost of rematerialising a value: of computing it again instead of storing it."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from zyxf.graph import array_ops, dims
from zyxf.graph import primitives as prim
from zyxf.graph.nodes import Graph, Node, Primitive, Value
from zyxf.graph.quantised import DEQUANTISE
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.graph.simplify import is_elementwise
from zyxf.lower.analysis.primitives import CHECKED_SUM
from zyxf.lower.target import Target

_MOST_STEPS = 48
_MOST_LEAVES = 12
# Less than it is, so that a cast of a quantised array is not stored either.
_DECODING_COST = 2
# It seldom runs its loops, but they are too long to write out twice.
_CHECKING_COST = 100
_MOVING_OR_MAKING = prim.VIEWS | {
    DEQUANTISE,
    prim.PAD,
    prim.CONCATENATE,
    array_ops.GATHER,
    prim.CONSTANT,
    prim.DIMENSION,
    prim.IOTA,
}


class RematCost(NamedTuple):
    # The arrays in memory that it starts from. An ordered set, cut short if it grows long.
    leaves: dict[Value, None]
    # The nodes that compute, or None if there are too many to be worth repeating.
    steps: frozenset[Node] | None

    @property
    def cost(self) -> float:
        return float("inf") if self.steps is None else sum(map(cost_of, self.steps))

    def is_worth_repeating(self, value: Value, target: Target) -> bool:
        """Whether it is quick, and reads little more than the value itself would take."""
        size = dims.estimate(value.type.size)
        read = sum(
            min(dims.estimate(leaf.type.size), size) * leaf.type.dtype.itemsize for leaf in self.leaves
        )
        return self.cost <= target.recompute_limit and read <= 1.25 * dims.estimate(value.type.nbytes) + 4096


def cost_of(node: Node) -> int:
    if isinstance(node.primitive, ScalarOp):
        return node.primitive.cost
    if node.primitive is DEQUANTISE:
        return _DECODING_COST
    if node.primitive is CHECKED_SUM:
        return _CHECKING_COST
    if node.primitive in prim.VIEWS or not node.operands:
        return 0
    return 1 if is_elementwise(node.primitive) else 2 * len(node.operands)


def is_inlinable(primitive: Primitive) -> bool:
    """Whether any one element can be computed alone, in a few steps."""
    return is_elementwise(primitive) or primitive in _MOVING_OR_MAKING or primitive is CHECKED_SUM


def find_remat_costs(graph: Graph, stored: Collection[Value], target: Target) -> dict[Value, RematCost]:
    """One for each value. One that is `stored`, or likely to be, is a leaf of those that use it."""
    users = Counter(operand for node in graph.nodes for operand in set(node.operands))
    remat_costs: dict[Value, RematCost] = {}
    as_ingredient: dict[Value, RematCost] = {}

    def ingredient(value: Value) -> RematCost:
        return as_ingredient.get(value) or RematCost({value: None}, frozenset())

    for node in graph.nodes:
        leaves: dict[Value, None] = {}
        steps: frozenset[Node] | None = frozenset({node} if cost_of(node) else ())
        for part in map(ingredient, node.operands):
            leaves.update(part.leaves)
            steps = None if steps is None or part.steps is None else steps | part.steps
        if not is_inlinable(node.primitive) or len(leaves) > _MOST_LEAVES or len(steps or ()) > _MOST_STEPS:
            leaves, steps = dict.fromkeys(list(leaves)[-_MOST_LEAVES:]), None
        remat = RematCost(leaves, steps)
        remat_costs.update(dict.fromkeys(node.results, remat))
        if is_inlinable(node.primitive):
            shared = users[node.result] > 1 and not remat.is_worth_repeating(node.result, target)
            if not (shared or (node.result in stored and leaves)):
                as_ingredient[node.result] = remat
    return remat_costs
