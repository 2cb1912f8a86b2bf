"""Operations across the members of an axis that `vmap` names."""

import functools
import math
from collections.abc import Hashable
from typing import Any

from zyxf.core import ops, pytree
from zyxf.core.array import Array
from zyxf.core.tracing import NamedAxis, apply, named_axes
from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.collectives import ALL_GATHER, ALL_REDUCE
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.lax.operands import as_dim, as_operand, require_unset


def _axes(name: str, axis_name: Any) -> list[NamedAxis]:
    """The axes with this name, or these names. The innermost of a name hides the others."""
    bound = {axis.name: axis for axis in named_axes()}
    names = axis_name if isinstance(axis_name, tuple | list) else (axis_name,)
    for wanted in names:
        if wanted not in bound:
            raise NameError(
                f"[{name}] unbound axis name: {wanted}. The names here are {list(bound)}. "
                f"Call this within vmap(..., axis_name={wanted!r})."
            )
    if len(set(names)) < len(names):
        raise ValueError(f"[{name}] An axis is named twice in {axis_name}.")
    return [bound[wanted] for wanted in names]


def axis_size(axis_name: Hashable) -> Any:
    """The number of members of a named axis, or of several together, as a Python integer."""
    return math.prod(axis.size for axis in _axes("axis_size", axis_name))


def axis_index(axis_name: Hashable) -> Array:
    """This member's position along a named axis. With several names, the last varies fastest."""
    return functools.reduce(
        lambda index, axis: ops.add(ops.mul(index, axis.size), axis.position),
        _axes("axis_index", axis_name),
        ops.full((), 0, dtypes.INT32),
    )


def _all_reduce(name: str, op: ScalarOp, x: Any, axis_name: Hashable, groups: None) -> Any:
    require_unset(name, axis_index_groups=groups)
    axes = _axes(name, axis_name)

    def reduce(leaf: Any) -> Any:
        # It stays a Python number, as `psum(1, name)` is a common way to ask for the size.
        if type(leaf) in (int, float):
            return leaf * axis_size(axis_name) if op is scalar.ADD else leaf
        array = as_operand(name, leaf)
        is_bool = array.dtype == dtypes.BOOL
        array = ops.cast(array, dtypes.INT32) if is_bool else array
        for axis in axes:
            (array,) = apply(ALL_REDUCE, [array, axis.position], {"op": op, "axis_name": axis.name})
        return ops.cast(array, dtypes.BOOL) if is_bool and op is not scalar.ADD else array

    return pytree.map_leaves(reduce, x)


def psum(x: Any, axis_name: Hashable, *, axis_index_groups: None = None) -> Any:
    """The sum of a pytree over the members of a named axis.

    >>> vmap(lambda x: x / psum(x, "i"), axis_name="i")(weights)  # weights / weights.sum()
    """
    return _all_reduce("psum", scalar.ADD, x, axis_name, axis_index_groups)


def pmean(x: Any, axis_name: Hashable, *, axis_index_groups: None = None) -> Any:
    """The mean of a pytree over the members of a named axis."""
    totals = _all_reduce("pmean", scalar.ADD, x, axis_name, axis_index_groups)
    return pytree.map_leaves(lambda total: total / axis_size(axis_name), totals)


def pmax(x: Any, axis_name: Hashable, *, axis_index_groups: None = None) -> Any:
    """The maximum of a pytree over the members of a named axis."""
    return _all_reduce("pmax", scalar.MAX, x, axis_name, axis_index_groups)


def pmin(x: Any, axis_name: Hashable, *, axis_index_groups: None = None) -> Any:
    """The minimum of a pytree over the members of a named axis."""
    return _all_reduce("pmin", scalar.MIN, x, axis_name, axis_index_groups)


def all_gather(
    x: Any, axis_name: Hashable, *, axis_index_groups: None = None, axis: int = 0, tiled: bool = False
) -> Any:
    """Every member's pytree, stacked along a new `axis`, or if `tiled`, joined along an existing one."""
    require_unset("all_gather", axis_index_groups=axis_index_groups)
    members = _axes("all_gather", axis_name)

    def gather(leaf: Any) -> Array:
        array = as_operand("all_gather", leaf)
        shape, rank = array.shape, array.ndim + (not tiled)
        if not -rank <= as_dim("all_gather", axis) < rank:
            raise ValueError(f"[all_gather] axis {axis} is out of range for a result of rank {rank}.")
        for member in reversed(members):
            params = {"size": member.size, "axis_name": member.name}
            (array,) = apply(ALL_GATHER, [array, member.position], params)
        place, count = axis % rank, axis_size(axis_name)
        array = ops.move_axis(ops.reshape(array, (count, *shape)), 0, place)
        return (
            ops.reshape(array, (*shape[:place], count * shape[place], *shape[place + 1 :]))
            if tiled
            else array
        )

    return pytree.map_leaves(gather, x)
