"""For each kind of fusion: choose a template and its shape, and build the snippets that fill it."""

from zyxf.graph import array_ops
from zyxf.graph.fourier import FOURIER
from zyxf.lower.analysis.direct_convolution import DIRECT_CONVOLUTION
from zyxf.lower.analysis.fusions import Fusion, HorizontalFusion, Kind
from zyxf.lower.analysis.panels import TALL_PANELS
from zyxf.lower.analysis.primitives import (
    ATTENTION_PASS,
    FUSED_LOOP,
    GROUP_LOOP,
    RADIX_PASS,
    RUN_TOTALS,
    TENSOR_MATMUL,
    ragged_axis,
)
from zyxf.lower.analysis.scan_chunks import SCAN_CHUNKS
from zyxf.lower.analysis.small_matrices import SMALL_MATRICES
from zyxf.lower.analysis.split_attention import SPLIT_ATTENTION
from zyxf.lower.analysis.thin_matmul import THIN_MATMUL
from zyxf.lower.kernels.any.cumulative import write_cumulative
from zyxf.lower.kernels.any.direct_convolution import write_direct_convolution
from zyxf.lower.kernels.any.elementwise import write_horizontal, write_map
from zyxf.lower.kernels.any.fused_loop import write_loop
from zyxf.lower.kernels.any.scan_chunks import write_scan_chunks
from zyxf.lower.kernels.any.scatter import write_run_totals, write_scatter, write_scatters
from zyxf.lower.kernels.any.segment_sum import write_segment_sum
from zyxf.lower.kernels.any.small_matrices import write_small_matrices
from zyxf.lower.kernels.any.sort import write_argsort
from zyxf.lower.kernels.cpu.fourier import write_fourier_vectors
from zyxf.lower.kernels.cpu.panels import write_panels
from zyxf.lower.kernels.cpu.reductions import write_cpu_reduction
from zyxf.lower.kernels.cpu.scatter import write_cpu_scatter
from zyxf.lower.kernels.cpu.sorting import write_insertion_select, write_radix_select, write_radix_sort
from zyxf.lower.kernels.cpu.thin_matmul import write_cpu_thin_matmul
from zyxf.lower.kernels.gpu.atomic_scatter import is_atomic_scatter, write_atomic_scatter
from zyxf.lower.kernels.gpu.attention import write_attention
from zyxf.lower.kernels.gpu.fourier import write_fourier_groups
from zyxf.lower.kernels.gpu.group_loops.kernel import write_group_loop
from zyxf.lower.kernels.gpu.matmul import write_matmul
from zyxf.lower.kernels.gpu.radix_pass import write_radix_pass
from zyxf.lower.kernels.gpu.reductions import write_reduction
from zyxf.lower.kernels.gpu.tall_panels import write_tall_panels
from zyxf.lower.kernels.gpu.thin_matmul import write_thin_matmul
from zyxf.lower.kernels.nvidia.matmul import write_tensor_matmul
from zyxf.lower.kernels.reuse import write_once
from zyxf.lower.kernels.split_attention import write_split_attention
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step
from zyxf.lower.target import Target

WRITERS = {
    array_ops.REDUCE: write_reduction,
    array_ops.MATMUL: write_matmul,
    array_ops.CUMULATIVE: write_cumulative,
    array_ops.SCATTER: write_scatter,
    array_ops.SEGMENT_SUM: write_segment_sum,
    array_ops.ARGSORT: write_argsort,
    array_ops.SORT: write_radix_sort,
    array_ops.PARTIAL_ARGSORT: write_insertion_select,
    array_ops.ORDER_STATISTICS: write_radix_select,
    RADIX_PASS: write_radix_pass,
    TENSOR_MATMUL: write_tensor_matmul,
    THIN_MATMUL: write_thin_matmul,
    DIRECT_CONVOLUTION: write_direct_convolution,
    ATTENTION_PASS: write_attention,
    SPLIT_ATTENTION: write_split_attention,
    SCAN_CHUNKS: write_scan_chunks,
    FUSED_LOOP: write_loop,
    GROUP_LOOP: write_group_loop,
    FOURIER: write_fourier_groups,
    SMALL_MATRICES: write_small_matrices,
    TALL_PANELS: write_tall_panels,
    RUN_TOTALS: write_run_totals,
}


def has_knobs(fusion: Fusion, target: Target) -> bool:
    """Its kernel must also be safe on any data, since a tuner runs it alone. Tables of bounds are trusted."""
    is_loop = fusion.kind is Kind.SOLO and fusion.anchors[0].primitive is FUSED_LOOP
    if fusion.kind is Kind.FOURIER:
        return target.is_gpu
    if fusion.anchors and ragged_axis(fusion.anchors[0]):
        return False
    return is_loop or is_atomic_scatter(fusion, target) or fusion.kind in (Kind.MAP, Kind.REDUCE, Kind.MATMUL)


def write_kernels(writer: KernelWriter) -> list[Step]:
    return write_once(writer, _write_afresh)


def _write_afresh(writer: KernelWriter) -> list[Step]:
    fusion = writer.fusion
    if isinstance(fusion, HorizontalFusion):
        return (write_horizontal if fusion.parts[0].kind is Kind.MAP else write_scatters)(writer, fusion)
    if not writer.target.is_gpu and fusion.anchors and fusion.anchors[0].primitive is array_ops.MATMUL:
        return write_panels(writer)
    if not writer.target.is_gpu and fusion.anchors and fusion.anchors[0].primitive is THIN_MATMUL:
        return write_cpu_thin_matmul(writer)
    if not writer.target.is_gpu and fusion.kind is Kind.REDUCE:
        return write_cpu_reduction(writer)
    if not writer.target.is_gpu and fusion.anchors and fusion.anchors[0].primitive is array_ops.SCATTER:
        return write_cpu_scatter(writer)
    if not writer.target.is_gpu and fusion.kind is Kind.FOURIER:
        return write_fourier_vectors(writer)
    if is_atomic_scatter(fusion, writer.target):
        return write_atomic_scatter(writer)
    return write_map(writer) if fusion.kind is Kind.MAP else WRITERS[fusion.anchors[0].primitive](writer)
