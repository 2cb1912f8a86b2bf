"""Sums, products, extremes and moments along axes."""

import math
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.array import scalar as scalar_array
from zyxf.core.shortcuts import with_shortcuts
from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import product, provably_lt
from zyxf.graph.dtypes import DType
from zyxf.graph.scalar_ops import ScalarOp, identity_of
from zyxf.graph.types import without_axes
from zyxf.lax.axes import normalize_axes, normalize_axis
from zyxf.lax.squares import root_mean_square, squared_magnitude
from zyxf.numpy.arguments import common_shape, refuse_out
from zyxf.numpy.promotion import as_array, convert, default_int, dtype_or, inexact_dtype

Axes = tuple[int, ...]
_ON_BOOL = {scalar.ADD: scalar.OR, scalar.MUL: scalar.AND}


def _operand(name: str, a: Any, axis: Any, out: None) -> tuple[Array, Axes]:
    refuse_out(name, out)
    x = as_array(name, a)
    return x, normalize_axes(axis, x, name)


def _mask(name: str, where: Any, x: Array) -> Array:
    mask = as_array(name, where)
    if mask.dtype != dtypes.BOOL:
        raise ValueError(f"[{name}] `where` must be bool, but got {mask._type}. Compare it with 0.")
    if common_shape(name, mask.shape, x.shape) != x.shape:
        raise ValueError(
            f"[{name}] `where` must broadcast to the operand's shape {x.shape}, but has {mask.shape}."
        )
    return ops.broadcast_to(mask, x.shape)


def _reduce(
    name: str, op: ScalarOp, x: Array, axes: Axes, keepdims: bool, where: Any = None, initial: Any = None
) -> Array:
    if x.dtype is dtypes.BOOL:
        op = _ON_BOOL.get(op, op)
    if where is not None:
        x = ops.select(_mask(name, where, x), x, scalar_array(identity_of(op, x.dtype), x.dtype))
    result = ops.reduce(op, ops.cast(x, x.dtype), axes)
    if initial is not None:
        start = convert(name, initial, x.dtype)
        if start.shape:
            raise ValueError(f"[{name}] `initial` must be a scalar, but has shape {start.shape}.")
        result = ops.elementwise(op, start, result)
    if keepdims:
        result = ops.reshape(result, [1 if axis in axes else size for axis, size in enumerate(x.shape)])
    return result


def _total_dtype(dtype: DType, promote_integers: bool) -> DType:
    if promote_integers and dtypes.kind(dtype) in "biu":
        return dtypes.canonical(dtypes.UINT64 if dtypes.kind(dtype) == "u" else dtypes.INT64)
    return dtypes.INT32 if dtype is dtypes.BOOL else dtype


@with_shortcuts
def sum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
    promote_integers: bool = True,
) -> Array:
    """Add up the elements along some axes.

    Args:
        a: The array.
        axis: The axis or axes to reduce, by default all.
        dtype: The dtype of the result, to which the elements are converted first.
        out: Must be None, since arrays are immutable.
        keepdims: Whether the reduced axes stay, with size 1.
        initial: A scalar to add to each sum.
        where: A bool array that broadcasts to the shape of `a`. Only the elements where it is true count.
        promote_integers: Whether narrow integers are widened to the default width (32 bits, or 64 with
            `enable_x64`), if there is no `dtype`.

    Returns:
        The sums. Bools are counted, as integers.

    Example:
        >>> x = jnp.array([[1, 2], [3, 4]])
        >>> jnp.sum(x)
        Array(10, dtype=int32)
        >>> jnp.sum(x, axis=1)
        Array([3, 7], dtype=int32)
    """
    x, axes = _operand("sum", a, axis, out)
    x = ops.cast(x, dtype_or(dtype, _total_dtype(x.dtype, promote_integers)))
    return _reduce("sum", scalar.ADD, x, axes, keepdims, where, initial)


@with_shortcuts
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
    promote_integers: bool = True,
) -> Array:
    """Multiply together the elements along some axes.

    Args:
        a: The array.
        axis: The axis or axes to reduce, by default all.
        dtype: The dtype of the result, to which the elements are converted first.
        out: Must be None, since arrays are immutable.
        keepdims: Whether the reduced axes stay, with size 1.
        initial: A scalar to multiply each product by.
        where: A bool array that broadcasts to the shape of `a`. Only the elements where it is true count.
        promote_integers: Whether narrow integers are widened to the default width (32 bits, or 64 with
            `enable_x64`), if there is no `dtype`.

    Returns:
        The products. That of no elements is 1.

    Example:
        >>> jnp.prod(jnp.array([[1, 2], [3, 4]]), axis=1)
        Array([ 2, 12], dtype=int32)
    """
    x, axes = _operand("prod", a, axis, out)
    x = ops.cast(x, dtype_or(dtype, _total_dtype(x.dtype, promote_integers)))
    return _reduce("prod", scalar.MUL, x, axes, keepdims, where, initial)


