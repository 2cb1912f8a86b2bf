"""Finds attention where it was written by hand, so that it can be lowered as flash attention.

It looks for a matmul, any elementwise steps, a softmax along the keys, any dropout, and a matmul. That
cannot be a registered pattern, which is one fixed graph at fixed shapes: the steps are arbitrary and must be
extracted, the rows may be reshaped between them, and sizes may be symbolic.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from zyxf.graph import dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.array_ops import MATMUL, REDUCE
from zyxf.graph.attention import ATTENTION, AttentionParams, decomposition, swap_last_axes
from zyxf.graph.builder import GraphBuilder
from zyxf.graph.dims import Dim, Shape
from zyxf.graph.nodes import Graph, KnowsProducers, Node, Primitive, Value, producers_of, remove_dead_nodes
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.graph.types import ArrayType

_MOST_STEPS, _MOST_LATER_STEPS = 24, 10
_FLASH_DTYPES = (dtypes.BFLOAT16, dtypes.FLOAT16, dtypes.FLOAT32)

# A digit of a row's number: how many rows one step of it moves, and how many values it takes.
_Digit = tuple[Dim, Dim]


class _Match(NamedTuple):
    # The matmul of the queries and the keys.
    first_matmul: Node
    # Its result, or the transpose of that if the keys are its left operand.
    raw_scores: Value
    # From there to the last matmul, but for the softmax: each node, with its operand that comes from there.
    steps: list[tuple[Node, Value]]
    # How many of them come before the softmax.
    softmax_at: int


def recognise_attention(
    graph: Graph, is_wanted: Callable[[Node], bool] | None = None, zeros: Collection[Value] = ()
) -> Graph:
    """`graph` with each attention over floats of up to 32 bits as one node. Its other values stay.

    `zeros` are values from outside it that are known to be 0.
    """
    candidates = [
        node
        for node in graph.nodes
        if node.primitive is MATMUL and node.operands[0].type.dtype in _FLASH_DTYPES
    ]
    if len(candidates) < 2:
        return graph
    matcher = _Matcher(graph, zeros)
    replacements = {node: _replacement(node, match) for node in candidates if (match := matcher.match(node))}
    replacements = {old: new for old, new in replacements.items() if not is_wanted or is_wanted(new[-1])}
    if not replacements:
        return graph
    nodes = tuple(new for node in graph.nodes for new in replacements.get(node, (node,)))
    return remove_dead_nodes(Graph(graph.inputs, nodes, graph.outputs))


def is_zero(value: Value, producers: Mapping[Value, Node], zeros: Collection[Value] = ()) -> bool:
    while (node := producers.get(value)) and node.primitive in (prim.BROADCAST, prim.CAST):
        value = node.operands[0]
    if node is None or node.primitive is not prim.CONSTANT:
        return value in zeros
    return not any(prim.CONSTANT.params(node)["literal"].value.tobytes())


def _swaps_last_axes(node: Node) -> bool:
    if node.primitive is not prim.TRANSPOSE:
        return False
    rank = node.result.type.ndim
    return prim.TRANSPOSE.params(node)["permutation"] == (*range(rank - 2), rank - 1, rank - 2)


def _keeps_rows(node: Node) -> bool:
    """Whether it is a transpose or a reshape that leaves the last axis as it is."""
    if node.primitive is prim.TRANSPOSE:
        return prim.TRANSPOSE.params(node)["permutation"][-1] == node.result.type.ndim - 1
    return node.primitive is prim.RESHAPE and node.result.type.shape[-1:] == node.operands[0].type.shape[-1:]


class _Matcher(KnowsProducers):
    def __init__(self, graph: Graph, zeros: Collection[Value]) -> None:
        self.producers, self.zeros = producers_of(graph.nodes), zeros
        self.uses = Counter([*graph.outputs, *(operand for node in graph.nodes for operand in node.operands)])
        # How many elementwise steps and row views lie between a matmul and each value that is so reached.
        self.distances: dict[Value, int] = {}
        for node in graph.nodes:
            if node.primitive is MATMUL or (
                _swaps_last_axes(node) and self.made_by(node.operands[0], MATMUL)
            ):
                self.distances[node.result] = 0
            elif isinstance(node.primitive, ScalarOp) or node.primitive is prim.CAST or _keeps_rows(node):
                reached = {operand for operand in node.operands if operand in self.distances}
                if len(reached) == 1 and (distance := self.distances[reached.pop()]) < _MOST_STEPS:
                    self.distances[node.result] = distance + 1

    def match(self, weighted_sum: Node) -> _Match | None:
        if (path := self._path_to_softmax(weighted_sum.operands[0], weighted_sum, _MOST_LATER_STEPS)) is None:
            return None
        scores, later = path
        steps = []
        while self.distances[scores]:
            node = self.producers[scores]
            scores = next(operand for operand in node.operands if operand in self.distances)
            steps.append((node, scores))
        node = self.producers[self._beneath(scores, prim.TRANSPOSE)]
        match = _Match(node, scores, steps[::-1] + later, len(steps))
        alike = node.operands[0].type.dtype == weighted_sum.operands[1].type.dtype
        is_empty = any(value.type.size == 0 for value in (*node.operands, *weighted_sum.operands))
        return match if alike and not is_empty and _keeps_batches(match, weighted_sum) else None

    def _path_to_softmax(
        self, weights: Value, weighted_sum: Node, most: int
    ) -> tuple[Value, list[tuple[Node, Value]]] | None:
        """The scores from which a softmax, and then up to `most` linear steps, make `weights`; and those."""
        node = self.producers.get(weights)
        if node is None or self.uses[weights] != 1:
            return None
        if (scores := self._softmax_operand(weights)) is not None:
            return (scores, []) if scores in self.distances else None
        for operand in self._linear_operands(node, weighted_sum) if most else ():
            if path := self._path_to_softmax(operand, weighted_sum, most - 1):
                return path[0], [*path[1], (node, operand)]
        return None

    def _linear_operands(self, node: Node, weighted_sum: Node) -> Sequence[Value]:
        """Those of which the result is a multiple."""
        if node.primitive is scalar.SELECT:
            pairs = node.operands[1:], node.operands[:0:-1]
            return [kept for kept, other in pairs if is_zero(other, self.producers, self.zeros)]
        if node.primitive is scalar.DIV or _rounds_no_more(node, weighted_sum) or _keeps_rows(node):
            return node.operands[:1]
        return node.operands if node.primitive is scalar.MUL else ()

    def _softmax_operand(self, weights: Value) -> Value | None:
        """The `x` of which `weights` is the softmax along rows, with the maximum subtracted, or None."""
        quotient = self.made_by(weights, scalar.DIV)
        power = quotient and self.made_by(quotient.operands[0], scalar.EXP)
        shifted = power and self.made_by(power.operands[0], scalar.SUB)
        if quotient is None or power is None or shifted is None:
            return None
        scores, peak = shifted.operands
        is_softmax = self._is_row_total(
            quotient.operands[1], scalar.ADD, power.result
        ) and self._is_row_total(peak, scalar.MAX, scores)
        return scores if is_softmax else None

    def _is_row_total(self, spread: Value, op: ScalarOp, of: Value) -> bool:
        """Whether `spread` is the reduction of each row of `of`, repeated along that row."""
        shape, broadcast = of.type.shape, self.made_by(spread, prim.BROADCAST)
        if broadcast is None:
            return False
        sizes = dict(zip(prim.BROADCAST.params(broadcast)["axes"], broadcast.operands[0].type.shape))
        if tuple(sizes.get(axis, 1) for axis in range(len(shape))) != (*shape[:-1], 1):
            return False
        total = self.made_by(self._beneath(broadcast.operands[0], prim.RESHAPE, scalar.STOP_GRADIENT), REDUCE)
        if total is None or total.params != {"op": op, "axes": (len(shape) - 1,)}:
            return False
        # A sum whose gradient is stopped is not a softmax. The maximum cancels either way.
        if op is scalar.ADD:
            return (
                total.operands[0] is of and self._beneath(broadcast.operands[0], prim.RESHAPE) is total.result
            )
        return self._beneath(total.operands[0], scalar.STOP_GRADIENT) is of

    def _beneath(self, value: Value, *primitives: Primitive) -> Value:
        """The value that a chain of these primitives made `value` from."""
        while (node := self.producers.get(value)) and node.primitive in primitives:
            value = node.operands[0]
        return value


def _rounds_no_more(node: Node, weighted_sum: Node) -> bool:
    """Whether it is a cast that loses no more than the composite's own cast of the weights does."""
    harmless = weighted_sum.operands[1].type.dtype, dtypes.FLOAT32, dtypes.FLOAT64
    return node.primitive is prim.CAST and node.result.type.dtype in harmless


