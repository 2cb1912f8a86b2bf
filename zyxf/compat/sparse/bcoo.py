"""The batched coordinate format, and the plain list of entries on which most operations work."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import zyxf.numpy as jnp
from zyxf import Array, lax
from zyxf.graph.dims import SymbolicDim
from zyxf.tree_util import register_pytree_node_class

Shape = tuple[Any, ...]


class JAXSparse:
    """The base class of sparse arrays."""

    # NumPy's operators then defer to these.
    __array_ufunc__ = None


@register_pytree_node_class
class BCOO(JAXSparse):
    """An array whose axes are `n_batch` batch axes, then `n_sparse` sparse ones, then `n_dense` dense ones.

    `data` has the shape `(*batch, nse, *dense)`, and `indices` has `(*batch, nse, n_sparse)`. Entries with
    equal indices add up, and an entry whose index is out of range is padding.
    """

    def __init__(
        self,
        args: tuple[Any, Any],
        *,
        shape: Sequence[Any],
        indices_sorted: bool = False,
        unique_indices: bool = False,
    ) -> None:
        self.data, self.indices = (x if isinstance(x, Array) else jnp.asarray(x) for x in args)
        self.shape: Shape = tuple(
            size if isinstance(size, SymbolicDim) else operator.index(size) for size in shape
        )
        self.indices_sorted, self.unique_indices = indices_sorted, unique_indices
        if not jnp.issubdtype(self.indices.dtype, jnp.integer):
            raise TypeError(f"A BCOO's indices must be integers, but are {self.indices.dtype}.")
        self.parts()

    def tree_flatten(self) -> tuple[tuple[Array, Array], tuple[Shape, bool, bool]]:
        return (self.data, self.indices), (self.shape, self.indices_sorted, self.unique_indices)

    @classmethod
    def tree_unflatten(cls, static: tuple[Shape, bool, bool], leaves: Sequence[Any]) -> BCOO:
        # The leaves may be anything here, so they are not checked.
        made = object.__new__(cls)
        made.data, made.indices = leaves
        made.shape, made.indices_sorted, made.unique_indices = static
        return made

    dtype = property(lambda self: self.data.dtype)
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    nse = property(lambda self: self.indices.shape[-2])
    n_batch = property(lambda self: self.indices.ndim - 2)
    n_sparse = property(lambda self: self.indices.shape[-1])
    n_dense = property(lambda self: self.data.ndim - 1 - self.n_batch)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"BCOO({self.dtype}{list(self.shape)}, nse={self.nse})"

    def parts(self) -> tuple[Shape, Shape, Shape]:
        """The sizes of the batch, sparse and dense axes. It raises if the arrays do not fit the shape."""
        if self.indices.ndim >= 2 and self.n_dense >= 0 and self.n_sparse + self.data.ndim - 1 == self.ndim:
            start, end = self.n_batch, self.n_batch + self.n_sparse
            batch, sparse, dense = self.shape[:start], self.shape[start:end], self.shape[end:]
            pairs = [*zip(self.data.shape, batch), *zip(self.indices.shape, batch)]
            if self.data.shape[start:] == (self.nse, *dense) and all(own in (1, size) for own, size in pairs):
                return batch, sparse, dense
        raise ValueError(
            f"A BCOO of shape {self.shape} cannot have data of shape {self.data.shape} and indices of shape "
            f"{self.indices.shape}. Under vmap, map those two arrays, and make the BCOO inside."
        )

    def arrays_for(self, batch: Shape) -> tuple[Array, Array]:
        """The data and the indices, with their batch axes broadcast."""
        data, indices = (
            jnp.broadcast_to(x, (*batch, *x.shape[len(batch) :])) for x in (self.data, self.indices)
        )
        return data, indices

    def with_data(self, data: Array) -> BCOO:
        flags = {"indices_sorted": self.indices_sorted, "unique_indices": self.unique_indices}
        return BCOO((data, self.indices), shape=self.shape, **flags)


def in_range(indices: Array, sizes: Shape) -> tuple[list[Array], Array]:
    """The columns of `indices`, where negative ones count from the end; and which rows are not padding."""
    indices = indices.astype(jnp.int64 if indices.dtype.itemsize == 8 else jnp.int32)
    columns = [jnp.where((i := indices[..., axis]) < 0, i + size, i) for axis, size in enumerate(sizes)]
    is_stored = jnp.ones(indices.shape[:-1], bool)
    for column, size in zip(columns, sizes):
        is_stored &= (column >= 0) & (column < size)
    return columns, is_stored


def as_indices(columns: Sequence[Array], is_stored: Array, sizes: Shape) -> Array:
    """The inverse of `in_range`. Padding gets the index just beyond each axis."""
    padded = [jnp.where(is_stored, column, size) for column, size in zip(columns, sizes, strict=True)]
    return jnp.stack(padded, -1) if padded else jnp.zeros((*is_stored.shape, 0), jnp.int32)


def masked(data: Array, keeps: Array) -> Array:
    """`data`, with zeros where `keeps`, which has its leading axes, is false."""
    return jnp.where(keeps[(..., *[None] * (data.ndim - keeps.ndim))], data, jnp.zeros((), data.dtype))


def added_at(zeros: Array, index: tuple[Array, ...], values: Array) -> Array:
    places = zeros.at[index]
    return (places.max if zeros.dtype == bool else places.add)(values, mode="drop")


class Entries(NamedTuple):
    """Vectors with an element for each stored number. Where `is_stored` is false, the others mean nothing.

    For `dense`, `values` may have more axes, which follow those of `shape`.
    """

    values: Array
    coordinates: Sequence[Array]
    is_stored: Array
    shape: Shape

    @classmethod
    def of(cls, x: BCOO) -> Entries:
        batch, sparse, dense = x.parts()
        shape = (*batch, x.nse, *dense)
        columns, is_stored = in_range(x.indices[(..., *[None] * len(dense), slice(None))], sparse)
        positions = [lax.broadcasted_iota(jnp.int32, shape, axis) for axis in range(len(shape))]
        coordinates = [*positions[: len(batch)], *columns, *positions[len(batch) + 1 :]]
        return cls(x.data, coordinates, is_stored, x.shape).spread(shape)

    def spread(self, shape: Shape) -> Entries:
        """Makes vectors again of arrays that broadcast to `shape`."""
        values, is_stored, *coordinates = (
            jnp.broadcast_to(x, shape).ravel() for x in (self.values, self.is_stored, *self.coordinates)
        )
        return Entries(values, coordinates, is_stored, self.shape)

    def packed(self) -> BCOO:
        indices = as_indices(self.coordinates, self.is_stored, self.shape)
        return BCOO((masked(self.values, self.is_stored), indices), shape=self.shape)

    def dense(self) -> Array:
        # A first axis of size 1 serves to drop the padding, whatever the rank.
        zeros = jnp.zeros((1, *self.shape, *self.values.shape[1:]), self.values.dtype)
        return added_at(zeros, ((~self.is_stored).astype(jnp.int32), *self.coordinates), self.values)[0]
