"""Moves work that only feeds a scan's totals or rows to after the loop.

A total is often a sum over the steps of linear maps of sums over lanes, or of matmuls, as a
gradient's is. Summing over the steps first leaves a body whose lanes are independent, and one large matmul.

But a step's sum may cancel, as `x.sum() - baseline` does, and separate totals of its terms would lose the
difference. So they are kept in float64. Where that is no wider, the terms are stacked, and each step's sum
is taken after the loop as it was written. A sum of matmuls becomes one matmul, step after step.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from zyxf.graph import array_ops, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import estimate
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Graph, Node, Value, producers_of, remove_dead_nodes, used_values
from zyxf.lower.analysis.matmul_shapes import may_be_reduction, precision_as_written
from zyxf.lower.loops.hoisting import STACKING_VIEWS, Projections
from zyxf.lower.loops.signs import never_negative
from zyxf.lower.loops.summands import LikeSum, disjoint_sums, is_linear_cast, like_sums

_PLACING = frozenset({scalar.NEG, prim.PAD, prim.CONCATENATE, *prim.VIEWS})
# The largest array that is carried whole in order to be summed only once.
_LARGEST_TOTAL = 2**22
# A matmul with so few rows or columns may run as a reduction, which would mix up the steps' terms.
_THIN = 4


class Sinking:
    """Decides what the new body must carry and stack, and afterwards finishes the work outside."""

    def __init__(
        self, body: Graph, carries: Sequence[Value], hoisted: Projections, widened: Collection[DType]
    ) -> None:
        """`widened` are the dtypes whose totals are kept in float64."""
        self.body, self.hoisted, self._widened = body, hoisted, widened
        self._never_negative = never_negative(body)
        # What is linear in a broad matmul, which would be slow to take in float64.
        self._from_products: set[Value] = set()
        self._disjoint = disjoint_sums(body, self._is_zero)
        self._products = like_sums(body, self._is_broad_matmul, self._is_zero)
        self._scatters = like_sums(body, self._is_sparse, self._is_zero)
        self.producers = producers_of(body.nodes)
        uses = Counter([*body.outputs, *(operand for node in body.nodes for operand in node.operands)])
        # For each carry that is only added to, its number and what is added.
        self.increments = {
            number: addition.operands[addition.operands[0] is carry]
            for number, (carry, output) in enumerate(zip(carries, body.outputs))
            if (addition := self.producers.get(output)) and addition.primitive is scalar.ADD
            if carry in addition.operands and uses[carry] == uses[output] == 1
        }
        rows = dict(enumerate(body.outputs[len(carries) :], len(carries)))
        matmuls = {n: row for n, row in rows.items() if self._is_projection(self._beneath_views(row))}
        others = tuple(v for n, v in enumerate(body.outputs) if n not in self.increments and n not in matmuls)
        self._needed = used_values(remove_dead_nodes(Graph(body.inputs, body.nodes, others)))
        # Values that the new body stacks as extra rows, and values that it sums in extra carries.
        self.to_stack: dict[Value, None] = {}
        self.to_total: list[Value] = []
        # Sums, and the steps after them, that are done for all the steps at once.
        self._late: set[Value] = set()
        self.late_rows = {n: row for n, row in matmuls.items() if self._can_defer(self._beneath_views(row))}
        self._plan_totals()

    def _beneath_views(self, value: Value) -> Value:
        while (
            (node := self.producers.get(value))
            and node.primitive in STACKING_VIEWS
            and value not in self.hoisted.stacks
        ):
            value = node.operands[0]
        return value

    def _is_projection(self, value: Value) -> bool:
        node = self.producers.get(value)
        is_product = (
            node is not None and node.primitive is array_ops.MATMUL and value not in self.hoisted.stacks
        )
        return is_product and self.hoisted.is_stackable(node)  # type: ignore[arg-type]

    def _can_defer(self, matmul: Value) -> bool:
        """Whether a matmul can wait until its operands are stacked. If so, they will be."""
        return matmul not in self._needed and self._can_stack(self.producers[matmul].operands)

    def _can_stack(self, values: Iterable[Value]) -> bool:
        """If so, they will be."""
        hoisted = self.hoisted
        sources = {self._beneath_views(v): None for v in values if v not in hoisted.outside}
        missing = [v for v in sources if v not in hoisted.stacks and v not in self.to_stack]
        if not hoisted.can_afford(*missing):
            return False
        self.to_stack.update(dict.fromkeys(missing))
        return True

    def _is_zero(self, value: Value) -> bool:
        return self.hoisted.inner.is_all(self.hoisted.inside[value], 0.0)

    def _is_widened(self, value: Value) -> bool:
        """Whether its total over the steps has far more range and precision than it has itself."""
        return value.type.dtype in self._widened and value not in self._from_products

    def total_dtype(self, value: Value) -> DType:
        return dtypes.FLOAT64 if self._is_widened(value) else dtypes.arithmetic(value.type.dtype)

    def _commutes(self, node: Node) -> bool:
        """Whether doing it once, on its operands' totals, loses nothing to cancellation or overflow."""
        op, value = node.primitive, node.result
        if op is array_ops.MATMUL:
            return False
        if op in _PLACING or op is prim.CAST or value in self._disjoint:
            return True
        is_one_sum = op in (scalar.ADD, array_ops.REDUCE) and value in self._never_negative
        return is_one_sum or self._is_widened(value) or not dtypes.is_float(value.type.dtype)

    def _can_defer_sums(self, value: Value, gains: set[Value]) -> bool:
        """Whether the sums in `value` can wait until their terms are stacked. If so, they will."""
        if value in self._from_products:
            return False
        late, terms, pending = {value}, [], [value]
        for current in pending:
            for operand in self.producers[current].operands:
                node = self.producers[operand] if operand in gains else None
                if node is None or not (
                    node.primitive in (array_ops.REDUCE, array_ops.MATMUL) or self.hoisted.is_stackable(node)
                ):
                    terms.append(operand)
                elif operand not in late:
                    late.add(operand)
                    pending.append(operand)
        if not (gains.isdisjoint(terms) and self._can_stack(terms)):
            return False
        self._late |= late
        return True

    def _summed_operands(self, node: Node) -> Sequence[Value]:
        """The operands that the result is linear in, with the others the same at every step."""
        outside, op = self.hoisted.outside, node.primitive
        if op is array_ops.REDUCE:
            small = estimate(node.operands[0].type.size) <= _LARGEST_TOTAL
            return node.operands if small and array_ops.combiner_of(node) is scalar.ADD else ()
        if op is scalar.MUL:
            varying = [v for v in node.operands if v not in outside]
            return varying if len(varying) == 1 else ()
        if op is scalar.DIV:
            is_linear = dtypes.is_float(node.result.type.dtype) and node.operands[1] in outside
            return node.operands[:1] if is_linear else ()
        return node.operands if op in (scalar.ADD, scalar.SUB, *_PLACING) or is_linear_cast(node) else ()

    def _is_varying_matmul(self, node: Node) -> bool:
        varying = all(operand not in self.hoisted.outside for operand in node.operands)
        return node.primitive is array_ops.MATMUL and node.result.type.ndim == 2 and varying

    def _is_broad_matmul(self, node: Node) -> bool:
        return self._is_varying_matmul(node) and min(map(estimate, node.result.type.shape)) > _THIN

    def _is_sparse(self, node: Node) -> bool:
        """Whether it adds a few elements into zeros, as the gradient of indexing does."""
        if node.primitive is not array_ops.SCATTER or array_ops.combiner_of(node) is not scalar.ADD:
            return False
        # Added one by one to a large total, small floats are lost that a step's own sum would have kept.
        repeats = not array_ops.SCATTER.params(node)["unique"] and node.operands[2].type.size != 1
        loses = repeats and dtypes.is_float(node.result.type.dtype) and not self._is_widened(node.result)
        return not loses and self._is_zero(node.operands[0])

    def _find_gains(self) -> set[Value]:
        """The values that are linear in a sum, a matmul or a scatter which the steps could do without."""
        gains: set[Value] = set()
        for node in self.body.nodes:
            if (
                node.primitive.several_results
                or node.result in self._needed
                or node.result in self.hoisted.outside
            ):
                continue
            operands = self._summed_operands(node)
            reduces = bool(operands) and node.primitive is array_ops.REDUCE
            if (
                reduces
                or self._is_varying_matmul(node)
                or self._is_sparse(node)
                or not gains.isdisjoint(operands)
            ):
                gains.add(node.result)
            if self._is_broad_matmul(node) or not self._from_products.isdisjoint(operands):
                self._from_products.add(node.result)
        return gains

    def _plan_totals(self) -> None:
        gains = self._find_gains()
        self.increments = {number: value for number, value in self.increments.items() if value in gains}
        wanted = dict.fromkeys(self.increments.values())
        self._after: list[Node] = []
        for node in reversed(self.body.nodes):
            value = node.results[0] if node.results else None
            if value is None or value not in wanted or value not in gains or value in self._scatters:
                continue
            if matmuls := self._products.get(value):
                parts = [matmul for matmul, _ in matmuls.summands]
                is_free = all(matmul.result in gains for matmul in parts)
                if is_free and self._can_stack(x for matmul in parts for x in matmul.operands):
                    self._after.append(node)
                    del wanted[value]
            elif self._commutes(node):
                self._after.append(node)
                del wanted[value]
                wanted.update(dict.fromkeys(self._summed_operands(node)))
            else:
                self._can_defer_sums(value, gains)
        self._steady = [value for value in wanted if value in self.hoisted.outside]
        varying = [value for value in wanted if value not in self.hoisted.outside]
        # What is stacked anyway is summed from its stack, which spares the body a kernel.
        stacked = {v for v in varying if v in self._late or self._beneath_views(v) in self.to_stack}
        self._stacked = [value for value in varying if value in stacked]
        self.to_total = [value for value in varying if value not in stacked]

    def add_to_total(self, value: Value, total: Value) -> Value:
        """In the new body, `total` with this step's `value` added."""
        inner, inside, dtype = self.hoisted.inner, self.hoisted.inside, total.type.dtype
        if value not in self._scatters:
            return inner.emit(scalar.ADD, total, inner.cast(inside[value], dtype))
        for scatter, is_negated in self._scatters[value].summands:
            updates, *indices = (inside[operand] for operand in scatter.operands[1:])
            updates = inner.cast(inner.emit(scalar.NEG, updates) if is_negated else updates, dtype)
            total = inner.emit(array_ops.SCATTER, total, updates, *indices, **scatter.params)
        return total

    def finish(self, totals: Sequence[Value], stacks: Sequence[Value]) -> dict[int, Value]:
        """By output number: the sum of each increment over all the steps, and each late row's stack."""
        hoisted, outer = self.hoisted, self.hoisted.outer
        hoisted.stacks.update(zip(self.to_stack, stacks))
        for node in self.body.nodes:
            is_deferred = (
                node.primitive in STACKING_VIEWS
                or (node.primitive is array_ops.MATMUL and hoisted.is_stackable(node))
                or not self._late.isdisjoint(node.results)
            )
            ready = all(v in hoisted.stacks or v in hoisted.outside for v in node.operands)
            if (
                is_deferred
                and ready
                and node.result not in hoisted.stacks
                and node.result not in hoisted.outside
            ):
                hoisted.stacks[node.result] = hoisted.stacked(node)
        sums = dict(zip(self.to_total, totals))
        for value in self._stacked:
            terms = outer.cast(hoisted.stacks[value], self.total_dtype(value))
            sums[value] = outer.emit(array_ops.REDUCE, terms, op=scalar.ADD, axes=(0,))
        for value in self._steady:
            wide = outer.cast(hoisted.outside[value], self.total_dtype(value))
            sums[value] = outer.emit(scalar.MUL, wide, outer.number(hoisted.length, wide.type.dtype))
        for node in reversed(self._after):
            matmuls = self._products.get(node.result)
            sums[node.result] = self._matmul_over_steps(matmuls) if matmuls else self._linear(node, sums)
        finished = {
            number: outer.cast(sums[value], value.type.dtype) for number, value in self.increments.items()
        }
        return finished | {number: hoisted.stacks[row] for number, row in self.late_rows.items()}

    def _linear(self, node: Node, sums: dict[Value, Value]) -> Value:
        outer, summed = self.hoisted.outer, self._summed_operands(node)
        operands = [
            outer.cast(sums[v] if v in summed else self.hoisted.outside[v], self.total_dtype(node.result))
            for v in node.operands
        ]
        return (
            operands[0]
            if node.primitive is prim.CAST
            else outer.emit(node.primitive, *operands, **node.params)
        )

    def _matmul_over_steps(self, matmuls: LikeSum) -> Value:
        """Its depth runs through one step's matmuls before the next's, so what cancels stays together."""
        outer, lefts, rights = self.hoisted.outer, [], []
        for matmul, is_negated in matmuls.summands:
            a, b = map(self.hoisted.stack_of, matmul.operands)
            lefts.append(outer.transpose(outer.emit(scalar.NEG, a) if is_negated else a, (1, 0, 2)))
            rights.append(b)
        (height, steps, _), width, dtype = lefts[0].type.shape, b.type.shape[2], b.type.dtype
        depth = sum(right.type.shape[1] for right in rights)
        if len(lefts) > 1 and may_be_reduction(height, steps * depth, width):
            # With an odd number of terms to a step, no partial sum takes one matmul's and not another's.
            lefts.append(outer.full(0, dtype, (height, steps, 1 - depth % 2)))
            rights.append(outer.full(0, dtype, (steps, 1 - depth % 2, width)))
            depth += 1 - depth % 2
        left = outer.emit(prim.CONCATENATE, *lefts, axis=2)
        right = outer.emit(prim.CONCATENATE, *rights, axis=1)
        precisions = {precision_as_written(matmul) for matmul, _ in matmuls.summands}
        total = outer.emit(
            array_ops.MATMUL,
            outer.reshape(left, (height, steps * depth)),
            outer.reshape(right, (steps * depth, width)),
            dtype=dtypes.arithmetic(matmul.result.type.dtype),
            precision="highest" if "highest" in precisions else array_ops.MATMUL.params(matmul)["precision"],
        )
        for wrapper in matmuls.wrappers:
            zeros = {fill: outer.full(0, fill.type.dtype) for fill in wrapper.operands[1:]}
            total = self._linear(wrapper, {wrapper.operands[0]: total, **zeros})
        return total
