"""If-conversion and unrolling: turns a loop's body into straight code that one work-item can run."""

from collections.abc import Sequence

from zyxf.graph import dims
from zyxf.graph import primitives as prim
from zyxf.graph.array_ops import CUMULATIVE
from zyxf.graph.control import COND, SCAN, carry_count
from zyxf.graph.dims import Dim, is_fixed_within
from zyxf.graph.lists import sections
from zyxf.graph.nodes import Graph, Node, Value, all_nodes
from zyxf.graph.opaque import BARRIER
from zyxf.lower.rewrite.inlining import Inliner, can_speculate
from zyxf.lower.rewrite.short_cumulative import is_short, unrolled_cumulative

_MOST_WRITTEN_OUT = 16


class IfConverter(Inliner):
    def rewrite(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if node.primitive is BARRIER:
            # Within one kernel there is no earlier pass to be merged with.
            return operands
        if node.primitive is COND:
            branches = COND.params(node)["branches"]
            if can_speculate(branches) and all(map(_is_short, branches)):
                return self.speculate(branches, *operands)
        if node.primitive is SCAN and carry_count(node) < len(node.results) and _has_few_steps(node):
            return self._written_out(operands, **SCAN.params(node))
        if node.primitive is CUMULATIVE and is_short(node.result.type.shape[CUMULATIVE.params(node)["axis"]]):
            return [unrolled_cumulative(self, operands[0], **CUMULATIVE.params(node))]
        return super().rewrite(node, operands)

    def _written_out(
        self,
        operands: Sequence[Value],
        *,
        body: Graph,
        length: Dim,
        reverse: bool,
        constants: int,
        carries: int,
    ) -> list[Value]:
        """An inner scan's rows, such as the residuals of its gradient, then stay in registers."""
        fixed, carry, sequences = sections(operands, constants, carries)
        steps, rows = range(dims.fixed(length)), {}
        for step in reversed(steps) if reverse else steps:
            inputs = [self.reshape(self.sliced(x, 0, step, 1), x.type.shape[1:]) for x in sequences]
            carry, outputs = sections(self.inline(body, fixed + carry + inputs), carries)
            rows[step] = [self.reshape(row, (1, *row.type.shape)) for row in outputs]
        return carry + [
            self.emit(prim.CONCATENATE, *column, axis=0) for column in zip(*map(rows.__getitem__, steps))
        ]


def _has_few_steps(scan: Node) -> bool:
    return is_fixed_within(SCAN.params(scan)["length"], _MOST_WRITTEN_OUT)


def _is_short(branch: Graph) -> bool:
    return all(_has_few_steps(node) for node in all_nodes(branch) if node.primitive is SCAN)
