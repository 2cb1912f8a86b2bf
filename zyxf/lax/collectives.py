"""Operations across the members of an axis that `shard_map`, `vmap` or `distributed.initialize` names."""

import functools
import itertools
import math
import operator
from collections.abc import Hashable
from typing import Any

import numpy as np

from zyxf.core import ops, pytree
from zyxf.core.array import Array, from_numpy
from zyxf.core.array import scalar as scalar_array
from zyxf.core.manual import each_devices_own, to_local, unvary
from zyxf.core.meshes import current
from zyxf.core.tracing import NamedAxis, apply, named_axes, owner, to_array
from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.collectives import (
    ALL_GATHER,
    ALL_REDUCE,
    SUM_SCATTER,
    AllReduceParams,
    MeshAxis,
    ProcessAxis,
    SizedCollectiveParams,
)
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.graph.splits import count_of, leading
from zyxf.lax.operands import as_dim, as_operand
from zyxf.runtime.process import world
from zyxf.settings import enable_x64


def axes_named(name: str, axis_name: Any, groups: Any = None) -> list[NamedAxis]:
    """The axes with this name, or these names. The innermost of a name hides the others.

    Neighbours that belong to a mesh come as one, and those of its axes that have one member not at all.
    """
    manual = current().manual
    bound: dict[Any, Any] = dict(manual.axes) if manual else {}
    bound |= {axis.name: axis for axis in named_axes()}
    # A collective's position only has to be one that no vmap maps.
    unmapped = functools.partial(scalar_array, 0, dtypes.INT32, False)
    if (job := world.current) is not None:
        bound = {job.axis_name: NamedAxis(ProcessAxis(job.size), job.size, unmapped()), **bound}
    names = axis_name if isinstance(axis_name, tuple | list) else (axis_name,)
    for wanted in names:
        if wanted not in bound:
            raise NameError(
                f"[{name}] unbound axis name: {wanted}. The names here are {list(bound)}. "
                f"Call this within a shard_map, within vmap(..., axis_name={wanted!r}), or after "
                f"zyxf.distributed.initialize(axis_name={wanted!r})."
            )
    if len(set(names)) < len(names):
        raise ValueError(f"[{name}] An axis is named twice in {axis_name}.")
    axes: list[NamedAxis] = []
    for is_mapped, run in itertools.groupby(
        map(bound.__getitem__, names), lambda axis: isinstance(axis, NamedAxis)
    ):
        if is_mapped:
            axes += run
        elif manual and (factors := tuple(itertools.chain(*run))):
            axes.append(NamedAxis(MeshAxis(manual.mesh, factors), count_of(factors), unmapped()))
    return axes if groups is None else _in_groups(name, axes, groups)


def _in_groups(name: str, axes: list[NamedAxis], groups: Any) -> list[NamedAxis]:
    if len(axes) > 1 or not all(isinstance(axis.name, MeshAxis) for axis in axes):
        raise NotImplementedError(f"[{name}] axis_index_groups is supported only for the axes of a mesh.")
    own, size = tuple(tuple(map(operator.index, group)) for group in groups), _size(axes)
    if sorted(itertools.chain(*own)) != list(range(size)) or len(set(map(len, own))) > 1:
        raise ValueError(
            f"[{name}] axis_index_groups must divide {size} members into equal groups, but is {groups}."
        )
    return [axis._replace(name=axis.name._replace(subgroups=own), size=len(own[0])) for axis in axes]  # type: ignore[attr-defined]


def _size(axes: list[NamedAxis]) -> Any:
    return math.prod(axis.size for axis in axes)


def axis_size(axis_name: Hashable) -> Any:
    """The number of members of a named axis, or of several together, as a Python integer."""
    return _size(axes_named("axis_size", axis_name))


def axis_index(axis_name: Hashable) -> Array:
    """This member's position along a named axis. With several names, the last varies fastest."""
    return functools.reduce(
        lambda index, axis: ops.add(ops.mul(index, axis.size), _position(axis)),
        axes_named("axis_index", axis_name),
        ops.full((), 0, dtypes.INT32),
    )


def _position(axis: NamedAxis) -> Array:
    if isinstance(own := axis.name, MeshAxis):
        return ops.reshape(
            to_local(ops.iota((own.size,), 0), own.mesh, leading(own.factors, 0, own.size)), ()
        )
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


