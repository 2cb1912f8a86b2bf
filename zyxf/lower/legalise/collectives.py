"""Lowers each bucket of collectives to a start and a finish, between which other kernels run."""

import dataclasses
from collections import defaultdict, deque
from collections.abc import Sequence

from zyxf.graph import dims
from zyxf.graph import primitives as prim
from zyxf.graph.array_ops import combiner_of
from zyxf.graph.builder import GraphBuilder
from zyxf.graph.collectives import (
    SUMS,
    BucketNumber,
    Collective,
    DeviceGroups,
    ProcessAxis,
    collective_params,
    route_of,
    summed_as,
)
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Graph, Node, Value
from zyxf.lower.analysis.primitives import (
    FINISH_COLLECTIVE,
    LOWERED_COLLECTIVE,
    START_COLLECTIVE,
    StartCollectiveParams,
)
from zyxf.lower.plan.steps import Member
from zyxf.lower.rewrite.bucketing import phases
from zyxf.lower.rewrite.inlining import TargetedInliner

# Each array starts at a multiple of this many elements, so that kernels can load it in vectors.
_ALIGNMENT = 16


def legalise_collective(graph: TargetedInliner, node: Node, x: Value) -> Value:
    collective, (dtype, shape), axis = (
        node.primitive,
        (x.type.dtype, x.type.shape),
        collective_params(node)["axis_name"],
    )
    assert isinstance(collective, Collective) and isinstance(axis, ProcessAxis | DeviceGroups)
    if axis.size == 1 or x.type.size == 0:
        result = node.result.type
        return graph.reshape(x, result.shape) if x.type.size != 0 else graph.full(0, dtype, result.shape)
    bucket = collective_params(node)["bucket"]
    place = (bucket.number, *getattr(axis, "place", ()))
    kind, member = (
        collective.kind(**node.params),
        Member(collective.label(**node.params), str(dtype), shape, place, route_of(node.params)),
    )
    params = {"kind": kind, "ranks": axis.size, "member": member, "bucket": bucket}
    if kind in SUMS:
        total = graph.cast(graph.emit(LOWERED_COLLECTIVE, graph.cast(x, summed_as(dtype)), **params), dtype)
        if kind == "scatter" and isinstance(axis, DeviceGroups):
            # Until it is read, a part of a gradient would keep the whole of it, in the bucket.
            graph.place(total, "stored")
        return total
    stack = graph.emit(LOWERED_COLLECTIVE, x, **params)
    return graph.reduce(stack, op=op, axes=(0,)) if (op := combiner_of(node)) else stack


def in_buckets(graph: Graph) -> Graph:
    """`graph`, with the same values, in an order that starts each collective early and finishes it late."""
    if not any(node.primitive is LOWERED_COLLECTIVE for node in graph.nodes):
        return graph
    written = {node: place for place, node in enumerate(graph.nodes)}
    nodes: list[Node] = []
    for phase in phases(graph):
        buckets: dict[tuple[BucketNumber, str], list[Node]] = defaultdict(list)
        for node in phase:
            if node.primitive is LOWERED_COLLECTIVE:
                buckets[LOWERED_COLLECTIVE.params(node)["bucket"], str(node.operands[0].type.dtype)].append(
                    node
                )
        waiting = deque(members for _, members in sorted(buckets.items()))
        ready: set[Node] = set()
        finishing: list[Node] = []
        for node in phase:
            (ready.add if node.primitive is LOWERED_COLLECTIVE else nodes.append)(node)
            while waiting and waiting[0][-1] in ready:
                before, after = _bucket_nodes(sorted(waiting.popleft(), key=written.__getitem__))
                nodes += before
                finishing += after
        nodes += finishing
    return dataclasses.replace(graph, nodes=tuple(nodes))


def _bucket_nodes(members: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """Those that start a bucket's collective, and those that finish it and give each member its result."""
    builder = GraphBuilder()
    builder.source = members[0].source
    kind, ranks = (
        LOWERED_COLLECTIVE.params(members[0])["kind"],
        LOWERED_COLLECTIVE.params(members[0])["ranks"],
    )
    operands = [node.operands[0] for node in members]
    # The elements of each member, and where they start, in what one rank sends to or gets from another.
    has_rows = kind in ("scatter", "exchange")
    counts = [x.type.size // ranks if has_rows else x.type.size for x in operands]
    starts: list[Dim] = [0]
    for count in counts:
        starts.append(starts[-1] + (count if has_rows else dims.round_up(count, _ALIGNMENT)))
    total = starts.pop()
    if has_rows:
        rows = [builder.reshape(x, (ranks, count)) for x, count in zip(operands, counts)]
        operands = [builder.emit(prim.CONCATENATE, *rows, axis=1)] if len(rows) > 1 else operands
    sent, senders = total * (ranks if has_rows else 1), ranks if kind in ("gather", "exchange") else 1
    first = 0 if kind == "sum" else sent
    params: StartCollectiveParams = {
        "kind": kind,
        "ranks": ranks,
        "sent": sent,
        "size": first + senders * total,
        "starts": tuple(starts[: len(operands)]),
        "members": tuple(LOWERED_COLLECTIVE.params(node)["member"] for node in members),
    }
    (bucket,) = builder.add(START_COLLECTIVE, operands, params)
    started = len(builder.nodes)
    (bucket,) = builder.add(FINISH_COLLECTIVE, [bucket], {})
    received = builder.emit(prim.SLICE, bucket, starts=(first,), shape=(senders * total,), strides=(1,))
    received = builder.reshape(received, (senders, total))
    for node, start, count in zip(members, starts, counts):
        builder.source = node.source
        own = builder.emit(prim.SLICE, received, starts=(0, start), shape=(senders, count), strides=(1, 1))
        shape = node.result.type.shape
        # A reshape would do, but fusion takes it that none is of another, as a user's might then be.
        whole = {"starts": (0,) * len(shape), "shape": shape, "strides": (1,) * len(shape)}
        builder.nodes.append(
            Node(prim.SLICE, (builder.reshape(own, shape),), whole, node.results, node.source)
        )
    return builder.nodes[:started], builder.nodes[started:]
