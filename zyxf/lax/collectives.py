"""Operations across the members of an axis that `vmap` or `distributed.initialize` names."""

import functools
import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from zyxf.core import ops, pytree
from zyxf.core.array import Array, from_numpy
from zyxf.core.array import scalar as scalar_array
from zyxf.core.tracing import NamedAxis, apply, named_axes, owner, to_array
from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.collectives import (
    ALL_GATHER,
    ALL_REDUCE,
    SUM_SCATTER,
    AllReduceParams,
    ProcessAxis,
    SizedCollectiveParams,
)
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.lax.operands import as_dim, as_operand, require_unset
from zyxf.runtime.process import world
from zyxf.settings import enable_x64


def _axes(name: str, axis_name: Any) -> list[NamedAxis]:
    """The axes with this name, or these names. The innermost of a name hides the others."""
    bound = {axis.name: axis for axis in named_axes()}
    if (job := world.current) is not None:
        # A collective's position only has to be one that no vmap maps.
        processes = NamedAxis(ProcessAxis(job.size), job.size, scalar_array(0, dtypes.INT32, False))
        bound = {job.axis_name: processes, **bound}
    names = axis_name if isinstance(axis_name, tuple | list) else (axis_name,)
    for wanted in names:
        if wanted not in bound:
            raise NameError(
                f"[{name}] unbound axis name: {wanted}. The names here are {list(bound)}. "
                f"Call this within vmap(..., axis_name={wanted!r}), or after "
                f"zyxf.distributed.initialize(axis_name={wanted!r})."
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
        lambda index, axis: ops.add(ops.mul(index, axis.size), _position(axis)),
        _axes("axis_index", axis_name),
        ops.full((), 0, dtypes.INT32),
    )


def _position(axis: NamedAxis) -> Array:
    if not isinstance(axis.name, ProcessAxis) or world.current is None:
        return axis.position
    # A scalar would become a literal, and then each rank would compile a program of its own.
    return ops.reshape(from_numpy(np.array([world.current.rank], np.int32)), ())


def _gathered(x: Array, axis: NamedAxis) -> Array:
    return apply(ALL_GATHER, [x, axis.position], SizedCollectiveParams(size=axis.size, axis_name=axis.name))[
        0
    ]


def _reduce_number(number: Any, op: ScalarOp, axes: list[NamedAxis]) -> Any:
    """A Python number is the same across a vmap's batch, but not across processes. It keeps 64 bits."""
    for axis in axes:
        if isinstance(axis.name, ProcessAxis) and axis.size > 1:
            with enable_x64():
                operands = [to_array(number), axis.position]
                number = apply(ALL_REDUCE, operands, AllReduceParams(op=op, axis_name=axis.name))[0].item()
        elif op is scalar.ADD:
            number = number * axis.size
    return number


def _all_reduce(name: str, op: ScalarOp, x: Any, axis_name: Hashable, groups: None) -> Any:
    require_unset(name, axis_index_groups=groups)
    axes = _axes(name, axis_name)
    has_processes = any(isinstance(axis.name, ProcessAxis) and axis.size > 1 for axis in axes)
    is_deferred = has_processes and owner([]) is not None
    if is_deferred and op is scalar.ADD and type(x) is int and x == 1:
        return axis_size(axis_name)

    def reduce(leaf: Any) -> Any:
        # It stays a Python number, as `psum(1, name)` is a common way to ask for the size.
        if type(leaf) in (int, float) and not is_deferred:
            return _reduce_number(leaf, op, axes)
        array = as_operand(name, leaf)
        is_bool = array.dtype == dtypes.BOOL
        array = ops.cast(array, dtypes.INT32) if is_bool else array
        for axis in axes:
            if op is not scalar.ADD and dtypes.is_complex(array.dtype):
                # Lowering takes the parts of a complex collective apart, which only a sum allows.
                array = ops.reduce(op, _gathered(array, axis), (0,))
            else:
                (array,) = apply(
                    ALL_REDUCE, [array, axis.position], AllReduceParams(op=op, axis_name=axis.name)
                )
        return ops.cast(array, dtypes.BOOL) if is_bool and op is not scalar.ADD else array

    return pytree.map_leaves(reduce, x)


