"""Puts each update after the other readers of its array, where it can be, so that it may be done in place."""

import heapq
import itertools
from collections import Counter, defaultdict

from zyxf.graph.array_ops import SCATTER
from zyxf.graph.nodes import Graph, Node


def updates_last(graph: Graph) -> Graph:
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
