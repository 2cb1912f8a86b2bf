"""Collectives that move values between the members of a named axis.

Over any axis but a mesh's, each picks from an `all_gather`.
"""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from zyxf.core import ops, pytree
from zyxf.core.array import Array, from_numpy
from zyxf.core.manual import vary
from zyxf.core.tracing import NamedAxis, apply
from zyxf.graph.collectives import ALL_TO_ALL, PERMUTE, MeshAxis, PermuteParams, SizedCollectiveParams
from zyxf.lax.axes import normalize_axis
from zyxf.lax.collectives import all_gather, axes_named, axis_index, axis_size
from zyxf.lax.creation import full_like
from zyxf.lax.dynamic_slicing import dynamic_index_in_dim
from zyxf.lax.operands import as_operand
from zyxf.lax.selection import select


def _own(table: np.ndarray, axis_name: Hashable) -> Array:
    return dynamic_index_in_dim(from_numpy(table), axis_index(axis_name), keepdims=False)


def _mesh_axis(axes: list[NamedAxis]) -> NamedAxis | None:
    return axes[0] if len(axes) == 1 and isinstance(axes[0].name, MeshAxis) else None


def ppermute(x: Any, axis_name: Hashable, perm: Sequence[tuple[int, int]]) -> Any:
    """Send a pytree along each `(source, destination)` pair of `perm`. A member that gets none gets zeros."""
    size, pairs = axis_size(axis_name), np.array(perm, np.int32).reshape(-1, 2)
    if any(len(set(ends)) < len(ends) for ends in pairs.T) or not ((pairs >= 0) & (pairs < size)).all():
        raise ValueError(
            f"[ppermute] Sources and destinations must be unique and below {size}, but got {perm}."
        )
    sources = np.full(size, -1, np.int32)
    sources[pairs[:, 1]] = pairs[:, 0]
    if axis := _mesh_axis(axes_named("ppermute", axis_name)):
        params = PermuteParams(axis_name=axis.name, size=size, sources=tuple(sources.tolist()))
        return pytree.map_leaves(
            lambda x: apply(PERMUTE, [as_operand("ppermute", x), axis.position], params)[0], x
        )
    source, receives = _own(sources, axis_name), _own(sources >= 0, axis_name)

    def receive(gathered: Array) -> Array:
        received = dynamic_index_in_dim(gathered, source, keepdims=False)
        return received if len(pairs) == size else select(receives, received, full_like(received, 0))

    return pytree.map_leaves(receive, all_gather(x, axis_name))


def pbroadcast(x: Any, axis_name: Hashable, source: int) -> Any:
    """Give every member of a named axis the pytree of member `source`."""
    if not 0 <= source < axis_size(axis_name):
        raise ValueError(f"[pbroadcast] The axis has {axis_size(axis_name)} members, but source is {source}.")
    return pytree.map_leaves(lambda gathered: gathered[source], all_gather(x, axis_name))


def pshuffle(x: Any, axis_name: Hashable, perm: Sequence[int]) -> Any:
    """Give member `i` of a named axis the pytree of member `perm[i]`."""
    if sorted(perm) != list(range(axis_size(axis_name))):
        raise ValueError(f"[pshuffle] perm must be a permutation of the axis's members, but got {perm}.")
    return ppermute(x, axis_name, [(source, member) for member, source in enumerate(perm)])


def all_to_all(
    x: Any,
    axis_name: Hashable,
    split_axis: int,
    concat_axis: int,
    *,
    axis_index_groups: Any = None,
    tiled: bool = False,
) -> Any:
    """Send each member of a named axis its slice of `split_axis`, and stack what arrives at `concat_axis`.

    If `tiled`, each gets an equal part of `split_axis`, and the parts that arrive are concatenated.
    """
    axis = _mesh_axis(axes_named("all_to_all", axis_name, axis_index_groups))
    size: Any = axis.size if axis else axis_size(axis_name)

    def exchange(leaf: Any) -> Array:
        array = as_operand("all_to_all", leaf)
        split, concat = (normalize_axis(each, array, "all_to_all") for each in (split_axis, concat_axis))
        run = array.shape[split] // size if tiled else 1
        if run * size != array.shape[split]:
            raise ValueError(
                f"[all_to_all] Axis {split} of {array._type} must be {'a multiple of ' * tiled}{size}, "
                f"the size of the axis {axis_name!r}."
            )
        before, after = array.shape[:split], array.shape[split + 1 :]
        rows = ops.move_axis(ops.reshape(array, (*before, size, *[run] * tiled, *after)), split, 0)
        if axis:
            (rows,) = apply(
                ALL_TO_ALL, [rows, axis.position], SizedCollectiveParams(axis_name=axis.name, size=size)
            )
        else:
            rows = dynamic_index_in_dim(all_gather(rows, axis_name), axis_index(axis_name), 1, keepdims=False)
        moved = ops.move_axis(rows, 0, concat)
        joined = (
            (*moved.shape[:concat], size * moved.shape[concat + 1], *moved.shape[concat + 2 :])
            if tiled
            else None
        )
        return moved if joined is None else ops.reshape(moved, joined)

    return pytree.map_leaves(exchange, x)


def pswapaxes(x: Any, axis_name: Hashable, axis: int, *, axis_index_groups: Any = None) -> Any:
    """Swap a named axis with an axis of each array, which must have the same size."""
    return all_to_all(x, axis_name, axis, axis, axis_index_groups=axis_index_groups)


def pcast(x: Any, axis_name: Hashable, *, to: str) -> Any:
    """Mark a pytree as "varying", "reduced" or "unreduced" along a `shard_map`'s axis. No value changes."""
    if to not in ("varying", "reduced", "unreduced"):
        raise ValueError(f'[pcast] to must be "varying", "reduced" or "unreduced", but got {to!r}.')
    for axis in axes_named("pcast", axis_name):
        if isinstance(own := axis.name, MeshAxis):
            if to != "varying":
                raise NotImplementedError(f'[pcast] On several devices, to must be "varying", but is {to!r}.')
            x = pytree.map_leaves(functools.partial(_varied, own), x)
    return x


def _varied(axis: MeshAxis, x: Any) -> Array:
    return vary(as_operand("pcast", x), axis.mesh, axis.factors)
