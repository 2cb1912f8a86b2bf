"""Loop-invariant code motion (LICM): moves work that does not depend on the carry to before the loop."""

import functools
from collections.abc import Sequence

from zyxf.graph import array_ops
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import Dim, estimate
from zyxf.graph.nodes import Graph, Node, Value, dependents, producers_of
from zyxf.graph.opaque import BARRIER, Callback
from zyxf.graph.simplify import is_elementwise
from zyxf.lower.analysis.matmul_shapes import precision_as_written
from zyxf.lower.analysis.remat_cost import is_inlinable
from zyxf.lower.analysis.rounding import rounded_values
from zyxf.lower.rewrite.inlining import Inliner, can_speculate

# Loops are also used to bound memory, so what is stacked for all steps may take only this many bytes,
# or this many times what the loop stacks anyway.
_STACKED_BYTES = 2**26
_STACKED_RATIO = 6
STACKING_VIEWS = frozenset({prim.RESHAPE, prim.TRANSPOSE, prim.BROADCAST, prim.SLICE, prim.FLIP})


class Invariants:
    """Copies a body, with what is the same at every step computed once, `outside`, and passed in."""

    def __init__(self, outer: Inliner, graph: Graph, constants: Sequence[Value]) -> None:
        self.outer, self.inner = outer, Inliner()
        self.inside = {value: Value(value.type) for value in graph.inputs}
        self.outside = dict(zip(graph.inputs, constants))
        # The new body's constant inputs, and the values outside that they are.
        self.constants = {self.inside[value]: constant for value, constant in self.outside.items()}
        self._source_sizes = {value: estimate(value.type.size) for value in self.outside}
        anchors = (
            result for node in graph.nodes if not is_inlinable(node.primitive) for result in node.results
        )
        self._rounded = rounded_values(graph, stored=anchors)
        loop_line = outer.source
        for node in graph.nodes:
            outer.source = self.inner.source = node.source
            self.visit(node)
        outer.source = loop_line

    def visit(self, node: Node) -> None:
        if (
            node.primitive is BARRIER
            or isinstance(node.primitive, Callback)
            or node.primitive.is_collective
            or any(v not in self.outside for v in node.operands)
        ):
            return self.keep(node)
        # The loop may never run, so only what is harmless can run before it.
        if node.primitive.is_step and not can_speculate([Graph((), (node,), ())]):
            return self.keep(node)
        results = self.outer.add(node.primitive, [self.outside[v] for v in node.operands], node.params)
        self.outside.update(zip(node.results, results))
        largest = max((self._source_sizes[operand] for operand in node.operands), default=0)
        # What outgrows its sources, or only moves elements, is better done where it is used.
        outgrows = is_inlinable(node.primitive) and estimate(node.result.type.size) > largest
        # But a copy in the loop would not know that this one's users see it rounded.
        must_be_one = isinstance(node.primitive, scalar.ScalarOp) and node.result in self._rounded
        if node.primitive in prim.VIEWS or (outgrows and not must_be_one):
            self._source_sizes[node.result] = largest
            return self.keep(node)
        for value, result in zip(node.results, results):
            self._source_sizes[value] = estimate(value.type.size)
            self.inside[value] = Value(value.type)
            self.constants[self.inside[value]] = result

    def keep(self, node: Node) -> None:
        results = self.inner.add(node.primitive, [self.inside[v] for v in node.operands], node.params)
        self.inside.update(zip(node.results, results))


