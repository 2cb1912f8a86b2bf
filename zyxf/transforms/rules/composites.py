"""Rules that replace a composite by its transformed `body`."""

from zyxf.core.array import Array
from zyxf.core.tracing import replay
from zyxf.graph.calls import body_of
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Node
from zyxf.transforms.interpreters.batching import MaybeBatched, batch_graph
from zyxf.transforms.interpreters.jvp import Dual, Tangent, jvp_nodes


def jvp_of_body(node: Node, primals: list[Array], tangents: list[Tangent]) -> list[Dual]:
    return jvp_nodes(body_of(node), list(map(Dual, primals, tangents)))


def batch_of_body(node: Node, operands: list[MaybeBatched], size: Dim) -> list[MaybeBatched]:
    (graph, captures), batched = batch_graph(body_of(node), tuple(x.batched for x in operands), size)
    return list(map(MaybeBatched, replay(graph, [*captures, *(x.array for x in operands)]), batched))
