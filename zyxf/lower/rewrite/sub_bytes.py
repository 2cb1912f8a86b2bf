"""Rewrites a graph so that it holds no integer of under 8 bits, and the rest of lowering need know of none.

Within a graph each becomes a byte of the same value. Where it passes in or out it has only its own bits, as
in NumPy's arrays.
"""

from collections.abc import Sequence

import numpy as np

from zyxf.graph import dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Graph, Node, Value, all_nodes, map_subgraphs
from zyxf.graph.opaque import Callback, HostFunction, Shapes
from zyxf.graph.types import ArrayType
from zyxf.graph.user_kernels import USER_KERNEL
from zyxf.lower.analysis.access import moves_elements
from zyxf.lower.rewrite.inlining import Inliner


def without_sub_bytes(graph: Graph) -> Graph:
    values = (value for node in all_nodes(graph) for value in node.results)
    if not any(dtypes.is_sub_byte(value.type.dtype) for value in (*graph.inputs, *values)):
        return graph
    return _Widener().widen(Inliner().rebuild(graph), is_outermost=True)


def _in_bytes(type: ArrayType) -> ArrayType:
    return type._replace(dtype=dtypes.arithmetic(type.dtype)) if dtypes.is_sub_byte(type.dtype) else type


def _on_bytes(function: HostFunction, node: Node) -> HostFunction:
    def call(*arrays: np.ndarray, shapes: Shapes) -> Sequence[np.ndarray]:
        arguments = (
            x.astype(dtypes.storage(y.type.dtype), copy=False) for x, y in zip(arrays, node.operands)
        )
        results = zip(function(*arguments, shapes=shapes), node.results)
        return [x.astype(dtypes.storage(_in_bytes(y.type).dtype), copy=False) for x, y in results]

    return call


class _Widener(Inliner):
    def widen(self, graph: Graph, is_outermost: bool = False) -> Graph:
        inputs = [Value(_in_bytes(value.type)) for value in graph.inputs]
        found = {
            old: self._wrapped(new, old.type.dtype) if is_outermost else new
            for old, new in zip(graph.inputs, inputs)
        }
        for node in graph.nodes:
            self.source = node.source
            found.update(zip(node.results, self._node(node, [found[value] for value in node.operands])))
        last = self._own_bits if is_outermost else lambda x, dtype: x
        return self.finish(inputs, [last(found[value], value.type.dtype) for value in graph.outputs])

    def _own_bits(self, x: Value, dtype: DType) -> Value:
        return (
            self.with_number(scalar.AND, x, 2 ** dtypes.bits(dtype) - 1) if dtypes.is_sub_byte(dtype) else x
        )

    def _wrapped(self, x: Value, dtype: DType) -> Value:
        """The value that the low bits of `x` have in `dtype`."""
        if not dtypes.is_sub_byte(dtype) or dtypes.kind(dtype) == "u":
            return self._own_bits(x, dtype)
        sign = 2 ** (dtypes.bits(dtype) - 1)
        return self.with_number(
            scalar.SUB, self.with_number(scalar.XOR, self._own_bits(x, dtype), sign), sign
        )

    def _node(self, node: Node, operands: list[Value]) -> Sequence[Value]:
        primitive, params = (
            node.primitive,
            dict(map_subgraphs(node.params, lambda body: _Widener().widen(body))),
        )
        if not any(dtypes.is_sub_byte(value.type.dtype) for value in (*node.operands, *node.results)):
            return self.add(primitive, operands, params)
        if primitive is USER_KERNEL:
            raise TypeError("A kernel cannot take integers of under 8 bits. Convert them with astype.")
        if isinstance(primitive, Callback):
            types = tuple(_in_bytes(value.type) for value in node.results)
            params |= {"function": _on_bytes(Callback.params(node)["function"], node), "types": types}
        if primitive.several_results:
            return self.add(primitive, operands, params)
        dtype, wide = node.result.type.dtype, _in_bytes(node.result.type).dtype
        if primitive is prim.CONSTANT:
            return [self.full(prim.CONSTANT.params(node)["literal"].value.astype(dtypes.storage(wide)), wide)]
        if "dtype" in params:
            params["dtype"] = wide
        result = self.emit(primitive, *operands, **params)
        if primitive is prim.CAST and dtype != wide and dtypes.is_inexact(node.operands[0].type.dtype):
            least, greatest = dtypes.extremes(dtype)
            return [self.with_number(scalar.MIN, self.with_number(scalar.MAX, result, least), greatest)]
        return [result if moves_elements(node) else self._wrapped(result, dtype)]
