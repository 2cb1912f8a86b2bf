"""Chooses which of a tile's values are held, and which are computed again wherever they are used."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.control import COND, carry_count, loop_params
from zyxf.graph.nodes import Graph, Node, Value, producers_of
from zyxf.graph.simplify import is_elementwise
from zyxf.lower.analysis import access
from zyxf.lower.analysis.instances import DoesNotFit
from zyxf.lower.analysis.primitives import EXCHANGE
from zyxf.lower.analysis.remat_cost import cost_of
from zyxf.lower.loops.groups.program import (
    Array,
    Scope,
)

# A reduction of so few terms is written out where it is used.
_SHORT = 4
# Up to this many instructions are repeated by each user, which costs less than a stage.
_REPEATED = 4
_MOST_INLINED = 256


class Recipe(NamedTuple):
    """How one element is computed from held values."""

    # Each with whether it is read only at that element's own position.
    leaves: dict[Value, bool]
    instructions: int = 0


def terms_of(node: Node) -> int:
    if not isinstance(count := dims.product(access.reduced_shape(node)), int):
        raise DoesNotFit
    return count


def is_fold(node: Node) -> bool:
    if node.primitive is not array_ops.REDUCE:
        return False
    is_product = array_ops.combiner_of(node) is scalar.MUL and dtypes.is_float(node.result.type.dtype)
    return terms_of(node) > _SHORT and not is_product


class Holding:
    def __init__(self, graph: Graph, inputs: Sequence[Array]) -> None:
        self.graph = graph
        self.scope = Scope(producers_of(graph.nodes), set(graph.inputs), dict(zip(graph.inputs, inputs)))
        self._recipes: dict[Value, Recipe] = {}
        self._choose_held()
        # The last node to read each held value, unless an output does.
        self._last_reader = {
            leaf: node for node in graph.nodes if self._is_held(node) for leaf in self._recipe(node).leaves
        }
        for output in graph.outputs:
            for leaf in self._as_operand(output).leaves:
                self._last_reader.pop(leaf, None)

    def _base(self, value: Value) -> Value:
        """A reshape lies in its operand's memory."""
        while (node := self.scope.producers.get(value)) and node.primitive is prim.RESHAPE:
            value = node.operands[0]
        return value

    def _is_held(self, node: Node) -> bool:
        return not self.scope.held.isdisjoint(node.results)

    def _as_operand(self, value: Value) -> Recipe:
        return Recipe({value: True}) if value in self.scope.held else self._recipes[value]

    def _recipe(self, node: Node) -> Recipe:
        op, leaves = node.primitive, dict[Value, bool]()
        is_aligned = is_elementwise(op) or op is prim.RESHAPE
        if op is prim.BROADCAST:
            is_aligned = node.result.type.size == node.operands[0].type.size
        parts = list(map(self._as_operand, dict.fromkeys(node.operands)))
        for part in parts:
            for leaf, aligned in part.leaves.items():
                leaves[leaf] = aligned and is_aligned and leaves.get(leaf, True)
        instructions = sum(part.instructions for part in parts)
        if op is array_ops.REDUCE:
            return Recipe(
                leaves, max(instructions, 1) if is_fold(node) else (instructions + 2) * terms_of(node)
            )
        return Recipe(leaves, instructions + (0 if op.has_subgraphs else cost_of(node)))

    def _choose_held(self) -> None:
        graph, held = self.graph, self.scope.held
        users, repeated, in_memory, updated = Counter(graph.outputs), set[Value](), set[Value](), set[Value]()
        for node in reversed(graph.nodes):
            op = node.primitive
            for operand in set(node.operands):
                users[operand] += users[node.result] if op in prim.VIEWS else 1
            if op in (*prim.VIEWS, prim.PAD, prim.CONCATENATE, array_ops.GATHER):
                size, is_passed_on = (
                    dims.estimate(node.result.type.size),
                    op in prim.VIEWS and node.result in repeated,
                )
                repeated.update(x for x in node.operands if is_passed_on or dims.estimate(x.type.size) < size)
            elif op is array_ops.MATMUL:
                repeated.update(node.operands)
            elif op is array_ops.SCATTER:
                updated.add(self._base(node.operands[0]))
            elif op.has_subgraphs:
                first = len(node.operands) if op is COND else loop_params(node)["constants"]
                rest = () if op is COND else node.operands[first + carry_count(node) :]
                in_memory.update(map(self._base, (*node.operands[:first], *rest)))
        for node in graph.nodes:
            if (
                node.primitive.has_subgraphs
                or node.primitive in (array_ops.SCATTER, array_ops.MATMUL, EXCHANGE)
                or is_fold(node)
            ):
                held.update(node.results)
                continue
            value, recipe = node.result, self._recipe(node)
            self._recipes[value], size = recipe, dims.estimate(value.type.size)
            # A part of an array is read before that is updated.
            is_part = any(
                self._base(x) in updated and dims.estimate(x.type.size) > size for x in node.operands
            )
            limit = 0 if size == 1 or value in repeated else _REPEATED if users[value] > 1 else _MOST_INLINED
            is_dear = recipe.instructions > limit and node.primitive not in prim.VIEWS
            if value in in_memory or ((is_part or is_dear) and isinstance(value.type.size, int)):
                held.add(value)