def psum(x: Any, axis_name: Hashable, *, axis_index_groups: None = None) -> Any:
    """Sum a value over a named axis: the batch of a `vmap`, or the processes of a distributed job.

    Args:
        x: A pytree of arrays or numbers. Bools are counted.
        axis_name: A name that was given to `vmap` or `distributed.initialize`, or a tuple of names.
        axis_index_groups: Not supported, so it must be None.

    Returns:
        A pytree like `x`. Every member of the axis gets the same sum.

    Example:
        >>> print(zyxf.vmap(lambda x: x / lax.psum(x, "i"), axis_name="i")(jnp.array([1.0, 3.0])))
        [0.25 0.75]
    """
    return _all_reduce("psum", scalar.ADD, x, axis_name, axis_index_groups)


def pmean(x: Any, axis_name: Hashable, *, axis_index_groups: None = None) -> Any:
    """Average a value over a named axis, as data-parallel training does with its gradients.

    Args:
        x: A pytree of arrays or numbers.
        axis_name: A name that was given to `vmap` or `distributed.initialize`, or a tuple of names.
        axis_index_groups: Not supported, so it must be None.

    Returns:
        A pytree like `x`. Every member of the axis gets the same mean.

    Example:
        >>> print(zyxf.vmap(lambda x: x - lax.pmean(x, "i"), axis_name="i")(jnp.array([1.0, 3.0])))
        [-1.  1.]
    """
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
    """Give every member of a named axis the values of all the members, for each array in a pytree.

    They are stacked along a new `axis`, or if `tiled`, concatenated along an existing one.
    """
    require_unset("all_gather", axis_index_groups=axis_index_groups)
    members = _axes("all_gather", axis_name)

    def gather(leaf: Any) -> Array:
        array = as_operand("all_gather", leaf)
        shape, rank = array.shape, array.ndim + (not tiled)
        if not -rank <= as_dim("all_gather", axis) < rank:
            raise ValueError(f"[all_gather] axis {axis} is out of range for a result of rank {rank}.")
        for member in reversed(members):
            array = _gathered(array, member)
        place, count = axis % rank, axis_size(axis_name)
        array = ops.move_axis(ops.reshape(array, (count, *shape)), 0, place)
        return (
            ops.reshape(array, (*shape[:place], count * shape[place], *shape[place + 1 :]))
            if tiled
            else array
        )

    return pytree.map_leaves(gather, x)


def psum_scatter(
    x: Any,
    axis_name: Hashable,
    *,
    scatter_dimension: int = 0,
    axis_index_groups: None = None,
    tiled: bool = False,
) -> Any:
    """Sum a pytree over a named axis, and give each member one slice of the sum.

    The axis `scatter_dimension` has one position for each member, and is removed. If `tiled`, its size is any
    multiple of the number of members, and each gets an equal part of it.
    """
    require_unset("psum_scatter", axis_index_groups=axis_index_groups)
    members, count = _axes("psum_scatter", axis_name), axis_size(axis_name)

    def scatter(leaf: Any) -> Array:
        array = as_operand("psum_scatter", leaf)
        shape, dimension = array.shape, as_dim("psum_scatter", scatter_dimension)
        if not -len(shape) <= dimension < len(shape):
            raise ValueError(
                f"[psum_scatter] scatter_dimension {dimension} is out of range for {array._type}."
            )
        place = scatter_dimension % len(shape)
        run = shape[place] // count if tiled else 1
        if run * count != shape[place]:
            raise ValueError(
                f"[psum_scatter] Axis {place} of {array._type} must be {'a multiple of ' * tiled}{count}, "
                f"the size of the axis {axis_name!r}."
            )
        array = ops.move_axis(ops.reshape(array, (*shape[:place], count, run, *shape[place + 1 :])), place, 0)
        array = ops.reshape(array, (*(member.size for member in members), *array.shape[1:]))
        for member in members:
            operands = [array, member.position]
            (array,) = apply(
                SUM_SCATTER, operands, SizedCollectiveParams(size=member.size, axis_name=member.name)
            )
        return array if tiled else ops.reshape(array, (*shape[:place], *shape[place + 1 :]))

    return pytree.map_leaves(scatter, x)
