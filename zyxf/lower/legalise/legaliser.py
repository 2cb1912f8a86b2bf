"""Rewrites a graph into nodes that each suit one kernel template on the target."""

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.associative import ASSOCIATIVE_SCAN
from zyxf.graph.attention import Composite
from zyxf.graph.control import SCAN, WHILE, carry_count, loop_params
from zyxf.graph.convolution import CONVOLUTION
from zyxf.graph.grouped import GROUPED_MATMUL
from zyxf.graph.nodes import Graph, Node, Primitive, Value, map_subgraphs
from zyxf.graph.patterns.attention import recognise_attention
from zyxf.graph.scalar_ops import ScalarOp, identity_of
from zyxf.graph.types import other_axes, without_axes
from zyxf.lower.analysis import splitting
from zyxf.lower.analysis.access import fastest_axis
from zyxf.lower.analysis.primitives import FUSED_LOOP, WHY_STEPPED
from zyxf.lower.choices import Choices, Knobs, in_body
from zyxf.lower.egraph.variants import Flattener, knobs_by_value, placements_of
from zyxf.lower.legalise.associative import lower_associative_scan
from zyxf.lower.legalise.attention.passes import lower_attention
from zyxf.lower.legalise.collectives import in_buckets, legalise_collective
from zyxf.lower.legalise.cumulative import legalise_cumulative
from zyxf.lower.legalise.indexing.last_axes import legalise_gather
from zyxf.lower.legalise.indexing.padding import legalise_pad
from zyxf.lower.legalise.indexing.scatter import legalise_scatter
from zyxf.lower.legalise.indexing.scatter_chains import with_scatters_joined
from zyxf.lower.legalise.joins import legalise_concatenate, with_pads_joined
from zyxf.lower.legalise.long_products import product_of_floats
from zyxf.lower.legalise.products.contractions import as_matmul, as_product_of_sums
from zyxf.lower.legalise.products.convolutions import legalise_convolution
from zyxf.lower.legalise.products.grouped import lower_grouped_matmul
from zyxf.lower.legalise.products.matmul import (
    legalise_matmul,
    matmuls_wanted_transposed,
    transposed_matmul,
)
from zyxf.lower.legalise.products.pairwise import reduce_pairs
from zyxf.lower.legalise.products.thin import with_thin_products_joined
from zyxf.lower.legalise.ragged_rows import reduce_ragged
from zyxf.lower.legalise.selection import legalise_order_statistics, legalise_partial_argsort
from zyxf.lower.legalise.sorting import legalise_argsort, legalise_sort
from zyxf.lower.legalise.split_attention import has_few_queries, split_attention
from zyxf.lower.loops.fused_loop import fuse_loop
from zyxf.lower.loops.groups.choosing import add_group_loop, choose_level, is_better_in_groups
from zyxf.lower.loops.groups.cores import spread_over_cores
from zyxf.lower.loops.stepping import with_distinct_outputs, with_one_condition
from zyxf.lower.rewrite.inlining import TargetedInliner
from zyxf.lower.target import Target


def legalise(graph: Graph, target: Target, choices: Choices | None = None) -> Graph:
    graph = with_pads_joined(recognise_attention(graph, None if target.is_gpu else has_few_queries))
    graph = with_scatters_joined(graph) if target.is_gpu else graph
    if choices is None:
        return Legaliser(target, None, False, {}).legalise(graph)
    flat = Flattener().rebuild(graph)
    return Legaliser(target, choices, choices.has_cublas, knobs_by_value(flat, target, choices)).legalise(
        flat
    )


