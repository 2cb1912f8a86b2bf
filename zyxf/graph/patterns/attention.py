"""Finds attention where it was written by hand, so that it can be lowered as flash attention.

It looks for a matmul, any elementwise steps, a softmax along the keys, and a matmul. That cannot be a
registered pattern, which is one fixed graph at fixed shapes: the steps are arbitrary and must be extracted,
the rows may be reshaped between them, and sizes may be symbolic.
"""

from collections import Counter
from collections.abc import Callable, Sequence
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

_MOST_STEPS = 24
_FLASH_DTYPES = (dtypes.BFLOAT16, dtypes.FLOAT16, dtypes.FLOAT32)

# A digit of a row's number: how many rows one step of it moves, and how many values it takes.
_Digit = tuple[Dim, Dim]


class _Match(NamedTuple):
    # The matmul of the queries and the keys.
    first_matmul: Node
    # From that matmul to the softmax: each node, with its operand that comes from the matmul.
    steps: list[tuple[Node, Value]]
    # The views of the rows after the softmax.
    later_views: list[Node]


def recognise_attention(graph: Graph, is_wanted: Callable[[Node], bool] | None = None) -> Graph:
    """`graph` with each attention over floats of up to 32 bits as one node. Its other values stay."""
    candidates = [
        node
        for node in graph.nodes
        if node.primitive is MATMUL and node.operands[0].type.dtype in _FLASH_DTYPES
    ]
    if len(candidates) < 2:
        return graph
    matcher = _Matcher(graph)
    replacements = {node: _replacement(node, match) for node in candidates if (match := matcher.match(node))}
    replacements = {old: new for old, new in replacements.items() if not is_wanted or is_wanted(new[-1])}
    if not replacements:
        return graph
    nodes = tuple(new for node in graph.nodes for new in replacements.get(node, (node,)))
    return remove_dead_nodes(Graph(graph.inputs, nodes, graph.outputs))


def _keeps_rows(node: Node) -> bool:
    """Whether it is a transpose or a reshape that leaves the last axis as it is."""
    if node.primitive is prim.TRANSPOSE:
        return prim.TRANSPOSE.params(node)["permutation"][-1] == node.result.type.ndim - 1
    return node.primitive is prim.RESHAPE and node.result.type.shape[-1:] == node.operands[0].type.shape[-1:]


class _Matcher(KnowsProducers):
    def __init__(self, graph: Graph) -> None:
        self.producers = producers_of(graph.nodes)
        self.uses = Counter([*graph.outputs, *(operand for node in graph.nodes for operand in node.operands)])
        # How many elementwise steps and row views lie between a matmul and each value that is so reached.
        self.distances: dict[Value, int] = {}
        for node in graph.nodes:
            if node.primitive is MATMUL:
                self.distances[node.result] = 0
            elif isinstance(node.primitive, ScalarOp) or node.primitive is prim.CAST or _keeps_rows(node):
                reached = {operand for operand in node.operands if operand in self.distances}
                if len(reached) == 1 and (distance := self.distances[reached.pop()]) < _MOST_STEPS:
                    self.distances[node.result] = distance + 1

    def match(self, weighted_sum: Node) -> _Match | None:
        weights, later_views = weighted_sum.operands[0], []
        while (
            (node := self.producers.get(weights))
            and self.uses[weights] == 1
            and (_rounds_no_more(node, weighted_sum) or _keeps_rows(node))
        ):
            later_views += [node] if _keeps_rows(node) else []
            weights = node.operands[0]
        scores = self._softmax_operand(weights) if self.uses[weights] == 1 else None
        if scores not in self.distances:
            return None
        steps = []
        while (node := self.producers[scores]).primitive is not MATMUL:
            scores = next(operand for operand in node.operands if operand in self.distances)
            steps.append((node, scores))
        match = _Match(node, steps[::-1], later_views[::-1])
        alike = node.operands[0].type.dtype == weighted_sum.operands[1].type.dtype
        is_empty = any(value.type.size == 0 for value in (*node.operands, *weighted_sum.operands))
        return match if alike and not is_empty and _keeps_batches(match, weighted_sum) else None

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
    return [node for node, _ in match.steps[first_step:] if _keeps_rows(node)] + match.later_views


def _keeps_batches(match: _Match, weighted_sum: Node) -> bool:
    """Whether the views move rows only within their batch, so that each row keeps its own keys."""
    before, after = match.first_matmul.result.type.shape, weighted_sum.operands[0].type.shape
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
    graph, steps = GraphBuilder(), GraphBuilder()
    graph.source = steps.source = weighted_sum.source

    def viewed(x: Value, views: Sequence[Node]) -> Value:
        for view in views:
            reshapes = view.primitive is prim.RESHAPE
            x = (
                graph.reshape(x, (*prim.RESHAPE.params(view)["shape"][:-1], x.type.shape[-1]))
                if reshapes
                else graph.emit(view.primitive, x, **view.params)
            )
        return x

    inputs, extras = [Value(match.first_matmul.result.type.with_shape(()))], []
    score = inputs[0]
    for number, (node, carried) in enumerate(match.steps):
        if not _keeps_rows(node):
            others = {v: Value(v.type.with_shape(())) for v in node.operands if v is not carried}
            inputs += others.values()
            extras += [viewed(other, _views(match, number)) for other in others]
            score = steps.emit(node.primitive, *(others.get(v, score) for v in node.operands), **node.params)
    v = weighted_sum.operands[1]
    q, keys = viewed(match.first_matmul.operands[0], _views(match)), match.first_matmul.operands[1]
    k = swap_last_axes(graph, graph.reshape(keys, (*v.type.shape[:-2], *keys.type.shape[-2:])))
    operands, score_graph = (q, k, v, *extras), steps.finish(inputs, [score])
    body = decomposition(
        operands, score_graph, MATMUL.params(match.first_matmul), MATMUL.params(weighted_sum)
    )
    results = (weighted_sum.result, *map(Value, body.output_types[1:]))
    return [
        *graph.nodes,
        Node(
            ATTENTION, operands, AttentionParams(body=body, score=score_graph), results, weighted_sum.source
        ),
    ]