def _extreme(op: ScalarOp, a: Any, axis: Any, out: None, keepdims: bool, initial: Any, where: Any) -> Array:
    x, axes = _operand(op.name, a, axis, out)
    if initial is None and where is not None:
        raise ValueError(f"[{op.name}] `where` may leave no elements. Give `initial` too.")
    if initial is None and 0 in (x.shape[axis] for axis in axes):
        raise ValueError(f"[{op.name}] Axes {axes} of shape {x.shape} have no elements. Give `initial`.")
    return _reduce(op.name, op, x, axes, keepdims, where, initial)


@with_shortcuts
def max(
    a: Any, axis: Any = None, out: None = None, keepdims: bool = False, initial: Any = None, where: Any = None
) -> Array:
    """The greatest element along some axes. `maximum` compares two arrays instead.

    Args:
        a: The array.
        axis: The axis or axes to reduce, by default all.
        out: Must be None, since arrays are immutable.
        keepdims: Whether the reduced axes stay, with size 1.
        initial: A scalar that counts as one more element. It is needed with `where`, or if an axis is empty.
        where: A bool array that broadcasts to the shape of `a`. Only the elements where it is true count.

    Returns:
        The maxima, in the dtype of `a`. A NaN among the elements gives NaN.

    Example:
        >>> jnp.max(jnp.array([[1, 5], [3, 4]]), axis=1)
        Array([5, 4], dtype=int32)
    """
    return _extreme(scalar.MAX, a, axis, out, keepdims, initial, where)


@with_shortcuts
def min(
    a: Any, axis: Any = None, out: None = None, keepdims: bool = False, initial: Any = None, where: Any = None
) -> Array:
    """The least element along some axes. `minimum` compares two arrays instead.

    Args:
        a: The array.
        axis: The axis or axes to reduce, by default all.
        out: Must be None, since arrays are immutable.
        keepdims: Whether the reduced axes stay, with size 1.
        initial: A scalar that counts as one more element. It is needed with `where`, or if an axis is empty.
        where: A bool array that broadcasts to the shape of `a`. Only the elements where it is true count.

    Returns:
        The minima, in the dtype of `a`. A NaN among the elements gives NaN.

    Example:
        >>> jnp.min(jnp.array([[1, 5], [3, 4]]), axis=1)
        Array([1, 3], dtype=int32)
    """
    return _extreme(scalar.MIN, a, axis, out, keepdims, initial, where)


def ptp(a: Any, axis: Any = None, out: None = None, keepdims: bool = False) -> Array:
    """The range of the values along `axis`, by default all axes: their maximum minus their minimum."""
    x, axes = _operand("ptp", a, axis, out)
    return ops.sub(max(x, axes, keepdims=keepdims), min(x, axes, keepdims=keepdims))


@with_shortcuts
def all(a: Any, axis: Any = None, out: None = None, keepdims: bool = False, *, where: Any = None) -> Array:
    """Whether every element along some axes is true or non-zero.

    Args:
        a: The array.
        axis: The axis or axes to reduce, by default all.
        out: Must be None, since arrays are immutable.
        keepdims: Whether the reduced axes stay, with size 1.
        where: A bool array that broadcasts to the shape of `a`. Only the elements where it is true count.

    Returns:
        A bool array. It is true if there are no elements.

    Example:
        >>> jnp.all(jnp.array([[1, 0], [1, 1]]), axis=1)
        Array([False,  True], dtype=bool)
    """
    x, axes = _operand("all", a, axis, out)
    return _reduce("all", scalar.AND, ops.cast(x, dtypes.BOOL), axes, keepdims, where)


@with_shortcuts
def any(a: Any, axis: Any = None, out: None = None, keepdims: bool = False, *, where: Any = None) -> Array:
    """Whether at least one element along some axes is true or non-zero.

    Args:
        a: The array.
        axis: The axis or axes to reduce, by default all.
        out: Must be None, since arrays are immutable.
        keepdims: Whether the reduced axes stay, with size 1.
        where: A bool array that broadcasts to the shape of `a`. Only the elements where it is true count.

    Returns:
        A bool array. It is false if there are no elements.

    Example:
        >>> jnp.any(jnp.array([[1, 0], [0, 0]]), axis=1)
        Array([ True, False], dtype=bool)
    """
    x, axes = _operand("any", a, axis, out)
    return _reduce("any", scalar.OR, ops.cast(x, dtypes.BOOL), axes, keepdims, where)