class Legaliser(TargetedInliner):
    def __init__(
        self, target: Target, choices: Choices | None, has_cublas: bool, knobs: Mapping[Value, Knobs]
    ) -> None:
        """`knobs` are by the first result of a node. `choices` are for the nested graphs."""
        super().__init__()
        self.target, self.has_cublas = target, has_cublas
        self.knobs = self._untouched = Knobs()
        self._choices, self._knobs = choices, knobs
        self._transposed: Collection[Node] = ()
        self._placements: dict[Value, str] = {}

    def legalise(self, graph: Graph) -> Graph:
        self._transposed = matmuls_wanted_transposed(graph)
        legal = dataclasses.replace(in_buckets(self.rebuild(graph)), placements=self._placements)
        return with_thin_products_joined(legal, self.target)

    def rebuild_nested(self, graph: Graph) -> Graph:
        return legalise(graph, self.target, self._choices)

    def copy(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        knobs = self._knobs.get(node.results[0]) if node.results else None
        outer, self.knobs = self.knobs, knobs or self._untouched
        results = super().copy(node, operands)
        self.knobs = outer
        if knobs is not None and (options := placements_of(node)):
            placement = knobs.choose("placement", "default", options)
            self._placements.update({results[0]: placement} if placement in options else {})
        return results

    def rewrite(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if node.primitive in (SCAN, WHILE):
            with in_body(self._choices, node):
                return self.loop(node, operands)
        if node.primitive is ASSOCIATIVE_SCAN:
            return lower_associative_scan(self, node, operands)
        if node.primitive is GROUPED_MATMUL:
            return lower_grouped_matmul(self, node, operands)
        if isinstance(node.primitive, Composite):
            return split_attention(self, node, operands) or lower_attention(self, node, operands)
        if node.primitive.is_collective:
            return [legalise_collective(self, node, operands[0])]
        rewrite = REWRITES.get(node.primitive)
        if node.primitive is array_ops.MATMUL:
            options = [] if 1 in node.result.type.shape[-2:] else [False, True]
            if self.knobs.choose("transposed", node in self._transposed, options):
                rewrite = transposed_matmul
        if rewrite is None or any(value.type.size == 0 for value in (*operands, *node.results)):
            return super().rewrite(node, operands)
        return [rewrite(self, *operands, **node.params)]

    def loop(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        fused = fuse_loop(node, operands, self.target)
        if fused is not None and not is_better_in_groups(node, fused["instances"].size, self.target):
            return self.add(FUSED_LOOP, operands, fused)
        on_cores = functools.partial(legalise, choices=self._choices)
        if results := spread_over_cores(self, node, operands, self.target, on_cores):
            return results
        verdict = choose_level(node, self.target)
        if verdict.residence:
            return add_group_loop(self, node, operands, verdict)
        params = with_one_condition(WHILE.params(node)) if node.primitive is WHILE else loop_params(node)
        params = map_subgraphs(params, self.rebuild_nested)
        body = with_distinct_outputs(params["body"], carry_count(node))
        body.derived[WHY_STEPPED] = verdict.reason
        return self.add(node.primitive, operands, {**params, "body": body})

    def reduce_or_contract(self, x: Value, *, op: ScalarOp, axes: tuple[int, ...]) -> Value:
        regrouped = op is scalar.ADD and (as_product_of_sums(self, x, axes) or as_matmul(self, x, axes))
        return regrouped or reduce_pairs(self, x, op, axes) or self.reduce(x, op=op, axes=axes)

    def place(self, value: Value, placement: str) -> None:
        self._placements.setdefault(value, placement)

    def reduce(self, x: Value, *, op: ScalarOp, axes: tuple[int, ...]) -> Value:
        """A reduction with too few results to fill the device is done in two kernels."""
        shape, dtype = x.type.shape, x.type.dtype
        kept = without_axes(shape, axes)
        rows, columns = dims.product(kept), dims.product(shape[axis] for axis in axes)
        along_rows = fastest_axis(x, self.producers.get) in axes
        if op is scalar.MUL and dtypes.is_float(dtype) and not dims.provably_le(columns, 2):
            return product_of_floats(self, x, axes, along_rows)
        if along_rows and not self.target.is_gpu and (by_runs := reduce_ragged(self, x, op, axes)):
            return by_runs
        chunk = splitting.reduction_chunk(rows, columns, along_rows, self.target)
        chunk = self.knobs.choose("chunk", chunk, splitting.other_chunks(chunk, columns, along_rows))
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
        return legalise_cumulative(self, x, op, axis)


REWRITES: dict[Primitive, Any] = {
    prim.CONCATENATE: legalise_concatenate,
    prim.PAD: legalise_pad,
    array_ops.REDUCE: Legaliser.reduce_or_contract,
    array_ops.CUMULATIVE: Legaliser.cumulative,
    array_ops.MATMUL: legalise_matmul,
    CONVOLUTION: legalise_convolution,
    array_ops.GATHER: legalise_gather,
    array_ops.SCATTER: legalise_scatter,
    array_ops.ARGSORT: legalise_argsort,
    array_ops.SORT: legalise_sort,
    array_ops.PARTIAL_ARGSORT: legalise_partial_argsort,
    array_ops.ORDER_STATISTICS: legalise_order_statistics,
}
