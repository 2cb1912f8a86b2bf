"""Which products go to the tensor cores, and the padding that lets their operands be copied in vectors."""

from zyxf.graph import dims, dtypes
from zyxf.graph.dims import Shape, estimate
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Primitive, Value
from zyxf.graph.types import ArrayType
from zyxf.lower.access import fastest_axis
from zyxf.lower.inlining import Inliner
from zyxf.lower.target import Target

# The elements of a 16-byte asynchronous copy.
COPY_WIDTH = 8
# Below this, most of the smallest tile would be padding.
_LEAST_EXTENT = 16


class TensorMatmul(Primitive):
    """A matmul whose result has `shape`. Its operands may go on past that, and past `depth`, with zeros."""

    def infer(self, a: ArrayType, b: ArrayType, *, shape: Shape, depth: dims.Dim, dtype: DType) -> ArrayType:
        return ArrayType(shape, dtype)


TENSOR_MATMUL = TensorMatmul("tensor_matmul", internal=True)


def suits_tensor_cores(a: ArrayType, b: ArrayType, dtype: DType, target: Target) -> bool:
    is_narrow = a.dtype in (dtypes.BFLOAT16, dtypes.FLOAT16) and dtype.itemsize <= 4
    is_large = min(map(estimate, (*a.shape[-2:], b.shape[-1]))) >= _LEAST_EXTENT
    return target.matrix_unit is not None and is_narrow and is_large


def tensor_matmul(graph: Inliner, a: Value, b: Value, dtype: DType) -> Value:
    shape = (*a.type.shape[:-1], b.type.shape[-1])
    operands = _with_whole_vectors(graph, a), _with_whole_vectors(graph, b)
    return graph.emit(TENSOR_MATMUL, *operands, shape=shape, depth=a.type.shape[-1], dtype=dtype)


def _with_whole_vectors(graph: Inliner, x: Value) -> Value:
    """`x` padded along the axis that is contiguous in memory, and which stays so if the result is stored."""
    last = x.type.ndim - 1
    order = (
        (*range(last - 1), last, last - 1)
        if fastest_axis(x, graph.producers.get) == last - 1
        else range(last + 1)
    )
    rows = graph.transpose(x, order)
    return graph.transpose(
        graph.padded(rows, last, 0, dims.round_up(rows.type.shape[-1], COPY_WIDTH), 0), order
    )
