"""Sorting: encode keys as unsigned integers in the same order, and sort or select by those."""

from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import Dim, provably_lt
from zyxf.lax.axes import normalize_axis
from zyxf.lax.complex_numbers import imag, real
from zyxf.lax.operands import as_dim, as_operand, require_one_shape


def _total_order_keys(x: Array) -> Array:
    """Unsigned integers that order floats as -NaN, -inf, ..., -0, 0, ..., inf, NaN."""
    if x.dtype in dtypes.FNUZ:
        # Their NaN has the bits of a -0.
        x = ops.select(ops.ne(x, x), float("nan"), ops.cast(x, dtypes.BFLOAT16))
    x = ops.cast(x, dtypes.arithmetic(x.dtype)) if dtypes.is_sub_byte(x.dtype) else x
    unsigned, top_bit = dtypes.unsigned(x.dtype), 1 << (8 * x.itemsize - 1)
    if dtypes.kind(x.dtype) in "bu":
        return ops.cast(x, unsigned)
    bits = ops.bitcast(x, unsigned)
    flipped = ops.elementwise(scalar.XOR, bits, top_bit)
    if not dtypes.is_float(x.dtype):
        return flipped
    return ops.select(ops.lt(bits, top_bit), flipped, ops.elementwise(scalar.NOT, bits))


def sort_keys(x: Array, signed_zeros: bool = False) -> Array:
    """Like the total order, but NaNs are equal and come last. The zeros are equal unless `signed_zeros`."""
    keys = _total_order_keys(x)
    if not dtypes.is_float(x.dtype):
        return keys
    greatest = dtypes.extremes(keys.dtype)[1]
    keys = keys if signed_zeros else ops.select(ops.eq(x, 0), greatest // 2 + 1, keys)
    return ops.select(ops.ne(x, x), greatest, keys)


def _argsort(keys: Array, axis: int, descending: bool = False, count: Dim | None = None) -> Array:
    """With a `count`, only that many of the first places."""
    keys, last = ops.elementwise(scalar.NOT, keys) if descending else keys, keys.ndim - 1
    rows = ops.move_axis(keys, axis, last)
    order = ops.argsort(rows) if count is None else ops.partial_argsort(rows, 0, count)
    return ops.move_axis(order, last, axis)


def _sorted(x: Array, axis: int) -> Array:
    rows = ops.move_axis(x, axis, x.ndim - 1)
    return ops.move_axis(ops.sort(sort_keys(rows), rows), x.ndim - 1, axis)


def stable_order(x: Array, axis: int, descending: bool = False) -> Array:
    """The int32 positions that sort `x` along `axis`. Ties keep their order, and NaN is greatest."""
    x = as_operand("sort", x, "biufc")
    if dtypes.is_complex(x.dtype):
        axis, order = normalize_axis(axis, x, "sort"), stable_order(imag(x), axis, descending)
        return ops.take_along(
            order, stable_order(ops.take_along(real(x), order, axis), axis, descending), axis
        )
    return _argsort(sort_keys(x), normalize_axis(axis, x, "sort"), descending)


def sort(operand: Any, dimension: int = -1, is_stable: bool = True, num_keys: int = 1) -> Any:
    """Sort an array in ascending order, or reorder several arrays together. NaNs come last.

    Args:
        operand: An array, or a tuple or list of arrays of one shape.
        dimension: The axis to sort along.
        is_stable: Has no effect, since equal keys always keep their order.
        num_keys: How many of the leading arrays are keys. Each later key breaks the ties of those before it.

    Returns:
        The sorted array, or a tuple of all the arrays in the keys' order.

    Example:
        >>> keys, values = lax.sort((jnp.array([3, 1, 2]), jnp.array([30, 10, 20])))
        >>> print(keys, values)
        [1 2 3] [10 20 30]
    """
    several = isinstance(operand, tuple | list)
    arrays = [as_operand("sort", x) for x in (operand if several else [operand])]
    if not arrays:
        raise TypeError("[sort] Give at least one array.")
    if not 1 <= num_keys <= len(arrays):
        raise ValueError(f"[sort] num_keys must be from 1 to {len(arrays)}, but got {num_keys}.")
    require_one_shape("sort", arrays)
    axis = normalize_axis(dimension, arrays[0], "sort")
    if len(arrays) == 1 and dtypes.kind(arrays[0].dtype) in "biuf":
        alone = _sorted(arrays[0], axis)
        return (alone,) if several else alone
    # Stable passes from the least significant key to the most give the lexicographic order.
    last_key, *earlier_keys = reversed(arrays[:num_keys])
    order = stable_order(last_key, axis)
    for key in earlier_keys:
        order = ops.take_along(order, stable_order(ops.take_along(key, order, axis), axis), axis)
    results = tuple(ops.take_along(x, order, axis) for x in arrays)
    return results if several else results[0]


def sort_key_val(keys: Any, values: Any, dimension: int = -1, is_stable: bool = True) -> tuple[Array, Array]:
    """Sort `keys`, and move `values` with them."""
    return sort((keys, values), dimension, is_stable)


def top_k(operand: Any, k: int, *, axis: int = -1) -> list[Array]:
    """The `k` greatest elements along an axis, and their positions.

    Args:
        operand: An array of real numbers or bools.
        k: How many to take, known while tracing.
        axis: The axis to search.

    Returns:
        The values, greatest first, and their int32 positions. Both have size `k` along `axis`. Of equal
        values, the earlier comes first.

    Example:
        >>> values, positions = lax.top_k(jnp.array([3, 9, 1, 7]), 2)
        >>> print(values, positions)
        [9 7] [1 3]
    """
    x, count = as_operand("top_k", operand, "biuf"), as_dim("top_k", k)
    axis = normalize_axis(axis, x, "top_k")
    if provably_lt(count, 0) or provably_lt(x.shape[axis], count):
        raise ValueError(f"[top_k] k must be from 0 to the size of axis {axis} of {x.shape}, but got {k}.")
    order = _argsort(_total_order_keys(x), axis, True, count)
    return [ops.take_along(x, order, axis), ops.cast(order, dtypes.INT32, x.weak_type)]


def _extremes(
    name: str, operand: Any, k: int, axis: int, recall: float, only_k: bool, greatest: bool
) -> list[Array]:
    x = as_operand(name, operand, "f")
    axis = normalize_axis(axis, x, name)
    if not 0 < recall <= 1:
        raise ValueError(f"[{name}] recall_target must be above 0 and at most 1, but got {recall}.")
    if provably_lt(k, 1) or provably_lt(x.shape[axis], k):
        raise ValueError(f"[{name}] k must be from 1 to the size of axis {axis} of {x.shape}, but got {k}.")
    order = _argsort(_total_order_keys(x), axis, greatest, as_dim(name, k) if only_k else None)
    return [ops.take_along(x, order, axis), ops.cast(order, dtypes.INT32, x.weak_type)]


def approx_max_k(
    operand: Any,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> list[Array]:
    """`top_k` of floats. It is exact, so any recall is met. Without `aggregate_to_topk` it keeps them all."""
    return _extremes("approx_max_k", operand, k, reduction_dimension, recall_target, aggregate_to_topk, True)


def approx_min_k(
    operand: Any,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> list[Array]:
    """The `k` least floats along an axis, least first, and their positions. See `approx_max_k`."""
    return _extremes("approx_min_k", operand, k, reduction_dimension, recall_target, aggregate_to_topk, False)