class Projections(Invariants):
    """Also takes matmuls of a scan's rows with constants out, as one large matmul for all the steps."""

    def __init__(
        self,
        outer: Inliner,
        graph: Graph,
        constants: Sequence[Value],
        sequences: Sequence[Value],
        length: Dim,
        stacked_bytes: int | None,
    ) -> None:
        """`stacked_bytes` is what the loop stacks already, or None if it must stack no more."""
        self.length = length
        rows = graph.inputs[len(graph.inputs) - len(sequences) :]
        # For a value of the body, its values at all the steps.
        self.stacks = dict(zip(rows, sequences))
        self._projected: dict[Value, Value] = {}
        self._spare_bytes = (
            0 if stacked_bytes is None else max(_STACKED_BYTES, _STACKED_RATIO * stacked_bytes)
        )
        super().__init__(outer, graph, constants)
        self.sequences = {
            **{self.inside[row]: stack for row, stack in zip(rows, sequences)},
            **self._projected,
        }

    def can_afford(self, *values: Value) -> bool:
        """Whether there is room to stack `values`. If so, it is now taken."""
        nbytes = sum(estimate(value.type.nbytes * self.length) for value in values)
        affordable = nbytes <= self._spare_bytes
        self._spare_bytes -= nbytes * affordable
        return affordable

    def visit(self, node: Node) -> None:
        known = all(v in self.stacks or v in self.outside for v in node.operands)
        if not (known and any(v in self.stacks for v in node.operands) and self.is_stackable(node)):
            return super().visit(node)
        if node.primitive is not array_ops.MATMUL:
            self.stacks[node.result] = self.stacked(node)
            return self.keep(node)
        if not self.can_afford(node.result, *(v for v in node.operands if v in self.stacks)):
            return self.keep(node)
        self.inside[node.result] = Value(node.result.type)
        self.stacks[node.result] = self._projected[self.inside[node.result]] = self.stacked(node)

    def is_stackable(self, node: Node) -> bool:
        if node.primitive is array_ops.MATMUL:
            return node.result.type.ndim == 2 and sum(v in self.outside for v in node.operands) == 1
        if node.primitive is array_ops.GATHER:
            return node.operands[0] in self.outside
        return (
            is_elementwise(node.primitive)
            or node.primitive in STACKING_VIEWS
            or node.primitive is prim.CONCATENATE
        )

    def stack_of(self, value: Value) -> Value:
        if value in self.outside:
            return self.outer.broadcast_to(self.outside[value], (self.length, *value.type.shape))
        return self.stacks[value]

    def stacked(self, node: Node) -> Value:
        """A stackable node's results at all the steps, from those of its operands."""
        outer, first = self.outer, node.operands[0]
        if node.primitive is array_ops.GATHER:
            indices = map(self.stack_of, node.operands[1:])
            return outer.emit(
                array_ops.GATHER,
                self.outside[first],
                *indices,
                axes=array_ops.GATHER.params(node)["axes"],
                unique=False,
            )
        if node.primitive is not array_ops.MATMUL:
            params = prim.with_leading_axis(node.primitive, node.params, self.length)
            return outer.emit(node.primitive, *map(self.stack_of, node.operands), **params)
        a, b = node.operands
        if a in self.stacks and b in self.stacks:
            return outer.emit(array_ops.MATMUL, self.stacks[a], self.stacks[b], **node.params)
        flips = a in self.outside
        rows = outer.transpose(self.stacks[b], (0, 2, 1)) if flips else self.stacks[a]
        weights = outer.transpose(self.outside[a], (1, 0)) if flips else self.outside[b]
        steps, height, depth = rows.type.shape
        params = {**node.params, "precision": precision_as_written(node)}
        matmul = outer.emit(array_ops.MATMUL, outer.reshape(rows, (steps * height, depth)), weights, **params)
        return outer.transpose(
            outer.reshape(matmul, (steps, height, weights.type.shape[1])), (0, 2, 1) if flips else (0, 1, 2)
        )


class MatmulSplitter(Inliner):
    """Writes concatenate([x, h]) @ w as x @ w1 + h @ w2, where w is constant and only h is carried."""

    def __init__(self, body: Graph, constants: int, carries: int) -> None:
        super().__init__()
        self._carried = dependents(body, body.inputs[constants : constants + carries])
        self._varying = dependents(body, body.inputs[constants:])
        self._originals = producers_of(body.nodes)

    def _pieces(self, node: Node) -> Sequence[Value]:
        """The arrays that a matmul's left operand joins along its depth, if splitting there would help."""
        # A 16-bit matmul would be rounded once more for each piece.
        if (
            node.primitive is not array_ops.MATMUL
            or node.operands[1] in self._varying
            or node.result.type.dtype.itemsize < 4
        ):
            return ()
        joined = self._originals.get(node.operands[0])
        if joined is not None and joined.primitive is prim.RESHAPE:
            joined = self._originals.get(joined.operands[0])
        if joined is None or joined.primitive is not prim.CONCATENATE:
            return ()
        along_depth = (
            joined.result.type.shape[prim.CONCATENATE.params(joined)["axis"] :]
            == node.operands[0].type.shape[-1:]
        )
        is_mixed = len({piece in self._carried for piece in joined.operands}) == 2
        return joined.operands if along_depth and is_mixed else ()

    def rewrite(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        pieces = self._pieces(node)
        if not pieces:
            return self.add(node.primitive, operands, node.params)
        a, w = operands
        whole = self.reshape(a, (*pieces[0].type.shape[:-1], a.type.shape[-1]))
        matmuls = []
        start: Dim = 0
        for piece in pieces:
            depth = piece.type.shape[-1]
            part = self.reshape(
                self.sliced(whole, whole.type.ndim - 1, start, depth), (*a.type.shape[:-1], depth)
            )
            matmuls.append(
                self.emit(
                    array_ops.MATMUL, part, self.sliced(w, w.type.ndim - 2, start, depth), **node.params
                )
            )
            start += depth
        return [functools.reduce(functools.partial(self.emit, scalar.ADD), matmuls)]
