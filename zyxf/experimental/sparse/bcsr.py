"""The batched compressed-row format. Its operations go by way of BCOO, so each is written once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import zyxf.numpy as jnp
from zyxf import Array, vmap
from zyxf.core import ops
from zyxf.experimental.sparse import layouts, products, shapes
from zyxf.experimental.sparse.bcoo import BCOO, Shape, SparseArray, as_indices, in_range, masked


def _by_rows(function: Any, x: Array) -> Array:
    """`function` of each vector along the last axis."""
    results = vmap(function)(x.reshape(math.prod(x.shape[:-1]), x.shape[-1]))
    return results.reshape(*x.shape[:-1], results.shape[-1])


class BCSR(SparseArray):
    """A sparse array with `n_batch` batch axes, then rows and columns, then `n_dense` dense axes.

    Args:
        args: `(data, indices, indptr)`, of shapes `(*batch, nse, *dense)`, `(*batch, nse)` and
            `(*batch, rows + 1)`. Row `i` has the entries from `indptr[i]` up to `indptr[i + 1]`, in the
            columns that `indices` gives. Those after the last row are padding.
        shape: The shape of the array that they stand for.
        indices_sorted: A promise that each row's columns are in order.
        unique_indices: A promise that no row has a column twice.

    Example:
        >>> from zyxf.experimental import sparse
        >>> matrix = sparse.BCSR.fromdense(jnp.array([[1.0, 0, 2], [0, 0, 3]]))
        >>> print(matrix.indptr, matrix @ jnp.ones(3))
        [0 2 3] [3. 3.]
    """

    _ARRAYS = ("data", "indices", "indptr")
    indptr: Array

    nse = property(lambda self: self.indices.shape[-1])
    n_batch = property(lambda self: self.indices.ndim - 1)
    n_sparse = property(lambda self: 2)

    def _fits(self) -> bool:
        return (
            self.indptr.ndim == self.indices.ndim >= 1
            and super()._fits()
            and (self.indptr.shape[-1] == self.shape[self.n_batch] + 1)
        )

    def to_bcoo(self) -> BCOO:
        """The same entries, in the same order, as a BCOO."""
        self.parts()

        def rows_of(ends: Array) -> Array:
            return ops.count_reached(ends, self.nse).astype(jnp.promote_types(ends.dtype, jnp.int32))

        indices = jnp.stack(jnp.broadcast_arrays(_by_rows(rows_of, self.indptr[..., 1:]), self.indices), -1)
        flags = {"indices_sorted": self.indices_sorted, "unique_indices": self.unique_indices}
        return BCOO((self.data, indices), shape=self.shape, **flags)

    def sum_duplicates(self, nse: int | None = None, remove_zeros: bool = True) -> BCSR:
        """As `BCOO.sum_duplicates`."""
        return BCSR.from_bcoo(layouts.sum_duplicates(self.to_bcoo(), nse, remove_zeros))

    @classmethod
    def from_bcoo(cls, arr: BCOO) -> BCSR:
        """The entries of a BCOO that has two sparse axes, sorted by row."""
        if arr.n_sparse != 2:
            raise NotImplementedError(
                f"A BCSR has 2 sparse axes, but {arr} has {arr.n_sparse}. Use update_layout."
            )
        if isinstance(arr.nse, int) and arr.nse > jnp.iinfo(arr.indices.dtype).max:
            raise ValueError(f"Indices of {arr.indices.dtype} are too narrow to count the entries of {arr}.")
        arr = arr if arr.indices_sorted else layouts.bcoo_sort_indices(arr)
        sparse, dtype = arr.parts()[1], arr.indices.dtype
        columns, is_stored = in_range(arr.indices, sparse)
        indices = as_indices(columns, is_stored, sparse)

        def starts_of(rows: Array) -> Array:
            return jnp.cumsum(jnp.zeros(sparse[0] + 1, rows.dtype).at[rows + 1].add(1, mode="drop"))

        indptr = _by_rows(starts_of, indices[..., 0]).astype(dtype)
        arrays = masked(arr.data, is_stored), indices[..., 1].astype(dtype), indptr
        return cls(arrays, shape=arr.shape, indices_sorted=True, unique_indices=arr.unique_indices)

    @classmethod
    def from_scipy_sparse(
        cls, mat: Any, *, index_dtype: Any = None, n_dense: int = 0, n_batch: int = 0
    ) -> BCSR:
        """The entries of one of SciPy's sparse matrices. It has no batch or dense axes."""
        if n_dense or n_batch or mat.ndim != 2:
            raise NotImplementedError(
                "BCSR.from_scipy_sparse takes a matrix, and gives no batch or dense axes."
            )
        mat, dtype = mat.tocsr(), jnp.result_type(index_dtype or np.int32)
        if max(mat.nnz, *mat.shape) > jnp.iinfo(dtype).max:
            raise ValueError(
                f"Indices of {dtype} are too narrow for {mat.nnz} entries in the shape {mat.shape}."
            )
        return cls((mat.data, mat.indices.astype(dtype), mat.indptr.astype(dtype)), shape=mat.shape)


