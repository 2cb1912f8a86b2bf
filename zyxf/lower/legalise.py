"""Rewrites a graph into nodes that each suit one kernel template on the target."""

from collections.abc import Mapping, Sequence
from typing import Any

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.attention import Composite, recognise_attention
from zyxf.graph.control import SCAN, WHILE
from zyxf.graph.convolution import CONVOLUTION, decompose
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Graph, Node, Primitive, Value, map_subgraphs
from zyxf.graph.scalar_ops import ScalarOp, identity_of
from zyxf.graph.types import other_axes, without_axes
from zyxf.lower import splitting
from zyxf.lower.access import fastest_axis
from zyxf.lower.attention import lower_attention
from zyxf.lower.inlining import Inliner
from zyxf.lower.loops.lanes import FUSED_LOOP, fuse_loop
from zyxf.lower.loops.stepping import with_distinct_outputs, with_one_condition
from zyxf.lower.packing import suits_tensor_cores, tensor_matmul
from zyxf.lower.repeats import legalise_scatter
from zyxf.lower.target import Target

_CONCATENATE_FAN_IN = 16
_TINY = 4


def legalise(graph: Graph, target: Target) -> Graph:
    return Legaliser(target).rebuild(recognise_attention(graph) if target.matrix_unit else graph)


class Legaliser(Inliner):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target

    def rebuild_nested(self, graph: Graph) -> Graph:
        return legalise(graph, self.target)

    def rewrite(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if node.primitive in (SCAN, WHILE):
            return self.loop(node.primitive, operands, node.params)
        if isinstance(node.primitive, Composite):
            return lower_attention(self, node, operands, self.target)
        rewrite = REWRITES.get(node.primitive)
        if rewrite is None or any(value.type.size == 0 for value in (*operands, *node.results)):
            return super().rewrite(node, operands)
        return [rewrite(self, *operands, **node.params)]

    def loop(self, loop: Primitive, operands: Sequence[Value], params: Mapping[str, Any]) -> Sequence[Value]:
        fused = fuse_loop(loop, operands, params, self.target)
        if fused is not None:
            return self.add(FUSED_LOOP, operands, fused)
        params = map_subgraphs(with_one_condition(params) if loop is WHILE else params, self.rebuild_nested)
        return self.add(
            loop, operands, {**params, "body": with_distinct_outputs(params["body"], params.get("carries"))}
        )

    def concatenate(self, *pieces: Value, axis: int) -> Value:
        while len(pieces) > _CONCATENATE_FAN_IN:
            starts = range(0, len(pieces), _CONCATENATE_FAN_IN)
            pieces = tuple(self.concatenate(*pieces[s : s + _CONCATENATE_FAN_IN], axis=axis) for s in starts)
        return self.emit(prim.CONCATENATE, *pieces, axis=axis)

    def reduce(self, x: Value, *, op: ScalarOp, axes: tuple[int, ...]) -> Value:
        """A reduction with too few results to fill the device is done in two stages."""
        shape, dtype = x.type.shape, x.type.dtype
        kept = without_axes(shape, axes)
        rows, columns = dims.product(kept), dims.product(shape[axis] for axis in axes)
        along_rows = fastest_axis(x, self.producers.get) in axes
        chunk = splitting.reduction_chunk(rows, columns, along_rows, self.target)
        if chunk is None:
            return self.emit(array_ops.REDUCE, x, op=op, axes=axes)
        others, wide = other_axes(len(shape), axes), dtypes.arithmetic(dtype)
        order, flat = (others + axes, (rows, columns)) if along_rows else (axes + others, (columns, rows))
        axis = int(along_rows)
        matrix = self.reshape(self.transpose(self.cast(x, wide), order), flat)
        chunks = self.chunked(matrix, axis, chunk, identity_of(op, wide))
        partials = self.emit(array_ops.REDUCE, chunks, op=op, axes=(axis + 1,))
        return self.reshape(
            self.cast(self.emit(array_ops.REDUCE, partials, op=op, axes=(axis,)), dtype), kept
        )

    def cumulative(self, x: Value, *, op: ScalarOp, axis: int) -> Value:
        """A long axis is scanned in chunks, each of which then takes in the total of those before it."""
        shape, dtype = x.type.shape, x.type.dtype
        chunk = splitting.cumulative_chunk(shape, axis, self.target)
        if chunk is None:
            return self.emit(array_ops.CUMULATIVE, x, op=op, axis=axis)
        wide = dtypes.arithmetic(dtype)
        identity = identity_of(op, wide)
        chunks = self.chunked(self.cast(x, wide), axis, chunk, identity)
        count = chunks.type.shape[axis]
        within = self.emit(array_ops.CUMULATIVE, chunks, op=op, axis=axis + 1)
        totals = self.reshape(
            self.sliced(within, axis + 1, chunk - 1, 1), without_axes(within.type.shape, (axis + 1,))
        )
        earlier = self.sliced(self.padded(totals, axis, 1, count + 1, identity), axis, 0, count)
        offsets = self.spread(self.cumulative(earlier, op=op, axis=axis), within.type.shape, axis + 1)
        joined = self.reshape(
            self.emit(op, offsets, within), (*shape[:axis], count * chunk, *shape[axis + 1 :])
        )
        return self.cast(self.sliced(joined, axis, 0, shape[axis]), dtype)

    def matmul(self, a: Value, b: Value, *, dtype: DType, precision: str) -> Value:
        *batch, m, k = a.type.shape
        n, rank = b.type.shape[-1], len(batch)
        wide = array_ops.matmul_accumulator(a.type.dtype, dtype)
        if 1 in (m, n) or dims.provably_le(k, _TINY) or dims.provably_le(m * n, _TINY * _TINY):
            # No tile would be reused, so the product is bound by memory like any reduction.
            shape = (*batch, m, k, n)
            left, right = (
                self.spread(self.cast(a, wide), shape, rank + 2),
                self.spread(self.cast(b, wide), shape, rank),
            )
            return self.cast(
                self.reduce(self.emit(scalar.MUL, left, right), op=scalar.ADD, axes=(rank + 1,)), dtype
            )
        chunk = splitting.contraction_chunk(dims.product(batch), m, k, n, self.target)
        if chunk is None:
            return self._tiled_matmul(a, b, dtype, precision)
        left = self.transpose(self.chunked(a, rank + 1, chunk, 0), (*range(rank), rank + 1, rank, rank + 2))
        partials = self._tiled_matmul(left, self.chunked(b, rank, chunk, 0), wide, precision)
        return self.cast(self.emit(array_ops.REDUCE, partials, op=scalar.ADD, axes=(rank,)), dtype)

    def _tiled_matmul(self, a: Value, b: Value, dtype: DType, precision: str) -> Value:
        if suits_tensor_cores(a.type, b.type, dtype, self.target):
            return tensor_matmul(self, a, b, dtype)
        return self.emit(array_ops.MATMUL, a, b, dtype=dtype, precision=precision)


REWRITES: dict[Primitive, Any] = {
    prim.CONCATENATE: Legaliser.concatenate,
    array_ops.REDUCE: Legaliser.reduce,
    array_ops.CUMULATIVE: Legaliser.cumulative,
    array_ops.MATMUL: Legaliser.matmul,
    CONVOLUTION: lambda graph, *operands, **params: decompose(graph, graph.matmul, *operands, **params),
    array_ops.SCATTER: lambda graph, *operands, **params: legalise_scatter(
        graph, graph.target, *operands, **params
    ),
}
