"""Chooses how a matmul runs: as a reduction, in plain tiles, or on the tensor cores."""

from typing import Any

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.attention import swap_last_axes
from zyxf.graph.dims import estimate
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Graph, Node, Value
from zyxf.graph.types import ArrayType
from zyxf.lower.analysis import splitting
from zyxf.lower.analysis.access import fastest_axis
from zyxf.lower.analysis.matmul_shapes import (
    LEAST_EXTENT,
    TINY,
    allows_tensor_cores,
    is_reduction,
    is_worth_staging,
    may_be_reduction,
    staged_dtype,
)
from zyxf.lower.analysis.primitives import TENSOR_MATMUL
from zyxf.lower.legalise.products.cublas import on_cublas, suits_cublas
from zyxf.lower.legalise.products.dots import as_dots, in_lines, suits_dots
from zyxf.lower.legalise.products.pairwise import multiply_pairs
from zyxf.lower.legalise.products.thin import reading_of, thin_matmul
from zyxf.lower.rewrite.inlining import TargetedInliner
from zyxf.lower.rewrite.outer_products import matmul_terms
from zyxf.lower.rewrite.packing import contiguous_axis, line_width, packed
from zyxf.lower.rewrite.tf32 import is_worth_rounding, rounded_along_depth
from zyxf.lower.target import WGMMA

# For a few rows, a CPU reads this many elements again sooner than it would pack them.
_UNPACKED_ELEMENTS = 2**10
# A GPU's tiles would be mostly empty with two sides this short, which shows with so many sums for each unit.
_SHORT, _MANY_SUMS = 8, 2**10
# A CPU turns a shallow right operand once, if so many rows would each pick from it.
_REUSED = 128
# Up to this many, a tuner also tries the templates that are slow on large matmuls.
_SLOW_ROUTE_WORK = 2**24
# Transposing an operand is cheap beside a matmul that uses each element this often.
_REUSE_FOR_TRANSPOSING = 512


def legalise_matmul(graph: TargetedInliner, a: Value, b: Value, *, dtype: DType, precision: str) -> Value:
    if (over_pairs := multiply_pairs(graph, a, b, dtype)) is not None:
        return over_pairs
    if (reading := reading_of(graph, a, b, dtype)) and graph.knobs.choose("thin", True, [False]):
        return thin_matmul(graph, a, b, dtype, reading)
    route = _route(graph, a.type, b.type, dtype, precision, suits_dots(graph, a, b))
    if route == "reduction":
        return _as_reduction(graph, a, b, dtype)
    if route == "dots":
        return as_dots(graph, a, b, dtype)
    if route == "tiles":
        return _in_tiles(graph, a, b, dtype, precision)
    if route == "cublas":
        return on_cublas(
            graph, a, b, dtype, allows_tensor_cores(a.type.dtype, dtype, precision, graph.target)
        )
    return _on_tensor_cores(graph, a, b, dtype, precision, staged=route == "staged")


def _route(
    graph: TargetedInliner, a: ArrayType, b: ArrayType, dtype: DType, precision: str, has_dots: bool
) -> str:
    (m, k), n, batch, target = a.shape[-2:], b.shape[-1], dims.product(a.shape[:-2]), graph.target
    is_thin = not target.is_gpu and dims.provably_le(m, TINY) and dims.provably_le(k * n, _UNPACKED_ELEMENTS)
    if target.is_gpu and dims.provably_le(k, _SHORT) and min(estimate(m), estimate(n)) <= _SHORT:
        is_thin = estimate(batch * m * n) >= _MANY_SUMS * target.compute_units
    suits_staging = (
        staged_dtype(a.dtype, dtype, precision, target) is not None and estimate(k) >= LEAST_EXTENT
    )
    # Only the staged template multiplies float32 as float64.
    suits_direct = suits_staging and not (a.dtype == dtypes.FLOAT32 and precision == "highest")
    if is_thin or is_reduction(m, k, n):
        default = "reduction"
    elif suits_staging and is_worth_staging(batch, m, k, n, target):
        default = "staged"
    else:
        default = "direct" if suits_direct else "dots" if has_dots else "tiles"
    narrowest = min(estimate(m), estimate(n))
    is_small = estimate(batch * m * k * n) <= _SLOW_ROUTE_WORK * target.compute_units
    # A tuner never brings in TF32 where the default is exact.
    is_quick = suits_staging and allows_tensor_cores(a.dtype, dtype, precision, target)
    may_round = is_quick and default in ("staged", "direct")
    keeps_precision = may_round or not is_quick or a.dtype != dtypes.FLOAT32
    is_offered = {
        "staged": suits_staging and keeps_precision and narrowest > LEAST_EXTENT,
        "direct": suits_direct and keeps_precision and is_small,
        "tiles": is_small or not may_round,
        "dots": has_dots,
        "reduction": may_be_reduction(m, k, n),
        "cublas": graph.has_cublas and (may_round or not is_quick) and suits_cublas(a, b, dtype),
    }
    return graph.knobs.choose("template", default, filter(is_offered.get, is_offered))