def _all_reduce(name: str, op: ScalarOp, x: Any, axis_name: Hashable, groups: Any) -> Any:
    axes = axes_named(name, axis_name, groups)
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
        (array,) = each_devices_own([array])
        return ops.cast(array, dtypes.BOOL) if is_bool and op is not scalar.ADD else array

    return pytree.map_leaves(reduce, x)


def psum(x: Any, axis_name: Hashable, *, axis_index_groups: Any = None) -> Any:
    """Sum a value over a named axis: the devices of a `shard_map`, a `vmap`'s batch, or a job's processes.

    Args:
        x: A pytree of arrays or numbers. Bools are counted.
        axis_name: A name that was given to a mesh, `vmap` or `distributed.initialize`, or a tuple of names.
        axis_index_groups: For a mesh's axis: equally long lists of the members that combine together.

    Returns:
        A pytree like `x`. Every member of the axis gets the same sum.

    Example:
        >>> print(zyxf.vmap(lambda x: x / lax.psum(x, "i"), axis_name="i")(jnp.array([1.0, 3.0])))
        [0.25 0.75]
    """
    return _all_reduce("psum", scalar.ADD, x, axis_name, axis_index_groups)


def pmean(x: Any, axis_name: Hashable, *, axis_index_groups: Any = None) -> Any:
    """Average a value over a named axis, as data-parallel training does with its gradients.

    Args:
        x: A pytree of arrays or numbers.
        axis_name: A name that was given to a mesh, `vmap` or `distributed.initialize`, or a tuple of names.
        axis_index_groups: For a mesh's axis: equally long lists of the members that combine together.

    Returns:
        A pytree like `x`. Every member of the axis gets the same mean.

    Example:
        >>> print(zyxf.vmap(lambda x: x - lax.pmean(x, "i"), axis_name="i")(jnp.array([1.0, 3.0])))
        [-1.  1.]
    """
    totals = _all_reduce("pmean", scalar.ADD, x, axis_name, axis_index_groups)
    count = _size(axes_named("pmean", axis_name, axis_index_groups))
    return pytree.map_leaves(lambda total: total / count, totals)


def pmax(x: Any, axis_name: Hashable, *, axis_index_groups: Any = None) -> Any:
    """The maximum of a pytree over the members of a named axis."""
    return _all_reduce("pmax", scalar.MAX, x, axis_name, axis_index_groups)


def pmin(x: Any, axis_name: Hashable, *, axis_index_groups: Any = None) -> Any:
    """The minimum of a pytree over the members of a named axis."""
    return _all_reduce("pmin", scalar.MIN, x, axis_name, axis_index_groups)


def all_gather(
    x: Any,
    axis_name: Hashable,
    *,
    axis_index_groups: Any = None,
    axis: int = 0,
    tiled: bool = False,
    to: str = "varying",
) -> Any:
    """Give every member of a named axis the values of all the members, for each array in a pytree.

    They are stacked along a new `axis`, or if `tiled`, concatenated along an existing one. In a
    `shard_map`, the result counts as the same on every device only if `to` is "invarying".
    """
    if to not in ("varying", "invarying"):
        raise NotImplementedError(f'[all_gather] to must be "varying" or "invarying", but is {to!r}.')
    members = axes_named("all_gather", axis_name, axis_index_groups)

    def gather(leaf: Any) -> Array:
        array = as_operand("all_gather", leaf)
        shape, rank = array.shape, array.ndim + (not tiled)
        if not -rank <= as_dim("all_gather", axis) < rank:
            raise ValueError(f"[all_gather] axis {axis} is out of range for a result of rank {rank}.")
        for member in reversed(members):
            array = _gathered(array, member)
            if to == "invarying" and isinstance(own := member.name, MeshAxis) and not own.subgroups:
                array = unvary(array, own.mesh, own.factors)
        place, count = axis % rank, _size(members)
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
    axis_index_groups: Any = None,
    tiled: bool = False,
) -> Any:
    """Sum a pytree over a named axis, and give each member one slice of the sum.

    The axis `scatter_dimension` has one position for each member, and is removed. If `tiled`, its size is any
    multiple of the number of members, and each gets an equal part of it.
    """
    members = axes_named("psum_scatter", axis_name, axis_index_groups)
    count = _size(members)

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