def _views(match: _Match, first_step: int = 0) -> list[Node]:
    return [node for node, _ in match.steps[first_step:] if _keeps_rows(node)]


def _keeps_batches(match: _Match, weighted_sum: Node) -> bool:
    """Whether the views move rows only within their batch, so that each row keeps its own keys."""
    before, after = match.raw_scores.type.shape, weighted_sum.operands[0].type.shape
    views = _views(match)
    if not views or before[-2] != after[-2] or 0 in before:
        return not views
    # The most significant digit comes first.
    digits = [(before[-2], dims.product(before[:-2])), (1, before[-2])]
    for view in views:
        if view.primitive is prim.TRANSPOSE:
            axes = _digits_by_axis(digits, view.operands[0].type.shape[:-1])
            if axes is None:
                return False
            digits = [
                digit for axis in prim.TRANSPOSE.params(view)["permutation"][:-1] for digit in axes[axis]
            ]
    rows = dims.product(before[:-1])
    for step, count in digits:
        if rows != before[-2] and count != 1:
            if step * count != rows:
                return False
            rows = step
    return rows == before[-2]


def _digits_by_axis(digits: Sequence[_Digit], shape: Shape) -> list[list[_Digit]] | None:
    """The digits that each axis spans, cut where an axis ends within one. None if that leaves a remainder."""
    pending = [digit for digit in reversed(digits) if digit[1] != 1]
    axes: list[list[_Digit]] = []
    for extent in shape:
        axes.append([])
        while extent != 1:
            step, count = pending.pop()
            if (rest := dims.exact_quotient(extent, count)) is not None:
                axes[-1].append((step, count))
                extent = rest
            elif (rest := dims.exact_quotient(count, extent)) is not None:
                axes[-1].append((step * rest, extent))
                pending.append((step, rest))
                extent = 1
            else:
                return None
    return axes


