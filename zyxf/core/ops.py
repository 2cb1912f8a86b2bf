"""The primitives as functions of arrays. They neither promote dtypes nor accept negative axes."""

import builtins
import functools
from collections.abc import Iterable, Sequence
from typing import Any

from zyxf.core.array import Array, scalar
from zyxf.core.tracing import apply, to_array
from zyxf.graph import array_ops, complex_ops, dtypes, scalar_ops
from zyxf.graph import primitives as prim
from zyxf.graph.convolution import CONVOLUTION, WindowGeometry
from zyxf.graph.dims import Dim, Shape, SymbolicDim
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Primitive
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.graph.types import ArrayType, broadcast_shapes, replaced

_EXACT_CONVERSIONS = {(float, "f"), (float, "c"), (builtins.complex, "c")}


def _apply(primitive: Primitive, *operands: Array, **params: Any) -> Array:
    return apply(primitive, operands, params)[0]


def convert(x: Any, dtype: DType, weak: bool = False) -> Array:
    """An array or a number as `dtype`. Python numbers skip their default dtype, which could round them."""
    if type(x) in (int, bool) or (type(x), dtypes.kind(dtype)) in _EXACT_CONVERSIONS:
        return scalar(x, dtype, weak)
    return cast(to_array(x), dtype, weak)


def elementwise(op: ScalarOp, *operands: Any) -> Array:
    """Operands broadcast. Python numbers take the dtype of the last array."""
    if all(isinstance(operand, Array) for operand in operands):
        return apply(op, operands, {})[0]
    dtype = next(operand.dtype for operand in reversed(operands) if isinstance(operand, Array))
    return apply(op, [x if isinstance(x, Array) else convert(x, dtype, weak=True) for x in operands], {})[0]


add = functools.partial(elementwise, scalar_ops.ADD)
sub = functools.partial(elementwise, scalar_ops.SUB)
mul = functools.partial(elementwise, scalar_ops.MUL)
div = functools.partial(elementwise, scalar_ops.DIV)
neg = functools.partial(elementwise, scalar_ops.NEG)
maximum = functools.partial(elementwise, scalar_ops.MAX)
minimum = functools.partial(elementwise, scalar_ops.MIN)
eq = functools.partial(elementwise, scalar_ops.EQ)
ne = functools.partial(elementwise, scalar_ops.NE)
lt = functools.partial(elementwise, scalar_ops.LT)
le = functools.partial(elementwise, scalar_ops.LE)
and_ = functools.partial(elementwise, scalar_ops.AND)
or_ = functools.partial(elementwise, scalar_ops.OR)
select = functools.partial(elementwise, scalar_ops.SELECT)
stop_gradient = functools.partial(elementwise, scalar_ops.STOP_GRADIENT)


def cast(x: Array, dtype: DType, weak: bool = False) -> Array:
    if x.dtype == dtype and x.weak_type == weak:
        return x
    return _apply(prim.CAST, x, dtype=dtype, weak=weak)


real = functools.partial(_apply, complex_ops.REAL)
imag = functools.partial(_apply, complex_ops.IMAG)


def complex(real: Array, imaginary: Array) -> Array:
    shape = broadcast_shapes(real.shape, imaginary.shape)
    parts = (
        (real, imaginary) if shape is None else (broadcast_to(real, shape), broadcast_to(imaginary, shape))
    )
    return _apply(complex_ops.COMPLEX, *parts)


def conjugate(x: Array) -> Array:
    return complex(real(x), neg(imag(x))) if dtypes.is_complex(x.dtype) else x


def absolute(x: Array) -> Array:
    return _apply(complex_ops.MODULUS, x) if dtypes.is_complex(x.dtype) else elementwise(scalar_ops.ABS, x)


def bitcast(x: Array, dtype: DType) -> Array:
    return _apply(prim.BITCAST, x, dtype=dtype)


def full(shape: Shape, value: Any, dtype: DType, weak: bool = False) -> Array:
    fill = (
        convert(value, dtype, weak) if isinstance(value, Array | SymbolicDim) else scalar(value, dtype, weak)
    )
    return broadcast_to(fill, shape)


