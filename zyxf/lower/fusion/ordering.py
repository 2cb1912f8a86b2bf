"""Reorders nodes, so that updates can be done in place and more can fuse."""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from zyxf.graph.array_ops import REDUCE, SCATTER
from zyxf.graph.dims import estimate
from zyxf.graph.nodes import Graph, Node, Value
from zyxf.lower.analysis.access import reduced_axes
from zyxf.lower.analysis.remat_cost import is_inlinable
from zyxf.lower.fusion.uses import MATMULS

# How far back a reduction looks for a sibling.
_SEARCHED_NODES = 256


def summaries_last(nodes: Sequence[Node], summaries: Collection[Node]) -> list[Node]:
    """Holds back the summaries, and the small steps that follow from them, until a larger step needs one."""
    ordered: list[Node] = []
    held: dict[Value, Node] = {}
    for node in nodes:
        waiting = [estimate(operand.type.size) for operand in node.operands if operand in held]
        is_light = node.primitive is REDUCE or is_inlinable(node.primitive)
        if node in summaries or (waiting and is_light and estimate(node.result.type.size) <= max(waiting)):
            held[node.result] = node
            continue
        if waiting:
            ordered += held.values()
            held.clear()
        ordered.append(node)
    return [*ordered, *held.values()]


def siblings_together(
    nodes: Sequence[Node], reads: Mapping[Node, Collection[Value]]
) -> tuple[list[Node], dict[Node, Node]]:
    """Moves each reduction in `reads` up to an earlier one of its shape that reads one of the same arrays.

    Left where it is, it could follow a user of the earlier one, and then the two could not share a kernel.
    It also gives the first of each such family, for each member.
    """
    ordered: list[Node] = []
    eldest: dict[Node, Node] = {}
    for node in nodes:
        if node in reads and (found := _first_sibling(ordered, node, reads)):
            place, lifted = found
            eldest[node] = eldest.setdefault(ordered[place], ordered[place])
            ordered[place + 1 :] = sorted([*ordered[place + 1 :], node], key=lambda each: each not in lifted)
        else:
            ordered.append(node)
    return ordered, eldest


def _first_sibling(
    ordered: Sequence[Node], node: Node, reads: Mapping[Node, Collection[Value]]
) -> tuple[int, set[Node]] | None:
    """Its place, and the nodes that must move up with `node`, which are all elementwise."""
    needed, lifted, found = set(node.operands), {node}, None
    for place in reversed(range(max(len(ordered) - _SEARCHED_NODES, 0), len(ordered))):
        earlier = ordered[place]
        if not needed.isdisjoint(earlier.results):
            if not is_inlinable(earlier.primitive):
                break
            needed.update(earlier.operands)
            lifted.add(earlier)
        elif earlier in reads and _are_siblings(earlier, node, reads):
            found = place, set(lifted)
    return found


def _are_siblings(one: Node, other: Node, reads: Mapping[Node, Collection[Value]]) -> bool:
    is_alike = one.operands[0].type.shape == other.operands[0].type.shape
    return (
        is_alike and reduced_axes(one) == reduced_axes(other) and not {*reads[one]}.isdisjoint(reads[other])
    )


def epilogues_together(nodes: Sequence[Node]) -> list[Node]:
    """Moves the elementwise steps that lead from one matmul to another's operand up to the first.

    A gated MLP's gradient has two such operands. Left after the users of one, the other would get a kernel.
    """
    # For each value, the place of the last node that is not elementwise among those that lead to it.
    latest: dict[Value, int] = {}
    deadlines: dict[Value, int] = {}
    for place, node in enumerate(nodes):
        earlier = max((latest.get(operand, -1) for operand in node.operands), default=-1)
        latest.update(dict.fromkeys(node.results, earlier if is_inlinable(node.primitive) else place))
        for x in node.operands if node.primitive in MATMULS else ():
            maker = nodes[latest[x]] if latest.get(x, -1) >= 0 else None
            if maker and maker.primitive in MATMULS and maker.result.type.size == x.type.size:
                deadlines[x] = latest[x]
    places = {node: place for place, node in enumerate(nodes)}
    for node in reversed(nodes):
        if is_inlinable(node.primitive) and (due := deadlines.get(node.result, len(nodes))) < places[node]:
            places[node] = due
            deadlines.update({x: min(due, deadlines.get(x, due)) for x in node.operands})
    return sorted(nodes, key=places.__getitem__)


def updates_last(graph: Graph) -> Graph:
    """Each update after the other readers of its array, where it can be."""
    nodes = graph.nodes
    last_reader = {operand: node for node in nodes for operand in node.operands}
    if all(last_reader[node.operands[0]] is node for node in nodes if node.primitive is SCATTER):
        return graph
    places = {result: place for place, node in enumerate(nodes) for result in node.results}
    needs = [{places[operand] for operand in node.operands if operand in places} for node in nodes]
    for earlier, later in itertools.pairwise(place for place, node in enumerate(nodes) if node.has_effect):
        needs[later].add(earlier)
    followers = defaultdict(list)
    for place, needed in enumerate(needs):
        for earlier in needed:
            followers[earlier].append(place)
    readers = Counter(operand for node in nodes for operand in set(node.operands))
    ready = [place for place, needed in enumerate(needs) if not needed]
    # The updates that wait for other readers. If nothing else can run, those readers need the update.
    waiting: dict[int, None] = {}
    waiting_on = {}
    ordered: list[Node] = []
    while ready or waiting:
        forced = not ready
        place = next(iter(waiting)) if forced else heapq.heappop(ready)
        node = nodes[place]
        if node.primitive is SCATTER and readers[node.operands[0]] > 1 and not forced:
            waiting[place], waiting_on[node.operands[0]] = None, place
            continue
        waiting.pop(place, None)
        ordered.append(node)
        for operand in set(node.operands):
            readers[operand] -= 1
            if readers[operand] == 1 and waiting_on.get(operand) in waiting:
                del waiting[waiting_on[operand]]
                heapq.heappush(ready, waiting_on[operand])
        for follower in followers[place]:
            needs[follower].remove(place)
            if not needs[follower]:
                heapq.heappush(ready, follower)
    return Graph(graph.inputs, tuple(ordered), graph.outputs)
