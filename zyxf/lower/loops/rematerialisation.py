"""Rematerialisation: a scan computes cheap rows again, so that an earlier scan need not stack them."""

from collections.abc import Mapping, Sequence

from zyxf.graph import dtypes
from zyxf.graph import primitives as prim
from zyxf.graph.control import SCAN, ScanParams
from zyxf.graph.dims import estimate
from zyxf.graph.lists import sections
from zyxf.graph.nodes import Graph, Node, Value, map_subgraphs, remove_dead_nodes
from zyxf.graph.simplify import is_elementwise
from zyxf.lower.analysis.remat_cost import cost_of
from zyxf.lower.rewrite.inlining import Inliner
from zyxf.lower.target import Target

_MOST_STEPS = 32


class Recomputer(Inliner):
    """The stacks that are no longer read are left for pruning to remove."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target

    def rebuild_nested(self, graph: Graph) -> Graph:
        return Recomputer(self.target).rebuild(graph)

    def rewrite(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if node.primitive is not SCAN:
            return super().rewrite(node, operands)
        params = map_subgraphs(SCAN.params(node), self.rebuild_nested)
        sequences = operands[params["constants"] + params["carries"] :]
        for maker in dict.fromkeys(map(self.producers.get, sequences)):
            if (
                maker is not None
                and maker.primitive is SCAN
                and SCAN.params(maker)["length"] == params["length"]
            ):
                operands, params = self._recomputing(maker, operands, params)
        return self.add(SCAN, operands, params)

    def _recomputing(
        self, maker: Node, operands: Sequence[Value], params: ScanParams
    ) -> tuple[Sequence[Value], ScanParams]:
        """A scan's operands and parameters, once it repeats what is cheap in the body of `maker`."""
        body, earlier = params["body"], SCAN.params(maker)["body"]
        fixed, initial, sequences = sections(operands, params["constants"], params["carries"])
        constants, carries, rows = sections(body.inputs, params["constants"], params["carries"])
        stacks, row_of = _stacks(maker), dict(zip(sequences, rows))
        known = {value: row_of[stack] for stack, value in stacks.items() if stack in row_of}
        largest = max((estimate(value.type.size) for value in known), default=0)
        borrowed = {
            value: operand
            for value, operand in zip(earlier.inputs, maker.operands[: SCAN.params(maker)["constants"]])
            if estimate(value.type.size) <= largest and value not in known
        }
        cheap = _cheap_values(earlier, known, borrowed, self.target.recompute_limit)
        wanted = [value for value in known if value in cheap]
        if not wanted:
            return operands, params
        sources = {v: Value(v.type) for v in borrowed} | {v: r for v, r in known.items() if v not in cheap}
        steps = tuple(node for node in earlier.nodes if not cheap.isdisjoint(node.results))
        remat = remove_dead_nodes(Graph(tuple(sources), steps, tuple(wanted)))
        inner = Inliner()
        repeated = dict(zip(map(known.get, wanted), inner.inline(remat, list(sources.values()))))
        outputs = inner.inline(body, [repeated.get(value, value) for value in body.inputs])
        inputs = [*constants, *(sources[value] for value in borrowed), *carries, *rows]
        params = {
            **params,
            "body": inner.finish(inputs, outputs),
            "constants": len(constants) + len(borrowed),
        }
        return [*fixed, *borrowed.values(), *initial, *sequences], params


def _stacks(scan: Node) -> dict[Value, Value]:
    """The arrays that a scan reads or writes a row of at each step, each with that row in its body."""
    body, carries = SCAN.params(scan)["body"], SCAN.params(scan)["carries"]
    first = SCAN.params(scan)["constants"] + carries
    return dict(
        zip(scan.operands[first:] + scan.results[carries:], body.inputs[first:] + body.outputs[carries:])
    )


def _cheap_values(
    body: Graph, rows: Mapping[Value, Value], constants: Mapping[Value, Value], limit: int
) -> set[Value]:
    """What a few elementwise steps make from the `constants`, and from `rows` that are not cheap too."""
    remat_costs: dict[Value, frozenset[Node]] = dict.fromkeys([*rows, *constants], frozenset())
    cheap = set()
    for node in body.nodes:
        if _is_repeatable(node) and all(operand in remat_costs for operand in node.operands):
            steps = frozenset({node}).union(*(remat_costs[operand] for operand in node.operands))
            if len(steps) <= _MOST_STEPS and sum(map(cost_of, steps)) <= limit:
                remat_costs[node.result] = steps
                cheap.add(node.result)
    return cheap


def _is_repeatable(node: Node) -> bool:
    """Whether it gives the same bits from stacked operands. A 16-bit float is rounded only when stacked."""
    exact = not any(dtypes.is_narrow_float(v.type.dtype) for v in node.operands)
    return exact and (is_elementwise(node.primitive) or node.primitive in (prim.CONSTANT, prim.BROADCAST))
