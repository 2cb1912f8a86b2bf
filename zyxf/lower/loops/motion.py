"""Moves work out of loops, innermost first, and replaces small branches by selection."""

from collections.abc import Sequence
from typing import Any

from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.array_ops import SCATTER
from zyxf.graph.control import COND, SCAN, WHILE, ScanParams
from zyxf.graph.dims import Dim, estimate
from zyxf.graph.dtypes import DType
from zyxf.graph.lists import sections
from zyxf.graph.nodes import Graph, Node, Value, all_nodes, map_subgraphs
from zyxf.graph.opaque import BARRIER
from zyxf.lower.analysis.matmul_shapes import depth_of
from zyxf.lower.analysis.remat_cost import is_inlinable
from zyxf.lower.fusion.uses import MATMULS
from zyxf.lower.loops.branch_updates import find_updates, without_updates
from zyxf.lower.loops.checks import defer_checks
from zyxf.lower.loops.hoisting import Invariants, MatmulSplitter, Projections
from zyxf.lower.loops.pruning import prune
from zyxf.lower.loops.rematerialisation import Recomputer
from zyxf.lower.loops.sinking import Sinking
from zyxf.lower.rewrite.inlining import Inliner, can_speculate
from zyxf.lower.target import Target

# Choosing a branch makes the host wait for the device, which takes as long as this many elements do.
_GPU_SPECULATED, _CPU_SPECULATED = 2**20, 2**17
# The steps of a matmul or a convolution that take as long as one element of another kernel.
_GPU_PRODUCTS, _CPU_PRODUCTS = 64, 16


def optimise_control_flow(graph: Graph, target: Target) -> Graph:
    if not any(node.primitive in (SCAN, WHILE, COND) for node in all_nodes(graph)):
        return graph
    hopeful = defer_checks(prune(Inliner().rebuild(graph)))
    moved = prune(_Mover(_widened(graph, target), target).rebuild(hopeful))
    return prune(Recomputer(target).rebuild(moved))


def _widened(graph: Graph, target: Target) -> set[DType]:
    """The floats whose totals gain by float64. If the program has none, any is an inner loop's total."""
    if not target.has_float64:
        return set()
    own = {value.type.dtype for node in all_nodes(graph) for value in (*node.operands, *node.results)}
    return set(filter(dtypes.is_float, dtypes.NUMERIC)) - (own & {dtypes.FLOAT64})


