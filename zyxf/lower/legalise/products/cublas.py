"""A matmul that cuBLAS computes. Only a tuner picks one, since its speed must be measured."""

from __future__ import annotations

from zyxf.graph import dims, dtypes
from zyxf.graph.attention import swap_last_axes
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Value
from zyxf.graph.types import ArrayType
from zyxf.lower.analysis.primitives import LIBRARY_MATMUL
from zyxf.lower.rewrite.inlining import Inliner
from zyxf.lower.rewrite.packing import contiguous_axis

# A call cannot join a CUDA graph, so the host's part of it must hide behind this many multiplications.
_LEAST_WORK = 2**30
_LARGEST_EXTENT = 2**31 - 1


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
