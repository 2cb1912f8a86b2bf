"""Attention as kernels that never store the scores, where the target has tensor cores."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.attention import ATTENTION, ATTENTION_GRADIENTS
from zyxf.graph.dims import estimate
from zyxf.graph.nodes import Graph, Node, Primitive, Value
from zyxf.graph.types import ArrayType
from zyxf.lower.inlining import Inliner
from zyxf.lower.packing import copy_width, line_width, packed
from zyxf.lower.splitting import power_of_two
from zyxf.lower.target import Target

# A group keeps this many tokens of one side, and streams those of the other past them, this many at a time.
OWN_TOKENS, STREAMED_TOKENS = 128, 64
_WIDEST_HEAD = 128
_FEWEST_TOKENS = 16
# A masked score at or below this weighs nothing beside any that a product gives.
_NEGLIGIBLE_SCORE = -9e8


class AttentionPass(Primitive):
    """One kernel: the `role` is "output", "queries" or "keys", which also gives the values' gradient.

    Its operands are each own tile's range of streamed tiles; for a gradient, each query's peak, reciprocal
    total and mean slope, and the cotangent; then q, k, v and the extras.
    """

    several_results = True

    def infer(self, *operands: ArrayType, types: tuple[ArrayType, ...], **others: Any) -> Sequence[ArrayType]:
        return types


ATTENTION_PASS = AttentionPass("attention_pass", internal=True)


def tables_of(node: Node) -> int:
    """How many of a pass's leading operands its template reads from memory itself."""
    return 1 if node.params["role"] == "output" else 2


class Staging(NamedTuple):
    """The features of keys and of values, rounded up to 1, 2 or 4 lines, and the stages of the stream."""

    key_width: int
    value_width: int
    itemsize: int
    # Of the own side: the queries alone, or for a gradient, two matrices.
    own_width: int
    stages: int

    @staticmethod
    def of(k: ArrayType, v: ArrayType, is_forward: bool, target: Target) -> "Staging | None":
        keys, values = (max(power_of_two(estimate(x.shape[-1])), line_width(v.dtype)) for x in (k, v))
        itemsize, own = v.dtype.itemsize, keys if is_forward else keys + values
        most = 3 if (keys + values) * itemsize <= 256 else 2
        options = (Staging(keys, values, itemsize, own, stages) for stages in range(most, 0, -1))
        return next((option for option in options if option.local_bytes <= target.dynamic_local_bytes), None)

    @property
    def ring_offset(self) -> int:
        return OWN_TOKENS * self.own_width * self.itemsize

    @property
    def stage_bytes(self) -> int:
        return STREAMED_TOKENS * (self.key_width + self.value_width) * self.itemsize

    @property
    def local_bytes(self) -> int:
        return self.ring_offset + self.stages * self.stage_bytes + 1024


def lower_attention(graph: Inliner, node: Node, operands: Sequence[Value], target: Target) -> Sequence[Value]:
    is_forward = node.primitive is ATTENTION
    q, k, v, *extras = operands if is_forward else operands[3:-1]
    if node.primitive not in (ATTENTION, ATTENTION_GRADIENTS) or not _fits(q.type, v.type, node, target):
        return graph.inline(node.params["body"], operands)
    params = {name: Inliner().rebuild(body) for name, body in node.params.items() if name != "body"}
    live = _live_scores(graph, params["score"], extras)

    def whole_vectors(x: Value) -> Value:
        return packed(graph, x, x.type.ndim - 1)

    def run(
        role: str, matrices: Sequence[Value], statistics: Sequence[Value], *leading: Value
    ) -> list[Value]:
        """Features are padded with zeros for the kernel, and its `matrices` of results cut back."""
        widths = [matrix.type.shape[-1] for matrix in matrices]
        types = [
            x.type.with_shape((*x.type.shape[:-1], dims.round_up(w, copy_width(v.type.dtype))))
            for x, w in zip(matrices, widths)
        ]
        inputs = [
            _ranges(graph, live, q.type, k.type, role == "keys"),
            *leading,
            *map(whole_vectors, (q, k, v)),
            *extras,
        ]
        results = graph.add(
            ATTENTION_PASS, inputs, {**params, "role": role, "types": (*types, *(x.type for x in statistics))}
        )
        return [graph.sliced(x, x.type.ndim - 1, 0, w) for x, w in zip(results, widths)] + [
            *results[len(widths) :]
        ]

    if is_forward:
        return run("output", node.results[:1], node.results[1:])
    (output, peak, total), cotangent = operands[:3], operands[-1]
    leading = _statistics(graph, output, peak, total, cotangent), whole_vectors(cotangent)
    return run("queries", node.results[:1], (), *leading) + run("keys", node.results[1:], (), *leading)


def _fits(q: ArrayType, v: ArrayType, node: Node, target: Target) -> bool:
    widths = q.shape[-1], v.shape[-1]
    if target.matrix_unit is None or not all(isinstance(w, int) and w <= _WIDEST_HEAD for w in widths):
        return False
    score: Graph = node.params["score"]
    is_single = all(type.dtype.itemsize <= 4 for type in (score.input_types[0], *score.output_types))
    is_narrow = node.primitive is ATTENTION or node.operands[-1].type.dtype == v.dtype
    has_room = Staging.of(q, v, node.primitive is ATTENTION, target) is not None
    return (
        is_single
        and is_narrow
        and has_room
        and min(estimate(q.shape[-2]), estimate(v.shape[-2])) >= _FEWEST_TOKENS
    )


