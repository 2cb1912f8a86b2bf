"""Cross, Kronecker and matrix-vector products."""

from typing import Any

from zyxf.core.array import Array
from zyxf.core.float_ranges import narrowed, widened
from zyxf.numpy.arguments import require_rank
from zyxf.numpy.conversion import array
from zyxf.numpy.creation import zeros_like
from zyxf.numpy.joining import stack
from zyxf.numpy.promotion import promote
from zyxf.numpy.shapes import moveaxis


def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    """The cross product of vectors of 3 or 2 elements, along `axisa` of `a` and `axisb` of `b`.

    The results lie along `axisc`, and `axis` sets all three. A missing third element counts as 0, and two
    vectors of 2 elements give only the third element of their product.
    """
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = promote("cross", a, b)
    u, v = list(moveaxis(widened(x), axisa, 0)), list(moveaxis(widened(y), axisb, 0))
    if not {len(u), len(v)} <= {2, 3}:
        raise ValueError(f"[cross] Expected vectors of 2 or 3 elements, but got {len(u)} and {len(v)}.")
    if len(u) == len(v) == 2:
        return narrowed(u[0] * v[1] - u[1] * v[0], x)
    u, v = [*u, zeros_like(u[0])], [*v, zeros_like(v[0])]
    return stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc, dtype=x.dtype)


def kron(a: Any, b: Any) -> Array:
    """The Kronecker product: a block for each element of `a`, which is that element times `b`."""
    x, y = promote("kron", a, b)
    x, y = array(x, ndmin=y.ndim), array(y, ndmin=x.ndim)
    blocks = x.reshape([n for size in x.shape for n in (size, 1)]) * y.reshape(
        [n for size in y.shape for n in (1, size)]
    )
    return blocks.reshape([n * m for n, m in zip(x.shape, y.shape)])


def matvec(x1: Any, x2: Any, /) -> Array:
    """Multiply matrices `(..., m, n)` by vectors `(..., n)`, to give `(..., m)`. Leading axes broadcast."""
    matrix, vector = promote("matvec", x1, x2)
    require_rank("matvec", matrix, 2)
    require_rank("matvec", vector, 1)
    return (matrix @ vector[..., None])[..., 0]


def vecmat(x1: Any, x2: Any, /) -> Array:
    """Multiply conjugated vectors `(..., m)` by matrices `(..., m, n)`. Leading axes broadcast."""
    vector, matrix = promote("vecmat", x1, x2)
    require_rank("vecmat", vector, 1)
    require_rank("vecmat", matrix, 2)
    return (vector.conj()[..., None, :] @ matrix)[..., 0, :]
