"""Checks and small operations on stacks of matrices, which the factorisations share."""

from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dims, dtypes
from zyxf.graph.dims import Dim
from zyxf.lax.operands import as_operand


def as_matrices(name: str, x: Any, square: bool = False) -> Array:
    """An operand that can be factorised."""
    x = as_operand(name, x, "fc")
    require_matrices(name, x, square)
    if x.itemsize < 4:
        raise NotImplementedError(f"[{name}] {x.dtype} is not supported. Convert it to float32 with astype.")
    return ops.cast(x, x.dtype)


def as_hermitian(name: str, x: Any, symmetrize: bool) -> Array:
    """Square matrices, averaged with their adjoints if asked. That makes floats of integers."""
    if symmetrize:
        x = as_operand(name, x, "iufc")
        x = (
            ops.cast(x, dtypes.FLOAT64 if x.itemsize == 8 else dtypes.FLOAT32)
            if dtypes.is_integer(x.dtype)
            else x
        )
    x = as_matrices(name, x, square=True)
    return hermitian_part(x) if symmetrize else x


def require_matrices(name: str, x: Array, square: bool = False) -> None:
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        expected = "[..., n, n]" if square else "[..., m, n]"
        raise ValueError(f"[{name}] Expected matrices of shape {expected}, but got shape {x.shape}.")


def sizes(x: Array) -> tuple[int, int]:
    """The numbers of rows and columns, for an algorithm that needs them fixed."""
    m, n = x.shape[-2:]
    if not (isinstance(m, int) and isinstance(n, int)):
        raise TypeError(f"This needs matrices of a fixed size, but got shape {x.shape}.")
    return m, n


def is_fixed(x: Array) -> bool:
    return all(isinstance(size, int) for size in x.shape[-2:])


def shorter(x: Array) -> Dim:
    return dims.minimum(*x.shape[-2:])


def may_be_tall(x: Array) -> bool:
    return not dims.provably_le(*x.shape[-2:])


def may_be_wide(x: Array) -> bool:
    return not dims.provably_le(x.shape[-1], x.shape[-2])


def is_complex(x: Array) -> bool:
    return dtypes.is_complex(x.dtype)


def real(x: Array) -> Array:
    return ops.real(x) if is_complex(x) else x


def imaginary_part(x: Array) -> Array:
    """`1j * imag(x)`."""
    return (x - ops.conjugate(x)) * 0.5


def adjoint(x: Array) -> Array:
    return ops.conjugate(ops.swap_last_axes(x))


def hermitian_part(x: Array) -> Array:
    return x * 0.5 + adjoint(x) * 0.5


def times(a: Array, b: Array) -> Array:
    return ops.matmul(a, b, a.dtype, "highest")


def chain(a: Array, b: Array, c: Array) -> Array:
    return times(times(a, b), c)


def rows(x: Array) -> Array:
    """Each row's number, as a column."""
    return ops.iota((x.shape[-2], 1), 0)


def columns(x: Array) -> Array:
    """Each column's number, as a row."""
    return ops.iota((1, x.shape[-1]), 1)


def only(mask: Array, x: Array) -> Array:
    return ops.select(mask, x, 0)


def tril(x: Array, k: int = 0) -> Array:
    return only(rows(x) + k >= columns(x), x)


def triu(x: Array, k: int = 0) -> Array:
    return only(rows(x) + k <= columns(x), x)


def on_diagonal(x: Array) -> Array:
    return ops.eq(rows(x), columns(x))


def diagonal(x: Array) -> Array:
    """The diagonal of each square matrix."""
    n = x.shape[-1]
    if not isinstance(n, int):
        picked = ops.gather(x, [ops.iota((n,), 0)] * 2, (x.ndim - 2, x.ndim - 1), unique=True)
        return ops.move_axis(picked, 0, picked.ndim - 1)
    return ops.slice_axis(ops.reshape(x, (*x.shape[:-2], n * n)), x.ndim - 2, 0, n, n + 1)


def identity(like: Array, m: Dim, n: Dim) -> Array:
    """Identity matrices of `m` rows and `n` columns, with the batch axes and dtype of `like`."""
    ones = ops.cast(ops.eq(ops.iota((m, 1), 0), ops.iota((1, n), 1)), like.dtype)
    return ops.broadcast_to(ones, (*like.shape[:-2], m, n))


def resized(x: Array, m: Dim, n: Dim) -> Array:
    """`x` cut, or padded with zeros, to `m` rows and `n` columns."""
    for axis, size in ((x.ndim - 2, m), (x.ndim - 1, n)):
        kept = dims.minimum(size, x.shape[axis])
        x = x if dims.provably_le(x.shape[axis], size) else ops.slice_axis(x, axis, 0, kept)
    shape = (*x.shape[:-2], m, n)
    return x if x.shape == shape else ops.pad(x, 0, [0] * x.ndim, shape, [1] * x.ndim)


def take_rows(x: Array, order: Array) -> Array:
    """Row `order[..., i]` of each matrix as its row `i`."""
    batch = [ops.iota(order.shape, axis) for axis in range(x.ndim - 2)]
    return ops.gather(x, [*batch, order], range(x.ndim - 1), unique=True)
