"""Sorting, and finding the positions of elements."""

from collections.abc import Callable
from typing import Any

from zyxf import errors, lax
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.large_calls import mapped
from zyxf.core.shortcuts import with_shortcuts
from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import Dim, product
from zyxf.graph.primitives import require_countable
from zyxf.lax.axes import normalize_axis
from zyxf.lax.index_types import position_dtype
from zyxf.lax.sorting import stable_order
from zyxf.numpy.arguments import as_shape, refuse_out, require_rank
from zyxf.numpy.promotion import as_array, convert, default_int, dtype_or, promote

_SEARCH_METHODS = ("scan", "scan_unrolled", "sort", "compare_all")


def _along(name: str, a: Any, axis: int | None) -> tuple[Array, int]:
    """The array and the axis to work on. No axis means the flattened array."""
    x = as_array(name, a)
    return (ops.reshape(x, (x.size,)), 0) if axis is None else (x, normalize_axis(axis, x, name))


def _position_of(
    name: str, find: Callable[..., Array], a: Any, axis: int | None, out: None, keepdims: bool | None
) -> Array:
    refuse_out(name, out)
    a = as_array(name, a)
    x, along = _along(name, a, axis)
    if x.shape[along] == 0:
        raise ValueError(f"[{name}] Shape {a.shape} has no elements to choose from along axis {axis}.")
    position = find(x, along, default_int())
    if not keepdims:
        return position
    return ops.reshape(position, [1 if axis is None or i == along else n for i, n in enumerate(a.shape)])


