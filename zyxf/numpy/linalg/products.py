"""Products and diagonals, in the forms that the Array API gives them."""

from collections.abc import Sequence
from typing import Any

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.float_ranges import widened
from zyxf.core.placement import with_out_sharding
from zyxf.lax.axes import normalize_axis
from zyxf.numpy.promotion import as_array, promote


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    """The cross product of vectors of 3 elements along `axis`."""
    a, b = (jnp.moveaxis(x, normalize_axis(axis, x, "cross"), -1) for x in promote("cross", x1, x2))
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError(f"[cross] Axis {axis} must have size 3, but has {a.shape[-1]} and {b.shape[-1]}.")
    dtype, a, b = a.dtype, widened(a), widened(b)
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    stacked = jnp.stack(parts, axis)
    return ops.cast(stacked, dtype, stacked.weak_type)


def matmul(x1: Any, x2: Any, /, *, precision: Any = None, preferred_element_type: Any = None) -> Array:
    """`x1 @ x2`: multiply the matrices in the last two axes. See `zyxf.numpy.matmul`."""
    return jnp.matmul(x1, x2, precision=precision, preferred_element_type=preferred_element_type)


def outer(x1: Any, x2: Any, /) -> Array:
    """The matrix of `x1[i] * x2[j]`. Unlike `zyxf.numpy.outer`, it takes only vectors."""
    a, b = promote("outer", x1, x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"[outer] Expected two vectors, but got shapes {a.shape} and {b.shape}.")
    return jnp.outer(a, b)


def diagonal(x: Any, /, *, offset: int = 0) -> Array:
    """The elements `x[..., i, i + offset]`: a diagonal of each matrix in the last two axes."""
    return jnp.diagonal(x, offset, -2, -1)


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Array:
    """The sum of `x[..., i, i + offset]` over `i`: that of a diagonal of each matrix in the last two axes."""
    return jnp.trace(x, offset, -2, -1, dtype)


@with_out_sharding
def tensordot(
    x1: Any,
    x2: Any,
    /,
    *,
    axes: Any = 2,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
) -> Array:
    """Multiply two arrays and sum over chosen pairs of their axes. See `zyxf.numpy.tensordot`."""
    return jnp.tensordot(x1, x2, axes, precision=precision, preferred_element_type=preferred_element_type)


def multi_dot(arrays: Sequence[Any], *, precision: Any = None) -> Array:
    """Multiply a chain of matrices, grouped for the least work. The first and last may be vectors."""
    factors = [as_array("multi_dot", x) for x in arrays]
    if (
        len(factors) < 2
        or any(x.ndim != 2 for x in factors[1:-1])
        or any(x.ndim not in (1, 2) for x in factors)
    ):
        raise ValueError(
            "[multi_dot] Expected two or more matrices, of which the first and last may be vectors, "
            f"but got shapes {[x.shape for x in factors]}."
        )
    count = len(factors)
    sizes: list[Any] = [factors[0].shape[0] if factors[0].ndim == 2 else 1]
    sizes += [x.shape[0] for x in factors[1:]] + [factors[-1].shape[1] if factors[-1].ndim == 2 else 1]
    # The least cost of the product of factors[i:j], and where it splits.
    best = {(i, i + 1): (0, i) for i in range(count)}
    for length in range(2, count + 1):
        for i in range(count - length + 1):
            j = i + length
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k) for k in range(i + 1, j)
            )

    def product(i: int, j: int) -> Array:
        k = best[i, j][1]
        return factors[i] if j == i + 1 else jnp.matmul(product(i, k), product(k, j), precision=precision)

    return product(0, count)
