"""Products with a sparse factor. A place that it does not store is 0, whatever the other factor has there."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import zyxf.numpy as jnp
from zyxf import Array, ShapeDtypeStruct, checkpoint, eval_shape, lax
from zyxf.core import ops
from zyxf.experimental.sparse.bcoo import BCOO, Entries, Shape, in_range, masked
from zyxf.experimental.sparse.layouts import sorted_entries, without_duplicates
from zyxf.experimental.sparse.shapes import bcoo_broadcast_in_dim, in_one_layout, overlaid
from zyxf.graph import dtypes
from zyxf.graph.dims import estimate

# A product of fewer is a scatter, which a loop can run without leaving its kernel.
_MANY_ENTRIES = 2**13


def at_entries(mat: BCOO, dense: Array, axes: Sequence[int]) -> Array:
    """`dense`, which has `mat`'s `axes`, at each of its entries, shaped like its data. Padding gets 1."""
    entries, (batch, _, rest) = Entries.of(mat), mat.parts()
    found = dense.at[tuple(entries.coordinates[axis] for axis in axes)].get(mode="clip")
    return jnp.where(entries.is_stored, found, jnp.ones((), found.dtype)).reshape(*batch, mat.nse, *rest)


def bcoo_multiply_dense(sp_mat: BCOO, v: Any) -> Array:
    """The data of the elementwise product, which has the indices of `sp_mat`."""
    v = jnp.asarray(v)
    if v.ndim > sp_mat.ndim or jnp.broadcast_shapes(v.shape, sp_mat.shape) != sp_mat.shape:
        raise ValueError(f"An array of shape {v.shape} does not broadcast to {sp_mat}.")
    # An index into an axis of size 1 is clamped, which broadcasts it.
    return sp_mat.data * (at_entries(sp_mat, v, range(-v.ndim, 0)) if v.ndim else v)


def bcoo_multiply_sparse(lhs: BCOO, rhs: BCOO) -> BCOO:
    """The elementwise product, with broadcasting."""
    shape = jnp.broadcast_shapes(lhs.shape, rhs.shape)
    dtype = jnp.result_type(lhs.data, rhs.data)
    factors = (
        bcoo_broadcast_in_dim(x, shape=shape, broadcast_dimensions=range(len(shape))[len(shape) - x.ndim :])
        for x in (lhs, rhs)
    )
    # Each side's numbers get a column of their own, and merging equal indices brings them together.
    parts = []
    for side, x in enumerate(in_one_layout(*factors)):
        pairs = jnp.where(jnp.arange(2) == side, x.data.astype(dtype)[..., None], jnp.zeros((), dtype))
        parts.append(BCOO((pairs, x.indices), shape=(*shape, 2)))
    merged = without_duplicates(overlaid(*parts))
    return BCOO((merged.data[..., 0] * merged.data[..., 1], merged.indices), shape=shape, unique_indices=True)


def bcoo_extract(sparr: BCOO, arr: Any, *, assume_unique: bool | None = None) -> BCOO:
    """The values of the dense `arr` at the indices of `sparr`.

    Of equal indices only the first gets the value, unless `assume_unique`, which defaults to `sparr`'s flag.
    """
    arr, (batch, sparse, _) = jnp.asarray(arr), sparr.parts()
    if arr.shape != sparr.shape:
        raise ValueError(f"An array of shape {arr.shape} does not have the shape of {sparr}.")
    if sparr.unique_indices if assume_unique is None else assume_unique:
        keeps = in_range(sparr.indices, sparse)[1]
    else:
        order, _, _, is_first = sorted_entries(sparr.indices, sparse)
        keeps = lax.sort_key_val(order, is_first)[1]
    return sparr.with_data(
        masked(at_entries(sparr, arr, range(arr.ndim)), jnp.broadcast_to(keeps, (*batch, sparr.nse)))
    )


class _Roles(NamedTuple):
    """The axes of one factor of a `dot_general`."""

    batch: list[int]
    summed: list[int]
    free: list[int]

    @classmethod
    def of(cls, factors: Sequence[Any], numbers: Any) -> list["_Roles"]:
        return [
            cls(list(batch), list(summed), [axis for axis in range(x.ndim) if axis not in (*batch, *summed)])
            for x, summed, batch in zip(factors, *numbers)
        ]