def count_nonzero(a: Any, axis: Any = None, keepdims: bool = False) -> Array:
    """The number of elements that are true or non-zero along `axis`, by default all axes."""
    x, axes = _operand("count_nonzero", a, axis, None)
    return sum(ops.cast(x, dtypes.BOOL), axes, keepdims=keepdims)


def _count(name: str, x: Array, axes: Axes, keepdims: bool, where: Any) -> Array:
    """How many elements each result combines, in the dtype of `x`."""
    most = product(x.shape[axis] for axis in axes)
    if where is None:
        return ops.convert(most, x.dtype)
    ones = ops.cast(_mask(name, where, x), dtypes.INT32 if provably_lt(most, 2**31) else dtypes.INT64)
    return ops.cast(_reduce(name, scalar.ADD, ones, axes, keepdims), x.dtype)


def _average(name: str, x: Array, axes: Axes, keepdims: bool, where: Any) -> Array:
    return ops.div(
        _reduce(name, scalar.ADD, x, axes, keepdims, where), _count(name, x, axes, keepdims, where)
    )


@with_shortcuts
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Any = None,
) -> Array:
    """The average of the elements along some axes.

    Args:
        a: The array.
        axis: The axis or axes to reduce, by default all.
        dtype: The dtype of the result. By default that of `a`, or a float for integers and bools.
        out: Must be None, since arrays are immutable.
        keepdims: Whether the reduced axes stay, with size 1.
        where: A bool array that broadcasts to the shape of `a`. Only the elements where it is true count.

    Returns:
        The means. 16-bit floats are summed in float32, and rounded once.

    Example:
        >>> jnp.mean(jnp.array([[1, 2], [3, 4]]), axis=0)
        Array([2., 3.], dtype=float32)
    """
    x, axes = _operand("mean", a, axis, out)
    dtype = dtype_or(dtype, inexact_dtype(x.dtype))
    return ops.cast(_average("mean", ops.cast(x, dtypes.arithmetic(dtype)), axes, keepdims, where), dtype)


def _deviations(name: str, x: Array, axes: Axes, dtype: DType, where: Any, center: Any) -> Array:
    """From the mean, in at least 32 bits whatever `dtype` is. Those that `where` leaves out are 0."""
    if not dtypes.is_float(dtype):
        raise ValueError(
            f"[{name}] `dtype` must be floating-point, but got {dtype}. Convert the result instead."
        )
    wide = dtypes.promote(
        (dtypes.arithmetic(dtype), False), (dtypes.arithmetic(inexact_dtype(x.dtype)), False)
    )[0]
    if center is None and dtypes.is_integer(x.dtype) and x.itemsize >= 4:
        # Large integers lose their differences as floats.
        x = ops.cast(ops.sub(x, _reduce(name, scalar.MIN, x, axes, True, where)), dtypes.unsigned(x.dtype))
    x = ops.cast(x, wide)
    center = _average(name, x, axes, True, where) if center is None else convert(name, center, x.dtype)
    deviation = ops.sub(x, center)
    return deviation if where is None else ops.select(_mask(name, where, deviation), deviation, 0)


def _freedom(name: str, deviation: Array, axes: Axes, ddof: Any, keepdims: bool, where: Any) -> Array:
    """The count less `ddof`, or NaN if that is not positive."""
    x = ops.real(deviation) if dtypes.is_complex(deviation.dtype) else deviation
    count = product(x.shape[axis] for axis in axes)
    if where is None and isinstance(ddof, int) and provably_lt(ddof, count):
        return ops.convert(count - ddof, x.dtype)
    freedom = ops.sub(_count(name, x, axes, keepdims, where), convert(name, ddof, x.dtype))
    return ops.select(ops.lt(0, freedom), freedom, math.nan)


def _lost_freedom(name: str, ddof: Any, correction: Any) -> Any:
    if correction is not None and not (isinstance(ddof, int) and ddof == 0):
        raise ValueError(f"[{name}] `ddof` and `correction` are two names for one thing. Give only one.")
    return ddof if correction is None else correction


