"""Arrays of positions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from zyxf import errors
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.bounds import check_index
from zyxf.graph import dtypes
from zyxf.numpy.arguments import as_dim, as_dims, as_shape
from zyxf.numpy.arithmetic import clip
from zyxf.numpy.conversion import asarray
from zyxf.numpy.creation import arange, meshgrid, ones, zeros
from zyxf.numpy.joining import stack
from zyxf.numpy.logic import where
from zyxf.numpy.promotion import as_array, common_type, default_int, dtype_or
from zyxf.numpy.searching import nonzero
from zyxf.numpy.shapes import atleast_1d, broadcast_arrays


def indices(dimensions: Any, dtype: Any = None, sparse: bool = False) -> Any:
    """For each axis of a grid of shape `dimensions`, every element's index along it.

    The arrays are stacked, or with `sparse` are a tuple of arrays that broadcast together.
    """
    shape, dtype = as_shape("indices", dimensions), dtype_or(dtype, default_int())
    if sparse:
        return tuple(meshgrid(*[arange(size, dtype=dtype) for size in shape], sparse=True, indexing="ij"))
    return stack([ops.iota(shape, axis, dtype) for axis in range(len(shape))]) if shape else zeros(0, dtype)


def ix_(*args: Any) -> tuple[Array, ...]:
    """Reshape index vectors so that `x[ix_(rows, columns)]` selects every combination of their entries."""
    vectors = [as_array("ix_", x) for x in args]
    if any(x.ndim != 1 or x.dtype == dtypes.BOOL for x in vectors):
        raise ValueError(f"[ix_] Expected vectors of positions, but got {[str(x._type) for x in vectors]}.")
    vectors = [x if x.size else x.astype(default_int()) for x in vectors]
    return tuple(
        x.reshape([x.size if i == axis else 1 for i in range(len(args))]) for axis, x in enumerate(vectors)
    )


def _triangle(name: str, find: Callable[..., Any], n: int, k: int, m: int | None) -> tuple[Array, Array]:
    n, k, m = as_dims(name, (n, k, n if m is None else m))  # type: ignore[assignment]
    rows, columns = find(n, k, m)
    return asarray(rows), asarray(columns)


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, Array]:
    """The `(rows, columns)` of the elements on and below diagonal `k` of an `n` by `m` matrix."""
    return _triangle("tril_indices", np.tril_indices, n, k, m)


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, Array]:
    """The `(rows, columns)` of the elements on and above diagonal `k` of an `n` by `m` matrix."""
    return _triangle("triu_indices", np.triu_indices, n, k, m)


def _matrix_shape(name: str, arr: Any) -> tuple[int, ...]:
    if len(shape := as_array(name, arr).shape) != 2:
        raise ValueError(f"[{name}] Expected a matrix, but got shape {shape}.")
    return shape


def tril_indices_from(arr: Any, k: int = 0) -> tuple[Array, Array]:
    """The `(rows, columns)` of the elements on and below diagonal `k` of the matrix `arr`."""
    rows, columns = _matrix_shape("tril_indices_from", arr)
    return tril_indices(rows, k, columns)


def triu_indices_from(arr: Any, k: int = 0) -> tuple[Array, Array]:
    """The `(rows, columns)` of the elements on and above diagonal `k` of the matrix `arr`."""
    rows, columns = _matrix_shape("triu_indices_from", arr)
    return triu_indices(rows, k, columns)


def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    """The index that selects the main diagonal of an array with `ndim` axes of size `n`."""
    as_shape("diag_indices", (n, ndim), ValueError)
    return (arange(n),) * ndim


def diag_indices_from(arr: Any) -> tuple[Array, ...]:
    """The index that selects the main diagonal of `arr`, whose axes must all have one size."""
    shape = as_array("diag_indices_from", arr).shape
    if len(shape) < 2 or len(set(shape)) > 1:
        raise ValueError(f"[diag_indices_from] Expected two or more axes of one size, but got shape {shape}.")
    return diag_indices(shape[0], len(shape))


def mask_indices(
    n: int, mask_func: Callable[..., Array], k: int = 0, *, size: Any = None
) -> tuple[Array, ...]:
    """The `(rows, columns)` of an `n` by `n` matrix that `mask_func(matrix, k)`, such as `triu`, keeps.

    If the mask is traced, give `size`, as for `nonzero`.
    """
    return nonzero(mask_func(ones((n, n)), k), size=size)


def flatnonzero(a: Any, *, size: Any = None, fill_value: Any = None) -> Array:
    """The positions of the non-zero elements of the flattened array. `jit` needs `size`, as in `nonzero`."""
    return nonzero(as_array("flatnonzero", a).ravel(), size=size, fill_value=fill_value)[0]


def argwhere(a: Any, *, size: Any = None, fill_value: Any = None) -> Array:
    """A matrix with a row of coordinates for each non-zero element. `jit` needs `size`, as in `nonzero`."""
    x = as_array("argwhere", a)
    return stack(nonzero(atleast_1d(x), size=size, fill_value=fill_value), 1)[:, : x.ndim]


def unravel_index(indices: Any, shape: Any) -> tuple[Array, ...]:
    """Convert positions in a flattened array of `shape` to a tuple with the coordinates along each axis.

    Unlike in NumPy, negative positions count from the end, and those out of range are clamped.
    """
    rest, coordinates = as_array("unravel_index", indices), []
    sizes = list(shape) if np.iterable(shape) else [shape]
    if dtypes.is_integer(rest.dtype) and not any(isinstance(size, Array) for size in sizes):
        count = math.prod(int(size) if isinstance(size, np.generic) else size for size in sizes)
        check_index("unravel_index", rest, count, "elements")
    for size in reversed(sizes):
        rest, coordinate = divmod(rest, size)
        coordinates.append(coordinate)
    return tuple(
        where(rest > 0, size - 1, where(rest < -1, 0, x)) for size, x in zip(sizes, coordinates[::-1])
    )


def in_range(name: str, index: Any, size: Any, mode: str) -> Array:
    """Integer positions, brought within `size` as `mode` says."""
    index = as_array(name, index)
    if not dtypes.is_integer(index.dtype):
        raise TypeError(f"[{name}] Expected integer positions, but got {index._type}.")
    index = index.astype(default_int())
    if mode in ("wrap", "clip"):
        return index % size if mode == "wrap" else clip(index, 0, size - 1)
    if mode != "raise":
        raise ValueError(f"[{name}] mode must be 'raise', 'wrap' or 'clip', but got {mode!r}.")
    try:
        outside = bool(((index < 0) | (index >= size)).any())
    except errors.ConcretizationTypeError as error:
        raise errors.ConcretizationTypeError(
            f"[{name}] Traced positions need mode='wrap' or 'clip'. {error}"
        ) from None
    if outside:
        raise ValueError(f"[{name}] A position is out of range for size {size}.")
    return index


def ravel_multi_index(
    multi_index: Any, dims: Any, mode: str = "raise", order: str = "C", *, dtype: Any = None
) -> Array:
    """Convert a tuple of coordinates in an array of shape `dims` to positions in the flattened array.

    A coordinate out of range raises by default, which needs its value: under `jit`, give `mode` "wrap",
    "clip" or "ignore".
    """
    name = "ravel_multi_index"
    sizes = [as_dim(name, size) for size in dims]
    dtype = dtype_or(dtype, common_type(name, 0, *multi_index)[0])
    if len(multi_index) != len(sizes):
        raise ValueError(f"[{name}] Got {len(multi_index)} coordinates for shape {tuple(sizes)}.")
    if order not in ("C", "F"):
        raise ValueError(f"[{name}] order must be 'C' or 'F', but got {order!r}.")
    if math.prod(sizes) - 1 > dtypes.extremes(dtype)[1]:
        raise ValueError(f"[{name}] {dtype} cannot hold the positions of shape {tuple(sizes)}. Give `dtype`.")
    pairs = list(zip(broadcast_arrays(*multi_index), sizes))
    flat = zeros((), dtype)
    for index, size in pairs if order == "C" else pairs[::-1]:
        flat = flat * size + (index if mode == "ignore" else in_range(name, index, size, mode)).astype(dtype)
    return flat
