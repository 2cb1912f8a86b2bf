"""Decides which collectives across processes or devices travel together, and in what order.

All ranks must decide alike. So this reads the graph as it was traced: after simplifying, it would depend
on each rank's batch size and device.
"""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from zyxf.graph import dtypes
from zyxf.graph.builder import GraphBuilder
from zyxf.graph.calls import body_of
from zyxf.graph.collectives import (
    SUMS,
    BucketNumber,
    Collective,
    collective_params,
    communicates,
    route_of,
    summed_as,
)
from zyxf.graph.dims import estimate
from zyxf.graph.nodes import Graph, Node, Value, map_subgraphs, subgraphs
from zyxf.lower.analysis.primitives import LOWERED_COLLECTIVE
from zyxf.lower.analysis.remat_cost import is_inlinable

# The arrays of a phase go in about this many buckets, within these sizes. Only the last has nothing to hide
# behind, and a smaller one would take hardly less time than its latency.
_BUCKETS = 4
_LEAST_BYTES, _MOST_BYTES = 2**20, 2**26
# The arrays of a scatter are joined by one kernel.
_MOST_SCATTERED = 16


def with_buckets(graph: Graph, counter: Iterator[int] | None = None) -> Graph:
    """`graph`, with a "bucket" among the parameters of each collective."""
    if not communicates(graph):
        return graph
    counter = counter or itertools.count()
    flat = _Opener(counter).rebuild(graph)
    numbers: dict[Node, BucketNumber] = {}
    for phase, nodes in enumerate(phases(flat)):
        collectives = [node for node in nodes if node.primitive.is_collective]
        places = {node: place for place, node in enumerate(collectives)}
        for bucket in sorted(_buckets(collectives), key=lambda each: places[each[-1]]):
            numbers.update(dict.fromkeys(bucket, BucketNumber(phase, next(counter))))
    numbered = (
        dataclasses.replace(node, params={**node.params, "bucket": numbers[node]})
        if node in numbers
        else node
        for node in flat.nodes
    )
    return dataclasses.replace(flat, nodes=tuple(numbered))


class _Opener(GraphBuilder):
    """Inlines the calls that hold collectives. The bodies of loops and branches get buckets of their own."""

    def __init__(self, counter: Iterator[int]) -> None:
        super().__init__()
        self._with_buckets = functools.partial(with_buckets, counter=counter)

    def copy(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if node.primitive.is_call:
            is_opened = communicates(body_of(node))
            return self.inline(body_of(node), operands) if is_opened else super().copy(node, operands)
        return self.add(node.primitive, operands, map_subgraphs(node.params, self._with_buckets))


def phases(graph: Graph) -> list[list[Node]]:
    """The nodes, with each collective as early as it can be, and its users in a later phase."""
    feeding: set[Value] = set()
    for node in reversed(graph.nodes):
        if node.primitive.is_collective or (is_inlinable(node.primitive) and node.result in feeding):
            feeding.update(node.operands)
    # For each value, the first phase that can use it, and the place of the last real work that it needs.
    ready: dict[Value, tuple[int, int]] = defaultdict(lambda: (0, -1))
    slots: list[tuple[int, int]] = []
    after_all = 0
    for place, node in enumerate(graph.nodes):
        phase, time = max((ready[operand] for operand in node.operands), default=(0, -1))
        is_collective = node.primitive.is_collective
        # `pmean(gradients)` is written after the whole backward pass, but each gradient was ready before.
        if not (is_collective or (is_inlinable(node.primitive) and node.result in feeding)):
            time = place
        if is_collective and (bucket := _bucket_of(node)) is not None:
            given = bucket.phase
            assert given >= phase, "A rewrite has made a collective depend on a later one."
            phase, time = given, time if given == phase else -1
        elif _is_observable(node):
            # Not just after earlier effects, since a print may be on one rank only.
            phase = after_all
        after_all = max(after_all, phase + is_collective)
        slots.append((phase, time))
        ready.update(dict.fromkeys(node.results, (phase + 1, -1) if is_collective else (phase, time)))
    found: dict[int, list[tuple[int, int]]] = defaultdict(list)
    # A view or a cast of a weight waits for the phase that gathers it, or all would be held from the start.
    first_use: dict[Value, int] = dict.fromkeys(graph.outputs, 0)
    for place, node in reversed(list(enumerate(graph.nodes))):
        phase, time = slots[place]
        if is_inlinable(node.primitive) and time < 0 and first_use.get(node.result, 0) > phase:
            phase = first_use[node.result]
        first_use.update({operand: min(phase, first_use.get(operand, phase)) for operand in node.operands})
        found[phase].append((time, place))
    count = max(found, default=0) + 1
    return [[graph.nodes[place] for _, place in sorted(found[phase])] for phase in range(count)]


def _bucket_of(collective: Node) -> BucketNumber | None:
    """None until `with_buckets` has numbered it."""
    if collective.primitive is LOWERED_COLLECTIVE:
        return LOWERED_COLLECTIVE.params(collective)["bucket"]
    return collective_params(collective).get("bucket")


def _is_observable(node: Node) -> bool:
    """It has an effect, or collectives within it."""
    return node.has_effect or (
        node.primitive.has_subgraphs and any(map(communicates, subgraphs(node.params)))
    )


def _buckets(collectives: Sequence[Node]) -> Iterator[list[Node]]:
    alike: dict[tuple[Any, ...], list[Node]] = defaultdict(list)
    for node in collectives:
        assert isinstance(node.primitive, Collective)
        kind, dtype = node.primitive.kind(**node.params), node.operands[0].type.dtype
        alike[kind, summed_as(dtype) if kind in SUMS else dtype, route_of(node.params)].append(node)
    for (kind, dtype, _), members in alike.items():
        sizes = [estimate(node.operands[0].type.size) * dtypes.storage(dtype).itemsize for node in members]
        limit = min(max(sum(sizes) // _BUCKETS, _LEAST_BYTES), _MOST_BYTES)
        bucket, filled = [], 0
        for node, size in zip(members, sizes):
            bucket.append(node)
            filled += size
            if filled >= limit or (kind in ("scatter", "exchange") and len(bucket) == _MOST_SCATTERED):
                yield bucket
                bucket, filled = [], 0
        if bucket:
            yield bucket
