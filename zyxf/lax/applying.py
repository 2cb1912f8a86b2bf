"""Applies a function to chosen elements, as often as each is chosen."""

from collections.abc import Callable, Sequence
from typing import Any

from zyxf import errors
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes, scalar_ops
from zyxf.lax.gathering import scatter_add
from zyxf.lax.indexed_windows import GatherScatterMode, ScatterDimensionNumbers
from zyxf.lax.loops import fori_loop
from zyxf.lax.operands import as_operand, as_shape
from zyxf.transforms.interpreters.batching import vmap


def map_scalars(name: str, func: Callable[[Array], Array], values: Array) -> Array:
    mapped = vmap(func)(ops.reshape(values, (values.size,)))
    if mapped.ndim != 1 or mapped.dtype != values.dtype:
        raise ValueError(
            f"[{name}] The function must return a {values.dtype} scalar for each element, "
            f"but returned {mapped._type.with_shape(mapped.shape[1:])}."
        )
    return ops.cast(ops.reshape(mapped, values.shape), values.dtype, values.weak_type)


def repeatedly(name: str, func: Callable[[Array], Array], values: Array, counts: Array) -> Array:
    """`func` applied to each of `values` as many times as its count says."""

    def again(done: Any, values: Array) -> Array:
        return ops.select(ops.lt(done, counts), map_scalars(name, func, values), values)

    most = ops.reduce(scalar_ops.MAX, counts, range(counts.ndim))
    try:
        steps = range(int(most))
    except errors.ConcretizationTypeError:
        return fori_loop(ops.zeros(most._type), most, again, values)
    # Unlike that loop, these have a reverse derivative.
    for done in steps:
        values = again(done, values)
    return values


def scatter_apply(
    operand: Any,
    scatter_indices: Any,
    func: Callable[[Array], Array],
    dimension_numbers: ScatterDimensionNumbers,
    *,
    update_shape: Sequence[int] = (),
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    mode: str | GatherScatterMode | None = None,
) -> Array:
    """A copy of `operand` with `func`, a function of a scalar, applied once for each window over an element.

    The windows are those of `scatter` with updates of `update_shape`. `x.at[i].apply` is simpler and faster
    where it will do.
    """
    x = as_operand("scatter_apply", operand)
    zeros, ones = (
        ops.full(x.shape, 0, dtypes.INT32),
        ops.full(as_shape("scatter_apply", update_shape), 1, dtypes.INT32),
    )
    counts = scatter_add(
        zeros, scatter_indices, ones, dimension_numbers, unique_indices=unique_indices, mode=mode
    )
    return x if x.size == 0 else repeatedly("scatter_apply", func, x, counts)
