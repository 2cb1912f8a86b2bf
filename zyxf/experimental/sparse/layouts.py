"""The same array, stored in another way."""

import math
from typing import Any

import numpy as np

import zyxf.numpy as jnp
from zyxf import Array, lax, vmap
from zyxf.core.source import warn_user
from zyxf.core.tracing import is_concrete
from zyxf.experimental.sparse.bcoo import BCOO, Entries, Shape, added_at, as_indices, in_range, masked


class SparseEfficiencyError(ValueError):
    """An operation would give a sparse array that takes much more memory."""


class SparseEfficiencyWarning(UserWarning):
    """An operation gives a sparse array that takes much more memory."""


def split_axes(shape: Shape, n_batch: int, n_dense: int) -> tuple[Shape, Shape, Shape]:
    if min(n_batch, n_dense) < 0 or n_batch + n_dense > len(shape):
        raise ValueError(f"An array of shape {shape} cannot have {n_batch} batch and {n_dense} dense axes.")
    return shape[:n_batch], shape[n_batch : len(shape) - n_dense], shape[len(shape) - n_dense :]


def with_index_dtype(x: BCOO, dtype: Any) -> BCOO:
    if any(isinstance(size, int) and size > jnp.iinfo(dtype).max for size in x.parts()[1]):
        raise ValueError(f"Indices of {jnp.dtype(dtype)} are too narrow for the shape {x.shape}.")
    x.indices = x.indices.astype(dtype)
    return x


