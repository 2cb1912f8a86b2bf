"""Norms of vectors and matrices."""

import math
from typing import Any

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.lax.axes import normalize_axes
from zyxf.lax.linalg import matrices as mat
from zyxf.numpy.linalg.decompositions import svdvals
from zyxf.numpy.linalg.systems import inexact_matrices, inv
from zyxf.numpy.promotion import promote_inexact


def _vector_norm(name: str, x: Array, ord: Any, axes: tuple[int, ...], keepdims: bool) -> Array:
    if isinstance(ord, str):
        raise ValueError(
            f"[{name}] The order of a vector norm must be a number, such as inf, but got {ord!r}."
        )
    if ord is None or ord == 2:
        return jnp.sqrt(jnp.sum(mat.real(x * ops.conjugate(x)), axes, keepdims=keepdims))
    size = abs(x)
    if ord == math.inf:
        return jnp.max(size, axes, keepdims=keepdims, initial=0)
    if ord == -math.inf:
        return jnp.min(size, axes, keepdims=keepdims)
    if ord == 0:
        return jnp.sum(x != 0, axes, size.dtype, keepdims=keepdims)
    if ord == 1:
        return jnp.sum(size, axes, keepdims=keepdims)
    power = jnp.asarray(ord, size.dtype)
    return jnp.sum(size**power, axes, keepdims=keepdims) ** jnp.asarray(1 / ord, size.dtype)


def _matrix_norm(name: str, x: Array, ord: Any, axes: tuple[int, ...], keepdims: bool) -> Array:
    if ord in (None, "f", "fro"):
        return _vector_norm(name, x, 2, axes, keepdims)
    matrices = jnp.moveaxis(x, axes, (-2, -1))
    if ord in ("nuc", 2, -2):
        sizes = svdvals(matrices)
    elif ord in (1, -1, math.inf, -math.inf):
        sizes = jnp.sum(abs(matrices), -2 if abs(ord) == 1 else -1)
    else:
        raise ValueError(
            f"[{name}] The order of a matrix norm must be 'fro', 'nuc', or plus or minus 1, 2 or inf, "
            f"but got {ord!r}."
        )
    if ord == "nuc":
        result = jnp.sum(sizes, -1)
    else:
        result = jnp.max(sizes, -1, initial=0) if ord > 0 else jnp.min(sizes, -1)
    return jnp.expand_dims(result, axes) if keepdims else result


def _operand(name: str, x: Any) -> Array:
    [x] = promote_inexact(name, x)
    return ops.cast(x, x.dtype)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    """A vector norm over one axis, or a matrix norm over two. By default, the 2-norm of all the elements."""
    x = _operand("norm", x)
    axes = normalize_axes(axis, x, "norm")
    if len(axes) == 1 or (axis is None and ord is None):
        return _vector_norm("norm", x, ord, axes, keepdims)
    if len(axes) != 2:
        raise ValueError(f"[norm] A norm is over one axis or two, but got axes {axes} of shape {x.shape}.")
    return _matrix_norm("norm", x, ord, axes, keepdims)


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    """The norm of the elements along any number of axes."""
    x = _operand("vector_norm", x)
    return _vector_norm("vector_norm", x, ord, normalize_axes(axis, x, "vector_norm"), keepdims)


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    """The norm of the matrices in the last two axes."""
    x = _operand("matrix_norm", x)
    mat.require_matrices("matrix_norm", x)
    return _matrix_norm("matrix_norm", x, ord, (x.ndim - 2, x.ndim - 1), keepdims)


def cond(x: Any, p: Any = None) -> Array:
    """The condition number in the matrix norm of order `p`, by default 2. Infinite if `x` is singular."""
    x = inexact_matrices("cond", x, square=p not in (None, 2, -2))
    if 0 in x.shape[-2:]:
        raise ValueError(f"[cond] An empty matrix has no condition number, but got shape {x.shape}.")
    if p in (None, 2, -2):
        s = svdvals(x)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        ratio = matrix_norm(x, ord=p) * matrix_norm(inv(x), ord=p)
    return jnp.where(jnp.isnan(ratio) & ~jnp.any(jnp.isnan(x), (-2, -1)), math.inf, ratio)