@with_shortcuts
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = None,
    mean: Any = None,
    correction: Any = None,
) -> Array:
    """The variance along some axes: the mean squared distance of the elements from their mean.

    Args:
        a: The array.
        axis: The axis or axes to reduce, by default all.
        dtype: The floating-point dtype of the result.
        out: Must be None, since arrays are immutable.
        ddof: What to subtract from the count before dividing by it. 1 gives the unbiased variance of a
            sample.
        keepdims: Whether the reduced axes stay, with size 1.
        where: A bool array that broadcasts to the shape of `a`. Only the elements where it is true count.
        mean: The mean, if it is known already, in the shape that `keepdims=True` gives.
        correction: The Array API's name for `ddof`. Give only one of the two.

    Returns:
        Real floats, which are NaN where the count is not above `ddof`.

    Example:
        >>> jnp.var(jnp.array([1, 3, 5, 7]))
        Array(5., dtype=float32)
    """
    x, axes = _operand("var", a, axis, out)
    dtype, ddof = (
        dtype_or(dtype, dtypes.real_part(inexact_dtype(x.dtype))),
        _lost_freedom("var", ddof, correction),
    )
    squares = squared_magnitude(_deviations("var", x, axes, dtype, where, mean))
    total = _reduce("var", scalar.ADD, squares, axes, keepdims)
    return ops.cast(ops.div(total, _freedom("var", squares, axes, ddof, keepdims, where)), dtype)


@with_shortcuts
def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = None,
    mean: Any = None,
    correction: Any = None,
) -> Array:
    """The standard deviation along some axes: the square root of the variance.

    Args:
        a: The array.
        axis: The axis or axes to reduce, by default all.
        dtype: The floating-point dtype of the result.
        out: Must be None, since arrays are immutable.
        ddof: What to subtract from the count before dividing by it. 1 gives the unbiased variance of a
            sample.
        keepdims: Whether the reduced axes stay, with size 1.
        where: A bool array that broadcasts to the shape of `a`. Only the elements where it is true count.
        mean: The mean, if it is known already, in the shape that `keepdims=True` gives.
        correction: The Array API's name for `ddof`. Give only one of the two.

    Returns:
        Real floats, which are accurate even where the variance itself would overflow or underflow.

    Example:
        >>> jnp.std(jnp.array([1, 5])).round(3)
        Array(2., dtype=float32)
    """
    x, axes = _operand("std", a, axis, out)
    dtype, ddof = (
        dtype_or(dtype, dtypes.real_part(inexact_dtype(x.dtype))),
        _lost_freedom("std", ddof, correction),
    )
    deviation = _deviations("std", x, axes, dtype, where, mean)
    root = root_mean_square(axes, deviation, _freedom("std", deviation, axes, ddof, True, where))
    return ops.cast(root if keepdims else ops.reshape(root, without_axes(root.shape, axes)), dtype)


def _accumulate(name: str, op: ScalarOp, a: Any, axis: int | None, dtype: Any, out: None) -> Array:
    refuse_out(name, out)
    x = as_array(name, a)
    if axis is None or not x.ndim:
        x = ops.reshape(x, (x.size,))
    dtype = dtype_or(dtype, default_int() if x.dtype is dtypes.BOOL else x.dtype)
    op = _ON_BOOL[op] if dtype is dtypes.BOOL else op
    return ops.cumulative(op, ops.cast(x, dtype), normalize_axis(axis or 0, x, name))


@with_shortcuts
def cumsum(a: Any, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
    """The running sum along an axis.

    Args:
        a: The array.
        axis: The axis to run along. By default the array is flattened first.
        dtype: The dtype of the result. By default that of `a`, so unlike in NumPy narrow integers are not
            widened. Bools become integers.
        out: Must be None, since arrays are immutable.

    Returns:
        An array whose element `i` along `axis` is the sum of the elements up to and including `i`.

    Example:
        >>> jnp.cumsum(jnp.array([1, 2, 3, 4]))
        Array([ 1,  3,  6, 10], dtype=int32)
    """
    return _accumulate("cumsum", scalar.ADD, a, axis, dtype, out)


def cumprod(a: Any, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
    """The running product along an axis.

    Args:
        a: The array.
        axis: The axis to run along. By default the array is flattened first.
        dtype: The dtype of the result. By default that of `a`, so unlike in NumPy narrow integers are not
            widened. Bools become integers.
        out: Must be None, since arrays are immutable.

    Returns:
        An array whose element `i` along `axis` is the product of the elements up to and including `i`.

    Example:
        >>> jnp.cumprod(jnp.array([1, 2, 3, 4]))
        Array([ 1,  2,  6, 24], dtype=int32)
    """
    return _accumulate("cumprod", scalar.MUL, a, axis, dtype, out)
