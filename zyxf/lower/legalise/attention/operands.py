"""Puts attention's operands in the forms that its kernels read fastest."""

import math
from collections.abc import Sequence

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.nodes import Value
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.lower.analysis.access import Element
from zyxf.lower.ir import index as ix
from zyxf.lower.legalise.attention.tilings import STATISTICS_ROWS
from zyxf.lower.rewrite.inlining import Inliner
from zyxf.lower.rewrite.packing import locate, views_of

WORD_BITS = 32
_MOST_STEPS_FROM_MASK = 6


def interleaved_heads(graph: Inliner, q: Value) -> int:
    """How many heads lie side by side within each token. Results are wanted in that layout too."""
    *batch, tokens, _ = q.type.shape
    token, head = ix.counter("token", tokens), ix.counter("head", dims.product(batch))
    element = Element(q, (*ix.unflatten(ix.of(head), tuple(batch)), ix.of(token), ix.ZERO))
    stored = locate(element, views_of(graph.producers.get)).element
    steps = dict(ix.flatten(stored.indices, stored.value.type.shape).terms)
    token_step = steps.pop(token, 0)
    heads = dims.product(atom.high + 1 for atom, step in steps.items() if dims.provably_lt(step, token_step))
    return heads if isinstance(heads, int) and heads > 0 and dims.divides(heads, dims.product(batch)) else 1


def from_bits(graph: Inliner, x: Value, by_queries: bool, most_steps: int = _MOST_STEPS_FROM_MASK) -> Value:
    """`x`, with dropout's random bools drawn once for all passes, and stored as bits.

    A word has the bits of neighbouring keys, or with `by_queries` those of neighbouring queries.
    """
    node = graph.producers.get(x)
    if node is None or most_steps == 0 or x.type.ndim < 2:
        return x
    is_view = node.primitive in prim.VIEWS
    if x.type.dtype == dtypes.BOOL and not is_view:
        if min(map(dims.estimate, x.type.shape[-2:])) < WORD_BITS:
            return x
        x = _through_words(graph, x, x.type.ndim - 1)
        return _through_words(graph, x, x.type.ndim - 2) if by_queries else x
    if not (is_view or node.primitive is prim.CAST or isinstance(node.primitive, ScalarOp)):
        return x
    operands = [from_bits(graph, operand, by_queries, most_steps - 1) for operand in node.operands]
    return graph.emit(node.primitive, *operands, **node.params)


def _through_words(graph: Inliner, mask: Value, axis: int) -> Value:
    bits = graph.cast(graph.chunked(mask, axis, WORD_BITS, False), dtypes.UINT32)
    shape = bits.type.shape
    places = graph.iota(shape, axis + 1, dtypes.UINT32)
    placed = graph.emit(scalar.SHIFT_LEFT, bits, places)
    words = graph.emit(array_ops.REDUCE, placed, op=scalar.OR, axes=(axis + 1,))
    shifted = graph.emit(scalar.SHIFT_RIGHT, graph.spread(words, shape, axis + 1), places)
    is_set = graph.with_number(scalar.NE, graph.with_number(scalar.AND, shifted, 1), 0)
    joined = graph.reshape(is_set, (*shape[:axis], shape[axis] * WORD_BITS, *shape[axis + 2 :]))
    return graph.sliced(joined, axis, 0, mask.type.shape[axis])


def statistics(graph: Inliner, results: Sequence[Value], cotangent: Value) -> Value:
    """For each query, in whole tiles: its peak, -log2 of its total, its weights' mean cotangent, and log2
    of the weight of a score of 0."""
    output, peak, total = results
    last = peak.type.ndim
    products = graph.emit(
        scalar.MUL, graph.cast(output, dtypes.FLOAT32), graph.cast(cotangent, dtypes.FLOAT32)
    )
    mean = graph.emit(array_ops.REDUCE, products, op=scalar.ADD, axes=(last,))
    shrinking = graph.emit(
        scalar.MUL, graph.emit(scalar.LOG, total), graph.full(-1 / math.log(2), dtypes.FLOAT32)
    )
    offset = graph.emit(scalar.SUB, shrinking, graph.with_number(scalar.MUL, peak, 1 / math.log(2)))
    columns = peak, shrinking, mean, offset
    table = graph.emit(
        prim.CONCATENATE, *(graph.reshape(x, (*peak.type.shape, 1)) for x in columns), axis=last
    )
    return graph.padded(table, last - 1, 0, dims.round_up(peak.type.shape[-1], STATISTICS_ROWS), 0)
