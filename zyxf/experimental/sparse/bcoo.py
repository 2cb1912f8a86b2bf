"""The batched coordinate format, and the plain list of entries on which most operations work."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import zyxf.numpy as jnp
from zyxf import Array, block_until_ready, lax
from zyxf.graph.dims import SymbolicDim
from zyxf.transforms.interpreters.batching import SHAPED
from zyxf.tree_util import register_pytree_node_class

Shape = tuple[Any, ...]


class JAXSparse:
    """The base class of sparse arrays."""

    # NumPy's operators then defer to these.
    __array_ufunc__ = None
    todense: Callable[..., Array]


class SparseArray(JAXSparse):
    """What BCOO and BCSR share. Each is a pytree of its `_ARRAYS`, all of which start with the batch axes."""

    _ARRAYS: ClassVar[tuple[str, ...]]
    data: Array
    indices: Array
    nse: Any
    n_batch: Any
    n_sparse: Any
    __getitem__: Callable[..., BCOO]

    def __init_subclass__(cls) -> None:
        # A user's subclass registers itself.
        if "_ARRAYS" in vars(cls):
            register_pytree_node_class(cls)
            SHAPED[cls] = cls._mapped

    def __init__(
        self,
        args: Sequence[Any],
        *,
        shape: Sequence[Any],
        indices_sorted: bool = False,
        unique_indices: bool = False,
    ) -> None:
        kind = type(self).__name__
        if len(args) != len(self._ARRAYS):
            raise ValueError(f"A {kind} is made of ({', '.join(self._ARRAYS)}), but got {len(args)} arrays.")
        for name, given in zip(self._ARRAYS, args):
            array = given if isinstance(given, Array) else jnp.asarray(given)
            if name != "data" and not jnp.issubdtype(array.dtype, jnp.integer):
                raise TypeError(f"A {kind}'s {name} must be integers, but are {array.dtype}.")
            setattr(self, name, array)
        self.shape: Shape = tuple(
            size if isinstance(size, SymbolicDim) else operator.index(size) for size in shape
        )
        self.indices_sorted, self.unique_indices = indices_sorted, unique_indices
        self.parts()

    def tree_flatten(self) -> tuple[tuple[Array, ...], tuple[Shape, bool, bool]]:
        """The arrays, and the rest."""
        arrays = tuple(getattr(self, name) for name in self._ARRAYS)
        return arrays, (self.shape, self.indices_sorted, self.unique_indices)

    @classmethod
    def tree_unflatten(cls, static: tuple[Shape, bool, bool], leaves: Sequence[Any]) -> Self:
        """The inverse of `tree_flatten`. The leaves may be anything, so they are not checked."""
        made = object.__new__(cls)
        vars(made).update(zip(cls._ARRAYS, leaves, strict=True))
        made.shape, made.indices_sorted, made.unique_indices = static
        return made

    def _mapped(self, axis: Any, size: Any) -> Self:
        """For `vmap`: the shape gains `size` at `axis`, or with no size loses that axis."""
        if axis not in range(self.n_batch):
            raise ValueError(
                f"vmap can map only a batch axis of a {type(self).__name__}, from 0, but axis {axis} is "
                f"not among the {self.n_batch} of this one. Make it with a larger n_batch."
            )
        arrays, (shape, *flags) = self.tree_flatten()
        if size is not None:
            return self.tree_unflatten(((*shape[:axis], size, *shape[axis:]), *flags), arrays)  # type: ignore[arg-type]
        full = [jnp.broadcast_to(x, (*x.shape[:axis], shape[axis], *x.shape[axis + 1 :])) for x in arrays]
        return self.tree_unflatten(((*shape[:axis], *shape[axis + 1 :]), *flags), full)  # type: ignore[arg-type]

    dtype = property(lambda self: self.data.dtype)
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    n_dense = property(lambda self: self.data.ndim - 1 - self.n_batch)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        kind = type(self).__name__
        if not all(hasattr(x, "ndim") for x in self.tree_flatten()[0]) or not self._fits():
            return f"{kind}(<invalid>)"
        layout = "".join(
            f", {name}={count}" for name in ("n_batch", "n_dense") if (count := getattr(self, name))
        )
        return f"{kind}({self.dtype}{list(self.shape)}, nse={self.nse}{layout})"

    def _fits(self) -> bool:
        if min(self.n_batch, self.n_dense) < 0 or self.n_sparse + self.data.ndim - 1 != self.ndim:
            return False
        batch, dense = self.shape[: self.n_batch], self.shape[self.n_batch + self.n_sparse :]
        pairs = [pair for x in self.tree_flatten()[0] for pair in zip(x.shape, batch)]
        return self.data.shape[len(batch) :] == (self.nse, *dense) and all(
            own in (1, size) for own, size in pairs
        )

    def parts(self) -> tuple[Shape, Shape, Shape]:
        """The sizes of the batch, sparse and dense axes. It raises if the arrays do not fit the shape."""
        if not self._fits():
            found = " and ".join(f"{name} of shape {getattr(self, name).shape}" for name in self._ARRAYS)
            raise ValueError(f"A {type(self).__name__} of shape {self.shape} cannot have {found}.")
        start, end = self.n_batch, self.n_batch + self.n_sparse
        return self.shape[:start], self.shape[start:end], self.shape[end:]

    def with_arrays(self, arrays: Sequence[Array], shape: Shape) -> Self:
        """An array of this class, with the same promises about its indices."""
        return type(self)(
            arrays, shape=shape, indices_sorted=self.indices_sorted, unique_indices=self.unique_indices
        )

    def with_data(self, data: Array) -> Self:
        """The same places, with other values."""
        return self.with_arrays((data, *self.tree_flatten()[0][1:]), self.shape)

    def block_until_ready(self) -> Self:
        """Wait until the arrays have been computed."""
        return block_until_ready(self)


def is_sparse(x: Any) -> bool:
    return isinstance(x, SparseArray)


class BCOO(SparseArray):
    """A sparse array with `n_batch` batch axes, then `n_sparse` sparse ones, then `n_dense` dense ones.

    Args:
        args: `(data, indices)`, of shapes `(*batch, nse, *dense)` and `(*batch, nse, n_sparse)`. Entries with
            equal indices add up, and an entry whose index is out of range is padding.
        shape: The shape of the array that they stand for.
        indices_sorted: A promise that the indices are in order, with the padding last.
        unique_indices: A promise that none occurs twice.

    Example:
        >>> from zyxf.experimental import sparse
        >>> matrix = sparse.BCOO(([1.0, 2.0], [[0, 2], [1, 0]]), shape=(2, 3))
        >>> print(matrix @ jnp.array([1.0, 10.0, 100.0]))
        [100.   2.]
    """

    _ARRAYS = ("data", "indices")
    # The `indptr` of the BCSR that it stands for within one operation.
    _row_bounds: Array | None = None

    nse = property(lambda self: self.indices.shape[-2])
    n_batch = property(lambda self: self.indices.ndim - 2)
    n_sparse = property(lambda self: self.indices.shape[-1])

    def arrays_for(self, batch: Shape) -> tuple[Array, Array]:
        """The data and the indices, with their batch axes broadcast."""
        data, indices = (
            jnp.broadcast_to(x, (*batch, *x.shape[len(batch) :])) for x in (self.data, self.indices)
        )
        return data, indices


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