def _as_reduction(graph: TargetedInliner, a: Value, b: Value, dtype: DType) -> Value:
    (m, k), n = a.type.shape[-2:], b.type.shape[-1]
    is_reused = (
        not graph.target.is_gpu and dims.provably_le(k, TINY) and min(map(estimate, (m, n))) >= _REUSED
    )
    if is_reused and fastest_axis(b, graph.producers.get) != b.type.ndim - 1:
        b = in_lines(graph, b)
    return graph.cast(
        graph.reduce(matmul_terms(graph, a, b, dtype), op=scalar.ADD, axes=(a.type.ndim - 1,)), dtype
    )


def _in_tiles(graph: TargetedInliner, a: Value, b: Value, dtype: DType, precision: str) -> Value:
    *batch, m, k = a.type.shape
    rank, wide = len(batch), array_ops.matmul_accumulator(a.type.dtype, dtype)
    chunk = splitting.contraction_chunk(dims.product(batch), m, k, b.type.shape[-1], graph.target)
    if graph.target.is_gpu and isinstance(chunk, int | None):
        chunk = graph.knobs.choose("chunk", chunk, splitting.other_chunks(chunk, k, False))
    if chunk is None:
        return graph.emit(array_ops.MATMUL, a, b, dtype=dtype, precision=precision)
    left = graph.transpose(graph.chunked(a, rank + 1, chunk, 0), (*range(rank), rank + 1, rank, rank + 2))
    right = graph.chunked(b, rank, chunk, 0)
    partials = graph.emit(array_ops.MATMUL, left, right, dtype=wide, precision=precision)
    return graph.cast(graph.emit(array_ops.REDUCE, partials, op=scalar.ADD, axes=(rank,)), dtype)


def _on_tensor_cores(
    graph: TargetedInliner, a: Value, b: Value, dtype: DType, precision: str, staged: bool
) -> Value:
    *batch, m, k = a.type.shape
    n, target = b.type.shape[-1], graph.target
    if staged:
        a, b = (in_staged_dtype(graph, x, dtype, precision) for x in (a, b))
    k_tiles = dims.ceil_div(k, line_width(a.type.dtype))
    is_rounded = staged and is_worth_rounding(graph, a, precision)
    if staged:
        b = rounded_along_depth(graph, b) if is_rounded else b
        a, b = _packed_operands(graph, a, b, precision)
        splits = splitting.staged_split_k(dims.product(batch), m, k_tiles, n, target, is_rounded)
    else:
        splits = splitting.unstaged_split_k(dims.product(batch), m, k, n, target)
    splits = graph.knobs.choose("splits", splits, splitting.other_split_k(splits, estimate(k_tiles) // 2))
    params = {"shape": (splits, *batch, m, n), "depth": k, "staged": staged, "precision": precision}
    wide = array_ops.matmul_accumulator(a.type.dtype, dtype)
    partials = graph.emit(
        TENSOR_MATMUL, a, b, dtype=dtype if splits == 1 else wide, is_rounded=is_rounded, **params
    )
    return graph.cast(graph.emit(array_ops.REDUCE, partials, op=scalar.ADD, axes=(0,)), dtype)


def in_staged_dtype(
    graph: TargetedInliner, x: Value, result: DType, precision: str, is_windowed: bool = False
) -> Value:
    """`x`, widened if the tensor cores would take it only so. It keeps its layout in memory."""
    dtype = staged_dtype(x.type.dtype, result, precision, graph.target, is_windowed)
    if dtype is None or dtype == x.type.dtype:
        return x
    if contiguous_axis(x, graph.producers.get) == x.type.ndim - 1:
        return graph.cast(x, dtype)
    return swap_last_axes(graph, graph.cast(swap_last_axes(graph, x), dtype))


def _packed_operands(graph: TargetedInliner, a: Value, b: Value, precision: str) -> tuple[Value, Value]:
    last = a.type.ndim - 1
    axes = [contiguous_axis(x, graph.producers.get) for x in (a, b)]
    m, n = estimate(a.type.shape[-2]), estimate(b.type.shape[-1])
    is_tf32 = a.type.dtype == dtypes.FLOAT32 and precision != "highest"
    # Hopper's instruction needs one such operand along the depth. Without, the older, slower one is used.
    needs_depth = graph.target.matrix_unit == WGMMA and (is_tf32 or a.type.dtype.itemsize == 1)
    if needs_depth and axes == [last - 1, last] and max(m, n) >= _REUSE_FOR_TRANSPOSING:
        axes = [last, last] if m < n else [last - 1, last - 1]
    return packed(graph, a, axes[0], aligns_lines=True), packed(graph, b, axes[1], aligns_lines=True)


def matmuls_wanted_transposed(graph: Graph) -> set[Node]:
    """The matmuls whose every user makes their rows the last axis, as the gradient of `x @ w.T` does."""
    products = {node.result: node for node in graph.nodes if node.primitive is array_ops.MATMUL}
    for value in graph.outputs:
        products.pop(value, None)
    for node in graph.nodes:
        swaps = (
            node.primitive is prim.TRANSPOSE
            and prim.TRANSPOSE.params(node)["permutation"][-1] == node.result.type.ndim - 2
        )
        for operand in () if swaps else node.operands:
            products.pop(operand, None)
    return set(products.values())


def transposed_matmul(graph: TargetedInliner, a: Value, b: Value, **params: Any) -> Value:
    """The same matmul, computed with its columns as rows."""
    swapped = legalise_matmul(graph, swap_last_axes(graph, b), swap_last_axes(graph, a), **params)
    return swap_last_axes(graph, swapped)
