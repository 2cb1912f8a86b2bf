"""Lowers the attention of a few queries, as in decoding, by splitting the keys among the groups.

Query heads that share their keys go together, so the cache is read once, and only where it is not masked.
"""

from collections.abc import Sequence

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.attention import ATTENTION
from zyxf.graph.dims import estimate
from zyxf.graph.nodes import Graph, Node, Value
from zyxf.graph.types import ArrayType
from zyxf.lower.analysis.access import Element, fastest_axis
from zyxf.lower.analysis.primitives import COPY
from zyxf.lower.analysis.split_attention import SPLIT_ATTENTION, THREADS_PER_KEY, SplitAttentionParams
from zyxf.lower.ir import index as ix
from zyxf.lower.legalise.attention.masks import live_scores
from zyxf.lower.rewrite.inlining import Inliner, TargetedInliner
from zyxf.lower.rewrite.packing import locate
from zyxf.lower.target import Target

_MOST_QUERIES, _FEWEST_KEYS, _WIDEST_HEAD = 8, 256, 256
# With more queries for each key, matmuls are faster.
_MOST_ROWS = 32
_MOST_SHARING = 128
_ROWS_OF_A_GROUP, _ROWS_OF_A_CORE = 8, 4
_GROUP_SIZE = 128
# Longest first.
_GPU_CHUNKS, _CPU_CHUNKS = (256, 128, 64), (1024, 512, 256)


def has_few_queries(node: Node) -> bool:
    """Of an attention node: whether its types suit splitting the keys."""
    q, k, v = (operand.type for operand in node.operands[:3])
    score = ATTENTION.params(node)["score"]
    return (
        ATTENTION.params(node)["dropout"] is None
        and dims.is_fixed_within(q.shape[-2], _MOST_QUERIES)
        and estimate(k.shape[-2]) >= _FEWEST_KEYS
        and all(dims.is_fixed_within(x.shape[-1], _WIDEST_HEAD) and x.shape[-1] % 4 == 0 for x in (k, v))
        and all(type.dtype.itemsize <= 4 for type in (score.input_types[0], *score.output_types))
    )


