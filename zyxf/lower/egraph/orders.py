"""Adds to a chain of integer matmuls the order that multiplies least."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from zyxf.graph import dtypes
from zyxf.graph import primitives as prim
from zyxf.graph.array_ops import MATMUL
from zyxf.graph.attention import swap_last_axes
from zyxf.graph.builder import GraphBuilder
from zyxf.graph.dims import estimate, product
from zyxf.graph.equivalence import EITHER
from zyxf.graph.nodes import Graph, Node, Value, producers_of

_MOST_FACTORS = 8
# A smaller saving would not repay the time that choosing takes.
_LEAST_SAVING = 2**21


class _Factor(NamedTuple):
    value: Value
    is_transposed: bool

    def extent(self, axis: int) -> int:
        """The rows for axis 0, and the columns for axis 1."""
        return estimate(self.value.type.shape[-2 + (axis ^ self.is_transposed)])


def with_other_orders(graph: Graph, least_ratio: float) -> Graph:
    """`graph` with an e-class for each matmul that another order gives in `least_ratio` times less work."""
    products = [node for node in graph.nodes if _is_regroupable(node)]
    if len(products) < 2:
        return graph
    chains = _Chains(graph)
    replacements = {node: new for node in products if (new := chains.as_eclass(node, least_ratio))}
    if not replacements:
        return graph
    nodes = tuple(new for node in graph.nodes for new in replacements.get(node, (node,)))
    return dataclasses.replace(graph, nodes=nodes)


def _is_regroupable(node: Node) -> bool:
    """Integers give the same bits in any order. Floats can cancel or overflow in one, and not in another."""
    if node.primitive is not MATMUL or any(x.type.dtype != node.result.type.dtype for x in node.operands):
        return False
    return dtypes.is_integer(node.result.type.dtype)


class _Chains:
    def __init__(self, graph: Graph) -> None:
        self._producers = producers_of(graph.nodes)
        self._users = Counter([*graph.outputs, *(value for node in graph.nodes for value in node.operands)])

    def as_eclass(self, last: Node, least_ratio: float) -> list[Node]:
        """The nodes that take the place of `last`, or none."""
        builder = GraphBuilder()
        builder.source = last.source
        written = Value(last.result.type)
        alternatives = {"as written": written}
        batch = estimate(product(last.result.type.shape[:-2]))
        # A matmul that others use too may have to be computed anyway, so it is also tried as a factor.
        for name, opens_shared in (("regrouped", False), ("regrouped throughout", True)):
            factors, opened = self._factors(last, opens_shared)
            work = sum(estimate(n.result.type.size * n.operands[0].type.shape[-1]) for n in opened)
            least, splits = _best_order(factors)
            pays = batch * least * least_ratio <= work and work - batch * least >= _LEAST_SAVING
            if pays:
                value = _multiplied(builder, factors, splits, (0, len(factors) - 1))
                alternatives.update({} if value in alternatives.values() else {name: value})
        if len(alternatives) == 1:
            return []
        either = Node(
            EITHER,
            tuple(alternatives.values()),
            {"alternatives": tuple(alternatives)},
            last.results,
            last.source,
        )
        return [dataclasses.replace(last, results=(written,)), *builder.nodes, either]

    def _factors(self, last: Node, opens_shared: bool) -> tuple[list[_Factor], list[Node]]:
        """The factors of a matmul from left to right, and the matmuls that join them as written."""
        factors, opened, position = [_Factor(x, False) for x in last.operands], [last], 0
        while position < len(factors) < _MOST_FACTORS:
            found = self._matmul_behind(factors[position], opens_shared)
            if found is None:
                position += 1
                continue
            node, is_transposed = found
            opened.append(node)
            parts = [_Factor(x, is_transposed) for x in node.operands]
            factors[position : position + 1] = parts[:: -1 if is_transposed else 1]
        return factors, opened

    def _matmul_behind(self, factor: _Factor, opens_shared: bool) -> tuple[Node, bool] | None:
        """Looks through transposes of the matrix, and through reshapes that undo each other."""
        value, is_transposed = factor
        shape = value.type.shape
        while (node := self._producers.get(value)) and (opens_shared or self._users[value] == 1):
            is_whole = value.type.shape == shape
            if is_whole and _is_regroupable(node):
                return node, is_transposed
            rank = len(shape)
            swap = (*range(rank - 2), rank - 1, rank - 2)
            if (
                is_whole
                and node.primitive is prim.TRANSPOSE
                and prim.TRANSPOSE.params(node)["permutation"] == swap
            ):
                shape, is_transposed = node.operands[0].type.shape, not is_transposed
            elif node.primitive is not prim.RESHAPE:
                break
            value = node.operands[0]
        return None


def _best_order(factors: Sequence[_Factor]) -> tuple[int, dict[tuple[int, int], int]]:
    """The fewest multiplications, and for each run of factors, the last of its left part."""
    count = len(factors)
    costs, splits = {(only, only): 0 for only in range(count)}, {}
    for first, last in sorted(itertools.combinations(range(count), 2), key=lambda run: run[1] - run[0]):
        outer = factors[first].extent(0) * factors[last].extent(1)
        costs[first, last], splits[first, last] = min(
            (costs[first, split] + costs[split + 1, last] + outer * factors[split].extent(1), split)
            for split in range(first, last)
        )
    return costs[0, count - 1], splits


def _multiplied(
    builder: GraphBuilder,
    factors: Sequence[_Factor],
    splits: dict[tuple[int, int], int],
    run: tuple[int, int],
) -> Value:
    first, last = run
    if first == last:
        value, is_transposed = factors[first]
        return swap_last_axes(builder, value) if is_transposed else value
    parts = (first, splits[run]), (splits[run] + 1, last)
    left, right = (_multiplied(builder, factors, splits, part) for part in parts)
    return builder.emit(MATMUL, left, right, dtype=left.type.dtype, precision="default")
