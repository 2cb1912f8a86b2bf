"""New sparse arrays."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import zyxf.numpy as jnp
from zyxf import Array, random, vmap
from zyxf.experimental.sparse.bcoo import BCOO, JAXSparse, as_indices
from zyxf.experimental.sparse.bcsr import BCSR
from zyxf.experimental.sparse.layouts import (
    bcoo_sort_indices,
    bcoo_update_layout,
    split_axes,
    unravelled,
    with_index_dtype,
)


def _in_format(mat: BCOO, sparse_format: str) -> Any:
    if sparse_format not in ("bcoo", "bcsr"):
        raise ValueError(f"sparse_format must be 'bcoo' or 'bcsr', but got {sparse_format!r}.")
    return mat if sparse_format == "bcoo" else BCSR.from_bcoo(mat)


def empty(
    shape: Sequence[int],
    dtype: Any = None,
    index_dtype: Any = "int32",
    sparse_format: str = "bcoo",
    *,
    n_batch: int = 0,
    n_dense: int = 0,
    nse: int = 0,
) -> Any:
    """A sparse array of zeros, whose `nse` entries are all padding. The format is "bcoo" or "bcsr"."""
    batch, sparse, dense = split_axes(tuple(shape), n_batch, n_dense)
    is_stored = jnp.zeros((*batch, nse), bool)
    indices = as_indices([is_stored.astype(jnp.int32)] * len(sparse), is_stored, sparse)
    data = jnp.zeros((*batch, nse, *dense), dtype)
    made = BCOO((data, indices), shape=shape, indices_sorted=True, unique_indices=bool(sparse))
    return _in_format(with_index_dtype(made, index_dtype), sparse_format)


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = None,
    index_dtype: Any = "int32",
    sparse_format: str = "bcoo",
    *,
    n_batch: int = 0,
    n_dense: int = 0,
) -> Any:
    """A sparse `N` by `M` matrix with ones on diagonal `k`. The format is "bcoo" or "bcsr"."""
    M = N if M is None else M
    if (n_batch, n_dense) == (1, 0):
        rows = jnp.arange(N)[:, None]
        is_stored = (rows + k >= 0) & (rows + k < M)
        arrays = is_stored.astype(dtype or float), as_indices([rows + k], is_stored, (M,))
    else:
        rows = jnp.arange(max(-k, 0), max(min(N, M - k), -k, 0))
        arrays = jnp.ones(len(rows), dtype), jnp.stack([rows, rows + k], -1)
    made = BCOO(arrays, shape=(N, M), indices_sorted=True, unique_indices=True)
    made = bcoo_update_layout(made, n_batch=n_batch, n_dense=n_dense, on_inefficient=None)
    return _in_format(with_index_dtype(made, index_dtype), sparse_format)


def random_bcoo(
    key: Array,
    shape: Sequence[int],
    *,
    dtype: Any = float,
    indices_dtype: Any = None,
    nse: float = 0.2,
    n_batch: int = 0,
    n_dense: int = 0,
    unique_indices: bool = True,
    sorted_indices: bool = False,
    generator: Callable[..., Array] = random.uniform,
    **kwds: Any,
) -> BCOO:
    """A BCOO with entries at random places, whose data is `generator(key, shape=..., dtype=dtype, **kwds)`.

    `nse` is their number in each batch, or if under 1 their share of its places. With `unique_indices`, this
    shuffles all the places, so it suits only shapes that could be stored densely.
    """
    batch, sparse, dense = split_axes(tuple(shape), n_batch, n_dense)
    size = math.prod(sparse)
    count = math.ceil(nse * size) if 0 < nse < 1 else int(nse)
    if nse < 0 or (unique_indices and count > size):
        raise ValueError(f"Sparse axes of sizes {sparse} cannot have nse={nse} entries.")
    if size > jnp.iinfo(jnp.result_type(int)).max:
        raise ValueError(f"Drawing among the places of the shape {sparse} needs int64, and so enable_x64.")
    keys = random.split(key, 1 + math.prod(batch))
    data = generator(keys[0], shape=(*batch, count, *dense), dtype=dtype, **kwds)

    def draw(key: Array) -> Array:
        return random.choice(key, size, (count,), replace=not unique_indices)

    places = vmap(draw)(keys[1:]).reshape(*batch, count)
    indices = as_indices(unravelled(places, sparse), jnp.ones(places.shape, bool), sparse)
    made = with_index_dtype(BCOO((data, indices), shape=shape), indices_dtype or jnp.result_type(int))
    return bcoo_sort_indices(made) if sorted_indices else made


def todense(arr: Any) -> Array:
    """The dense form of a sparse array. A dense one is returned as it is."""
    return arr.todense() if isinstance(arr, JAXSparse) else jnp.asarray(arr)
