"""Attention as a composite, which lowering may run as flash attention, with an online softmax.

It is a matmul, any elementwise steps, a softmax along the keys, and a matmul. The steps are the scalar graph
`score`, of the first matmul's result and of `extras` such as a mask, which all have the shape of the scores.
Steps after the softmax are the scalar graph `dropout`, of a weight and the same extras. It is linear in that.
"""

from collections.abc import Sequence
from typing import NotRequired

from zyxf.graph import dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.array_ops import MATMUL, REDUCE, MatmulParams
from zyxf.graph.builder import GraphBuilder
from zyxf.graph.calls import Call, CallParams
from zyxf.graph.nodes import Graph, Value


class AttentionParams(CallParams):
    score: Graph
    dropout: Graph | None
    # Only derivatives have it: the extras, by number, that are differentiated too, as a learned bias is.
    learned: NotRequired[tuple[int, ...]]
    # Only `ATTENTION_GRADIENTS` has it.
    slope: NotRequired[Graph]


class Composite(Call[AttentionParams]):
    """A call that stays whole until lowering, where a target may do better than its `body`."""

    is_call = False
    is_step = True


# From q, k and v, each [*batch, tokens, features], and the extras: the output, then each row's greatest
# score and its sum of exponentials, which have no derivative.
ATTENTION = Composite("attention")
# From those three results, those operands, and tangents of q, k, v and the learned extras: the output's.
ATTENTION_TANGENT = Composite("attention_tangent")
# The same, but from the output's cotangent to theirs. `slope` is the transpose of `score`.
ATTENTION_GRADIENTS = Composite("attention_gradients")


def used_extras(steps: Graph | None) -> set[int]:
    """The numbers of those that a scalar graph reads."""
    if steps is None:
        return set()
    used = {operand for step in steps.nodes for operand in step.operands}
    return {number for number, extra in enumerate(steps.inputs[1:]) if extra in used}


def swap_last_axes(graph: GraphBuilder, x: Value) -> Value:
    rank = x.type.ndim
    return graph.transpose(x, (*range(rank - 2), rank - 1, rank - 2))


def decomposition(
    operands: Sequence[Value], score: Graph, dropout: Graph | None, first: MatmulParams, second: MatmulParams
) -> Graph:
    """The `body` of an attention node. `first` and `second` are the parameters of its two matmuls."""
    graph = GraphBuilder()
    q, k, v, *extras = inputs = [Value(operand.type) for operand in operands]
    (scores,) = graph.inline(score, [graph.emit(MATMUL, q, swap_last_axes(graph, k), **first), *extras])
    shape, last = scores.type.shape, scores.type.ndim - 1

    def along_rows(total: Value) -> Value:
        return graph.emit(prim.BROADCAST, total, shape=shape, axes=tuple(range(last)))

    peak = graph.emit(REDUCE, graph.emit(scalar.STOP_GRADIENT, scores), op=scalar.MAX, axes=(last,))
    powers = graph.emit(scalar.EXP, graph.emit(scalar.SUB, scores, along_rows(peak)))
    total = graph.emit(REDUCE, powers, op=scalar.ADD, axes=(last,))
    weights = graph.emit(scalar.DIV, powers, along_rows(total))
    if dropout is not None:
        (weights,) = graph.inline(dropout, [weights, *extras])
    weights = graph.cast(weights, v.type.dtype)
    statistics = [graph.cast(graph.emit(scalar.STOP_GRADIENT, x), dtypes.FLOAT32) for x in (peak, total)]
    return graph.finish(inputs, [graph.emit(MATMUL, weights, v, **second), *statistics])
