"""Rewrites a graph into nodes that each suit one kernel template on the target."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.control import SCAN, WHILE
from zyxf.graph.convolution import CONVOLUTION, decompose
from zyxf.graph.dims import Dim, estimate
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Graph, Node, Primitive, Value, map_subgraphs
from zyxf.graph.scalar_ops import ScalarOp, identity_of
from zyxf.graph.types import ArrayType, other_axes, without_axes
from zyxf.lower import splitting
from zyxf.lower.access import fastest_axis
from zyxf.lower.inlining import Inliner
from zyxf.lower.loops.lanes import FUSED_LOOP, fuse_loop
from zyxf.lower.loops.stepping import with_distinct_outputs, with_one_condition
from zyxf.lower.target import Target

_CONCATENATE_FAN_IN = 16
# Up to this many updates, a GPU applies them in order rather than sort them.
_SERIAL_UPDATES = 64
_TINY = 4


class RunTotals(Primitive):
    """For sorted keys [n] and values [n, r]: at the start of each run of equal keys, that run's total.

    `partials` holds the total of the first run in each `chunk` of positions, so that no work-item takes
    more than about twice the square root of n steps. Elsewhere the result is the identity of `op`.
    """

    def infer(
        self, keys: ArrayType, values: ArrayType, partials: ArrayType, *, op: ScalarOp, chunk: int
    ) -> ArrayType:
        return values

    def evaluate(
        self, keys: np.ndarray, values: np.ndarray, partials: np.ndarray, *, op: ScalarOp, chunk: int
    ) -> Any:
        starts = np.searchsorted(keys, keys)
        empty = np.full_like(values, identity_of(op, values.dtype))
        return array_ops.SCATTER.evaluate(empty, values, starts, op=op, axes=(0,), unique=False)


RUN_TOTALS = RunTotals("run_totals", internal=True)


def legalise(graph: Graph, target: Target) -> Graph:
    return Legaliser(target).rebuild(graph)


class Legaliser(Inliner):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target

    def rebuild_nested(self, graph: Graph) -> Graph:
        return legalise(graph, self.target)

    def rewrite(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if node.primitive in (SCAN, WHILE):
            return self.loop(node.primitive, operands, node.params)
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
            return self.emit(array_ops.MATMUL, a, b, dtype=dtype, precision=precision)
        left = self.transpose(self.chunked(a, rank + 1, chunk, 0), (*range(rank), rank + 1, rank, rank + 2))
        partials = self.emit(
            array_ops.MATMUL, left, self.chunked(b, rank, chunk, 0), dtype=wide, precision=precision
        )
        return self.cast(self.emit(array_ops.REDUCE, partials, op=scalar.ADD, axes=(rank,)), dtype)

    def scatter(
        self,
        x: Value,
        updates: Value,
        *indices: Value,
        op: ScalarOp | None,
        axes: tuple[int, ...],
        unique: bool,
    ) -> Value:
        """A scatter that is not unique applies its updates in order. A GPU first makes a large one unique."""
        dtype = x.type.dtype
        if unique or self._name_distinct_places(indices):
            return self.emit(array_ops.SCATTER, x, updates, *indices, op=op, axes=axes, unique=True)
        if op in (scalar.ADD, scalar.MUL):
            x, updates = self.cast(x, dtypes.arithmetic(dtype)), self.cast(updates, dtypes.arithmetic(dtype))
        unique = self.target.is_gpu and estimate(indices[0].type.size) > _SERIAL_UPDATES
        if unique:
            updates, indices = self._merge_repeats(
                updates, indices, [x.type.shape[axis] for axis in axes], op
            )
        return self.cast(
            self.emit(array_ops.SCATTER, x, updates, *indices, op=op, axes=axes, unique=unique), dtype
        )

    def _name_distinct_places(self, indices: Sequence[Value]) -> bool:
        """Whether each axis of the indices is counted by one of them, as in `x.at[arange(n), labels]`."""
        counted: set[int] = set()
        for index in indices:
            spread = self.made_by(index, prim.BROADCAST)
            source, axes = (
                (spread.operands[0], spread.params["axes"]) if spread else (index, range(index.type.ndim))
            )
            if reshape := self.made_by(source, prim.RESHAPE):
                source = reshape.operands[0]
            if self.made_by(source, prim.IOTA) and dims.provably_le(
                source.type.size, dtypes.extremes(source.type.dtype)[1]
            ):
                counted.update(axes)
        return all(dim == 1 or axis in counted for axis, dim in enumerate(indices[0].type.shape))

    def _merge_repeats(
        self, updates: Value, indices: Sequence[Value], sizes: Sequence[Dim], op: ScalarOp | None
    ) -> tuple[Value, tuple[Value, ...]]:
        """Sort the updates by place, and leave one for each place. The others move out of range."""
        count, rest = indices[0].type.size, updates.type.shape[indices[0].type.ndim :]
        key_dtype = dtypes.UINT32 if dims.provably_lt(dims.product(sizes), 2**31) else dtypes.UINT64

        def number(dim: Dim) -> Value:
            return self.number(dim, key_dtype)

        nowhere, places, inside = number(dims.product(sizes)), number(0), self.full(True, dtypes.BOOL)
        for index, size in zip(indices, sizes):
            # A negative index wraps around to a huge one, so one comparison covers both ends.
            unsigned = self.cast(
                self.reshape(index, (count,)), max(key_dtype, dtypes.unsigned(index.type.dtype))
            )
            inside = self.emit(
                scalar.AND,
                inside,
                self.emit(scalar.LT, unsigned, self.cast(number(size), unsigned.type.dtype)),
            )
            places = self.emit(
                scalar.ADD, self.emit(scalar.MUL, places, number(size)), self.cast(unsigned, key_dtype)
            )
        places = self.emit(scalar.SELECT, inside, places, nowhere)
        order = self.emit(array_ops.ARGSORT, places)
        keys = self.emit(array_ops.GATHER, places, order, axes=(0,), unique=True)
        rows = self.emit(
            array_ops.GATHER,
            self.reshape(updates, (count, dims.product(rest))),
            order,
            axes=(0,),
            unique=True,
        )
        # With no op the last update of a run wins; otherwise the first gets the run's total.
        beyond = dtypes.extremes(key_dtype)[1]
        neighbours = self.sliced(self.padded(keys, 0, 1, count + 2, beyond), 0, 2 if op is None else 0, count)
        remaining = self.emit(scalar.SELECT, self.emit(scalar.NE, keys, neighbours), keys, nowhere)
        merged = []
        for size in reversed(sizes[1:]):
            merged.append(self.emit(scalar.REM, remaining, number(size)))
            remaining = self.emit(scalar.DIV, remaining, number(size))
        totals = rows if op is None else self._run_totals(keys, rows, op)
        return self.reshape(totals, (count, *rest)), (remaining, *reversed(merged))

    def _run_totals(self, keys: Value, rows: Value, op: ScalarOp) -> Value:
        chunk = splitting.power_of_two(math.isqrt(estimate(keys.type.size)))
        identity = identity_of(op, rows.type.dtype)
        key_chunks, row_chunks = self.chunked(keys, 0, chunk, 0), self.chunked(rows, 0, chunk, identity)
        firsts = self.broadcast_to(self.sliced(key_chunks, 1, 0, 1), key_chunks.type.shape)
        in_first_run = self.spread(self.emit(scalar.EQ, key_chunks, firsts), row_chunks.type.shape, 2)
        counted = self.emit(scalar.SELECT, in_first_run, row_chunks, self.full(identity, rows.type.dtype))
        partials = self.emit(array_ops.REDUCE, counted, op=op, axes=(1,))
        return self.emit(RUN_TOTALS, keys, rows, partials, op=op, chunk=chunk)


REWRITES: dict[Primitive, Any] = {
    prim.CONCATENATE: Legaliser.concatenate,
    array_ops.REDUCE: Legaliser.reduce,
    array_ops.CUMULATIVE: Legaliser.cumulative,
    array_ops.MATMUL: Legaliser.matmul,
    CONVOLUTION: lambda graph, *operands, **params: decompose(graph, graph.matmul, *operands, **params),
    array_ops.SCATTER: Legaliser.scatter,
}
