"""Several scatters into one array, as in the gradient of an interpolation, become one. They share a sort."""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence

from zyxf.graph import dims
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.array_ops import SCATTER
from zyxf.graph.nodes import Graph, Node, Value
from zyxf.lower.legalise.indexing.counting import name_distinct_places
from zyxf.lower.legalise.indexing.scatter import SERIAL_UPDATES
from zyxf.lower.rewrite.inlining import Inliner

_LONGEST_CHAIN = 8


def with_scatters_joined(graph: Graph) -> Graph:
    sums = {node.result: node for node in graph.nodes if _is_costly_sum(node)}
    if len(sums) < 2:
        return graph
    uses = Counter(itertools.chain(graph.outputs, *(node.operands for node in graph.nodes)))
    continued = {
        first
        for node in sums.values()
        if (first := sums.get(node.operands[0])) and uses[first.result] == 1 and _are_alike(first, node)
    }
    return _Joiner(continued).rebuild(graph) if continued else graph


def _is_costly_sum(node: Node) -> bool:
    if node.primitive is not SCATTER or SCATTER.params(node)["unique"]:
        return False
    return (
        SCATTER.params(node)["op"] is scalar.ADD
        and dims.estimate(node.operands[2].type.size) > SERIAL_UPDATES
    )


def _are_alike(first: Node, second: Node) -> bool:
    pairs = zip(first.operands[1:], second.operands[1:])
    return first.params == second.params and all(x.type.matches(y.type) for x, y in pairs)


class _Joiner(Inliner):
    def __init__(self, continued: Collection[Node] = ()) -> None:
        """The result of each of the `continued` scatters goes only into another like it."""
        super().__init__()
        self._continued = continued
        # The updates and indices that are still to be applied, by the result that they were for.
        self._waiting: dict[Value, list[Sequence[Value]]] = {}

    def rewrite(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if node.primitive is not SCATTER:
            return self.add(node.primitive, operands, node.params)
        (x, *own), chain = operands, self._waiting.pop(node.operands[0], [])
        is_cheap = name_distinct_places(self, own[1:])
        if node in self._continued and len(chain) + 1 < _LONGEST_CHAIN and not is_cheap:
            self._waiting[node.result] = [*chain, own]
            return [x]
        if not chain:
            return self.add(SCATTER, operands, node.params)
        axis = own[1].type.ndim
        return self.add(
            SCATTER, [x, *(self._stacked(parts, axis) for parts in zip(*chain, own))], node.params
        )

    def _stacked(self, parts: Sequence[Value], axis: int) -> Value:
        before, after = parts[0].type.shape[:axis], parts[0].type.shape[axis:]
        if len(set(parts)) == 1:
            # An index that counts a batch's rows can then still be seen to.
            return self.spread(parts[0], (*before, len(parts), *after), axis)
        return self.emit(prim.CONCATENATE, *(self.reshape(x, (*before, 1, *after)) for x in parts), axis=axis)
