"""Tensor contractions, as transposes and reshapes around one batched matmul."""

from collections.abc import Sequence
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.placement import with_out_sharding
from zyxf.graph import dtypes
from zyxf.graph.array_ops import matmul_accumulator
from zyxf.graph.dims import Shape, product
from zyxf.graph.dtypes import DType
from zyxf.graph.types import other_axes
from zyxf.lax.operands import as_operand, requested_dtype
from zyxf.lax.precision import algorithm_of, precision_name
from zyxf.settings import enable_x64

Axes = tuple[int, ...]
DotDimensionNumbers = tuple[tuple[Sequence[int], Sequence[int]], tuple[Sequence[int], Sequence[int]]]


def _rank(dtype: DType) -> tuple[int, ...]:
    """Orders dtypes: a matmul has the dtype of the operand that ranks higher."""
    kind = dtypes.kind(dtype)
    return kind == "c", kind == "f", dtype.itemsize, "buifc".index(kind), dtype == dtypes.BFLOAT16


def _result_dtype(lhs: Array, rhs: Array, preferred: Any) -> DType:
    natural = max(lhs.dtype, rhs.dtype, key=_rank)
    if preferred is None:
        return natural
    dtype = requested_dtype("dot_general", preferred)
    if dtypes.is_integer(natural) and (dtype.itemsize < natural.itemsize or dtype == dtypes.BOOL):
        raise TypeError(
            f"[dot_general] preferred_element_type {dtype} is narrower than the operands, "
            f"{lhs._type} and {rhs._type}. Convert the result with astype instead."
        )
    return dtype


def working_dtypes(lhs: DType, rhs: DType, result: DType) -> tuple[DType, DType]:
    """The dtype that both operands are multiplied in, and the one that the sum comes out in."""
    if (dtypes.is_complex(lhs) or dtypes.is_complex(rhs)) and not dtypes.is_complex(result):
        raise TypeError(f"A product of {lhs} and {rhs} is complex, so it cannot have the dtype {result}.")
    if lhs != rhs or dtypes.is_complex(result) or (dtypes.is_float(result) and not dtypes.is_float(lhs)):
        lhs = result
    operand = dtypes.INT32 if lhs == dtypes.BOOL else lhs
    alike = dtypes.is_float(operand) == dtypes.is_float(result) and result != dtypes.BOOL
    return operand, result if alike else operand


def _sizes(x: Array, axes: Axes) -> Shape:
    return tuple(x.shape[axis] for axis in axes)


def _checked_axes(lhs: Array, rhs: Array, numbers: DotDimensionNumbers) -> tuple[Axes, Axes, Axes, Axes]:
    (lhs_summed, rhs_summed), (lhs_batch, rhs_batch) = (
        [tuple(map(int, x)) for x in pair] for pair in numbers
    )
    for x, axes in ((lhs, lhs_summed + lhs_batch), (rhs, rhs_summed + rhs_batch)):
        if len(set(axes)) != len(axes) or not all(0 <= axis < x.ndim for axis in axes):
            raise TypeError(
                f"[dot_general] The contracting and batch axes {axes} must be distinct axes of "
                f"shape {x.shape}, counted from 0."
            )
    for role, left, right in (("contracting", lhs_summed, rhs_summed), ("batch", lhs_batch, rhs_batch)):
        if _sizes(lhs, left) != _sizes(rhs, right):
            raise TypeError(
                f"[dot_general] The {role} axes must have equal sizes, but axes {left} of shape {lhs.shape} "
                f"are {_sizes(lhs, left)} and axes {right} of shape {rhs.shape} are {_sizes(rhs, right)}. "
                "Transpose or reshape an operand."
            )
    return lhs_summed, rhs_summed, lhs_batch, rhs_batch