def split_attention(graph: TargetedInliner, node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
    """The results of an attention node, or None if they are better computed in another way."""
    if node.primitive is not ATTENTION or not has_few_queries(node):
        return None
    q, k, v, *extras = operands
    queries, sharing = dims.fixed(q.type.shape[-2]), _sharing(graph, k, v)
    if (
        any(fastest_axis(x, graph.producers.get) != x.type.ndim - 1 for x in (k, v))
        or (queries > 1 and queries * sharing > _MOST_ROWS)
        or (graph.target.is_gpu and graph.target.max_group_size < _GROUP_SIZE)
        or not graph.knobs.choose("split_keys", True, [False])
    ):
        return None
    score = Inliner().rebuild(ATTENTION.params(node)["score"])
    rows, chunk, group_size = _shape(graph, k.type, v.type, queries, sharing)
    params = SplitAttentionParams(score=score, sharing=sharing, rows=rows, chunk=chunk, group_size=group_size)
    bounds = _bounds(graph, score, extras, q.type, k.type)
    sums, peaks, totals = graph.add(SPLIT_ATTENTION, (q, k, v, *bounds, *extras), params)

    def merged(peaks: Value, *parts: Value) -> list[Value]:
        peak = graph.emit(array_ops.REDUCE, peaks, op=scalar.MAX, axes=(0,))
        shares = graph.emit(
            scalar.EXP, graph.emit(scalar.SUB, peaks, graph.spread(peak, peaks.type.shape, 0))
        )
        terms = (graph.emit(scalar.MUL, shares, part) for part in parts)
        return [peak, *(graph.emit(array_ops.REDUCE, x, op=scalar.ADD, axes=(0,)) for x in terms)]

    # Each feature merges the statistics for itself, so that all the reductions share a kernel.
    spread = (graph.emit(COPY, graph.spread(x, sums.type.shape, x.type.ndim)) for x in (peaks, totals))
    _, total, weighted = merged(*spread, sums)
    return [
        graph.cast(graph.emit(scalar.DIV, weighted, total), node.results[0].type.dtype),
        *merged(peaks, totals),
    ]


def _sharing(graph: Inliner, *matrices: Value) -> int:
    """The longest runs of the batch within which the matrices are only repeated."""
    batch = matrices[0].type.shape[:-2]
    count = dims.product(batch)

    def repeats(x: Value, run: int) -> bool:
        within = ix.counter("within", run)
        leading = ix.unflatten(ix.of(ix.counter("run", count // run)) * run + ix.of(within), batch)
        inner = (ix.of(ix.counter("any", dim)) for dim in x.type.shape[-2:])
        indices = locate(Element(x, (*leading, *inner)), graph.producers.get).element.indices
        return all(within not in index.variables for index in indices)

    runs = (run for run in range(_MOST_SHARING, 1, -1) if dims.divides(run, count))
    return next((run for run in runs if all(repeats(x, run) for x in matrices)), 1)


def _shape(
    graph: TargetedInliner, k: ArrayType, v: ArrayType, queries: int, sharing: int
) -> tuple[int, int, int]:
    """The queries, the keys and the work-items of a group."""
    target, choose = graph.target, graph.knobs.choose
    caches, keys = estimate(dims.product(k.shape[:-2]) // sharing), estimate(k.shape[-2])

    def evenly(most: int) -> int:
        return dims.fixed(dims.ceil_div(queries * sharing, dims.ceil_div(queries * sharing, most)))

    def filling(chunks: Sequence[int]) -> int:
        enough = (chunk for chunk in chunks if caches * -(-keys // chunk) >= 2 * target.compute_units)
        return next(enough, chunks[-1])

    if not target.is_gpu:
        return evenly(_ROWS_OF_A_CORE), filling(_CPU_CHUNKS), 1
    chunk = filling(_GPU_CHUNKS)
    blocks = map(evenly, range(_ROWS_OF_A_GROUP, 0, -1))
    rows = next(rows for rows in blocks if _fits(k, v, rows, chunk, _GROUP_SIZE, target))
    chunk = choose(
        "chunk", chunk, (n for n in (64, 128, 256, 512) if _fits(k, v, rows, n, _GROUP_SIZE, target))
    )
    return (
        rows,
        chunk,
        choose("threads", _GROUP_SIZE, (n for n in (64, 256) if _fits(k, v, rows, chunk, n, target))),
    )


def _fits(k: ArrayType, v: ArrayType, rows: int, chunk: int, group_size: int, target: Target) -> bool:
    shares = max(THREADS_PER_KEY * chunk, group_size * 8)
    floats = rows * (dims.fixed(k.shape[-1]) + chunk + shares) + 2 * group_size
    return group_size <= target.max_group_size and 4 * floats <= target.free_local_bytes


def _bounds(graph: Inliner, score: Graph, extras: Sequence[Value], q: ArrayType, k: ArrayType) -> list[Value]:
    """For each query, the start and the end of the keys that can weigh anything."""
    zero, count = graph.full(0, dtypes.INT32), graph.number(k.shape[-2], dtypes.INT32)
    if (live := live_scores(graph, score, extras)) is None:
        return [graph.broadcast_to(bound, q.shape[:-1]) for bound in (zero, count)]
    last = live.visible.type.ndim - 1
    key = graph.iota(live.visible.type.shape, last)
    start, end = (
        graph.emit(array_ops.REDUCE, graph.emit(scalar.SELECT, live.visible, *pair), op=op, axes=(last,))
        for op, *pair in ((scalar.MIN, key, count), (scalar.MAX, graph.with_number(scalar.ADD, key, 1), zero))
    )
    # A query that sees no key spreads its weight over all of them, or is NaN throughout.
    is_blind = graph.emit(scalar.EQ, end, zero)
    bounds = (graph.emit(scalar.SELECT, is_blind, *pair) for pair in ((zero, start), (count, end)))
    return [graph.emit(prim.BROADCAST, x, shape=q.shape[:-1], axes=(*live.axes, q.ndim - 2)) for x in bounds]
