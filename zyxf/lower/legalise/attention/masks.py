"""Finds the tiles of scores that attention's mask hides throughout, and those that it leaves clear."""

from collections.abc import Sequence
from typing import NamedTuple

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.nodes import Graph, Value
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.graph.types import ArrayType
from zyxf.lower.rewrite.inlining import Inliner

# A masked score at or below this weighs nothing beside any that a matmul gives.
_NEGLIGIBLE_SCORE = -9e8
_SCALINGS = (scalar.MUL, scalar.DIV, scalar.TANH)


class Live(NamedTuple):
    """Where a mask lets scores through: over queries, keys, and the batch's `axes` that it varies along."""

    visible: Value
    axes: tuple[int, ...]
    # Its number among the extras, and its value there.
    condition: tuple[int, bool]


def live_scores(graph: Inliner, score: Graph, extras: Sequence[Value]) -> Live | None:
    steps = [node for node in score.nodes if node.primitive is not prim.CAST]
    if not steps or steps[-1].primitive is not scalar.SELECT:
        return None
    given = dict(zip(score.inputs[1:], extras))
    condition, if_set, if_unset = steps[-1].operands
    fill = given.get(if_set, given.get(if_unset))
    constant = None if fill is None else graph.uniform(fill)
    # A bias or an earlier mask could make the other scores as low as a finite fill.
    is_biased = any(node.operands and node.primitive not in _SCALINGS for node in steps[:-1])
    if (
        condition not in given
        or constant is None
        or not float(constant) <= (-float("inf") if is_biased else _NEGLIGIBLE_SCORE)
    ):
        return None
    mask = given[condition]
    rank, spread = mask.type.ndim, graph.made_by(mask, prim.BROADCAST)
    varying = prim.BROADCAST.params(spread)["axes"] if spread else range(rank)
    axes = tuple(sorted({*varying, rank - 2, rank - 1}))
    if spread is not None:
        shape = tuple(mask.type.shape[axis] for axis in axes)
        mask = graph.emit(prim.BROADCAST, *spread.operands, shape=shape, axes=tuple(map(axes.index, varying)))
    visible = graph.emit(scalar.NOT, mask) if if_set in given else mask
    return Live(visible, axes[:-2], (score.inputs.index(condition) - 1, if_set not in given))


def tile_ranges(
    graph: Inliner, live: Live | None, q: ArrayType, k: ArrayType, tile: tuple[int, int], owns_keys: bool
) -> Value:
    """For each own tile, the start and end of the streamed tiles that matter, then of a run of clear ones.

    `tile` has the own tokens of a tile, and the streamed ones.
    """
    own, streamed = (k, q) if owns_keys else (q, k)
    batch, count = q.shape[:-2], dims.ceil_div(streamed.shape[-2], tile[1])
    zero, total = graph.full(0, dtypes.INT32), graph.number(count, dtypes.INT32)
    ends, axes = [zero, total, zero, zero], () if live is None else (*live.axes, len(batch))
    if live is not None:
        # Narrow streamed tiles are judged several at a time, so that all the passes can share that work.
        run = tile[0] // tile[1] if tile[0] % tile[1] == 0 else 1
        judged = tile[0], tile[1] * run
        rank, (queries, keys) = len(live.axes), judged[::-1] if owns_keys else judged
        number = graph.with_number(
            scalar.MUL, graph.emit(prim.IOTA, size=dims.ceil_div(count, run), dtype=dtypes.INT32), run
        )
        following = graph.emit(scalar.MIN, graph.with_number(scalar.ADD, number, run), total)

        def by_tiles(mask: Value, op: ScalarOp, axis: int, length: int) -> Value:
            return graph.emit(
                array_ops.REDUCE, graph.chunked(mask, axis, length, op is scalar.AND), op=op, axes=(axis + 1,)
            )

        def summary(rows: Value, op: ScalarOp) -> list[Value]:
            """The start, the end and the count of the tiles over whose `rows` `op` holds."""
            holds = by_tiles(rows, op, rank, queries)
            holds = graph.transpose(holds, (*range(rank), rank + owns_keys, rank + 1 - owns_keys))
            parts = (
                (scalar.MIN, number, total),
                (scalar.MAX, following, zero),
                (scalar.ADD, graph.emit(scalar.SUB, following, number), zero),
            )
            return [
                graph.emit(
                    array_ops.REDUCE, graph.emit(scalar.SELECT, holds, *pair), op=fold, axes=(rank + 1,)
                )
                for fold, *pair in parts
            ]

        # Only these read the whole mask, and passes with the same tiles of keys share them.
        every, some = (by_tiles(live.visible, op, rank + 1, keys) for op in (scalar.AND, scalar.OR))
        # A query that sees no key spreads its weight over all of them, or is NaN throughout.
        blind = graph.emit(scalar.NOT, graph.emit(array_ops.REDUCE, some, op=scalar.OR, axes=(rank + 1,)))
        weighed = graph.emit(scalar.OR, some, graph.spread(blind, some.type.shape, rank + 1))
        start, end, clear = summary(every, scalar.AND)
        is_one_run = graph.emit(scalar.EQ, graph.emit(scalar.SUB, end, start), clear)
        ends = [*summary(weighed, scalar.OR)[:2], start, graph.emit(scalar.SELECT, is_one_run, end, zero)]
    shape = (*batch, dims.ceil_div(own.shape[-2], tile[0]), 1)
    columns = [graph.emit(prim.BROADCAST, end, shape=shape, axes=axes) for end in ends]
    return graph.emit(prim.CONCATENATE, *columns, axis=len(shape) - 1)
