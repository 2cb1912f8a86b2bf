"""Chooses which values are stored, and which nodes share a kernel.

One pass runs from the outputs backwards. When it reaches a node, it knows every group that uses the node's
result and at which indices. The node is inlined into those groups, or joins the first of them to run as
an extra output, or starts a group that runs before them all. So no choice can make a cycle.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from zyxf.graph import array_ops, dims
from zyxf.graph import primitives as prim
from zyxf.graph.convolution import CONVOLUTION
from zyxf.graph.dims import Dim, estimate
from zyxf.graph.nodes import Graph, Node, Value
from zyxf.graph.quantised import DEQUANTISE
from zyxf.lower import access
from zyxf.lower import index as ix
from zyxf.lower.access import COPY, Element
from zyxf.lower.attention import ATTENTION_PASS, tables_of
from zyxf.lower.groups import MOST_COST, Group, Kind, run_order
from zyxf.lower.index import Index, Indices
from zyxf.lower.loops.lanes import FUSED_LOOP
from zyxf.lower.ordering import summaries_last
from zyxf.lower.packing import pads_with_zeros
from zyxf.lower.products import TENSOR_MATMUL
from zyxf.lower.recipes import cost_of, find_recipes, is_inlinable
from zyxf.lower.repeats import RUN_TOTALS
from zyxf.lower.target import Target

_MOST_COPIES = 32
_MOST_REDUCTIONS = 8
# A reduction of this many elements is unrolled where it is used.
SHORT_REDUCTION = 8
# Repeating this many evaluations takes less time than a launch.
_NEGLIGIBLE_EVALUATIONS = 4096
_SMALL_MATMUL = 2**25
# A kernel over this many elements takes hardly longer than its launch.
_SMALL_KERNEL = 2**18
# A convolution is met only in the sketch of a graph that is not yet legal.
_PRODUCTS = frozenset({array_ops.MATMUL, TENSOR_MATMUL, CONVOLUTION})
# The key, in a legal graph's memo, of the values that a tuner wants stored or recomputed.
PLACEMENTS = "placements"
STORED, RECOMPUTED = "stored", "recomputed"


class Use(NamedTuple):
    """How a group needs a value at one form of indices."""

    # How often the kernel would compute an element there.
    evaluations: int
    # How often the code for it would be written out.
    copies: int = 1
    # In a matmul's inner loop, anything more than a load is dear.
    is_prologue: bool = False
    # Whether that load would be an asynchronous copy, and whether it goes through windows.
    is_staged: bool = False
    is_windowed: bool = False


Uses = dict[Group, dict[Indices, Use]]


class Fusion(NamedTuple):
    groups: list[Group]
    # For each value that is only a reshape of another, the one that is stored.
    stored_as: dict[Value, Value]
    # For each value that is stored, why it is not computed where it is used.
    reasons: dict[Value, str]


def fuse(graph: Graph, target: Target, placements: Mapping[Value, str] | None = None) -> Fusion:
    """`placements` overrule its judgement of what pays, but never of what is legal."""
    return _Fuser(graph, target, placements or {}).run()


class _Fuser:
    def __init__(self, graph: Graph, target: Target, placements: Mapping[Value, str]) -> None:
        self.graph = graph
        self.target = target
        self.producers = {result: node for node in graph.nodes for result in node.results}
        self.stored_as = {n.result: n.operands[0] for n in graph.nodes if n.primitive is prim.RESHAPE}
        needed = {v: f"{n.primitive} needs it in memory" for n in graph.nodes for v in _needed_in_memory(n)}
        needed |= dict.fromkeys(graph.outputs, "it is a result")
        self.apart = {self.stored_as.get(v, v) for v, placement in placements.items() if placement == STORED}
        self.recomputed = _with_own_steps(graph, [v for v in placements if placements[v] == RECOMPUTED])
        self.reasons = dict.fromkeys(self.apart, "the tuner found that faster")
        self.reasons |= {self.stored_as.get(value, value): reason for value, reason in needed.items()}
        self.stored = set(self.reasons)
        self.recipes = find_recipes(graph, self.stored, target)
        self.groups: list[Group] = []
        self.writers: dict[Value, Group] = {}
        self.uses: dict[Value, Uses] = defaultdict(dict)
        # The first group to run that must find a value in memory, whatever its indices.
        self.deadlines: dict[Value, Group] = {}
        # The group that would like to update a value in place.
        self.overwriters: dict[Value, Group] = {}
        self.siblings: dict[tuple[Hashable, Value | None], Group] = {}
        self.place = 0

    def run(self) -> Fusion:
        places = {node: place for place, node in enumerate(self.graph.nodes)}
        for node in reversed(summaries_last(self.graph.nodes, self._summaries())):
            self.place = places[node]
            if node.primitive is FUSED_LOOP:
                self._fused_loop(node)
            elif node.primitive is ATTENTION_PASS:
                self._attention(node)
            elif node.primitive.several_results:
                self._step(node)
            elif is_inlinable(node.primitive):
                self._elementwise(node)
            elif node.primitive is array_ops.REDUCE:
                self._reduction(node)
            elif node.primitive in _PRODUCTS:
                self._matmul(node)
            else:
                self._solo(node)
        return Fusion(run_order(self.groups, self.writers), self.stored_as, self.reasons)

    # Legality.

    def _first_user(self, value: Value) -> tuple[Group, Indices] | None:
        """The first group to use `value`, if it could compute it too: it needs it at one form of indices."""
        uses = self.uses[value]
        if not uses:
            return None
        group = max(uses, key=lambda user: user.order)
        deadline = self.deadlines.get(value)
        if len(uses[group]) > 1 or group.kind is Kind.SOLO or (deadline and deadline.order >= group.order):
            return None
        ((indices, use),) = uses[group].items()
        return None if use.is_prologue or use.copies > 1 else (group, indices)

    def _runs_before_users(self, group: Group, value: Value) -> bool:
        deadline = self.deadlines.get(value)
        return all(
            user.order < group.order for user in [*self.uses[value], *([deadline] if deadline else [])]
        )

    def _has_room(self, group: Group, node: Node) -> bool:
        if node.primitive is array_ops.REDUCE and len(group.anchors) >= _MOST_REDUCTIONS:
            return False
        buffers = len(group.reads) + len(group.roots) + len(node.operands)
        return buffers <= self.target.max_buffers and group.cost + cost_of(node) <= MOST_COST

    # Profit.

    def _refusal(self, node: Node) -> str | None:
        """Why `node` should not be computed in every group that uses it."""
        value, recipe = node.result, self.recipes[node.result]
        if node.primitive is prim.RESHAPE or (not recipe.leaves and recipe.cost == 0):
            return None
        if value in self.stored:
            return self.reasons[value]
        uses = [use for forms in self.uses[value].values() for use in forms.values()]
        if overwriter := self._delayed_overwriter(node):
            self.deadlines[value] = overwriter
            return "its operand is updated in place before it is used"
        if node.primitive in prim.VIEWS or node.primitive is DEQUANTISE:
            return None
        if not all(self._has_room(group, node) for group in self.uses[value]):
            return "the kernel that uses it is full"
        if value in self.recomputed and sum(use.copies for use in uses) <= _MOST_COPIES:
            return None
        if any(use.is_prologue for use in uses):
            return None if self._suits_prologue(node, uses) else "a matmul would compute it many times"
        if any(
            sum(use.copies for use in forms.values()) > _MOST_COPIES for forms in self.uses[value].values()
        ):
            return "it is needed at too many indices"
        evaluations = sum(use.evaluations for use in uses)
        if len(uses) == 1 and evaluations <= max(estimate(value.type.size), _NEGLIGIBLE_EVALUATIONS):
            return None
        if len(uses) == 1 and self._is_row_statistic(node):
            return None
        if (
            len(uses) <= _MOST_COPIES
            and evaluations <= estimate(value.type.size)
            and len(self.uses[value]) == 1
        ):
            return None
        return None if recipe.is_worth_repeating(value, self.target) else "computing it again would cost more"

    def _suits_prologue(self, node: Node, uses: list[Use]) -> bool:
        if node.primitive is COPY:
            return False
        if pads_with_zeros(node, self.producers.get) and all(u.is_staged and u.is_windowed for u in uses):
            return True
        if not self.target.is_gpu and any(use.is_windowed for use in uses):
            # A CPU reads the windows of a stored array in place, but would have to pack any others.
            return False
        recipe = self.recipes[node.result]
        # One that is far larger than its sources is dearer to store.
        sources = sum(estimate(leaf.type.size) for leaf in recipe.leaves)
        is_expansion = 2 * sources < estimate(node.result.type.size)
        is_small = all(use.evaluations <= _SMALL_MATMUL and not use.is_staged for use in uses)
        return recipe.cost <= 4 and (is_expansion or is_small)

    def _delayed_overwriter(self, node: Node) -> Group | None:
        """The update that would have to copy a whole array, if this part of it were read any later."""
        if not node.operands or estimate(node.result.type.size) >= estimate(node.operands[0].type.size):
            return None
        overwriter = self.overwriters.get(self.stored_as.get(node.operands[0], node.operands[0]))
        return (
            overwriter
            if overwriter and any(g.order <= overwriter.order for g in self.uses[node.result])
            else None
        )

    def _is_row_statistic(self, node: Node) -> bool:
        """Whether its one user would compute it once a row, beside a reduction that it depends on."""
        value = node.result
        ((group, forms),) = self.uses[value].items()
        position = ix.flatten(next(iter(forms)), value.type.shape)
        if group.kind is Kind.REDUCE:
            return position == group.row and value.type.size == group.rows
        reductions = [self.producers.get(leaf) for leaf in self.recipes[value].leaves]
        return any(
            r and r.primitive is array_ops.REDUCE and self._splits(group, r, position) for r in reductions
        )

    def _splits(self, group: Group, reduction: Node, position: Index) -> bool:
        rows, columns = reduction.result.type.size, dims.product(access.reduced_shape(reduction))
        fits = group.kind is Kind.MAP and group.size == rows * columns
        return fits and position == ix.of(group.point) // columns and self._along_rows(reduction)

    def _along_rows(self, reduction: Node) -> bool:
        def inlined(value: Value) -> Node | None:
            return None if value in self.stored else self.producers.get(value)

        return access.fastest_axis(reduction.operands[0], inlined) in reduction.params["axes"]

    def _summaries(self) -> set[Node]:
        """The column reductions and the gathers of arrays that a row reduction reads, or a matmul makes.

        Left until last, they let rows' statistics join the kernel that holds those rows, and let what they
        sum be a matmul's epilogue.
        """
        reductions = [node for node in self.graph.nodes if node.primitive is array_ops.REDUCE]
        by_rows = set(filter(self._along_rows, reductions))
        read = {leaf for node in by_rows for leaf in self._large_leaves(node)}
        products = {node.result for node in self.graph.nodes if node.primitive in _PRODUCTS}
        read.update(
            products, (v for v, recipe in self.recipes.items() if not products.isdisjoint(recipe.leaves))
        )
        gathers = [node for node in self.graph.nodes if node.primitive is array_ops.GATHER]
        others = [
            node for node in reductions + gathers if node not in by_rows and node.operands[0] not in products
        ]
        return {node for node in others if not read.isdisjoint(self._large_leaves(node))}

    def _large_leaves(self, node: Node) -> list[Value]:
        size = estimate(node.operands[0].type.size)
        leaves = self.recipes[node.result].leaves if size > _SMALL_KERNEL else ()
        return [leaf for leaf in leaves if 2 * estimate(leaf.type.size) > size]

    def _why_apart(self, node: Node, noun: str) -> str:
        """Why a reduction or a matmul has not joined the first kernel that uses it."""
        value, uses = node.result, self.uses[node.result]
        if value in self.apart or not uses:
            return self.reasons[value]
        group = max(uses, key=lambda user: user.order)
        if group.kind is Kind.SOLO:
            return f"{group.anchors[0].primitive} has a kernel of its own"
        if any(use.is_prologue for use in uses[group].values()):
            return "a matmul would compute it many times"
        if group.kind is Kind.MATMUL or (group.kind is Kind.REDUCE and noun == "matmul"):
            return f"its user's kernel has a {'reduction' if group.kind is Kind.REDUCE else 'matmul'} already"
        if not self._has_room(group, node):
            return "the kernel that uses it is full"
        if self._first_user(value) is None:
            return self.reasons.get(value, "it is needed at several indices")
        return f"its user's kernel has another shape than this {noun}"

    # Placing nodes.

    def _elementwise(self, node: Node) -> None:
        value = node.result
        reason = self._refusal(node)
        if reason is None:
            for group, forms in self.uses.pop(value).items() if value in self.uses else ():
                self._compute(group, node, forms)
            if value not in self.stored:
                return
            reason = self.reasons[value]
        self.reasons[value] = reason
        first = self._first_user(value)
        if first and self._has_room(first[0], node):
            group, indices = first
            if (value.type.size, ix.flatten(indices, value.type.shape)) in group.layouts:
                return self._store(group, node, indices)
        group = self._sibling((Kind.MAP, value.type.size), node) or self._new_group(Kind.MAP, node, reason)
        self._store(group, node, ix.unflatten(ix.of(group.point), value.type.shape))
        self._offer((Kind.MAP, value.type.size), node, group)

    def _store(self, group: Group, node: Node, indices: Indices) -> None:
        self._compute(group, node, {indices: Use(estimate(node.result.type.size))})
        self._write(group, node.result, indices)

    def _write(self, group: Group, value: Value, indices: Indices) -> None:
        group.roots[value] = ix.flatten(indices, value.type.shape)
        self.writers[value] = group

    def _reduction(self, node: Node) -> None:
        value, along_rows = node.result, self._along_rows(node)
        rows, columns = value.type.size, dims.product(access.reduced_shape(node))
        signature = (Kind.REDUCE, rows, columns, along_rows)
        is_short = isinstance(columns, int) and columns <= SHORT_REDUCTION
        group, indices = self._first_user(value) or (None, ())
        position = ix.flatten(indices, value.type.shape) if group else ix.ZERO
        if group is None or not self._has_room(group, node):
            group = None
        elif self._splits(group, node, position):
            group.split_into_rows(rows, columns)
        elif group.kind is Kind.MAP and (rows, position) in group.layouts and not is_short:
            group.add_columns(columns, along_rows)
        elif (group.kind, group.rows, group.columns, group.along_rows) != signature or position != group.row:
            group = None
        if group is None and is_short:
            return self._elementwise(node)
        if group is None:
            group = self._sibling(signature, node)
            if group is None:
                group = self._new_group(Kind.MAP, node, self._why_apart(node, "reduction"))
                group.add_columns(columns, along_rows)
            indices = ix.unflatten(group.row, value.type.shape)
        self._anchor(group, node, indices)
        self._offer(signature, node, group)
        operand, operand_indices, _ = access.summand(node, indices, group.column)
        group.layouts.add((operand.type.size, ix.flatten(operand_indices, operand.type.shape)))
        self._need(group, operand, operand_indices, Use(estimate(operand.type.size)))

    def _matmul(self, node: Node) -> None:
        value = node.result
        group, indices = (value not in self.apart and self._first_user(value)) or (None, ())
        fits = group is not None and group.kind is Kind.MAP and self._has_room(group, node)
        if (
            group is None
            or not fits
            or (value.type.size, ix.flatten(indices, value.type.shape)) not in group.layouts
        ):
            group = self._new_group(Kind.MATMUL, node, self._why_apart(node, "matmul"))
            indices = ix.unflatten(ix.of(group.point), value.type.shape)
        group.kind = Kind.MATMUL
        self._anchor(group, node, indices)
        work = estimate(value.type.size * node.operands[0].type.shape[-1])
        use = Use(work, is_prologue=True, is_staged=node.params.get("staged", False))
        for operand in node.operands:
            self._need(group, operand, _anywhere(operand), use)

    def _solo(self, node: Node) -> None:
        group = self._new_group(Kind.SOLO, node, f"{node.primitive} has a kernel of its own")
        self._anchor(group, node, ix.unflatten(ix.of(group.point), node.result.type.shape))
        in_memory = _needed_in_memory(node)
        self._need_in_memory(group, in_memory)
        if node.primitive is array_ops.SCATTER:
            self.overwriters[self.stored_as.get(node.operands[0], node.operands[0])] = group
        for operand in node.operands[len(in_memory) :]:
            evaluations = node.operands[1] if node.primitive is array_ops.SCATTER else operand
            self._need(group, operand, _anywhere(operand), Use(estimate(evaluations.type.size)))

    def _fused_loop(self, node: Node) -> None:
        lanes = node.params["lanes"]
        group = self._new_group(Kind.SOLO, node, "a loop has a kernel of its own", lanes.size)
        self._several_results(group, node)
        for number, operand in enumerate(node.operands):
            is_constant = number < node.params["constants"]
            is_sequence = number >= node.params["constants"] + node.params.get("carries", len(node.results))
            copies = estimate(dims.product(lanes.layout(operand.type.shape[is_sequence:]).own_shape))
            evaluations = max(estimate(operand.type.size), estimate(lanes.size) * is_constant)
            self._need(group, operand, _anywhere(operand), Use(evaluations, copies))

    def _attention(self, node: Node) -> None:
        group = self._new_group(Kind.SOLO, node, "attention has kernels of its own", 1)
        self._several_results(group, node)
        tables = _needed_in_memory(node)
        self._need_in_memory(group, tables)
        extras = len(node.params["score"].inputs) - 1
        for number, operand in enumerate(node.operands[len(tables) :], len(tables)):
            is_matrix = number < len(node.operands) - extras
            use = Use(estimate(operand.type.size), is_prologue=is_matrix, is_staged=is_matrix)
            self._need(group, operand, _anywhere(operand), use)

    def _step(self, node: Node) -> None:
        group = self._new_group(Kind.STEP, node, f"{node.primitive} is a step of the plan", 1)
        self._several_results(group, node)
        self._need_in_memory(group, node.operands)

    def _several_results(self, group: Group, node: Node) -> None:
        group.anchors.append(node)
        group.roots.update(dict.fromkeys(node.results, ix.ZERO))
        self.writers.update(dict.fromkeys(node.results, group))

    # Bookkeeping.

    def _new_group(self, kind: Kind, node: Node, reason: str, size: Dim | None = None) -> Group:
        size = node.result.type.size if size is None else size
        self.groups.append(Group(kind, size, len(self.groups), reason))
        self.groups[-1].priority = self.place
        return self.groups[-1]

    def _affinities(self, node: Node) -> list[Value | None]:
        """The large arrays that `node` reads. None stands for any other small node, to save a launch."""
        size = max(estimate(value.type.size) for value in (node.result, *node.operands))
        leaves = [leaf for leaf in self.recipes[node.result].leaves if 2 * estimate(leaf.type.size) > size]
        makers = [self.producers[leaf].primitive for leaf in leaves if leaf in self.producers]
        # A kernel has room for one matmul, so a likely epilogue is left a kernel of its own.
        is_epilogue = not _PRODUCTS.isdisjoint(makers)
        return [*leaves, None] if size <= _SMALL_KERNEL and not is_epilogue else [*leaves]

    def _sibling(self, signature: tuple, node: Node) -> Group | None:
        """A group of the same shape that `node` has an affinity with."""
        for affinity in self._affinities(node):
            group = self.siblings.get((signature, affinity))
            usable = group is not None and group.kind is signature[0] and self._has_room(group, node)
            if group is not None and usable and self._runs_before_users(group, node.result):
                return group
        return None

    def _offer(self, signature: tuple, node: Node, group: Group) -> None:
        self.siblings.update({(signature, affinity): group for affinity in self._affinities(node)})

    def _anchor(self, group: Group, node: Node, indices: Indices) -> None:
        value = node.result
        group.anchors.append(node)
        group.priority = self.place
        group.producers[value] = node
        group.reads.pop(value, None)
        if value in self.stored or self.uses[value].keys() != {group}:
            self._write(group, value, indices)
            is_first = len(group.roots) == len(group.anchors) == 1
            self.reasons.setdefault(value, group.reason if is_first else "a later kernel uses it")

    def _compute(self, group: Group, node: Node, forms: dict[Indices, Use]) -> None:
        group.producers[node.result] = node
        # A scatter may compute its updates from the very array that it must also find in memory.
        in_memory = (value for anchor in group.anchors for value in _needed_in_memory(anchor))
        if all(self.stored_as.get(value, value) is not node.result for value in in_memory):
            group.reads.pop(node.result, None)
        for indices, use in forms.items():
            group.cost += cost_of(node) * use.copies
            if node.primitive is array_ops.REDUCE:
                columns = estimate(dims.product(access.reduced_shape(node)))
                use = use._replace(evaluations=use.evaluations * columns, copies=use.copies * columns)
            elif node.primitive is prim.WINDOWS:
                use = use._replace(is_windowed=True)
            for operand, operand_indices, _ in _operand_elements(node, indices):
                self._need(group, operand, operand_indices, _unpadded(use, node, operand))

    def _need(self, group: Group, value: Value, indices: Indices, use: Use) -> None:
        forms = self.uses[value].setdefault(group, {})
        forms[indices] = max(use, forms.get(indices, use))
        group.reads[value] = indices if len(forms) == 1 else None

    def _need_in_memory(self, group: Group, values: Iterable[Value]) -> None:
        for value in values:
            stored = self.stored_as.get(value, value)
            self.deadlines[stored] = group
            group.reads[stored] = None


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


def _needed_in_memory(node: Node) -> tuple[Value, ...]:
    """The leading operands that a node cannot compute for itself."""
    if node.primitive is ATTENTION_PASS:
        return node.operands[: tables_of(node)]
    if node.primitive.several_results and node.primitive is not FUSED_LOOP:
        return node.operands
    return node.operands[:1] if node.primitive in (array_ops.SCATTER, RUN_TOTALS) else ()


def _unpadded(use: Use, node: Node, operand: Value) -> Use:
    """The evaluations that fall in a pad's margin are not repeats."""
    if node.primitive is not prim.PAD:
        return use
    share = use.evaluations * estimate(operand.type.size) // estimate(node.result.type.size)
    return use._replace(evaluations=min(share, use.evaluations))


def _anywhere(value: Value) -> Indices:
    return tuple(ix.of(ix.counter("any", dim)) for dim in value.type.shape)


def _operand_elements(node: Node, indices: Indices) -> list[Element]:
    if access.moves_elements(node):
        return access.sources(node, indices)
    if node.primitive is DEQUANTISE:
        return access.word_elements(node, indices)
    if node.primitive is array_ops.REDUCE:
        column = ix.of(ix.counter("any", dims.product(access.reduced_shape(node))))
        return [access.summand(node, indices, column)]
    if node.primitive is array_ops.GATHER:
        x, *index_arrays = node.operands
        axes, leading = node.params["axes"], index_arrays[0].type.ndim
        picked = access.placed(axes, [_anywhere(x)[axis] for axis in axes], indices[leading:])
        return [Element(x, picked), *(Element(array, indices[:leading]) for array in index_arrays)]
    return [Element(operand, indices) for operand in node.operands]
