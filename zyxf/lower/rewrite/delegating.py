"""Decides, for each piece of work that a library could do, whether it does."""

from collections.abc import Sequence

from zyxf.graph import primitives as prim
from zyxf.graph.attention import swap_last_axes
from zyxf.graph.libraries import DELEGABLE, LAPACK, LapackParams
from zyxf.graph.nodes import Graph, Node, Value, all_nodes
from zyxf.lower.rewrite.inlining import Inliner
from zyxf.lower.target import Target


def with_libraries(graph: Graph, target: Target) -> Graph:
    """Elsewhere a delegable call is inlined like any other, which gives its kernels."""
    calls = (node for node in all_nodes(graph) if node.primitive is DELEGABLE)
    if target.is_gpu or not any(DELEGABLE.params(node)["suits_cpu"] for node in calls):
        return graph
    return _Delegator().rebuild(graph)


class _Delegator(Inliner):
    def copy(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if node.primitive is DELEGABLE and DELEGABLE.params(node)["suits_cpu"]:
            return self.inline(DELEGABLE.params(node)["library"], operands)
        if node.primitive is LAPACK and LAPACK.params(node)["routine"] == "trsm":
            return [self._solve(LAPACK.params(node), *operands)]
        return super().copy(node, operands)

    def _lies_transposed(self, x: Value) -> bool:
        """Whether reading it by columns would save a transposed copy."""
        if reshape := self.made_by(x, prim.RESHAPE):
            return reshape.operands[0].type.shape[-2:] == x.type.shape[-2:] and self._lies_transposed(
                reshape.operands[0]
            )
        transpose = self.made_by(x, prim.TRANSPOSE)
        return (
            transpose is not None and prim.TRANSPOSE.params(transpose)["permutation"][-2] == x.type.ndim - 1
        )

    def _solve(self, params: LapackParams, a: Value, b: Value) -> Value:
        """BLAS takes each matrix either way round."""
        a_t, b_t = self._lies_transposed(a), self._lies_transposed(b)
        a, b = (swap_last_axes(self, x) if turned else x for x, turned in ((a, a_t), (b, b_t)))
        options = tuple({**dict(params["options"]), "a_t": a_t, "b_t": b_t}.items())
        (x,) = self.add(
            LAPACK,
            [a, b],
            {
                "routine": "trsm",
                "options": options,
                "signature": (a.type, b.type, b.type),
                "types": (b.type,),
            },
        )
        return swap_last_axes(self, x) if b_t else x
