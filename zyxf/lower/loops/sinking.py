"""Moves work that only feeds a scan's totals or rows to after the loop.

A gradient's totals are sums over the steps of linear maps of sums over lanes, or of matrix products.
Summing over the steps first leaves a body whose lanes are independent, and one large product.

A sum that a user wrote within a step may cancel, as `x.sum() - baseline` does, and separate totals of its
terms would lose the difference. Its terms are stacked instead, and the sums of all the steps taken at once.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from zyxf.graph import array_ops, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import estimate
from zyxf.graph.nodes import Graph, Node, Value, remove_dead_nodes, used_values
from zyxf.lower.loops.hoisting import STACKING_VIEWS, Projections
from zyxf.lower.loops.signs import never_negative

_LINEAR = frozenset({scalar.ADD, scalar.SUB, scalar.NEG, prim.PAD, prim.CONCATENATE, *prim.VIEWS})
# The largest array that is carried whole in order to be summed only once.
_LARGEST_TOTAL = 2**22
# A gradient's terms may cancel too, but more bytes of them than this would slow it.
_CHEAP_STACKS = 2**22


class Sinking:
    """Decides what the new body must carry and stack, and afterwards finishes the work outside."""

    def __init__(
        self, body: Graph, carries: Sequence[Value], hoisted: Projections, may_regroup: bool
    ) -> None:
        self.body, self.hoisted, self._may_regroup = body, hoisted, may_regroup
        self._never_negative = never_negative(body)
        self.producers = {result: node for node in body.nodes for result in node.results}
        uses = Counter([*body.outputs, *(operand for node in body.nodes for operand in node.operands)])
        # For each carry that is only added to, its number and what is added.
        self.increments = {
            number: addition.operands[addition.operands[0] is carry]
            for number, (carry, output) in enumerate(zip(carries, body.outputs))
            if (addition := self.producers.get(output)) and addition.primitive is scalar.ADD
            if carry in addition.operands and uses[carry] == uses[output] == 1
        }
        rows = dict(enumerate(body.outputs[len(carries) :], len(carries)))
        products = {n: row for n, row in rows.items() if self._is_projection(self._beneath_views(row))}
        others = tuple(
            v for n, v in enumerate(body.outputs) if n not in self.increments and n not in products
        )
        self._needed = used_values(remove_dead_nodes(Graph(body.inputs, body.nodes, others)))
        # Values that the new body stacks as extra rows, and values that it sums in extra carries.
        self.to_stack: dict[Value, None] = {}
        self.to_total: list[Value] = []
        # Sums, and the steps after them, that are done for all the steps at once.
        self._late: set[Value] = set()
        self.late_rows = {n: row for n, row in products.items() if self._can_defer(self._beneath_views(row))}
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

    def _can_defer(self, product: Value) -> bool:
        """Whether a matmul can wait until its operands are stacked. If so, they will be."""
        return product not in self._needed and self._can_stack(self.producers[product].operands)

    def _can_stack(self, values: Iterable[Value]) -> bool:
        """If so, they will be."""
        hoisted = self.hoisted
        sources = {self._beneath_views(v): None for v in values if v not in hoisted.outside}
        missing = [v for v in sources if v not in hoisted.stacks and v not in self.to_stack]
        if not hoisted.can_afford(*missing):
            return False
        self.to_stack.update(dict.fromkeys(missing))
        return True

    def _may_cancel(self, node: Node) -> bool:
        op, operands = node.primitive, node.operands
        if not dtypes.is_float(node.result.type.dtype):
            return False
        if self._may_regroup:
            return op in (scalar.ADD, scalar.SUB)
        is_sum = op in (scalar.ADD, array_ops.REDUCE) or (
            op is array_ops.MATMUL and operands[0].type.shape[-1] != 1
        )
        return op is scalar.SUB or (is_sum and not self._never_negative.issuperset(operands))

    def _can_defer_sums(self, value: Value, gains: set[Value]) -> bool:
        """Whether the sums in `value` can wait until their terms are stacked. If so, they will."""
        if self._is_outer_product(self.producers[value]):
            return False
        late, terms, pending = {value}, [], [value]
        for current in pending:
            for operand in self.producers[current].operands:
                node = self.producers[operand] if operand in gains else None
                if node is None or not (
                    node.primitive is array_ops.REDUCE or self.hoisted.is_stackable(node)
                ):
                    terms.append(operand)
                elif operand not in late:
                    late.add(operand)
                    pending.append(operand)
        nbytes = sum(estimate(term.type.nbytes * self.hoisted.length) for term in set(terms))
        is_dear = self._may_regroup and nbytes > _CHEAP_STACKS
        if is_dear or not (gains.isdisjoint(terms) and self._can_stack(terms)):
            return False
        self._late |= late
        return True

    def _summed_operands(self, node: Node) -> Sequence[Value]:
        """The operands that the result is linear in, with the others the same at every step."""
        outside, op = self.hoisted.outside, node.primitive
        if op is array_ops.REDUCE:
            small = estimate(node.operands[0].type.size) <= _LARGEST_TOTAL
            return node.operands if small and node.params["op"] is scalar.ADD else ()
        if op is scalar.MUL:
            varying = [v for v in node.operands if v not in outside]
            return varying if len(varying) == 1 else ()
        if op is scalar.DIV or op is prim.CAST:
            floats = dtypes.is_float(node.result.type.dtype) and dtypes.is_float(node.operands[0].type.dtype)
            # Totals are kept in float32 at least, so only a cast to float64 would lose by coming last.
            widens = node.result.type.dtype.itemsize > max(node.operands[0].type.dtype.itemsize, 4)
            return (
                node.operands[:1]
                if floats and not widens and all(v in outside for v in node.operands[1:])
                else ()
            )
        return node.operands if op in _LINEAR else ()

    def _is_outer_product(self, node: Node) -> bool:
        varying = all(operand not in self.hoisted.outside for operand in node.operands)
        return node.primitive is array_ops.MATMUL and node.result.type.ndim == 2 and varying

    def _is_sparse(self, node: Node | None) -> bool:
        """Whether it adds a few elements into zeros, as the gradient of indexing does."""
        if node is None or node.primitive is not array_ops.SCATTER or node.params["op"] is not scalar.ADD:
            return False
        # Added one by one to a large total, small floats are lost that a step's own sum would have kept.
        if dtypes.is_float(node.result.type.dtype) and not self._may_regroup:
            return False
        return self.hoisted.inner.is_all(self.hoisted.inside[node.operands[0]], 0.0)

    def _plan_totals(self) -> None:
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
                or self._is_outer_product(node)
                or self._is_sparse(node)
                or not gains.isdisjoint(operands)
            ):
                gains.add(node.result)
        self.increments = {number: value for number, value in self.increments.items() if value in gains}
        wanted = dict.fromkeys(self.increments.values())
        self._after: list[Node] = []
        for node in reversed(self.body.nodes):
            value = node.results[0] if node.results else None
            if value is None or value not in wanted or value not in gains or self._is_sparse(node):
                continue
            if self._may_cancel(node) and (self._can_defer_sums(value, gains) or not self._may_regroup):
                continue
            if not self._is_outer_product(node) or self._can_defer(value):
                self._after.append(node)
                del wanted[value]
                wanted.update(dict.fromkeys(self._summed_operands(node)))
        self._steady = [value for value in wanted if value in self.hoisted.outside]
        varying = [value for value in wanted if value not in self.hoisted.outside]
        # What is stacked anyway is summed from its stack, which spares the body a kernel.
        stacked = {v for v in varying if v in self._late or self._beneath_views(v) in self.to_stack}
        self._stacked = [value for value in varying if value in stacked]
        self.to_total = [value for value in varying if value not in stacked]

    def add_to_total(self, value: Value, total: Value) -> Value:
        """In the new body, `total` with this step's `value` added."""
        inner, inside, node = self.hoisted.inner, self.hoisted.inside, self.producers.get(value)
        if node is None or not self._is_sparse(node):
            return inner.emit(scalar.ADD, total, inner.cast(inside[value], total.type.dtype))
        updates, *indices = (inside[operand] for operand in node.operands[1:])
        return inner.emit(
            array_ops.SCATTER, total, inner.cast(updates, total.type.dtype), *indices, **node.params
        )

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
            terms = self._widened(hoisted.stacks[value])
            sums[value] = outer.emit(array_ops.REDUCE, terms, op=scalar.ADD, axes=(0,))
        for value in self._steady:
            wide = self._widened(hoisted.outside[value])
            sums[value] = outer.emit(scalar.MUL, wide, outer.number(hoisted.length, wide.type.dtype))
        for node in reversed(self._after):
            sums[node.result] = (
                self._product_over_steps(node) if self._is_outer_product(node) else self._linear(node, sums)
            )
        finished = {
            number: outer.cast(sums[value], value.type.dtype) for number, value in self.increments.items()
        }
        return finished | {number: hoisted.stacks[row] for number, row in self.late_rows.items()}

    def _widened(self, value: Value) -> Value:
        """A sum over all the steps may not fit the 16 bits that each step's did."""
        return self.hoisted.outer.cast(value, dtypes.arithmetic(value.type.dtype))

    def _linear(self, node: Node, sums: dict[Value, Value]) -> Value:
        summed = self._summed_operands(node)
        operands = [sums[v] if v in summed else self._widened(self.hoisted.outside[v]) for v in node.operands]
        if node.primitive is prim.CAST:
            return self.hoisted.outer.cast(operands[0], dtypes.arithmetic(node.result.type.dtype))
        return self.hoisted.outer.emit(node.primitive, *operands, **node.params)

    def _product_over_steps(self, node: Node) -> Value:
        outer, (a, b) = self.hoisted.outer, map(self.hoisted.stack_of, node.operands)
        steps, height, depth = a.type.shape
        left = outer.reshape(outer.transpose(a, (1, 0, 2)), (height, steps * depth))
        params = {**node.params, "dtype": dtypes.arithmetic(node.result.type.dtype)}
        return outer.emit(
            array_ops.MATMUL, left, outer.reshape(b, (steps * depth, b.type.shape[2])), **params
        )