def _is_small(branches: Sequence[Graph], target: Target) -> bool:
    nodes = [node for branch in branches for node in branch.nodes]
    values = [*branches[0].outputs, *(v for node in nodes for v in (*node.operands, *node.results))]
    launches = sum(not is_inlinable(node.primitive) for node in nodes)
    loops = any(node.primitive is SCAN for node in nodes)
    elements = max((estimate(v.type.size) for v in values), default=0) * max(launches, 1)
    products = sum(
        estimate(node.result.type.size * depth_of(node)) for node in nodes if node.primitive in MATMULS
    )
    most, ratio = (_GPU_SPECULATED, _GPU_PRODUCTS) if target.is_gpu else (_CPU_SPECULATED, _CPU_PRODUCTS)
    return not loops and launches <= 8 and max(elements, products // ratio) <= most


class _Mover(Inliner):
    def __init__(self, widened: set[DType], target: Target) -> None:
        super().__init__()
        self._widened, self._target = widened, target

    def rebuild_nested(self, graph: Graph) -> Graph:
        return _Mover(self._widened, self._target).rebuild(graph)

    def rewrite(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if node.primitive not in (SCAN, WHILE, COND):
            return self.add(node.primitive, operands, node.params)
        if node.primitive is SCAN:
            return self._scan(operands, **map_subgraphs(SCAN.params(node), self.rebuild_nested))
        if node.primitive is WHILE:
            return self._while(operands, **map_subgraphs(WHILE.params(node), self.rebuild_nested))
        return self._cond(operands, **map_subgraphs(COND.params(node), self.rebuild_nested))

    def _cond(self, operands: Sequence[Value], *, branches: tuple[Graph, ...]) -> Sequence[Value]:
        if can_speculate(branches) and _is_small(branches, self._target):
            return self.speculate(branches, *operands)
        if not (updates := find_updates(branches, operands[1:])):
            return self.add(COND, operands, {"branches": branches})
        counts = [len(update.model.operands) - 1 for update in updates]
        given = self._cond(operands, branches=without_updates(branches, updates))
        results, *parts = sections(given, len(given) - sum(counts), *counts)
        for update, own in zip(updates, parts):
            updated = self.emit(SCATTER, update.array, *own, **SCATTER.params(update.model))
            results.insert(update.result, updated)
        return results

    def _while(
        self, operands: Sequence[Value], *, condition: Graph, body: Graph, constants: int, names: Any
    ) -> Sequence[Value]:
        graphs = {"condition": condition, "body": body}
        copies = {name: Invariants(self, graph, operands[:constants]) for name, graph in graphs.items()}
        fixed = {inner: outer for copy in copies.values() for inner, outer in copy.constants.items()}
        for name, copy in copies.items():
            inputs = [value if value in copy.constants else Value(value.type) for value in fixed]
            inputs += [copy.inside[value] for value in graphs[name].inputs[constants:]]
            graphs[name] = copy.inner.finish(inputs, [copy.inside[value] for value in graphs[name].outputs])
        return self.add(
            WHILE,
            [*fixed.values(), *operands[constants:]],
            {
                "condition": graphs["condition"],
                "body": graphs["body"],
                "constants": len(fixed),
                "names": names,
            },
        )

    def _scan(
        self,
        operands: Sequence[Value],
        *,
        body: Graph,
        length: Dim,
        reverse: bool,
        constants: int,
        carries: int,
    ) -> Sequence[Value]:
        fixed, initial, sequences = sections(operands, constants, carries)
        row_types = body.output_types[carries:]
        if length == 0:
            return initial + [self.full(0, type.dtype, (0, *type.shape)) for type in row_types]
        stacked_bytes = sum(
            estimate(type.nbytes * length) for type in body.input_types[constants + carries :] + row_types
        )
        body = MatmulSplitter(body, constants, carries).rebuild(body)
        # A barrier comes from a checkpoint, whose whole purpose is to stack less.
        is_frugal = any(node.primitive is BARRIER for node in body.nodes)
        hoisted = Projections(self, body, fixed, sequences, length, None if is_frugal else stacked_bytes)
        carry_inputs = body.inputs[constants : constants + carries]
        sinking = Sinking(body, carry_inputs, hoisted, self._widened)

        zeros = [self.full(0, sinking.total_dtype(v), v.type.shape) for v in sinking.to_total]
        totals = [Value(zero.type) for zero in zeros]
        new_carries, rows = sections([hoisted.inside[value] for value in body.outputs], carries)
        inputs = [
            *hoisted.constants,
            *(hoisted.inside[value] for value in carry_inputs),
            *totals,
            *hoisted.sequences,
        ]
        outputs = [*new_carries, *map(sinking.add_to_total, sinking.to_total, totals), *rows]
        outputs += [hoisted.inside[value] for value in sinking.to_stack]
        params: ScanParams = {
            "body": hoisted.inner.finish(inputs, outputs),
            "length": length,
            "reverse": reverse,
            "constants": len(hoisted.constants),
            "carries": carries + len(totals),
        }
        operands = [*hoisted.constants.values(), *initial, *zeros, *hoisted.sequences.values()]
        # The loop still makes the results that are replaced here, until pruning finds them unused.
        scanned = self.add(SCAN, operands, params)
        final, sums, stacks, extra_stacks = sections(scanned, carries, len(totals), len(rows))
        results = final + stacks
        for number, value in sinking.finish(sums, extra_stacks).items():
            results[number] = self.emit(scalar.ADD, initial[number], value) if number < carries else value
        return results
