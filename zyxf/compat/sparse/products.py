"""Products with a sparse factor. A place that it does not store is 0, whatever the other factor has there."""

from collections.abc import Sequence
from typing import Any

import zyxf.numpy as jnp
from zyxf import Array
from zyxf.compat.sparse.bcoo import BCOO, Entries, masked
from zyxf.compat.sparse.layouts import without_duplicates
from zyxf.compat.sparse.shapes import bcoo_broadcast_in_dim, in_one_layout, overlaid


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


def times_dense(left: BCOO, right: Array) -> Array:
    """The product of stacks of matrices, whose leading axes are equal."""
    entries = Entries.of(left)
    *batch, row, inner = entries.coordinates
    terms = masked(entries.values[:, None], entries.is_stored) * masked(
        right.at[(*batch, inner)].get(mode="clip"), entries.is_stored
    )
    return Entries(terms, [*batch, row], entries.is_stored, left.shape[:-1]).dense()


def times_sparse(left: BCOO, right: BCOO) -> BCOO:
    """As in JAX, the result has a place for every pair of entries."""
    rows, columns = Entries.of(left), Entries.of(right)
    *batch, row, inner = (x[:, None] for x in rows.coordinates)
    is_stored = rows.is_stored[:, None] & columns.is_stored
    for ours, theirs in zip([*batch, inner], columns.coordinates):
        is_stored &= ours == theirs
    coordinates, shape = [*batch, row, columns.coordinates[-1]], (*left.shape[:-1], right.shape[-1])
    pairs = Entries(rows.values[:, None] * columns.values, coordinates, is_stored, shape)
    return pairs.spread(is_stored.shape).packed()
