"""What a matmul's shape and dtypes allow: a reduction, tensor cores, staging through shared memory."""

from zyxf.graph import dims, dtypes
from zyxf.graph.array_ops import MATMUL
from zyxf.graph.convolution import CONVOLUTION
from zyxf.graph.dims import Dim, estimate
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Node
from zyxf.lower.analysis.direct_convolution import DIRECT_CONVOLUTION
from zyxf.lower.analysis.thin_matmul import THIN_MATMUL
from zyxf.lower.target import WGMMA, Target

TINY = 4


# Below this, most of a matrix instruction would be padding.
LEAST_EXTENT = 16


# Up to this many multiplications for each compute unit, staging costs more time than it saves.
_UNSTAGED_WORK = 2**19


def allows_tensor_cores(operand: DType, result: DType, precision: str, target: Target) -> bool:
    """Whether they may multiply it as 16-bit floats or as TF32, which are all that attention takes."""
    is_narrow = operand in (dtypes.BFLOAT16, dtypes.FLOAT16)
    may_round = operand == dtypes.FLOAT32 and precision != "highest"
    return target.matrix_unit is not None and (is_narrow or may_round) and result.itemsize <= 4


def staged_dtype(
    operand: DType, result: DType, precision: str, target: Target, is_windowed: bool = False
) -> DType | None:
    """The dtype in which the tensor cores would take a large matmul's operands, or None if they would not.

    The TMA cannot fetch an operand that `is_windowed`, as a convolution's is.
    """
    if target.matrix_unit is None:
        return None
    if operand == dtypes.FLOAT64:
        return operand if target.float64_mma_rows else None
    if result.itemsize > 4:
        return None
    if operand.itemsize == 1 and dtypes.is_float(operand):
        # The float8 instructions keep about 14 bits of their sums. A float8 is exact in bfloat16.
        is_fast = target.has_float8_mma or (target.matrix_unit == WGMMA and not is_windowed)
        return (
            operand if is_fast and precision != "highest" and operand not in dtypes.FNUZ else dtypes.BFLOAT16
        )
    # Hopper's tensor cores multiply float64 faster than its other cores do float32.
    is_widened = operand == dtypes.FLOAT32 and target.capability == (9, 0)
    is_taken = operand.itemsize == 1 or is_widened or allows_tensor_cores(operand, result, precision, target)
    return operand if is_taken else None


def is_reduction(m: dims.Dim, k: dims.Dim, n: dims.Dim) -> bool:
    """Whether no tile would be reused, so that the matmul is bound by memory."""
    return 1 in (m, n) or dims.provably_le(k, TINY) or dims.provably_le(m * n, TINY * TINY)


def may_be_reduction(m: dims.Dim, k: dims.Dim, n: dims.Dim) -> bool:
    """Whether a tuner may make it one. Each partial sum then takes terms a power of two apart."""
    return min(map(estimate, (m, k, n))) <= LEAST_EXTENT


def precision_as_written(matmul: Node) -> str:
    """For a larger matmul that does this one's work: it may use TF32 only if this one would have."""
    a, b = (operand.type for operand in matmul.operands)
    (m, k), n = a.shape[-2:], b.shape[-1]
    is_exact = is_reduction(m, k, n) or estimate(k) < LEAST_EXTENT
    return "highest" if is_exact and a.dtype == dtypes.FLOAT32 else MATMUL.params(matmul)["precision"]


def is_worth_staging(batch: dims.Dim, m: dims.Dim, k: dims.Dim, n: dims.Dim, target: Target) -> bool:
    # A few long tiles leave most of the device idle, which takes more work to make up for.
    is_sparse = 2 * estimate(batch * dims.ceil_div(m, 64) * dims.ceil_div(n, 64)) < target.compute_units
    is_large = estimate(batch * m * k * n) > _UNSTAGED_WORK * target.compute_units * (2 if is_sparse else 1)
    return is_large and min(estimate(m), estimate(n)) > LEAST_EXTENT and estimate(k) >= LEAST_EXTENT


def depth_of(product: Node) -> Dim:
    """The terms in each sum of a matmul or a convolution."""
    if product.primitive is THIN_MATMUL:
        return product.operands[-1].type.shape[0] // THIN_MATMUL.params(product)["splits"]
    a, b = (operand.type for operand in product.operands[:2])
    if product.primitive is DIRECT_CONVOLUTION:
        parts = DIRECT_CONVOLUTION.params(product)["blocking"].parts(b.shape)
        return dims.ceil_div(dims.product(b.shape[1:-1]), parts)
    return dims.product(b.shape[1:-1]) if product.primitive is CONVOLUTION else a.shape[-1]