def zeros(type: ArrayType) -> Array:
    return full(type.shape, 0, type.dtype, type.weak_type)


def iota(shape: Shape, axis: int, dtype: DType = dtypes.INT32) -> Array:
    """Each element's position along `axis`."""
    counter = dtype if dtypes.is_integer(dtype) else dtypes.INT32
    return broadcast(cast(_apply(prim.IOTA, size=shape[axis], dtype=counter), dtype), shape, (axis,))


def reshape(x: Array, shape: Iterable[Dim]) -> Array:
    shape = tuple(shape)
    return x if x.shape == shape else _apply(prim.RESHAPE, x, shape=shape)


def transpose(x: Array, permutation: Iterable[int]) -> Array:
    permutation = tuple(permutation)
    return x if permutation == tuple(range(x.ndim)) else _apply(prim.TRANSPOSE, x, permutation=permutation)


def move_axis(x: Array, source: int, destination: int) -> Array:
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(destination, source)
    return transpose(x, order)


def swap_last_axes(x: Array) -> Array:
    return move_axis(x, x.ndim - 1, x.ndim - 2)


def broadcast(x: Array, shape: Iterable[Dim], axes: Iterable[int]) -> Array:
    """Repeat `x` to fill `shape`. Its axes become `axes`, which must increase."""
    shape, axes = tuple(shape), tuple(axes)
    if x.shape == shape and axes == tuple(range(x.ndim)):
        return x
    return _apply(prim.BROADCAST, x, shape=shape, axes=axes)


def broadcast_to(x: Array, shape: Iterable[Dim]) -> Array:
    shape = tuple(shape)
    return broadcast(x, shape, range(len(shape) - x.ndim, len(shape)))


def slice(x: Array, starts: Iterable[Dim], shape: Iterable[Dim], strides: Iterable[int]) -> Array:
    """Along each axis, `shape` elements from `starts`, `strides` apart."""
    return _apply(prim.SLICE, x, starts=tuple(starts), shape=tuple(shape), strides=tuple(strides))


def slice_axis(x: Array, axis: int, start: Dim, size: Dim, stride: int = 1) -> Array:
    if start == 0 and size == x.shape[axis]:
        return x
    starts, strides = replaced([0] * x.ndim, axis, start), replaced([1] * x.ndim, axis, stride)
    return slice(x, starts, replaced(x.shape, axis, size), strides)


def pad(x: Array, fill: Any, starts: Iterable[Dim], shape: Iterable[Dim], strides: Iterable[int]) -> Array:
    """An array of `shape` that holds `x` from `starts`, `strides` apart, and `fill` elsewhere."""
    fill = fill if isinstance(fill, Array) else scalar(fill, x.dtype, x.weak_type)
    return _apply(prim.PAD, x, fill, starts=tuple(starts), shape=tuple(shape), strides=tuple(strides))


def windows(
    x: Array, shape: Iterable[Dim], axes: Iterable[int], strides: Iterable[int], dilations: Iterable[int]
) -> Array:
    """`shape` counts the windows along every axis, and then each window's elements along `axes`."""
    steps = {"strides": tuple(strides), "dilations": tuple(dilations)}
    return _apply(prim.WINDOWS, x, shape=tuple(shape), axes=tuple(axes), **steps)


def flip(x: Array, axes: Iterable[int]) -> Array:
    axes = tuple(sorted(axes))
    return _apply(prim.FLIP, x, axes=axes) if axes else x


def concatenate(pieces: Sequence[Array], axis: int) -> Array:
    return _apply(prim.CONCATENATE, *pieces, axis=axis)


def reduce(op: ScalarOp, x: Array, axes: Iterable[int]) -> Array:
    axes = tuple(sorted(axes))
    return _apply(array_ops.REDUCE, x, op=op, axes=axes) if axes else x


sum = functools.partial(reduce, scalar_ops.ADD)


def cumulative(op: ScalarOp, x: Array, axis: int, reverse: bool = False) -> Array:
    flipped = (axis,) if reverse else ()
    return flip(_apply(array_ops.CUMULATIVE, flip(x, flipped), op=op, axis=axis), flipped)


