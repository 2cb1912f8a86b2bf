"""Decides who does each factorisation: a template for small matrices, a library, or general kernels."""

from collections.abc import Sequence

from zyxf.graph import dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph.attention import swap_last_axes
from zyxf.graph.control import SCAN, WHILE
from zyxf.graph.libraries import DELEGABLE, LAPACK, LapackParams, lapack_params
from zyxf.graph.nodes import Graph, Node, Value, all_nodes, map_subgraphs
from zyxf.lower.analysis.instances import MOST_CARRIED
from zyxf.lower.analysis.small_matrices import SMALL_MATRICES, SmallMatricesParams, teams_for
from zyxf.lower.rewrite.inlining import Inliner
from zyxf.lower.target import Target

# The template's limits on the shorter side of a matrix. It does not work in blocks, so it loses beyond them.
_LARGEST, _LARGEST_ALONE_ON_CPU, _LARGEST_FOR_JACOBI = 96, 48, 32
# Jacobi's vectors have other signs than LAPACK's, so his method is used only where it gains much.
_FEWEST_FOR_JACOBI = 64
_FEWEST_FOR_VECTORS = 4
# Up to this size a CPU's general kernels beat a call, and they leave a loop around them on the device.
_LARGEST_FOR_KERNELS = 16


def with_libraries(graph: Graph, target: Target) -> Graph:
    if not any(node.primitive is DELEGABLE for node in all_nodes(graph)):
        return graph
    return _Delegator(target, is_in_loop=False).rebuild(graph)


class _Delegator(Inliner):
    def __init__(self, target: Target, is_in_loop: bool) -> None:
        super().__init__()
        self._target, self._is_in_loop = target, is_in_loop

    def copy(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if node.primitive is DELEGABLE:
            return self._delegate(node, operands)
        if node.primitive is LAPACK and LAPACK.params(node)["routine"] == "trsm":
            return [self._solve(LAPACK.params(node), *operands)]
        return super().copy(node, operands)

    def rewrite(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if not node.primitive.has_subgraphs:
            return super().rewrite(node, operands)
        is_in_loop = self._is_in_loop or node.primitive in (SCAN, WHILE)
        params = map_subgraphs(node.params, lambda body: _Delegator(self._target, is_in_loop).rebuild(body))
        return self.add(node.primitive, operands, params)

    def _delegate(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        params, types = DELEGABLE.params(node), tuple(result.type for result in node.results)
        small = SmallMatricesParams(algorithm=params["algorithm"], options=params["options"], types=types)
        if self._suits_template(operands, small):
            return self.add(SMALL_MATRICES, operands, small)
        m, n = map(dims.fixed, operands[0].type.shape[-2:])
        is_large = m * n * min(m, n) > _LARGEST_FOR_KERNELS**3
        return self.inline(params["library" if is_large and not self._target.is_gpu else "body"], operands)

    def _suits_template(self, operands: Sequence[Value], params: SmallMatricesParams) -> bool:
        first, is_gpu = operands[0].type, self._target.is_gpu
        if dtypes.is_complex(first.dtype):
            return False
        if not all(isinstance(size, int) for x in operands for size in x.type.shape[-2:]):
            return False
        size, count = min(map(dims.fixed, first.shape[-2:])), dims.estimate(dims.product(first.shape[:-2]))
        if params["algorithm"] in ("eigh", "svd"):
            pays = size <= _LARGEST_FOR_JACOBI and (
                count >= _FEWEST_FOR_JACOBI or (is_gpu and self._is_in_loop)
            )
        else:
            # General kernels on a matrix that fits in registers let the whole loop be one kernel.
            may_fuse = self._is_in_loop and dims.fixed(dims.product(first.shape[-2:])) <= MOST_CARRIED
            largest = _LARGEST if is_gpu or count >= _FEWEST_FOR_VECTORS else _LARGEST_ALONE_ON_CPU
            pays = 1 < size <= largest and not may_fuse
        return pays and teams_for([x.type for x in operands], params, self._target) is not None

    def _lies_transposed(self, x: Value) -> bool:
        """Whether reading it by columns would save a transposed copy."""
        transpose = self.made_by(x, prim.TRANSPOSE)
        return (
            transpose is not None and prim.TRANSPOSE.params(transpose)["permutation"][-2] == x.type.ndim - 1
        )

    def _solve(self, params: LapackParams, a: Value, b: Value) -> Value:
        """BLAS takes each matrix either way round."""
        a_t, b_t = self._lies_transposed(a), self._lies_transposed(b)
        a, b = (swap_last_axes(self, x) if turned else x for x, turned in ((a, a_t), (b, b_t)))
        options = {**dict(params["options"]), "a_t": a_t, "b_t": b_t}
        (x,) = self.add(LAPACK, [a, b], lapack_params("trsm", options, [a.type, b.type], [b.type]))
        return swap_last_axes(self, x) if b_t else x
