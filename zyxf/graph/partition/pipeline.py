"""Partitioning, from a graph of whole arrays to that of one device. Read this first."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from zyxf.graph import calls
from zyxf.graph.builder import GraphBuilder
from zyxf.graph.collectives import DeviceGroups, collective_params
from zyxf.graph.control import COND, SCAN, WHILE
from zyxf.graph.grouped import GROUPED_MATMUL
from zyxf.graph.nodes import PRIMITIVES, Graph, Node, Value, map_subgraphs, subgraphs
from zyxf.graph.partition.emission import Emitter, TooBold
from zyxf.graph.partition.propagation import Propagation
from zyxf.graph.sizing import memoised_specialisation
from zyxf.graph.splits import NONE, Factor, Factors, Splits, fits_with, mesh_in, splits_in
from zyxf.graph.types import ArrayType
from zyxf.text import describe_bytes


class Communication(NamedTuple):
    """One collective of a partitioned program, as each device sees it."""

    # "psum", "psum_scatter", "all_gather", "all_to_all", "ppermute", "pmax" and so on.
    name: str
    # What each device puts in.
    operand: ArrayType
    devices: int
    # How often one call runs it, if each while loop takes one step.
    times: int
    cause: str

    def __str__(self) -> str:
        repeats = f", {self.times} times" * (self.times != 1)
        size = describe_bytes(self.operand.nbytes)
        return f"{self.name} of {self.operand} ({size}) among {self.devices} devices{repeats}: {self.cause}"


class Partitioned(NamedTuple):
    # It takes the device's number, and then its part of each input.
    graph: Graph
    inputs: list[Splits]
    outputs: list[Splits]
    collectives: list[Communication]


def partition(
    graph: Graph,
    factors: Sequence[Factor],
    inputs: Sequence[Splits | None],
    unreduced: Sequence[Factors],
    settle: Callable[[int, Splits], Splits],
) -> Partitioned:
    """For the mesh of `factors`. An input of None is split as suits its users. `settle` has the last word on
    each output's splits, given its number and those that come naturally."""
    try:
        return _partition(graph, factors, inputs, unreduced, settle, is_cautious=False)
    except TooBold:
        return _partition(graph, factors, inputs, unreduced, settle, is_cautious=True)


def _partition(
    graph: Graph,
    factors: Sequence[Factor],
    inputs: Sequence[Splits | None],
    unreduced: Sequence[Factors],
    settle: Callable[[int, Splits], Splits],
    is_cautious: bool,
) -> Partitioned:
    causes: dict[Node, str] = {}

    def nested(body: Graph, given: Sequence[Splits], wanted: Sequence[Splits]) -> Graph:
        flat = _Flattener().rebuild(body)
        return Emitter(Propagation(flat, given, wanted, is_cautious), factors, causes, nested).emit(
            flat, wanted
        )

    flat = _Flattener().rebuild(graph)
    plan = Propagation(flat, inputs, list(map(splits_in, graph.output_types)), is_cautious)
    outputs: list[Splits] = []
    for value, own in zip(graph.outputs, flat.outputs):
        explicit = mesh._explicit_factors if (mesh := mesh_in(value.type)) else NONE
        typed = splits_in(value.type)
        automatic = (s for s in plan.splits[own] if s.factor not in explicit and fits_with(s, typed))
        outputs.append(settle(len(outputs), typed.union(automatic)))
    local = dataclasses.replace(
        Emitter(plan, factors, causes, nested).emit(flat, outputs, unreduced), name=graph.name
    )
    return Partitioned(
        local, [plan.splits[x] for x in flat.inputs], outputs, list(_listing(local, causes, 1))
    )


class _Flattener(GraphBuilder):
    """Inlines calls, and gives each loop and branch bodies of its own. A routine has a rule of its own."""

    def copy(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        # Lowering has its own ways to do the internal calls, such as those of a library.
        is_plain = node.primitive.is_call and node.primitive.name in PRIMITIVES
        if (is_plain and node.primitive is not calls.ROUTINE) or node.primitive is GROUPED_MATMUL:
            body, sizes = calls.body_of(node), node.params.get("sizes")
            return self.inline(memoised_specialisation(body, sizes) if sizes else body, operands)  # type: ignore[arg-type]
        if node.primitive in (SCAN, WHILE, COND):
            fresh = map_subgraphs(node.params, lambda body: _Flattener().rebuild(body))
            node = dataclasses.replace(node, params=fresh)
        return super().copy(node, operands)


def _listing(graph: Graph, causes: dict[Node, str], times: int) -> Iterator[Communication]:
    for node in graph.nodes:
        if node.primitive.is_collective:
            peers = collective_params(node)["axis_name"]
            assert isinstance(peers, DeviceGroups)
            name, cause = node.primitive.label(**node.params), causes.get(node, f"at {node.source}")
            yield Communication(name, node.operands[0].type, peers.size, times, cause)
        steps = int(SCAN.params(node)["length"]) if node.primitive is SCAN else 1
        for body in subgraphs(node.params) if node.primitive.has_subgraphs else ():
            yield from _listing(body, causes, times * steps)