def _terms(entries: Entries, right: Array, picked: Sequence[int]) -> Array:
    """Each entry times the part of `right` whose leading axes are at its `picked` coordinates."""
    found = right.at[tuple(entries.coordinates[axis] for axis in picked)].get(
        mode="clip", wrap_negative_indices=False
    )
    found = jnp.broadcast_to(found, (len(entries.values), *right.shape[len(picked) :]))
    values = jnp.expand_dims(entries.values, tuple(range(1, found.ndim)))
    # Both are masked, or a NaN at the padding would reach the other's gradient.
    return masked(values, entries.is_stored) * masked(found, entries.is_stored)


def _by_compressed_rows(left: BCOO, bounds: Array, right: Array) -> Array:
    """A BCSR's product, which never needs the row of each entry."""
    (columns,), is_stored = in_range(left.indices[:, 1:], left.shape[1:])
    is_stored &= jnp.arange(left.nse) < bounds[-1]
    return ops.segment_sum(bounds, _terms(Entries(left.data, [columns], is_stored, ()), right, [0]))


def _times_dense(left: BCOO, ours: _Roles, right: Array, theirs: _Roles, bounds: Array | None) -> Array:
    """The result's axes are the batch, the free ones of `left`, and those of `right`."""
    right = right.transpose([*theirs.batch, *theirs.summed, *theirs.free])
    is_large = estimate(left.data.size) >= _MANY_ENTRIES and right.dtype != bool
    if is_large and bounds is not None and ours == ([], [1], [0]):
        return _by_compressed_rows(left, bounds, right)
    picked, kept = ours.batch + ours.summed, ours.batch + ours.free
    shape = tuple(left.shape[axis] for axis in kept)

    def scattered(left: BCOO, right: Array) -> Array:
        entries = Entries.of(left)
        coordinates = [entries.coordinates[axis] for axis in kept]
        return Entries(_terms(entries, right, picked), coordinates, entries.is_stored, shape).dense()

    rows = math.prod(shape)
    if not (is_large and isinstance(rows, int) and 1 < rows <= estimate(left.data.size) < 2**31):
        return scattered(left, right)

    def rows_of(left: BCOO) -> Array:
        entries = Entries.of(left)
        flat = sum(
            entries.coordinates[axis] * math.prod(shape[place + 1 :]) for place, axis in enumerate(kept)
        )
        return jnp.where(entries.is_stored, flat, rows)

    def by_rows(left: BCOO, right: Array) -> Array:
        sums = ops.segment_sum(starts, _terms(Entries.of(left), right, picked))
        return sums.reshape(*shape, *sums.shape[1:])

    # Most matrices are stored row by row, whether or not they promise it. A loop hoists these two steps.
    is_sorted = ((keys := rows_of(left))[:-1] <= keys[1:]).all()
    starts = lax.cond(
        is_sorted, lambda: _bounds_of(rows_of(left), rows), lambda: jnp.zeros(rows + 1, jnp.int32)
    )
    # Without checkpoints, a gradient would store both factors of every term.
    return lax.cond(is_sorted, checkpoint(by_rows), checkpoint(scattered), left, right)


def _bounds_of(keys: Array, count: int) -> Array:
    """How many of the sorted `keys` are below each of 0 to `count`. Each run of them notes where it ends."""
    ends = jnp.arange(1, len(keys) + 1, dtype=jnp.int32)
    is_last = keys != lax.pad(keys, jnp.array(-1, keys.dtype), [(-1, 1, 0)])
    places = jnp.where(is_last, keys + 1, -1)
    return lax.cummax(ops.scatter(None, jnp.zeros(count + 1, jnp.int32), ends, [places], (0,), unique=True))