def matmul(a: Array, b: Array, dtype: DType, precision: str) -> Array:
    """[*batch, m, k] by [*batch, k, n]. `precision` is "default", "high" or "highest"."""
    return _apply(array_ops.MATMUL, a, b, dtype=dtype, precision=precision)


def convolve(
    x: Array, kernel: Array, shape: Shape, geometry: WindowGeometry, dtype: DType, precision: str
) -> Array:
    """[groups, batch, *space, in] by [groups, *taps, in, out], giving [groups, batch, *shape, out]."""
    return _apply(CONVOLUTION, x, kernel, shape=shape, dtype=dtype, precision=precision, **geometry._asdict())


def gather(x: Array, indices: Sequence[Array], axes: Iterable[int], unique: bool = False) -> Array:
    """Pick from `axes` at indices of one shape, clamped into range. That shape leads in the result.

    The gradient skips indices that were out of range. `unique` promises that none repeats.
    """
    return _apply(array_ops.GATHER, x, *indices, axes=tuple(axes), unique=unique)


def scatter(
    op: ScalarOp | None,
    x: Array,
    updates: Array,
    indices: Sequence[Array],
    axes: Iterable[int],
    unique: bool = False,
) -> Array:
    """Combine `updates` into, or with no `op` set, the places that `gather` would read, if in range."""
    return _apply(array_ops.SCATTER, x, updates, *indices, op=op, axes=tuple(axes), unique=unique)


def segment_sum(bounds: Array, terms: Array) -> Array:
    """The sum of the rows of `terms` from each bound up to the next, which must be no less."""
    if terms.size == 0 or bounds.size == 1:
        return full((bounds.size - 1, *terms.shape[1:]), 0, terms.dtype)
    fits = bounds.dtype.itemsize < 4 or bounds.dtype == dtypes.INT32
    return _apply(array_ops.SEGMENT_SUM, cast(bounds, dtypes.INT32 if fits else dtypes.INT64), terms)


def count_reached(bounds: Array, size: Dim) -> Array:
    """For each position below `size`, how many of the `bounds` are no greater."""
    ones, places = full(bounds.shape, 1, dtypes.INT32), elementwise(scalar_ops.MAX, bounds, 0)
    return cumulative(
        scalar_ops.ADD, scatter(scalar_ops.ADD, full((size,), 0, dtypes.INT32), ones, [places], (0,)), 0
    )


def in_range(indices: Sequence[Array], sizes: Sequence[Dim]) -> Array:
    """Where every index is within its size."""

    def within(index: Array, size: Dim) -> Array:
        greatest = dtypes.extremes(index.dtype)[1]
        if not isinstance(size, int) and index.itemsize < 4:
            return within(cast(index, dtypes.INT32), size)
        last = builtins.min(size - 1, greatest) if isinstance(size, int) else size - 1
        return and_(le(0, index), le(index, last)) if size != 0 else ne(index, index)

    return functools.reduce(and_, map(within, indices, sizes))


def argsort(keys: Array) -> Array:
    """The stable int32 order of unsigned keys along the last axis."""
    return _apply(array_ops.ARGSORT, keys)


def sort(keys: Array, x: Array) -> Array:
    """Real values in the stable order of unsigned keys along the last axis."""
    return _apply(array_ops.SORT, keys, x)


def partial_argsort(keys: Array, start: Dim, count: Dim) -> Array:
    """`count` places of `argsort(keys)`, from `start` on."""
    if all(isinstance(dim, int) for dim in (keys.shape[-1], start, count)):
        return _apply(array_ops.PARTIAL_ARGSORT, keys, start=start, count=count)
    return slice_axis(argsort(keys), keys.ndim - 1, start, count)


def order_statistics(keys: Array, ranks: Array) -> Array:
    """`argsort(keys)` at some int32 ranks for each row, clamped into range."""
    return _apply(array_ops.ORDER_STATISTICS, keys, ranks)


def take_along(x: Array, order: Array, axis: int) -> Array:
    """Each line of `x` along `axis` at the positions in that line of `order`, which do not repeat."""
    indices = [order if other == axis else iota(order.shape, other) for other in range(x.ndim)]
    return gather(x, indices, range(x.ndim), unique=True)