def _statistics(graph: Inliner, output: Value, peak: Value, total: Value, cotangent: Value) -> Value:
    """For each query, as one vector: its peak, 1 over its total, and its weights' mean cotangent.

    The queries are padded to whole tiles.
    """
    last = peak.type.ndim
    products = graph.emit(
        scalar.MUL, graph.cast(output, dtypes.FLOAT32), graph.cast(cotangent, dtypes.FLOAT32)
    )
    mean = graph.emit(array_ops.REDUCE, products, op=scalar.ADD, axes=(last,))
    columns = peak, graph.emit(scalar.DIV, graph.full(1, dtypes.FLOAT32), total), mean, mean
    table = graph.emit(
        prim.CONCATENATE, *(graph.reshape(x, (*peak.type.shape, 1)) for x in columns), axis=last
    )
    return graph.padded(table, last - 1, 0, dims.round_up(peak.type.shape[-1], OWN_TOKENS), 0)


class _Live(NamedTuple):
    """Where scores can matter: over queries, keys, and those of the batch's `axes` that this varies along."""

    mask: Value
    axes: tuple[int, ...]


def _live_scores(graph: Inliner, score: Graph, extras: Sequence[Value]) -> _Live | None:
    steps = [node for node in score.nodes if node.primitive is not prim.CAST]
    if not steps or steps[-1].primitive is not scalar.SELECT:
        return None
    given = dict(zip(score.inputs[1:], extras))
    condition, if_set, if_unset = steps[-1].operands
    fill = given.get(if_set, given.get(if_unset))
    constant = None if fill is None else graph.uniform(fill)
    # A bias could make the other scores as low as a finite fill.
    is_biased = any(node.primitive in (scalar.ADD, scalar.SUB) for node in steps)
    if (
        condition not in given
        or constant is None
        or not float(constant) <= (-float("inf") if is_biased else _NEGLIGIBLE_SCORE)
    ):
        return None
    mask = given[condition]
    rank, spread = mask.type.ndim, graph.made_by(mask, prim.BROADCAST)
    axes = tuple(sorted({*(spread.params["axes"] if spread else range(rank)), rank - 2, rank - 1}))
    if spread is not None:
        shape = tuple(mask.type.shape[axis] for axis in axes)
        mask = graph.emit(
            prim.BROADCAST, *spread.operands, shape=shape, axes=tuple(map(axes.index, spread.params["axes"]))
        )
    visible, last = graph.emit(scalar.NOT, mask) if if_set in given else mask, len(axes) - 1
    # A query that sees no key spreads its weight over all of them, or is NaN throughout.
    blind = graph.emit(scalar.NOT, graph.emit(array_ops.REDUCE, visible, op=scalar.OR, axes=(last,)))
    return _Live(graph.emit(scalar.OR, visible, graph.spread(blind, visible.type.shape, last)), axes[:-2])


def _ranges(graph: Inliner, live: _Live | None, q: ArrayType, k: ArrayType, owns_keys: bool) -> Value:
    """For each own tile, the first streamed tile that matters, and the one after the last."""
    own, streamed = (k, q) if owns_keys else (q, k)
    batch, count = q.shape[:-2], dims.ceil_div(streamed.shape[-2], STREAMED_TOKENS)
    shape = (*batch, dims.ceil_div(own.shape[-2], OWN_TOKENS), 1)
    ends = [graph.full(0, dtypes.INT32), graph.number(count, dtypes.INT32)]
    if live is not None:
        rank = len(live.axes)
        sizes = (STREAMED_TOKENS, OWN_TOKENS) if owns_keys else (OWN_TOKENS, STREAMED_TOKENS)
        tiles = graph.chunked(graph.chunked(live.mask, rank + 1, sizes[1], False), rank, sizes[0], False)
        matters = graph.emit(array_ops.REDUCE, tiles, op=scalar.OR, axes=(rank + 1, rank + 3))
        matters = graph.transpose(matters, (*range(rank), rank + owns_keys, rank + 1 - owns_keys))
        number = graph.emit(prim.IOTA, size=count, dtype=dtypes.INT32)
        following = graph.emit(scalar.ADD, number, graph.full(1, dtypes.INT32))
        ends = [
            graph.emit(
                array_ops.REDUCE, graph.emit(scalar.SELECT, matters, end, otherwise), op=op, axes=(rank + 1,)
            )
            for op, end, otherwise in ((scalar.MIN, number, ends[1]), (scalar.MAX, following, ends[0]))
        ]
    axes = () if live is None else (*live.axes, len(batch))
    return graph.emit(
        prim.CONCATENATE,
        *(graph.emit(prim.BROADCAST, end, shape=shape, axes=axes) for end in ends),
        axis=len(shape) - 1,
    )