def _times_sparse(left: BCOO, ours: _Roles, right: BCOO, theirs: _Roles, shape: Shape) -> BCOO:
    rows, columns = Entries.of(left), Entries.of(right)
    is_stored = rows.is_stored[:, None] & columns.is_stored[None]
    for axis, other in zip(ours.batch + ours.summed, theirs.batch + theirs.summed):
        is_stored &= rows.coordinates[axis][:, None] == columns.coordinates[other][None]
    coordinates = [rows.coordinates[axis][:, None] for axis in ours.batch + ours.free]
    coordinates += [columns.coordinates[axis] for axis in theirs.free]
    values = masked(rows.values, rows.is_stored)[:, None] * masked(columns.values, columns.is_stored)[None]
    return Entries(values, coordinates, is_stored, shape).spread(is_stored.shape).packed()


def bcoo_dot_general(
    lhs: BCOO | Array,
    rhs: BCOO | Array,
    *,
    dimension_numbers: Any,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
) -> Any:
    """As `lax.dot_general`, with either factor sparse. Sparse products always have the highest precision.

    The result is dense unless both are sparse. Then, as in JAX, it has a place for every pair of entries.
    """

    def dense_product(x: Any, y: Any) -> Array:
        return lax.dot_general(
            x, y, dimension_numbers, precision, preferred_element_type, out_sharding=out_sharding
        )

    factors = [x if isinstance(x, BCOO) else jnp.asarray(x) for x in (lhs, rhs)]
    if not any(isinstance(x, BCOO) for x in factors):
        return dense_product(*factors)
    result = eval_shape(dense_product, *(ShapeDtypeStruct(x.shape, x.dtype) for x in factors))
    wide = dtypes.arithmetic(result.dtype)
    left, right = (
        x.with_data(x.data.astype(wide)) if isinstance(x, BCOO) else x.astype(wide) for x in factors
    )
    ours, theirs = _Roles.of(factors, dimension_numbers)
    if isinstance(left, BCOO) and isinstance(right, BCOO):
        pairs = _times_sparse(left, ours, right, theirs, result.shape)
        return pairs.with_data(pairs.data.astype(result.dtype))
    bounds = next(x._row_bounds for x in factors if isinstance(x, BCOO))
    if isinstance(left, BCOO):
        return _times_dense(left, ours, cast(Array, right), theirs, bounds).astype(result.dtype)
    swapped, start = _times_dense(cast(BCOO, right), theirs, left, ours, bounds), len(ours.batch)
    middle = start + len(theirs.free)
    return swapped.transpose([*range(start), *range(middle, result.ndim), *range(start, middle)]).astype(
        result.dtype
    )


def bcoo_dot_general_sampled(A: Any, B: Any, indices: Any, *, dimension_numbers: Any) -> Array:
    """The data that `lax.dot_general(A, B)` has at a BCOO's `indices`. The rest of it is never computed."""
    A, B, indices = map(jnp.asarray, (A, B, indices))
    result = eval_shape(lambda x, y: lax.dot_general(x, y, dimension_numbers), A, B)
    dense = result.shape[indices.ndim - 2 + indices.shape[-1] :]
    batch = result.shape[: indices.ndim - 2]
    places = BCOO((jnp.zeros((*batch, indices.shape[-2], *dense)), indices), shape=result.shape)
    entries, (ours, theirs) = Entries.of(places), _Roles.of((A, B), dimension_numbers)
    shared, middle = entries.coordinates[: len(ours.batch)], len(ours.batch) + len(ours.free)

    def lines(x: Array, roles: _Roles, coordinates: Sequence[Array]) -> Array:
        found = (
            x.transpose([*roles.batch, *roles.free, *roles.summed]).at[tuple(coordinates)].get(mode="clip")
        )
        shape = (len(entries.values), *(x.shape[axis] for axis in roles.summed))
        return masked(jnp.broadcast_to(found, shape), entries.is_stored)

    left, right = (
        lines(A, ours, entries.coordinates[:middle]),
        lines(B, theirs, [*shared, *entries.coordinates[middle:]]),
    )
    summed = tuple(range(1, left.ndim))
    return lax.dot_general(left, right, ((summed, summed), ((0,), (0,))), "highest").reshape(
        places.data.shape
    )