@with_shortcuts
def argmax(a: Any, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> Array:
    """The position of the greatest element along an axis.

    Args:
        a: The array.
        axis: The axis to search. By default the position is in the flattened array.
        out: Must be None, since arrays are immutable.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        Integers. A tie gives the first position. If there is a NaN, the position is that of the first NaN.

    Example:
        >>> jnp.argmax(jnp.array([[1, 9, 9], [7, 2, 3]]), axis=1)
        Array([1, 0], dtype=int32)
    """
    return _position_of("argmax", lax.argmax, a, axis, out, keepdims)


@with_shortcuts
def argmin(a: Any, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> Array:
    """The position of the least element along an axis.

    Args:
        a: The array.
        axis: The axis to search. By default the position is in the flattened array.
        out: Must be None, since arrays are immutable.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        Integers. A tie gives the first position. If there is a NaN, the position is that of the first NaN.

    Example:
        >>> jnp.argmin(jnp.array([[1, 9, 1], [7, 2, 3]]), axis=1)
        Array([0, 1], dtype=int32)
    """
    return _position_of("argmin", lax.argmin, a, axis, out, keepdims)


def _refuse_numpy_options(name: str, kind: None, order: None) -> None:
    if kind is not None or order is not None:
        raise TypeError(
            f"[{name}] `kind` and `order` are not supported. Leave them out: every sort is stable."
        )


@with_shortcuts
def sort(
    a: Any,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
) -> Array:
    """The elements in order along an axis. NaN counts as the greatest.

    Args:
        a: The array.
        axis: The axis to sort. None flattens the array first.
        kind: Must be None.
        order: Must be None.
        stable: Changes nothing: every sort is stable.
        descending: Whether the greatest comes first.

    Returns:
        A new array. Unlike in NumPy, the method `x.sort()` returns one too, and leaves `x` as it is.

    Example:
        >>> jnp.sort(jnp.array([3, 1, 2]))
        Array([1, 2, 3], dtype=int32)
    """
    _refuse_numpy_options("sort", kind, order)
    x, axis = _along("sort", a, axis)
    return ops.flip(lax.sort(x, axis, stable), [axis] if descending else [])


@with_shortcuts
def argsort(
    a: Any,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
    dtype: Any = None,
) -> Array:
    """The indices that would sort an array along an axis. NaN counts as the greatest.

    Args:
        a: The array.
        axis: The axis to sort. None flattens the array first.
        kind: Must be None.
        order: Must be None.
        stable: Changes nothing: every sort is stable.
        descending: Whether the greatest comes first.
        dtype: The integer dtype of the result.

    Returns:
        Indices for `take_along_axis`. Equal elements keep their order, even with `descending`.

    Example:
        >>> jnp.argsort(jnp.array([30, 10, 20]))
        Array([1, 2, 0], dtype=int32)
    """
    _refuse_numpy_options("argsort", kind, order)
    x, axis = _along("argsort", a, axis)
    dtype, size = dtype_or(dtype, default_int()), x.shape[axis]
    if isinstance(size, int) and size - 1 > dtypes.extremes(dtype)[1]:
        raise ValueError(f"[argsort] {dtype} cannot hold {size} positions. Use a wide enough integer dtype.")
    return ops.cast(stable_order(x, axis, descending), dtype)


def _precedes(element: Array, value: Array, side: str) -> Array:
    """Whether `value` would be inserted after `element`, with NaN as the greatest."""
    first, second = (value, element) if side == "left" else (element, value)
    in_order = ops.le(first, second)
    if dtypes.is_float(value.dtype):
        in_order = ops.or_(in_order, ops.ne(second, second))
    return ops.elementwise(scalar.NOT, in_order) if side == "left" else in_order


def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None, *, method: str = "scan") -> Array:
    """The positions at which to insert values so that a sorted vector stays sorted.

    Args:
        a: The vector, in rising order.
        v: The values, in any shape.
        side: Whether a value goes to the "left" or the "right" of the elements that equal it.
        sorter: The indices that sort `a`, if it is not sorted itself.
        method: "compare_all" compares with every element. "scan", "scan_unrolled" and "sort" all bisect. Only
            speed depends on it.

    Returns:
        Integers from 0 to `len(a)`, in the shape of `v`.

    Example:
        >>> jnp.searchsorted(jnp.array([10, 20, 30]), jnp.array([5, 20, 35]))
        Array([0, 1, 3], dtype=int32)
    """
    if side not in ("left", "right"):
        raise ValueError(f"[searchsorted] side must be 'left' or 'right', but got {side!r}.")
    if method not in _SEARCH_METHODS:
        raise ValueError(f"[searchsorted] method must be one of {_SEARCH_METHODS}, but got {method!r}.")
    table, values = promote("searchsorted", a, v)
    if table.ndim != 1:
        raise ValueError(f"[searchsorted] Expected a sorted vector, but got shape {table.shape}. See vmap.")
    if sorter is not None:
        table = table[as_array("searchsorted", sorter)]
    size = table.shape[0]
    require_countable("searchsorted", size, default_int())
    dtype = position_dtype(size)
    if method == "compare_all" or not isinstance(size, int):
        passed = _precedes(table, ops.reshape(values, (*values.shape, 1)), side)
        return ops.sum(ops.cast(passed, dtype), [values.ndim])
    return mapped(_bisected, values, tables=[table], options=(side, dtype))


def _bisected(values: Array, table: Array, side: str, dtype: Any) -> Array:
    position, size = ops.full(values.shape, 0, dtype), table.shape[0]
    for bit in reversed(range(size.bit_length())):
        further = ops.minimum(ops.add(position, 1 << bit), size)
        element = ops.gather(table, [ops.sub(further, 1)], [0])
        position = ops.select(_precedes(element, values, side), further, position)
    return position


def _known_count(count: Array) -> Dim:
    try:
        return int(count)
    except errors.ConcretizationTypeError as error:
        raise errors.ConcretizationTypeError(f"[nonzero] Give `size` for a traced array. {error}") from None


def nonzero(a: Any, *, size: Any = None, fill_value: Any = None) -> tuple[Array, ...]:
    """The indices of the elements that are true or non-zero.

    Args:
        a: An array of at least one axis.
        size: How many indices to return: they are cut or padded to it. It is needed if `a` is traced, as
            under `jit`, and cannot be traced itself.
        fill_value: What to pad with, by default 0, or a tuple with a value for each axis.

    Returns:
        A tuple with a vector of indices for each axis, in row-major order.

    Example:
        >>> jnp.nonzero(jnp.array([0, 7, 0, 8]))
        (Array([1, 3], dtype=int32),)
        >>> zyxf.jit(lambda x: jnp.nonzero(x, size=3, fill_value=-1))(jnp.array([0, 7, 0, 8]))
        (Array([ 1,  3, -1], dtype=int32),)
    """
    mask, dtype = convert("nonzero", a, dtypes.BOOL), default_int()
    require_rank("nonzero", mask, 1)
    fills = fill_value if isinstance(fill_value, tuple) else (fill_value,) * mask.ndim
    if len(fills) != mask.ndim:
        raise ValueError(f"[nonzero] Give one fill_value, or one for each axis of shape {mask.shape}.")
    flat = ops.reshape(mask, (mask.size,))
    hits = ops.cast(flat, dtype)
    shape = as_shape("nonzero", (_known_count(ops.sum(hits, [0])) if size is None else size,))
    slots = ops.select(flat, ops.sub(ops.cumulative(scalar.ADD, hits, 0), 1), -1)
    fills = tuple(convert("nonzero", 0 if fill is None else fill, dtype) for fill in fills)
    padding = ops.broadcast_to(fills[0], shape) if mask.ndim == 1 else ops.full(shape, -1, dtype)
    found = ops.scatter(None, padding, ops.iota(flat.shape, 0, dtype), [slots], [0], unique=True)
    if mask.ndim == 1:
        return (found,)

    def coordinate(axis: int, fill: Array) -> Array:
        position = ops.elementwise(
            scalar.REM, ops.div(found, product(mask.shape[axis + 1 :])), mask.shape[axis]
        )
        return ops.select(ops.lt(found, 0), fill, position)

    return tuple(coordinate(axis, fill) for axis, fill in enumerate(fills))