def unravelled(positions: Array, sizes: Shape) -> list[Array]:
    return [positions // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes)]


def _first(keeps: Array, nse: int) -> tuple[Array, Array]:
    """The positions of the first `nse` true elements of each row, and whether there is one in each place."""
    counts = jnp.cumsum(keeps, -1)
    wanted = jnp.arange(1, nse + 1)
    positions = vmap(jnp.searchsorted, (0, None))(counts, wanted)
    return positions, wanted <= keeps.sum(-1, keepdims=True)


def bcoo_fromdense(
    mat: Any, *, nse: int | None = None, n_batch: int = 0, n_dense: int = 0, index_dtype: Any = np.int32
) -> BCOO:
    """The first `nse` entries of each batch that are not zero. By default that is all of them."""
    mat = jnp.asarray(mat)
    batch, sparse, dense = split_axes(mat.shape, n_batch, n_dense)
    rows = mat.reshape(math.prod(batch), math.prod(sparse), math.prod(dense))
    keeps = (rows != 0).any(-1)
    if nse is None:
        most = keeps.sum(-1).max(initial=0)
        if not is_concrete(most):
            raise ValueError("The number of entries of a traced array is not known. Pass it as `nse`.")
        nse = int(most)
    positions, is_stored = _first(keeps, nse)
    data = masked(jnp.take_along_axis(rows, positions[..., None], 1, mode="clip"), is_stored)
    indices = as_indices(unravelled(positions, sparse), is_stored, sparse)
    arrays = data.reshape(*batch, nse, *dense), indices.reshape(*batch, nse, len(sparse))
    made = BCOO(arrays, shape=mat.shape, indices_sorted=True, unique_indices=True)
    return with_index_dtype(made, index_dtype)


def from_scipy_sparse(mat: Any, *, index_dtype: Any = None, n_dense: int = 0, n_batch: int = 0) -> BCOO:
    """The entries of one of SciPy's sparse arrays."""
    mat = mat.tocoo()
    made = BCOO((mat.data, np.stack(mat.coords, -1)), shape=mat.shape)
    return with_index_dtype(
        bcoo_update_layout(made, n_batch=n_batch, n_dense=n_dense), index_dtype or np.int32
    )


def bcoo_todense(mat: BCOO) -> Array:
    """The dense array."""
    return Entries.of(mat).dense()


def sorted_entries(indices: Array, sizes: Shape) -> tuple[Array, list[Array], Array, Array]:
    """The order that sorts each batch, with padding last. Then, in that order: the columns of the indices,
    which entries are stored, and which are the first with their index.
    """
    columns, is_stored = in_range(indices, sizes)
    places = lax.broadcasted_iota(jnp.int32, is_stored.shape, is_stored.ndim - 1)
    is_padding, *columns, order = lax.sort([~is_stored, *columns, places], num_keys=1 + len(columns))
    is_first = places == 0
    for column in columns:
        is_first |= column != jnp.roll(column, 1, -1)
    return order, columns, ~is_padding, is_first & ~is_padding


def bcoo_sort_indices(mat: BCOO) -> BCOO:
    """The same entries in the order of their indices, with the padding last."""
    sparse = mat.parts()[1]
    order, columns, is_stored, _ = sorted_entries(mat.indices, sparse)
    data = jnp.take_along_axis(mat.data, order[(..., *[None] * mat.n_dense)], mat.n_batch)
    indices = as_indices(columns, is_stored, sparse).astype(mat.indices.dtype)
    return BCOO((data, indices), shape=mat.shape, indices_sorted=True, unique_indices=mat.unique_indices)


def _merged(data: Array, indices: Array, sizes: Shape, nse: int) -> tuple[Array, Array, Array]:
    """One batch's data and indices, in order and with no index twice; and how many are not padding."""
    order, columns, is_stored, is_first = sorted_entries(indices, sizes)
    places = jnp.where(is_stored, jnp.cumsum(is_first) - 1, nse)
    totals = added_at(jnp.zeros((nse, *data.shape[1:]), data.dtype), (places,), data[order])
    columns = [jnp.zeros(nse, column.dtype).at[places].max(column, mode="drop") for column in columns]
    return totals, as_indices(columns, jnp.arange(nse) < is_first.sum(), sizes), is_first.sum()


def bcoo_sum_duplicates(mat: BCOO, nse: int | None = None) -> BCOO:
    """Merge and sort the entries. By default `nse` is as small as it can be, or stays as it is if traced."""
    _, sparse, dense = mat.parts()
    batch = jnp.broadcast_shapes(mat.data.shape[: mat.n_batch], mat.indices.shape[: mat.n_batch])
    data, indices = (x.reshape(math.prod(batch), *x.shape[len(batch) :]) for x in mat.arrays_for(batch))
    room = mat.nse if nse is None else nse
    data, indices, counts = vmap(lambda *arrays: _merged(*arrays, sparse, room))(data, indices)  # type: ignore[call-arg]
    if nse is None and is_concrete(counts):
        room = int(counts.max(initial=0))
    arrays = (
        data[:, :room].reshape(*batch, room, *dense),
        indices[:, :room].reshape(*batch, room, len(sparse)),
    )
    made = BCOO(arrays, shape=mat.shape, indices_sorted=True, unique_indices=True)
    return with_index_dtype(made, mat.indices.dtype)


def without_duplicates(mat: BCOO) -> BCOO:
    return mat if mat.unique_indices else bcoo_sum_duplicates(mat, mat.nse)


def sum_duplicates(mat: BCOO, nse: int | None = None, remove_zeros: bool = True) -> BCOO:
    """As `bcoo_sum_duplicates`, and with `remove_zeros` the entries that come to 0 are dropped."""
    if remove_zeros:
        mat = without_duplicates(mat)
        sparse = mat.parts()[1]
        columns, is_stored = in_range(mat.indices, sparse)
        is_stored &= (mat.data != 0).any(tuple(range(mat.n_batch + 1, mat.data.ndim)))
        mat = BCOO((mat.data, as_indices(columns, is_stored, sparse)), shape=mat.shape)
    return bcoo_sum_duplicates(mat, nse)


def bcoo_update_layout(
    mat: BCOO, *, n_batch: int | None = None, n_dense: int | None = None, on_inefficient: str | None = "error"
) -> BCOO:
    """Each new batch or dense axis multiplies the storage by its size, which `on_inefficient` objects to."""
    if on_inefficient not in ("error", "warn", None):
        raise ValueError(f"on_inefficient must be 'error', 'warn' or None, but got {on_inefficient!r}.")
    layout = mat.n_batch if n_batch is None else n_batch, mat.n_dense if n_dense is None else n_dense
    if layout == (mat.n_batch, mat.n_dense):
        return mat
    batch, sparse, dense = split_axes(mat.shape, *layout)
    if on_inefficient and math.prod((*batch, *dense)) > 1:
        message = f"With {layout[0]} batch and {layout[1]} dense axes, {mat} takes much more memory."
        if on_inefficient == "error":
            raise SparseEfficiencyError(f"{message} Pass on_inefficient=None to allow that.")
        warn_user(message, SparseEfficiencyWarning)
    entries = Entries.of(mat)
    ours, columns, within = split_axes(tuple(entries.coordinates), *layout)
    # Every batch has a place for every entry, and all but one of those places are padding.
    is_stored = jnp.broadcast_to(entries.is_stored, (*batch, len(entries.values)))
    for axis, coordinate in enumerate(ours):
        is_stored &= coordinate == lax.broadcasted_iota(jnp.int32, is_stored.shape, axis)
    count = len(entries.values)
    blocks = Entries(entries.values, [jnp.arange(count), *within], entries.is_stored, (count, *dense)).dense()
    data = masked(jnp.broadcast_to(blocks, (*batch, *blocks.shape)), is_stored)
    return BCOO((data, as_indices(columns, is_stored, sparse)), shape=mat.shape)
