"""Diagonals and triangles of matrices."""

from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dims, dtypes
from zyxf.graph.dims import Shape
from zyxf.graph.types import other_axes
from zyxf.lax.axes import normalize_axis
from zyxf.numpy import reductions
from zyxf.numpy.arguments import as_dim, as_shape, on_device, refuse_out, require_rank
from zyxf.numpy.promotion import as_array, default_float, dtype_or
from zyxf.runtime.interface.device import Device


def _rows_and_columns(name: str, shape: Shape, k: Any) -> tuple[Array, Array]:
    """Positions that are equal on diagonal `k`. The first is the greater below it."""
    rows, columns = ops.iota((shape[0], 1), 0), ops.iota((1, shape[1]), 1)
    if isinstance(k, int) and k == 0:
        return rows, columns
    offset = as_array(name, k)
    if offset.shape or not dtypes.is_integer(offset.dtype):
        raise ValueError(f"[{name}] k must be an integer scalar, but got {offset._type}.")
    return ops.add(rows, ops.cast(offset, dtypes.INT32)), columns


def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = None, *, device: Device | None = None) -> Array:
    """A matrix with ones on one diagonal, and zeros elsewhere.

    Args:
        N: The number of rows.
        M: The number of columns, by default `N`.
        k: The diagonal: 0 is the main one, positive ones are above it, and negative ones below.
        dtype: By default float32, or float64 with `enable_x64`.
        device: The device to commit the result to.

    Returns:
        An array of shape `(N, M)`.

    Example:
        >>> jnp.eye(2, 3, k=1)
        Array([[0., 1., 0.],
               [0., 0., 1.]], dtype=float32)
    """
    rows, columns = _rows_and_columns("eye", as_shape("eye", (N, N if M is None else M), ValueError), k)
    return on_device(ops.cast(ops.eq(rows, columns), dtype_or(dtype, default_float())), device)


def identity(n: Any, dtype: Any = None) -> Array:
    """The `n` by `n` matrix with ones on its main diagonal and zeros elsewhere, by default of floats."""
    return eye(n, dtype=dtype)


def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Array:
    """An `N` by `M` matrix with ones on and below diagonal `k`, and zeros above it."""
    rows, columns = _rows_and_columns("tri", as_shape("tri", (N, N if M is None else M)), k)
    return ops.cast(ops.le(columns, rows), dtype_or(dtype, dtypes.FLOAT32))


def tril(m: Any, k: Any = 0) -> Array:
    """The lower triangle of matrices: the elements above diagonal `k` become 0.

    Args:
        m: An array whose last two axes are the matrices.
        k: The diagonal: 0 is the main one, positive ones are above it, and negative ones below.

    Returns:
        An array of the same shape and dtype.

    Example:
        >>> jnp.tril(jnp.ones((3, 3), jnp.int32))
        Array([[1, 0, 0],
               [1, 1, 0],
               [1, 1, 1]], dtype=int32)
    """
    x = as_array("tril", m)
    require_rank("tril", x, 2)
    rows, columns = _rows_and_columns("tril", x.shape[-2:], k)
    return ops.select(ops.le(columns, rows), x, 0)


def triu(m: Any, k: Any = 0) -> Array:
    """The upper triangle of matrices: the elements below diagonal `k` become 0.

    Args:
        m: An array whose last two axes are the matrices.
        k: The diagonal: 0 is the main one, positive ones are above it, and negative ones below.

    Returns:
        An array of the same shape and dtype.

    Example:
        >>> jnp.triu(jnp.ones((3, 3), jnp.int32), 1)
        Array([[0, 1, 1],
               [0, 0, 1],
               [0, 0, 0]], dtype=int32)
    """
    x = as_array("triu", m)
    require_rank("triu", x, 2)
    rows, columns = _rows_and_columns("triu", x.shape[-2:], k)
    return ops.select(ops.le(rows, columns), x, 0)


def take_diagonal(x: Array, first: int, second: int, offset: Any = 0) -> Array:
    """A diagonal of two axes, as the last axis."""
    x = ops.transpose(x, (*other_axes(x.ndim, (first, second)), first, second))
    *batch, rows, columns = x.shape
    row, column = dims.maximum(-offset, 0), dims.maximum(offset, 0)
    size = dims.maximum(dims.minimum(rows - row, columns - column), 0)
    flat = ops.reshape(x, (*batch, rows * columns))
    start = 0 if size == 0 else row * columns + column
    if isinstance(columns, int):
        return ops.slice_axis(flat, len(batch), start, size, columns + 1)
    # A slice's stride cannot be symbolic.
    positions = ops.add(ops.mul(ops.iota((size,), 0), columns + 1), start)
    return ops.move_axis(ops.gather(flat, [positions], [len(batch)], unique=True), 0, len(batch))


def _diagonal(name: str, a: Any, offset: Any, axis1: int, axis2: int) -> Array:
    x = as_array(name, a)
    require_rank(name, x, 2)
    first, second = normalize_axis(axis1, x, name), normalize_axis(axis2, x, name)
    if first == second:
        raise ValueError(f"[{name}] {axis1} and {axis2} are the same axis of shape {x.shape}. Give two axes.")
    offset = as_dim(name, offset)
    # In JAX the main diagonal of a square matrix is never weak, though the others may be.
    if offset == 0 and x.shape[first] == x.shape[second]:
        x = ops.cast(x, x.dtype)
    return take_diagonal(x, first, second, offset)


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """The elements at `i` along `axis1` and `i + offset` along `axis2`, as a last axis that replaces both."""
    return _diagonal("diagonal", a, offset, axis1, axis2)


def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: None = None
) -> Array:
    """The sum of the elements at `i` along `axis1` and `i + offset` along `axis2`, over every `i`."""
    refuse_out("trace", out)
    return reductions.sum(_diagonal("trace", a, offset, axis1, axis2), -1, dtype)


def diag(v: Any, k: int = 0) -> Array:
    """Take a diagonal out of a matrix, or make a matrix with a vector on its diagonal.

    Args:
        v: A matrix or a vector.
        k: The diagonal: 0 is the main one, positive ones are above it, and negative ones below.

    Returns:
        For a matrix, the diagonal as a vector. For a vector, a square matrix with zeros elsewhere.

    Example:
        >>> jnp.diag(jnp.array([1, 2]))
        Array([[1, 0],
               [0, 2]], dtype=int32)
        >>> jnp.diag(jnp.array([[1, 2], [3, 4]]))
        Array([1, 4], dtype=int32)
    """
    x, offset = as_array("diag", v), as_dim("diag", k)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ValueError(f"[diag] Expected a vector or a matrix, but got shape {x.shape}. See diagonal.")
    size = x.shape[0] + dims.maximum(offset, -offset)
    row = x if offset == 0 else ops.pad(x, 0, [dims.maximum(offset, 0)], [size], [1])
    return ops.select(ops.eq(*_rows_and_columns("diag", (size, size), offset)), row, 0)
