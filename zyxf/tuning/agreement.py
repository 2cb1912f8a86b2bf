"""Whether a candidate's results are those of the default, element by element."""

import functools
from typing import NamedTuple

import ml_dtypes
import numpy as np

from zyxf.graph import dims, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.array_ops import MATMUL, REDUCE
from zyxf.graph.builder import GraphBuilder
from zyxf.graph.convolution import CONVOLUTION, precision_of
from zyxf.graph.dims import Dim
from zyxf.graph.evaluator import evaluate
from zyxf.graph.nodes import Graph, Value, all_nodes
from zyxf.graph.types import ArrayType
from zyxf.lower.analysis.matmul_shapes import allows_tensor_cores
from zyxf.lower.analysis.primitives import TENSOR_MATMUL
from zyxf.lower.target import Target
from zyxf.runtime.driver.device import DriverDevice, PooledBuffer
from zyxf.runtime.interface.device import Executable

# In units of the last place. Narrow floats differ by a few roundings, wide ones by the order of sums.
_NARROW_ERROR, _WIDE_ERROR = 4, 256
_TF32_EPSILON = 2.0**-10
# Larger numbers are masks, and must not excuse errors in the others.
_LARGEST_ORDINARY = 1e8
# NumPy compares this many elements sooner than a kernel would be compiled.
_MOST_ON_HOST = 2**20


class Agreement(NamedTuple):
    agrees: bool
    # The share of the expected elements that are neither NaN nor infinite.
    finite: float


def tolerance(graph: Graph, target: Target) -> float:
    """What rounding can change, in the least precise arithmetic that `graph` has."""
    errors = [0.0]
    nodes = list(all_nodes(graph))
    for dtype in {value.type.dtype for node in nodes for value in node.results}:
        if dtypes.is_inexact(dtype):
            info = ml_dtypes.finfo(dtype)
            errors.append(float(info.eps) * (_WIDE_ERROR if info.bits >= 32 else _NARROW_ERROR))
    for node in nodes:
        if node.primitive in (MATMUL, CONVOLUTION, TENSOR_MATMUL):
            operand = node.operands[0].type.dtype
            precision = precision_of(node) or TENSOR_MATMUL.params(node)["precision"]
            is_float8 = dtypes.is_float(operand) and operand.itemsize == 1 and target.matrix_unit
            if is_float8 or (
                operand == dtypes.FLOAT32 and allows_tensor_cores(operand, operand, precision, target)
            ):
                errors.append(_TF32_EPSILON * _NARROW_ERROR)
    return max(errors)


def compare(
    actual: PooledBuffer, expected: PooledBuffer, dtype: np.dtype, count: int, error: float
) -> Agreement:
    """Floats may differ by `error` times the sum of their own magnitude and the mean one."""
    device = actual.device
    if count == 0:
        return Agreement(True, 1.0)
    if count <= _MOST_ON_HOST:
        arrays = [buffer.read((count,), dtype) for buffer in (actual, expected)]
        differs, finite = evaluate(_comparison(dtype, count, error), arrays)
    else:
        results = _compiled(device, dtype, error).run([actual, expected], {"count": count})
        differs, finite = results[0].read((), dtypes.BOOL), results[1].read((), dtypes.FLOAT32)
    return Agreement(not differs, float(finite) / count)


@functools.cache
def _compiled(device: DriverDevice, dtype: np.dtype, error: float) -> Executable:
    return device.compile(_comparison(dtype, dims.named("count", 2**24), error), frozenset())


def _comparison(dtype: np.dtype, count: Dim, error: float) -> Graph:
    """From two arrays to whether any pair of elements differs, and how many of the second's are finite."""
    graph, wide = GraphBuilder(), dtypes.arithmetic(dtype)
    inputs = [Value(ArrayType((count,), dtype)) for _ in range(2)]
    emit, (actual, expected) = graph.emit, (graph.cast(x, wide) for x in inputs)

    def counted(flags: Value) -> Value:
        return emit(REDUCE, graph.cast(flags, dtypes.FLOAT32), op=scalar.ADD, axes=(0,))

    same, finite = emit(scalar.EQ, actual, expected), graph.full(True, dtypes.BOOL, (count,))
    if dtypes.is_float(dtype):
        size = emit(scalar.ABS, expected)
        finite, ordinary = (emit(scalar.LT, size, graph.full(x, wide)) for x in (np.inf, _LARGEST_ORDINARY))
        total = emit(
            REDUCE, emit(scalar.SELECT, ordinary, size, graph.full(0, wide)), op=scalar.ADD, axes=(0,)
        )
        mean = emit(
            scalar.DIV, total, emit(scalar.MAX, graph.cast(counted(ordinary), wide), graph.full(1, wide))
        )
        allowed = emit(scalar.MUL, emit(scalar.ADD, size, mean), graph.full(error, wide))
        near = emit(scalar.LE, emit(scalar.ABS, emit(scalar.SUB, actual, expected)), allowed)
        both_nan = emit(scalar.AND, *(emit(scalar.NE, x, x) for x in (actual, expected)))
        same = emit(scalar.SELECT, finite, near, emit(scalar.OR, same, both_nan))
    differs = emit(REDUCE, emit(scalar.NOT, same), op=scalar.OR, axes=(0,))
    return graph.finish(inputs, [differs, counted(finite)])
