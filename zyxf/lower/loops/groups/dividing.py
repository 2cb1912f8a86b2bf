"""Finds the ways to divide a loop by its lanes, and the loop of one tile."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from zyxf.graph import dims
from zyxf.graph.control import loop_params
from zyxf.graph.dims import Dim, Shape, estimate
from zyxf.graph.nodes import Node, Value, map_subgraphs
from zyxf.graph.types import ArrayType
from zyxf.lower.analysis.instances import DoesNotFit
from zyxf.lower.loops.groups.lanes import LaneAxis, LaneFinder
from zyxf.lower.loops.groups.launching import points
from zyxf.lower.loops.groups.tiling import Share, Shares, Tiler
from zyxf.lower.rewrite.inlining import Inliner

_MOST_SEEDS = 6


class Division(NamedTuple):
    """A loop's lanes, in tiles."""

    lanes: Dim
    tile: int
    # For each operand, and then each result.
    shares: Sequence[Share]

    @property
    def parts(self) -> Dim:
        return self.lanes // self.tile

    def run(self, lanes: LaneAxis, shape: Shape) -> Dim:
        """How many neighbouring elements of such an array belong to one tile."""
        return self.tile * lanes.stride * dims.product(shape[lanes.axis + 1 :])


def _node(loop: Node, types: Sequence[ArrayType], params: Any) -> Node:
    results = loop.primitive.result_types(list(types), params)
    return Node(loop.primitive, tuple(map(Value, types)), params, tuple(map(Value, results)), loop.source)


def rewritten(loop: Node, rewriter: type[Inliner]) -> Node:
    params = map_subgraphs(loop.params, lambda graph: rewriter().rebuild(graph))
    return _node(loop, [x.type for x in loop.operands], params)


def lane_shares(loop: Node, may_exchange: bool, parts: int = 1) -> Iterator[Shares]:
    """The ways to take an axis of a carry for the lanes, such that most of the work divides into `parts`."""
    finder, tried = LaneFinder(loop), set[tuple[Value, int]]()
    values = sorted(loop.results, key=lambda value: -estimate(value.type.size))
    body = loop_params(loop)["body"]
    rows = {result: result.type.ndim - row.type.ndim for result, row in zip(loop.results, body.outputs)}
    seeds = [
        (x, axis)
        for x in values
        for axis in range(rows[x], x.type.ndim)
        if x.type.shape[axis] not in (0, 1) and dims.divides(parts, x.type.shape[axis])
    ]
    attempts = 0
    for seed, axis in sorted(seeds, key=lambda seed: (rows[seed[0]], seed[1] - rows[seed[0]])):
        if (seed, axis) in tried or (attempts := attempts + 1) > _MOST_SEEDS:
            continue
        guesses = finder.follow(seed, axis)
        tried.update((value, lanes.axis) for value, lanes in guesses.items())
        try:
            shares = Shares(loop, guesses, seed.type.shape[axis], finder.producers, may_exchange)
        except DoesNotFit:
            continue
        work = {node: points(node) for node in shares.rules if node.operands}
        if 2 * sum(work[node] for node in work if any(shares.rules[node].operands)) >= sum(work.values()):
            yield shares


def tiled_loop(
    loop: Node, shares: Shares, tile: int, outer: Sequence[Division] = ()
) -> tuple[Node, Sequence[Division]]:
    tiler = Tiler(shares, tile, len(outer))
    own = [*tiler.operand_shares(loop), *(shares.of[result] for result in loop.results)]
    types = [x.type.with_shape(tiler.shape(x, share)) for x, share in zip(loop.operands, own)]
    return _node(loop, types, tiler.params(loop)), [*outer, Division(shares.count, tile, own)]
