"""Operations that only change the entries' coordinates. Every axis of a changed array is sparse."""

import math
from collections.abc import Sequence
from typing import Any

import zyxf.numpy as jnp
from zyxf import ShapeDtypeStruct, eval_shape, lax
from zyxf.experimental.sparse.bcoo import BCOO, Entries, Shape
from zyxf.experimental.sparse.layouts import unravelled
from zyxf.lax.operands import require_unset


def shape_after(dense_operation: Any, *operands: BCOO) -> Shape:
    """The dense operation also checks the arguments."""
    return eval_shape(dense_operation, *(ShapeDtypeStruct(x.shape, x.dtype) for x in operands)).shape


def _with_axes(mat: BCOO, axes: Sequence[int]) -> BCOO:
    if list(axes) == list(range(mat.ndim)):
        return mat
    entries = Entries.of(mat)
    coordinates, shape = [entries.coordinates[axis] for axis in axes], tuple(mat.shape[axis] for axis in axes)
    return entries._replace(coordinates=coordinates, shape=shape).packed()


def bcoo_transpose(mat: BCOO, *, permutation: Sequence[int]) -> BCOO:
    """As `lax.transpose`."""
    shape_after(lambda x: lax.transpose(x, permutation), mat)
    return _with_axes(mat, permutation)


def bcoo_reduce_sum(mat: BCOO, *, axes: Sequence[int]) -> BCOO:
    """The sum over `axes`, in which entries that meet stay apart until `sum_duplicates`."""
    shape_after(lambda x: x.sum(tuple(axes)), mat)
    return _with_axes(mat, sorted(set(range(mat.ndim)) - {axis % mat.ndim for axis in axes}))


def bcoo_squeeze(arr: BCOO, *, dimensions: Sequence[int]) -> BCOO:
    """As `lax.squeeze`."""
    return bcoo_reshape(arr, new_sizes=shape_after(lambda x: lax.squeeze(x, dimensions), arr))


def _common_start(first: Shape, second: Shape) -> int:
    return next((i for i, (x, y) in enumerate(zip(first, second)) if x != y), min(len(first), len(second)))


def bcoo_reshape(
    mat: BCOO, *, new_sizes: Sequence[Any], dimensions: Sequence[int] | None = None, sharding: Any = None
) -> BCOO:
    """As `lax.reshape`."""
    require_unset("bcoo_reshape", sharding=sharding)
    if dimensions is not None:
        mat = bcoo_transpose(mat, permutation=dimensions)
    shape = shape_after(lambda x: x.reshape(new_sizes), mat)
    if shape == mat.shape:
        return mat
    entries = Entries.of(mat)
    # Axes that stay are left out, since a position in the whole array may not fit an index.
    before = _common_start(mat.shape, shape)
    after = _common_start(mat.shape[before:][::-1], shape[before:][::-1])
    old, sizes = slice(before, mat.ndim - after), shape[before : len(shape) - after]
    positions = jnp.zeros(len(entries.values), jnp.int32)
    for coordinate, size in zip(entries.coordinates[old], mat.shape[old]):
        positions = positions * size + coordinate
    if isinstance(merged := math.prod(sizes), int) and merged > jnp.iinfo(positions.dtype).max:
        raise ValueError(f"Reshaping {mat} to {shape} needs indices of int64, and so enable_x64.")
    new = [*entries.coordinates[: old.start], *unravelled(positions, sizes), *entries.coordinates[old.stop :]]
    return entries._replace(coordinates=new, shape=shape).packed()


def bcoo_broadcast_in_dim(
    mat: BCOO, *, shape: Sequence[int], broadcast_dimensions: Sequence[int], sharding: Any = None
) -> BCOO:
    """As `lax.broadcast_in_dim`. Each copy of an entry is stored."""
    require_unset("bcoo_broadcast_in_dim", sharding=sharding)
    shape = shape_after(lambda x: lax.broadcast_in_dim(x, shape, broadcast_dimensions), mat)
    if shape == mat.shape and list(broadcast_dimensions) == list(range(mat.ndim)):
        return mat
    entries = Entries.of(mat)
    kept = {
        axis: coordinate
        for axis, coordinate, size in zip(broadcast_dimensions, entries.coordinates, mat.shape)
        if size == shape[axis]
    }
    added = [axis for axis in range(len(shape)) if axis not in kept]
    copies = (*(shape[axis] for axis in added), len(entries.values))
    kept |= {axis: lax.broadcasted_iota(jnp.int32, copies, place) for place, axis in enumerate(added)}
    coordinates = [kept[axis] for axis in range(len(shape))]
    return entries._replace(coordinates=coordinates, shape=shape).spread(copies).packed()


def in_one_layout(*operands: BCOO) -> Sequence[BCOO]:
    is_common = len({(x.n_batch, x.n_dense) for x in operands}) == 1
    return operands if is_common else [Entries.of(x).packed() for x in operands]


def overlaid(*operands: BCOO) -> BCOO:
    """All the entries of arrays that have one shape, which makes their sum."""
    parts = in_one_layout(*operands)
    batch = parts[0].parts()[0]
    data, indices = (jnp.concatenate(xs, len(batch)) for xs in zip(*(x.arrays_for(batch) for x in parts)))
    return BCOO((data, indices), shape=parts[0].shape)


def bcoo_concatenate(operands: Sequence[BCOO], *, dimension: int) -> BCOO:
    """As `lax.concatenate`."""
    shape = shape_after(lambda *xs: lax.concatenate(xs, dimension), *operands)
    parts, offset = [], 0
    for operand in operands:
        entries = Entries.of(operand)
        coordinates = list(entries.coordinates)
        coordinates[dimension] += offset
        offset += operand.shape[dimension]
        parts.append(entries._replace(coordinates=coordinates, shape=shape).packed())
    return overlaid(*parts)
