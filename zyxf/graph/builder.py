"""Builds a graph node by node, sharing equal pure nodes."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from zyxf.graph import primitives as prim
from zyxf.graph.dims import Dim, Shape, provably_lt, resolve_within
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Graph, Node, P, Primitive, SourceLine, Value, map_subgraphs, remove_dead_nodes
from zyxf.graph.primitives import Literal
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.graph.splits import MeshType
from zyxf.graph.types import ArrayType


class GraphBuilder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.producers: dict[Value, Node] = {}
        # The user's line that new nodes are attributed to.
        self.source: SourceLine | None = None
        self._shared: dict[Any, Node] = {}

    def add(self, primitive: Primitive[P], operands: Sequence[Value], params: P) -> Sequence[Value]:
        """The results of `primitive`, from a new node or an equal earlier one."""
        types = primitive.result_types([operand.type for operand in operands], params)
        if isinstance(primitive, ScalarOp):
            operands = [self.broadcast_to(operand, types[0].shape) for operand in operands]
        key = (primitive, *operands, *sorted(params.items()))
        node = self._shared.get(key)
        if node is None:
            node = Node(primitive, tuple(operands), params, tuple(map(Value, types)), self.source)
            if MeshType.is_in_use:
                # Imported late, since most programs have no mesh.
                from zyxf.graph.partition.choosing import give_mesh_types

                give_mesh_types(node, self.producers)
            self.nodes.append(node)
            self.producers.update(dict.fromkeys(node.results, node))
            if primitive.is_shareable(params):
                self._shared[key] = node
        return node.results

    def emit(self, primitive: Primitive, *operands: Value, **params: Any) -> Value:
        (result,) = self.add(primitive, operands, params)
        return result

    def full(self, value: Any, dtype: DType, shape: Shape = ()) -> Value:
        scalar = self.emit(prim.CONSTANT, literal=Literal.of(value, dtype), weak=False)
        return self.broadcast_to(scalar, shape)

    def broadcast_to(self, x: Value, shape: Shape) -> Value:
        if x.type.shape == shape:
            return x
        axes = tuple(range(len(shape) - x.type.ndim, len(shape)))
        return self.emit(prim.BROADCAST, x, shape=shape, axes=axes)

    def reshape(self, x: Value, shape: Shape) -> Value:
        return self.emit(prim.RESHAPE, x, shape=shape)

    def transpose(self, x: Value, permutation: Iterable[int]) -> Value:
        return self.emit(prim.TRANSPOSE, x, permutation=tuple(permutation))

    def cast(self, x: Value, dtype: DType) -> Value:
        return self.emit(prim.CAST, x, dtype=dtype, weak=False)

    def inline(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        """Add a copy of `graph`'s nodes, and return its outputs."""
        values = dict(zip(graph.inputs, arguments, strict=True))
        for node in graph.nodes:
            self.source = node.source
            values.update(zip(node.results, self.copy(node, [values[v] for v in node.operands])))
        return [values[output] for output in graph.outputs]

    def copy(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        """Add a node of another graph. Passes override this to rewrite as they go."""
        return self.add(node.primitive, operands, node.params)

    def finish(self, inputs: Iterable[Value], outputs: Iterable[Value]) -> Graph:
        return remove_dead_nodes(Graph(tuple(inputs), tuple(self.nodes), tuple(outputs)))

    def rebuild(self, graph: Graph, input_types: Iterable[ArrayType] | None = None) -> Graph:
        """A copy of `graph`, as this builder rewrites it."""
        inputs = [Value(type) for type in (graph.input_types if input_types is None else input_types)]
        return self.finish(inputs, self.inline(graph, inputs))


class _Specialiser(GraphBuilder):
    def __init__(self, sizes: Mapping[str, Dim]) -> None:
        super().__init__()
        self.sizes = sizes

    def copy(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        params = map_subgraphs(node.params, lambda body: specialise(body, self.sizes))
        resolved = {name: resolve_within(param, self.sizes) for name, param in params.items()}
        return self.add(node.primitive, operands, resolved)


def specialise(graph: Graph, sizes: Mapping[str, Dim]) -> Graph:
    """`graph` with its named sizes fixed, or replaced by other dimensions."""
    types = [type.with_shape(resolve_within(type.shape, sizes)) for type in graph.input_types]
    assumptions = resolve_within(graph.assumptions, sizes)
    for assumed, value in zip(graph.assumptions, assumptions):
        if provably_lt(value, 0):
            raise ValueError(f"This graph was traced for sizes with {assumed} >= 0, but got {dict(sizes)}.")
    undecided = tuple(value for value in assumptions if not isinstance(value, int))
    return dataclasses.replace(
        _Specialiser(sizes).rebuild(graph, types), assumptions=undecided, name=graph.name
    )