def bcsr_fromdense(
    mat: Any, *, nse: int | None = None, n_batch: int = 0, n_dense: int = 0, index_dtype: Any = np.int32
) -> BCSR:
    """The first `nse` entries of each batch that are not zero. By default that is all of them."""
    return BCSR.from_bcoo(
        layouts.bcoo_fromdense(mat, nse=nse, n_batch=n_batch, n_dense=n_dense, index_dtype=index_dtype)
    )


def bcsr_todense(mat: BCSR) -> Array:
    """The dense array."""
    return layouts.bcoo_todense(mat.to_bcoo())


def bcsr_sum_duplicates(mat: BCSR, nse: int | None = None) -> BCSR:
    """As `bcoo_sum_duplicates`."""
    return BCSR.from_bcoo(layouts.bcoo_sum_duplicates(mat.to_bcoo(), nse))


def bcsr_extract(indices: Any, indptr: Any, mat: Any) -> Array:
    """The data of a BCSR with these `indices` and `indptr`, read from the dense array `mat`."""
    indices, mat = jnp.asarray(indices), jnp.asarray(mat)
    zeros = jnp.zeros((*indices.shape, *mat.shape[indices.ndim + 1 :]), mat.dtype)
    return products.bcoo_extract(
        BCSR((zeros, indices, indptr), shape=mat.shape).to_bcoo(), mat, assume_unique=True
    ).data


def as_bcoo(x: Any) -> Any:
    if not isinstance(x, BCSR):
        return x
    made = x.to_bcoo()
    made._row_bounds = x.indptr if x.ndim == 2 else None
    return made


def bcsr_dot_general(
    lhs: BCSR | Array,
    rhs: Array,
    *,
    dimension_numbers: Any,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
) -> Any:
    """As `bcoo_dot_general`. With a dense factor, the result is dense."""
    return products.bcoo_dot_general(
        as_bcoo(lhs),
        as_bcoo(rhs),
        dimension_numbers=dimension_numbers,
        precision=precision,
        preferred_element_type=preferred_element_type,
        out_sharding=out_sharding,
    )


def _compressed(mat: BCOO, n_dense: int) -> BCSR:
    layout = layouts.bcoo_update_layout(
        mat, n_batch=mat.ndim - 2 - n_dense, n_dense=n_dense, on_inefficient=None
    )
    return BCSR.from_bcoo(layout)


def bcsr_broadcast_in_dim(
    mat: BCSR, *, shape: Shape, broadcast_dimensions: Sequence[int], sharding: Any = None
) -> BCSR:
    """As `lax.broadcast_in_dim`. The result has as many dense axes as `mat`."""
    spread = shapes.bcoo_broadcast_in_dim(
        mat.to_bcoo(), shape=shape, broadcast_dimensions=broadcast_dimensions, sharding=sharding
    )
    return _compressed(spread, mat.n_dense)


def bcsr_concatenate(operands: Sequence[BCSR], *, dimension: int) -> BCSR:
    """As `lax.concatenate`."""
    return _compressed(
        shapes.bcoo_concatenate([x.to_bcoo() for x in operands], dimension=dimension), operands[0].n_dense
    )
