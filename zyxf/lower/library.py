"""A matrix product that cuBLAS computes. Only a tuner picks one, since its speed must be measured."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING, Any

from zyxf.graph import dims, dtypes
from zyxf.graph.attention import swap_last_axes
from zyxf.graph.dims import Shape
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Node, Primitive, Value
from zyxf.graph.types import ArrayType
from zyxf.lower.inlining import Inliner
from zyxf.lower.packing import contiguous_axis
from zyxf.lower.plan import Gemm, Kernel, Launch, Step

if TYPE_CHECKING:
    from zyxf.lower.schedule import Schedule

# A call cannot join a CUDA graph, so the host's part of it must hide behind this many multiplications.
_LEAST_WORK = 2**30
_LARGEST_EXTENT = 2**31 - 1


class LibraryMatmul(Primitive):
    """Each operand is in memory as it is given, and is `transposed` or not before the product."""

    several_results = True

    def infer(self, *operands: ArrayType, shape: Shape, dtype: DType, **others: Any) -> list[ArrayType]:
        return [ArrayType(shape, dtype)]


LIBRARY_MATMUL = LibraryMatmul("library_matmul", internal=True)


def suits_cublas(a: ArrayType, b: ArrayType, dtype: DType) -> bool:
    extents = (dims.product(a.shape[:-2]), *a.shape[-2:], b.shape[-1])
    is_narrow = a.dtype in (dtypes.BFLOAT16, dtypes.FLOAT16) and dtype in (a.dtype, dtypes.FLOAT32)
    is_wide = a.dtype == dtype and dtype in (dtypes.FLOAT32, dtypes.FLOAT64)
    fits = all(dims.is_fixed_within(extent, _LARGEST_EXTENT) for extent in extents)
    return (is_narrow or is_wide) and fits and dims.fixed(dims.product(extents)) >= _LEAST_WORK


def on_cublas(graph: Inliner, a: Value, b: Value, dtype: DType, may_round: bool) -> Value:
    """If it `may_round`, float32 is multiplied as TF32."""
    transposed = tuple(contiguous_axis(x, graph.producers.get) != x.type.ndim - 1 for x in (a, b))
    stored = [swap_last_axes(graph, x) if flag else x for x, flag in zip((a, b), transposed)]
    params = {"shape": (*a.type.shape[:-1], b.type.shape[-1]), "dtype": dtype, "transposed": transposed}
    return graph.emit(LIBRARY_MATMUL, *stored, **params, may_round=may_round)


def library_steps(schedule: Schedule, node: Node) -> list[Step]:
    a, (*batch, m, n) = node.operands[0].type, map(dims.fixed, node.result.type.shape)
    k = dims.fixed(a.shape[-2 if node.params["transposed"][0] else -1])
    regions = [schedule.table.region(schedule.slot_of(value)) for value in (*node.operands, node.result)]
    offsets = tuple(region.offset for region in regions)
    sizes = tuple(sorted(set().union(*map(dims.size_names, offsets))))
    element = "tf32" if node.params["may_round"] and a.dtype == dtypes.FLOAT32 else str(a.dtype)
    extents = dims.fixed(dims.product(batch)), m, n, k
    gemm = Gemm(*extents, node.params["transposed"], element, str(node.result.type.dtype), offsets, sizes)
    name = f"cublas_gemm_{hashlib.sha256(repr(gemm).encode()).hexdigest()[:8]}"
    kernel = Kernel(name, (), f"// {name} is a call to cuBLAS: {gemm}\n", 1, 3, len(sizes), library=gemm)
    return [Launch(kernel, tuple(region.slot for region in regions), sizes, 1, "a library computes it")]
