"""The fusions made so far, and what may legally join them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping

from zyxf.graph import array_ops, dims
from zyxf.graph import primitives as prim
from zyxf.graph.dims import Dim, estimate
from zyxf.graph.nodes import Graph, Node, Value, producers_of
from zyxf.lower.analysis import access
from zyxf.lower.analysis.fusions import MOST_COST, Fusion, Kind
from zyxf.lower.analysis.primitives import COPY
from zyxf.lower.analysis.remat_cost import cost_of, find_remat_costs, is_inlinable
from zyxf.lower.fusion.uses import Use, Uses, makes_pairs, needed_in_memory, operand_elements, operand_use
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Index, Indices
from zyxf.lower.target import Target

_MOST_REDUCTIONS = 8
# The placements that a tuner can give a value.
STORED, RECOMPUTED = "stored", "recomputed"
# Legalising gives these too, which store a value for a reason of their own.
POINTS, PLACES, LINES = "points", "places", "lines"
_REASONS = {
    STORED: "the tuner found that faster",
    POINTS: "every pair of points would compute it again",
    PLACES: "a scatter in order would compute it without vectors",
    LINES: "a product reads it in whole vectors",
}


class FusionState:
    def __init__(self, graph: Graph, target: Target, placements: Mapping[Value, str]) -> None:
        self.graph = graph
        self.target = target
        self.producers = producers_of(graph.nodes)
        self.stored_as = {n.result: n.operands[0] for n in graph.nodes if n.primitive is prim.RESHAPE}
        needed = {v: f"{n.primitive} needs it in memory" for n in graph.nodes for v in needed_in_memory(n)}
        needed |= dict.fromkeys(graph.outputs, "it is a result")
        self.reasons = {self.stored_as.get(v, v): _REASONS[p] for v, p in placements.items() if p in _REASONS}
        self.apart = set(self.reasons)
        self.recomputed = _with_own_steps(graph, [v for v in placements if placements[v] == RECOMPUTED])
        self.reasons |= {self.stored_as.get(value, value): reason for value, reason in needed.items()}
        self.stored = set(self.reasons)
        self.remat_costs = find_remat_costs(graph, self.stored, target)
        # The nodes that give bools to values which are computed again in each of their users.
        self.repeated_tests: set[Node] = set()
        self.fusions: list[Fusion] = []
        self.writers: dict[Value, Fusion] = {}
        self.uses: dict[Value, Uses] = defaultdict(dict)
        # The first fusion to run that must find a value in memory, whatever its indices.
        self.deadlines: dict[Value, Fusion] = {}
        # The fusion that would like to update a value in place.
        self.overwriters: dict[Value, Fusion] = {}
        self.siblings: dict[tuple[Hashable, Value | None], Fusion] = {}
        # For reductions that were ordered so as to share a kernel, the first of them.
        self.eldest: dict[Node, Node] = {}
        # The place in the graph of the node that is being fused.
        self.place = 0

    # Legality.

    def first_user(self, value: Value) -> tuple[Fusion, Indices] | None:
        """The first fusion to use `value`, if it could compute it too: it needs it at one form of indices."""
        uses = self.uses[value]
        if not uses:
            return None
        fusion = max(uses, key=lambda user: user.order)
        deadline = self.deadlines.get(value)
        if len(uses[fusion]) > 1 or fusion.kind is Kind.SOLO or (deadline and deadline.order >= fusion.order):
            return None
        ((indices, use),) = uses[fusion].items()
        return None if use.is_prologue or use.copies > 1 else (fusion, indices)

    def runs_before_users(self, fusion: Fusion, value: Value) -> bool:
        deadline = self.deadlines.get(value)
        return all(
            user.order < fusion.order for user in [*self.uses[value], *([deadline] if deadline else [])]
        )

    def has_room(self, fusion: Fusion, node: Node) -> bool:
        if node.primitive is array_ops.REDUCE and len(fusion.anchors) >= _MOST_REDUCTIONS:
            return False
        buffers = len(fusion.reads) + len(fusion.roots) + len(node.operands)
        return buffers <= self.target.max_buffers and fusion.cost + cost_of(node) <= MOST_COST

    def splits(self, fusion: Fusion, reduction: Node, position: Index) -> bool:
        rows, columns = reduction.result.type.size, dims.product(access.reduced_shape(reduction))
        fits = fusion.kind is Kind.MAP and fusion.size == rows * columns
        return fits and position == ix.of(fusion.point) // columns and self.along_rows(reduction)

    def along_rows(self, reduction: Node) -> bool:
        def inlined(value: Value) -> Node | None:
            return None if value in self.stored else self.producers.get(value)

        return access.fastest_axis(reduction.operands[0], inlined) in access.reduced_axes(reduction)

    # Bookkeeping.

    def new_fusion(self, kind: Kind, node: Node, reason: str, size: Dim | None = None) -> Fusion:
        size = node.result.type.size if size is None else size
        self.fusions.append(Fusion(kind, size, len(self.fusions), reason))
        self.fusions[-1].priority = self.place
        return self.fusions[-1]

    def store(self, fusion: Fusion, node: Node, indices: Indices) -> None:
        self.compute(fusion, node, {indices: Use(estimate(node.result.type.size))})
        self.write(fusion, node.result, indices)

    def write(self, fusion: Fusion, value: Value, indices: Indices) -> None:
        fusion.roots[value] = ix.flatten(indices, value.type.shape)
        self.writers[value] = fusion

    def anchor(self, fusion: Fusion, node: Node, indices: Indices) -> None:
        value = node.result
        fusion.anchors.append(node)
        fusion.priority = self.place
        fusion.producers[value] = node
        fusion.reads.pop(value, None)
        if value in self.stored or self.uses[value].keys() != {fusion}:
            self.write(fusion, value, indices)
            is_first = len(fusion.roots) == len(fusion.anchors) == 1
            self.reasons.setdefault(value, fusion.reason if is_first else "a later kernel uses it")

    def anchor_whole(self, fusion: Fusion, node: Node) -> None:
        fusion.anchors.append(node)
        fusion.roots.update(dict.fromkeys(node.results, ix.ZERO))
        self.writers.update(dict.fromkeys(node.results, fusion))

    def compute(self, fusion: Fusion, node: Node, forms: dict[Indices, Use]) -> None:
        fusion.producers[node.result] = node
        # A scatter may compute its updates from the very array that it must also find in memory.
        in_memory = (value for anchor in fusion.anchors for value in needed_in_memory(anchor))
        if all(self.stored_as.get(value, value) is not node.result for value in in_memory):
            fusion.reads.pop(node.result, None)
        for indices, use in forms.items():
            fusion.cost += cost_of(node) * use.copies
            if node.primitive is array_ops.REDUCE:
                columns = estimate(dims.product(access.reduced_shape(node)))
                use = use._replace(evaluations=use.evaluations * columns, copies=use.copies * columns)
            elif node.primitive is prim.WINDOWS:
                use = use._replace(is_windowed=True)
            elif self.target.is_gpu and fusion.kind is Kind.MAP and makes_pairs(node):
                # A work-item takes both parts of a complex number, and computes what they share once.
                use = use._replace(evaluations=use.evaluations // 2)
            for operand, operand_indices, _ in operand_elements(node, indices):
                self.need(fusion, operand, operand_indices, operand_use(use, node, operand))

    def need(self, fusion: Fusion, value: Value, indices: Indices, use: Use) -> None:
        forms = self.uses[value].setdefault(fusion, {})
        forms[indices] = max(use, forms.get(indices, use))
        fusion.reads[value] = indices if len(forms) == 1 else None

    def need_in_memory(self, fusion: Fusion, values: Iterable[Value]) -> None:
        for value in values:
            stored = self.stored_as.get(value, value)
            self.deadlines[stored] = fusion
            fusion.reads[stored] = None


def _with_own_steps(graph: Graph, values: list[Value]) -> set[Value]:
    """`values`, and the elementwise steps that serve only them."""
    found, wanted_elsewhere = set(values), set(graph.outputs)
    wanted: set[Value] = set()
    for node in reversed(graph.nodes) if values else ():
        if is_inlinable(node.primitive) and node.primitive is not COPY:
            found.update(
                [node.result] if node.result in wanted and node.result not in wanted_elsewhere else []
            )
        is_found = is_inlinable(node.primitive) and node.result in found
        (wanted if is_found else wanted_elsewhere).update(node.operands)
    return found