def _replacement(weighted_sum: Node, match: _Match) -> Sequence[Node]:
    graph = GraphBuilder()
    graph.source = weighted_sum.source

    def viewed(x: Value, views: Sequence[Node]) -> Value:
        for view in views:
            reshapes = view.primitive is prim.RESHAPE
            x = (
                graph.reshape(x, (*prim.RESHAPE.params(view)["shape"][:-1], x.type.shape[-1]))
                if reshapes
                else graph.emit(view.primitive, x, **view.params)
            )
        return x

    # Each other operand of each step, with the scalar that stands for it.
    scalars = {
        (number, other): Value(other.type.with_shape(()))
        for number, (node, carried) in enumerate(match.steps)
        for other in node.operands
        if other is not carried
    }

    def scalar_graph(type: ArrayType, numbers: range) -> Graph:
        steps = GraphBuilder()
        steps.source = weighted_sum.source
        x = first = Value(type.with_shape(()))
        for number in numbers:
            if not _keeps_rows(node := match.steps[number][0]):
                operands = (scalars.get((number, operand), x) for operand in node.operands)
                x = steps.emit(node.primitive, *operands, **node.params)
        return steps.finish([first, *scalars.values()], [x])

    score = scalar_graph(match.raw_scores.type, range(match.softmax_at))
    has_dropout = any(number >= match.softmax_at for number, _ in scalars)
    later = range(match.softmax_at, len(match.steps))
    dropout = scalar_graph(score.output_types[0], later) if has_dropout else None
    extras = [viewed(other, _views(match, number)) for number, other in scalars]
    v = weighted_sum.operands[1]
    q, keys = match.first_matmul.operands
    if match.raw_scores is not match.first_matmul.result:
        q, keys = swap_last_axes(graph, keys), swap_last_axes(graph, q)
    q = viewed(q, _views(match))
    k = swap_last_axes(graph, graph.reshape(keys, (*v.type.shape[:-2], *keys.type.shape[-2:])))
    operands = (q, k, v, *extras)
    body = decomposition(
        operands, score, dropout, MATMUL.params(match.first_matmul), MATMUL.params(weighted_sum)
    )
    results = (weighted_sum.result, *map(Value, body.output_types[1:]))
    params = AttentionParams(body=body, score=score, dropout=dropout)
    return [*graph.nodes, Node(ATTENTION, operands, params, results, weighted_sum.source)]
