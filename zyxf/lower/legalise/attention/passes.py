"""Lowers attention to flash attention on a GPU: kernels with an online softmax, which store no scores."""

from collections.abc import Sequence

from zyxf.graph import dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.attention import ATTENTION, ATTENTION_TANGENT, used_extras
from zyxf.graph.calls import body_of
from zyxf.graph.nodes import Graph, Node, Value
from zyxf.graph.types import ArrayType
from zyxf.lower.analysis.primitives import ATTENTION_PASS, AttentionPassParams
from zyxf.lower.legalise.attention.masks import live_scores, tile_ranges
from zyxf.lower.legalise.attention.operands import from_bits, interleaved_heads, statistics
from zyxf.lower.legalise.attention.tilings import ALL_GRADIENTS, OUTPUT, Tiling, choose_passes, owns_keys
from zyxf.lower.rewrite.inlining import Inliner, TargetedInliner
from zyxf.lower.rewrite.packing import copy_width, packed

# The float32 sums of a one-pass gradient's queries lie in runs of this many features, as registers hold them.
_RUN = 8


def lower_attention(graph: TargetedInliner, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
    is_forward, composite = node.primitive is ATTENTION, ATTENTION.params(node)
    if node.primitive is ATTENTION_TANGENT:
        return graph.inline(body_of(node), operands)
    q, k, v, *extras = operands if is_forward else operands[3:-1]
    if not (passes := choose_passes(node, q.type, v.type, graph.target, graph.knobs)):
        return graph.inline(body_of(node), operands)
    score = Inliner().rebuild(composite["score"])
    dropout, slope = (x and Inliner().rebuild(x) for x in (composite["dropout"], composite.get("slope")))
    drawn = used_extras(dropout)
    # A learned extra's gradient is stored score by score, so no tile may be skipped.
    live = None if composite.get("learned") else live_scores(graph, score, extras)
    condition, heads = live and live.condition, interleaved_heads(graph, q)
    matrices = [packed(graph, x, x.type.ndim - 1) for x in (*(() if is_forward else operands[-1:]), q, k, v)]
    tables = [] if is_forward else [statistics(graph, operands[:3], operands[-1])]
    wanted = dict(zip(OUTPUT if is_forward else ALL_GRADIENTS, (x.type for x in node.results)))
    found: dict[str, Value] = {}
    others: Sequence[Value] = ()
    for makes, tiling in passes.items():
        rest = node.results[len(wanted) :] if makes[0] in ("output", "queries") else ()
        is_summed = [makes == ALL_GRADIENTS and name == "queries" for name in makes]
        stored = [
            _sums_type(wanted[name], tiling) if summed else _stored_type(wanted[name], heads, v.type)
            for name, summed in zip(makes, is_summed)
        ]
        params = AttentionPassParams(
            makes=makes,
            types=(*stored, *(x.type for x in rest)),
            score=score,
            dropout=dropout,
            slope=slope,
            condition=condition,
            only_scales=_only_scales(graph, score, extras, condition),
            tiling=tiling,
        )
        ranges = tile_ranges(graph, live, q.type, k.type, (tiling.own, tiling.streamed), owns_keys(makes))
        read = [from_bits(graph, x, owns_keys(makes)) if at in drawn else x for at, x in enumerate(extras)]
        results = graph.add(ATTENTION_PASS, [ranges, *tables, *matrices, *read], params)
        for name, summed, result in zip(makes, is_summed, results):
            found[name] = _as_wanted(graph, result, (0, 1, 3, 2, 4) if summed else (0, 2, 1, 3), wanted[name])
        others = results[len(makes) :] or others
    return [*(found[name] for name in wanted), *others]


def _stored_type(wanted: ArrayType, heads: int, v: ArrayType) -> ArrayType:
    """[groups of heads, tokens, heads, features], which are padded to whole vectors."""
    *batch, tokens, features = wanted.shape
    padded = dims.round_up(features, copy_width(v.dtype))
    return wanted.with_shape((dims.product(batch) // heads, tokens, heads, padded))


def _sums_type(wanted: ArrayType, tiling: Tiling) -> ArrayType:
    """[heads, blocks of 64 queries, runs, queries, features]."""
    blocks = dims.round_up(wanted.shape[-2], tiling.streamed) // 64
    shape = dims.product(wanted.shape[:-2]), blocks, tiling.key_width // _RUN, 64, _RUN
    return ArrayType(shape, dtypes.FLOAT32)


def _as_wanted(graph: TargetedInliner, stored: Value, order: tuple[int, ...], wanted: ArrayType) -> Value:
    x, last = graph.transpose(stored, order), wanted.ndim - 1
    shape = x.type.shape
    matrix = shape[2:] if len(shape) == 4 else (shape[1] * shape[2], shape[3] * shape[4])
    x = graph.reshape(x, (*wanted.shape[:-2], *matrix))
    x = graph.sliced(graph.sliced(x, last, 0, wanted.shape[-1]), last - 1, 0, wanted.shape[-2])
    rounded = graph.cast(x, wanted.dtype)
    if rounded is not x:
        graph.place(rounded, "recomputed")
    return rounded


def _only_scales(
    graph: Inliner, score: Graph, extras: Sequence[Value], condition: tuple[int, bool] | None
) -> bool:
    def is_uniform(extra: Value) -> bool:
        spread = graph.made_by(extra, prim.BROADCAST)
        return spread is not None and all(
            a < extra.type.ndim - 2 for a in prim.BROADCAST.params(spread)["axes"]
        )

    factors = {name for name, extra in zip(score.inputs[1:], extras) if is_uniform(extra)}

    def scales(step: Node) -> bool:
        if step.primitive is scalar.SELECT:
            return condition is not None and step.operands[0] is score.inputs[1 + condition[0]]
        if step.primitive is prim.CAST:
            return step.result.type.dtype == dtypes.FLOAT32
        if step.primitive is scalar.DIV:
            return step.operands[1] in factors
        return step.primitive is scalar.MUL and not factors.isdisjoint(step.operands)

    return all(map(scales, score.nodes))