@with_out_sharding
def dot_general(
    lhs: Any,
    rhs: Any,
    dimension_numbers: DotDimensionNumbers,
    precision: Any = None,
    preferred_element_type: Any = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Multiply two arrays and sum over chosen pairs of axes, separately along other pairs of batch axes.

    Args:
        lhs: The left operand.
        rhs: The right operand.
        dimension_numbers: `((lhs_contracting, rhs_contracting), (lhs_batch, rhs_batch))`, four sequences of
            axes, counted from 0. Paired axes have equal sizes.
        precision: A `Precision`, or its name. None takes `default_matmul_precision`.
        preferred_element_type: The result's dtype, such as float32 for bfloat16 operands.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        An array with the batch axes, then the remaining axes of `lhs`, then those of `rhs`.

    Example:
        >>> queries, keys = jnp.ones((8, 5, 16)), jnp.ones((8, 7, 16))
        >>> lax.dot_general(queries, keys, (((2,), (2,)), ((0,), (0,)))).shape
        (8, 5, 7)
    """
    lhs, rhs = as_operand("dot_general", lhs, "biufc"), as_operand("dot_general", rhs, "biufc")
    if algorithm := algorithm_of(precision, lhs.dtype, rhs.dtype):
        dtype = _result_dtype(lhs, rhs, preferred_element_type)
        precision = "default" if algorithm.allow_imprecise_accumulation else "highest"
        left, right, total = map(dtypes.as_dtype, algorithm[:3])
        with enable_x64():
            rounded = ops.cast(lhs, left), ops.cast(rhs, right)
            return ops.cast(dot_general(*rounded, dimension_numbers, precision, total), dtype)
    lhs_summed, rhs_summed, lhs_batch, rhs_batch = _checked_axes(lhs, rhs, dimension_numbers)
    lhs_free = other_axes(lhs.ndim, lhs_summed + lhs_batch)
    rhs_free = other_axes(rhs.ndim, rhs_summed + rhs_batch)
    batch, rows, columns = _sizes(lhs, lhs_batch), _sizes(lhs, lhs_free), _sizes(rhs, rhs_free)
    depth = product(_sizes(lhs, lhs_summed))

    precision, weak = precision_name(precision), lhs.weak_type and rhs.weak_type
    dtype = _result_dtype(lhs, rhs, preferred_element_type)
    operand_dtype, sum_dtype = working_dtypes(lhs.dtype, rhs.dtype, dtype)
    if not lhs_summed and operand_dtype != sum_dtype:
        operand_dtype = matmul_accumulator(operand_dtype, sum_dtype)
    a = ops.transpose(ops.cast(lhs, operand_dtype, lhs.weak_type), lhs_batch + lhs_free + lhs_summed)
    b = ops.transpose(ops.cast(rhs, operand_dtype, rhs.weak_type), rhs_batch + rhs_summed + rhs_free)

    shape = batch + rows + columns
    if lhs_summed:
        a = ops.reshape(a, (*batch, product(rows), depth))
        b = ops.reshape(b, (*batch, depth, product(columns)))
        result = ops.reshape(ops.matmul(a, b, sum_dtype, precision), shape)
    else:
        b_axes = (*range(len(batch)), *range(a.ndim, len(shape)))
        result = ops.mul(ops.broadcast(a, shape, range(a.ndim)), ops.broadcast(b, shape, b_axes))
    return ops.cast(result, dtype, weak)


@with_out_sharding
def dot(
    lhs: Any,
    rhs: Any,
    *,
    dimension_numbers: DotDimensionNumbers | None = None,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
) -> Array:
    """`lhs @ rhs` for vectors or matrices, or `dot_general` if `dimension_numbers` is given."""
    lhs, rhs = as_operand("dot", lhs), as_operand("dot", rhs)
    if dimension_numbers is None:
        if lhs.ndim not in (1, 2) or rhs.ndim not in (1, 2):
            raise ValueError(
                f"[dot] Operands must be vectors or matrices, but got shapes {lhs.shape} and {rhs.shape}. "
                "Give dimension_numbers, or use zyxf.numpy.matmul."
            )
        dimension_numbers = (((lhs.ndim - 1,), (0,)), ((), ()))
    return dot_general(lhs, rhs, dimension_numbers, precision, preferred_element_type)


def batch_matmul(lhs: Any, rhs: Any, precision: Any = None) -> Array:
    """Multiply matrices `[*batch, m, k]` by `[*batch, k, n]`, whose batch axes must be equal."""
    lhs, rhs = as_operand("batch_matmul", lhs), as_operand("batch_matmul", rhs)
    if not lhs.ndim == rhs.ndim >= 2:
        raise ValueError(
            f"[batch_matmul] Operands need one rank, of at least 2, but got {lhs.shape} and {rhs.shape}."
        )
    batch = range(lhs.ndim - 2)
    return dot_general(lhs, rhs, (((lhs.ndim - 1,), (lhs.ndim - 2,)), (batch, batch)), precision)


def _scaled(x: Array, scales: Any, summed: Axes, dtype: DType) -> Array:
    """`x` times its scales, of which each serves a run of elements along the `summed` axes."""
    x = ops.cast(x, dtype)
    if scales is None:
        return x
    scales = ops.cast(as_operand("scaled_dot", scales, "iuf"), dtype)
    sizes = list(zip(x.shape, scales.shape))
    if scales.ndim != x.ndim or any(n != m and (a not in summed or n % m) for a, (n, m) in enumerate(sizes)):
        raise TypeError(
            f"[scaled_dot] Scales of shape {scales.shape} must divide the contracting axes {summed} of shape "
            f"{x.shape}, and match the others."
        )
    runs = tuple(size for n, m in sizes for size in (m, 1 if n == m else n // m))
    return ops.mul(x, ops.reshape(ops.broadcast(scales, runs, range(0, len(runs), 2)), x.shape))


def scaled_dot(
    lhs: Any,
    rhs: Any,
    *,
    lhs_scale: Any = None,
    rhs_scale: Any = None,
    dimension_numbers: DotDimensionNumbers | None = None,
    preferred_element_type: Any = None,
) -> Array:
    """`dot_general` of operands whose blocks along the contracting axes each have a scale.

    By default it multiplies matrices with any batch axes first, and gives bfloat16.
    """
    lhs, rhs = as_operand("scaled_dot", lhs, "iuf"), as_operand("scaled_dot", rhs, "iuf")
    batch = range(lhs.ndim - 2)
    numbers = dimension_numbers or (((lhs.ndim - 1,), (max(rhs.ndim - 2, 0),)), (batch, batch))
    summed, preferred = _checked_axes(lhs, rhs, numbers), preferred_element_type
    dtype = dtypes.BFLOAT16 if preferred is None else requested_dtype("scaled_dot", preferred)
    return dot_general(
        _scaled(lhs, lhs_scale, summed[0], dtype), _scaled(rhs, rhs_scale, summed[1], dtype), numbers
    )
