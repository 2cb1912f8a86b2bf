"""Keeps a loop and its recomputation in step.

The gradient of an adaptive solver runs its steps again, and must accept and reject the same ones. Whether a
small float32 product is rounded to TF32 depends on how its loop is run, and that is chosen for each loop.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from zyxf.graph import dims, dtypes
from zyxf.graph.array_ops import MATMUL
from zyxf.graph.builder import GraphBuilder
from zyxf.graph.control import COND, SCAN, WHILE
from zyxf.graph.dims import Shape
from zyxf.graph.nodes import Graph, Node, Value, map_subgraphs, subgraphs
from zyxf.lower.analysis.matmul_shapes import allows_tensor_cores, is_worth_staging
from zyxf.lower.target import Target


def with_repeated_products_exact(graph: Graph, target: Target) -> Graph:
    """A small product is not rounded if several bodies that run only while the data say so have its shape."""
    if not target.matrix_unit:
        return graph
    counts = Counter(shape for body in _guarded_bodies(graph) for shape in set(_rounded_shapes(body, target)))
    repeated = {shape for shape, count in counts.items() if count > 1}
    return _Exact(repeated).rebuild(graph) if repeated else graph


def _guarded_bodies(graph: Graph, is_in_loop: bool = False, is_guarded: bool = False) -> Iterator[Graph]:
    """Those within a while loop, or within a branch of any loop."""
    if is_guarded:
        yield graph
    for node in graph.nodes:
        guards = node.primitive is WHILE or (node.primitive is COND and is_in_loop)
        for body in subgraphs(node.params):
            yield from _guarded_bodies(body, is_in_loop or node.primitive is SCAN, is_guarded or guards)


def _extents(matmul: Node) -> Shape:
    """Its batches, rows, depth and columns."""
    *batch, m, k = matmul.operands[0].type.shape
    return dims.product(batch), m, k, matmul.result.type.shape[-1]


def _rounded_shapes(body: Graph, target: Target) -> Iterator[Shape]:
    for node in body.nodes:
        if node.primitive is MATMUL and node.operands[0].type.dtype == dtypes.FLOAT32:
            params, (batch, m, k, n) = MATMUL.params(node), _extents(node)
            may_round = allows_tensor_cores(dtypes.FLOAT32, params["dtype"], params["precision"], target)
            if may_round and not is_worth_staging(batch, m, k, n, target):
                yield _extents(node)


class _Exact(GraphBuilder):
    def __init__(self, shapes: Collection[Shape]) -> None:
        super().__init__()
        self._shapes = shapes

    def copy(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        params = map_subgraphs(node.params, lambda body: _Exact(self._shapes).rebuild(body))
        is_float32 = node.primitive is MATMUL and operands[0].type.dtype == dtypes.FLOAT32
        if is_float32 and _extents(node) in self._shapes:
            params = {**params, "precision": "highest"}
        return self.add(node.primitive, operands, params)
