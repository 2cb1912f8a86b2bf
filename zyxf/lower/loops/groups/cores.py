"""On a CPU, gives each core a tile of a loop's lanes, for which it runs every step.

The loop becomes a scan over its tiles, whose steps are independent. A sequence runs them all at once.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.control import COND, SCAN, WHILE, carry_count, loop_params
from zyxf.graph.dims import estimate
from zyxf.graph.lists import sections
from zyxf.graph.nodes import Graph, Node, Value, all_nodes, map_subgraphs, subgraphs
from zyxf.graph.types import ArrayType
from zyxf.lower.analysis.instances import DoesNotFit
from zyxf.lower.analysis.primitives import COPY, GROUP_NUMBER, IS_PARALLEL
from zyxf.lower.analysis.remat_cost import is_inlinable
from zyxf.lower.loops.groups.dividing import Division, lane_shares, rewritten, tiled_loop
from zyxf.lower.loops.groups.lanes import LaneAxis
from zyxf.lower.loops.groups.launching import instructions_in_all
from zyxf.lower.loops.groups.tiling import PARTIAL, Share
from zyxf.lower.rewrite.inlining import Inliner
from zyxf.lower.target import Target

_OTHER_OPS = (array_ops.REDUCE, array_ops.MATMUL, array_ops.SCATTER, array_ops.CUMULATIVE, SCAN, WHILE, COND)
_MOST_NODES = 5000
# Fewer instructions in all end before other cores would have woken.
_LEAST_WORK = 2**24
# Operands and results are copied into tiles and out of them, which takes this much work for each element.
_COPYING = 64
# Every core reads all that the lanes share, and keeps the arrays of a step, in its own cache.
_CACHED_BYTES = 2**20
# A step of more instructions than this could use the cores that get no tile.
_SHAREABLE_STEP = 2**22


def spread_over_cores(
    graph: Inliner,
    loop: Node,
    operands: Sequence[Value],
    target: Target,
    legalise: Callable[[Graph, Target], Graph],
) -> list[Value] | None:
    """The loop's results, or None if it has no independent lanes, or would not gain."""
    found = None if target.is_gpu or target.compute_units == 1 else _tile(loop, target)
    if found is None:
        return None
    tile, (division,) = found
    parts, shares = dims.fixed(division.parts), division.shares
    whole = [at for at in range(len(operands)) if shares[at] is None]
    divided = [at for at in range(len(operands)) if shares[at] is not None]
    builder = _Numberer(Value(ArrayType((), dtypes.INT32)))
    inputs = [*(tile.operands[at] for at in whole), builder.own, *(tile.operands[at] for at in divided)]
    carries, rows = sections(builder.copy(tile, tile.operands), carry_count(tile))
    # Left in the stack of all tiles, small carries of two cores would share a line of the cache.
    body = builder.finish(inputs, [*(builder.emit(COPY, x) for x in carries), *rows])
    body = legalise(body, dataclasses.replace(target, compute_units=1))
    body.derived[IS_PARALLEL] = True
    stacks = [_stacked(graph, operands[at], shares[at], division, tile.operands[at]) for at in divided]
    results = graph.add(
        SCAN,
        [*(operands[at] for at in whole), graph.iota((parts,), 0), *stacks],
        {"body": body, "constants": len(whole), "carries": 0, "length": parts, "reverse": False},
    )
    return [
        _joined(graph, stack, share, division, x)
        for stack, share, x in zip(results, shares[len(operands) :], loop.results)
    ]


def _tile(loop: Node, target: Target) -> tuple[Node, Sequence[Division]] | None:
    loop, ports = rewritten(loop, Inliner), (*loop.operands, *loop.results)
    nodes = [loop, *(node for graph in subgraphs(loop.params) for node in all_nodes(graph))]
    sizes = [x.type.size for node in nodes for x in (*node.operands, *node.results)]
    sizes += [SCAN.params(node)["length"] for node in nodes if node.primitive is SCAN]
    if (
        len(nodes) > _MOST_NODES
        or len(ports) + 4 > target.max_buffers
        or not all(is_inlinable(node.primitive) or node.primitive in _OTHER_OPS for node in nodes)
        or not all(isinstance(size, int) and size > 0 for size in sizes)
        or (work := instructions_in_all(loop)) < _LEAST_WORK
        or (shares := next(lane_shares(loop, may_exchange=False), None)) is None
    ):
        return None
    lanes, cores = dims.fixed(shares.count), target.compute_units
    parts = next(count for count in range(min(lanes, cores), 0, -1) if lanes % count == 0)
    constants = loop.operands[: loop_params(loop)["constants"]]
    shared = sum(estimate(x.type.nbytes) for x in constants if shares.of[x] is None)
    copied = sum(estimate(x.type.size) for x in (*loop.operands, *loop.results) if shares.of[x])
    is_wasteful = 4 * parts < 3 * cores and instructions_in_all(loop, once=True) > _SHAREABLE_STEP
    if parts > 1 and shared <= _CACHED_BYTES and copied * _COPYING <= work and not is_wasteful:
        with contextlib.suppress(DoesNotFit):
            return tiled_loop(loop, shares, lanes // parts)
    return None


def _stacked(graph: Inliner, x: Value, share: Share, division: Division, own: Value) -> Value:
    """With an axis in front for the tiles, each like `own`. A partial array starts in the first."""
    parts = division.parts
    if not isinstance(share, LaneAxis):
        return graph.padded(graph.reshape(x, (1, *x.type.shape)), 0, 0, parts, 0)
    run = division.run(share, x.type.shape)
    runs = graph.reshape(x, (own.type.size // run, parts, run))
    return graph.reshape(graph.transpose(runs, (1, 0, 2)), (parts, *own.type.shape))


def _joined(graph: Inliner, stack: Value, share: Share, division: Division, whole: Value) -> Value:
    if share is PARTIAL:
        return graph.emit(array_ops.REDUCE, stack, op=scalar.ADD, axes=(0,))
    if not isinstance(share, LaneAxis):
        return graph.reshape(graph.sliced(stack, 0, 0, 1), whole.type.shape)
    parts, run = division.parts, division.run(share, whole.type.shape)
    runs = graph.reshape(stack, (parts, whole.type.size // run // parts, run))
    return graph.reshape(graph.transpose(runs, (1, 0, 2)), whole.type.shape)


class _Numberer(Inliner):
    """Passes a tile's number down to the nested graphs that ask for it."""

    def __init__(self, own: Value) -> None:
        super().__init__()
        self.own = own

    def rewrite(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if node.primitive is GROUP_NUMBER:
            return [self.own]
        if not any(inner.primitive is GROUP_NUMBER for inner in all_nodes(Graph((), (node,), ()))):
            return self.add(node.primitive, operands, node.params)
        params = map_subgraphs(node.params, self._numbered)
        if node.primitive is COND:
            return self.add(COND, [operands[0], self.own, *operands[1:]], params)
        return self.add(
            node.primitive, [self.own, *operands], {**params, "constants": loop_params(node)["constants"] + 1}
        )

    def _numbered(self, graph: Graph) -> Graph:
        inner = _Numberer(Value(self.own.type))
        return inner.finish([inner.own, *graph.inputs], inner.inline(graph, graph.inputs))
