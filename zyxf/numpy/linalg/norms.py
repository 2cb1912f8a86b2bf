"""Norms of vectors and matrices."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.float_ranges import widened
from zyxf.core.leniency import mixes_dtypes, mixes_ranks
from zyxf.graph import dtypes
from zyxf.lax.axes import normalize_axes
from zyxf.lax.linalg import matrices as mat
from zyxf.lax.linalg.spectral import counterturns
from zyxf.lax.squares import root_of_squares, squared_magnitude
from zyxf.numpy.linalg.decompositions import svd, svdvals
from zyxf.numpy.linalg.systems import inexact_matrices, inv
from zyxf.numpy.promotion import promote_inexact
from zyxf.transforms.autodiff.custom_jvp import custom_jvp


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _length(axes: tuple[int, ...], x: Array) -> Array:
    """The 2-norm, with `axes` kept."""
    # No square of a float16 leaves the range of float32.
    if x.dtype == dtypes.FLOAT16:
        return jnp.sqrt(jnp.sum(squared_magnitude(widened(x)), axes, keepdims=True))
    return root_of_squares(axes, widened(x))


@_length.defjvp
def _length_jvp(axes: tuple[int, ...], primals: Sequence[Array], tangents: Sequence[Array]) -> Any:
    length = _length(axes, *primals)
    terms = ops.conjugate(_direction(widened(primals[0]), length)) * widened(tangents[0])
    return length, jnp.sum(mat.real(terms), axes, keepdims=True)


@custom_jvp
def _direction(x: Array, length: Array) -> Array:
    """`x / length`, and 0 for a zero vector. It takes one division for each vector."""
    info = jnp.finfo(length.dtype)
    # A subnormal length has no reciprocal.
    boost = jnp.where(length < float(info.tiny), 1 / float(info.eps), jnp.ones_like(length))
    return x * ops.cast(boost, x.dtype) * ops.cast(1 / jnp.where(length == 0, 1, length * boost), x.dtype)


@_direction.defjvp
def _direction_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    unit = _direction(*primals)
    length, stretch = (ops.cast(x[1], unit.dtype) for x in (primals, tangents))
    return unit, (tangents[0] - unit * stretch) / length


def _power_norm(size: Array, ord: Any, axes: tuple[int, ...]) -> Array:
    """With `axes` kept. The element that matters most is scaled to 1, so that no power leaves the range."""
    extreme = (
        functools.partial(jnp.max, initial=0) if ord > 0 else functools.partial(jnp.min, initial=math.inf)
    )
    peak = extreme(ops.stop_gradient(size), axes, keepdims=True)
    is_ordinary = (peak > 0) & (peak < math.inf)
    scale, power = jnp.where(is_ordinary, peak, 1), jnp.asarray(ord, size.dtype)
    ratios = jnp.where(is_ordinary, size / scale, 1)
    return jnp.where(is_ordinary, scale * jnp.sum(ratios**power, axes, keepdims=True) ** (1 / power), peak)


def _vector_norm(name: str, x: Array, ord: Any, axes: tuple[int, ...], keepdims: bool) -> Array:
    if isinstance(ord, str):
        raise ValueError(
            f"[{name}] The order of a vector norm must be a number, such as inf, but got {ord!r}."
        )
    if ord not in (0, 1, math.inf, -math.inf):
        kept = _length(axes, x) if ord in (None, 2) else _power_norm(widened(abs(x)), ord, axes)
        return ops.cast(kept if keepdims else jnp.squeeze(kept, axes), dtypes.real_part(x.dtype))
    size = abs(x)
    if ord == math.inf:
        return jnp.max(size, axes, keepdims=keepdims, initial=0)
    if ord == -math.inf:
        return jnp.min(size, axes, keepdims=keepdims)
    if ord == 0:
        return jnp.sum(x != 0, axes, size.dtype, keepdims=keepdims)
    return jnp.sum(size, axes, keepdims=keepdims)


@custom_jvp
def _polar(a: Array, u: Array, s: Array, vh: Array) -> Array:
    """`u @ vh`, for the SVD of `a`. Unlike its factors, it is smooth where singular values tie."""
    return mat.times(u, vh)


@_polar.defjvp
@mixes_ranks
@mixes_dtypes
def _polar_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    (_, u, s, vh), change = primals, tangents[0]
    across, down = mat.times(change, mat.adjoint(vh)), mat.times(mat.adjoint(u), change)
    inner = mat.times(mat.adjoint(u), across)
    total = mat.chain(u, 2 * counterturns(s, inner), vh)
    if mat.may_be_tall(change):
        total = total + mat.times((across - mat.times(u, inner)) / s[..., None, :], vh)
    if mat.may_be_wide(change):
        total = total + mat.times(u, (down - mat.times(inner, vh)) / s[..., None])
    return _polar(*primals), total


def _along(slope: Array, change: Array) -> Array:
    return jnp.sum(mat.real(ops.conjugate(slope) * change), (-2, -1))


@custom_jvp
def _with_slope(a: Array, slope: Array, value: Array) -> Array:
    """`value`, as the function of `a` whose gradient is `slope`."""
    return value


@_with_slope.defjvp
def _with_slope_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    return _with_slope(*primals), _along(primals[1], tangents[0])


@custom_jvp
def _nuclear(a: Array) -> Array:
    return jnp.sum(svdvals(a), -1)


@_nuclear.defjvp
def _nuclear_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    u, s, vh = svd(primals[0], full_matrices=False)
    return jnp.sum(s, -1), _along(_polar(*primals, u, s, vh), *tangents)


def _extreme(largest: bool, sizes: Array) -> Array:
    return jnp.max(sizes, -1, initial=0) if largest else jnp.min(sizes, -1)


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _spectral(orders: tuple[int, ...], a: Array) -> list[Array]:
    """The norms of orders 2 or -2: the largest or the least singular value."""
    s = svdvals(a)
    return [_extreme(ord > 0, s) for ord in orders]


@_spectral.defjvp
@mixes_ranks
def _spectral_jvp(orders: tuple[int, ...], primals: Sequence[Array], tangents: Sequence[Array]) -> Any:
    """Only a value's own vectors are read, so ties among the others do not reach a second derivative."""
    u, s, vh = svd(primals[0], full_matrices=False)

    def dual(ord: int) -> tuple[Array, Array]:
        value = _extreme(ord > 0, ops.stop_gradient(s))
        own = s == value[..., None]
        # As in a maximum, equal values share it, and so does the initial zero.
        shares = jnp.sum(own, -1, s.dtype) + ((value == 0) & (ord > 0)).astype(s.dtype)
        slope = mat.times(mat.only(own[..., None, :], u), mat.only(own[..., None], vh))
        slope = slope / ops.cast(shares, slope.dtype)[..., None, None]
        return _with_slope(*primals, slope, value), _along(slope, *tangents)

    return tuple(map(list, zip(*map(dual, orders))))


def _matrix_norm(name: str, x: Array, ord: Any, axes: tuple[int, ...], keepdims: bool) -> Array:
    if ord in (None, "f", "fro"):
        return _vector_norm(name, x, 2, axes, keepdims)
    matrices = jnp.moveaxis(x, axes, (-2, -1))
    if ord == "nuc":
        result = _nuclear(matrices)
    elif ord in (2, -2):
        [result] = _spectral((ord,), matrices)
    elif ord in (1, -1, math.inf, -math.inf):
        sizes = jnp.sum(abs(matrices), -2 if abs(ord) == 1 else -1)
        result = _extreme(ord > 0, sizes)
    else:
        raise ValueError(
            f"[{name}] The order of a matrix norm must be 'fro', 'nuc', or plus or minus 1, 2 or inf, "
            f"but got {ord!r}."
        )
    return jnp.expand_dims(result, axes) if keepdims else result


def _operand(name: str, x: Any) -> Array:
    [x] = promote_inexact(name, x)
    return ops.cast(x, x.dtype)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    """The norm of vectors along one axis, or of matrices along two.

    Args:
        x: The array. Integers are converted to floats.
        ord: For vectors, any number `p` for the p-norm, by default 2: `inf` gives the greatest magnitude, and
            0 the count of non-zeros. For matrices, "fro" (the default), "nuc", or plus or minus 1, 2 or
            `inf`.
        axis: One axis or a pair. By default all: `x` must then be a vector or a matrix, unless `ord` is None
            too, which gives the 2-norm of all the elements.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        Real floats. Squares out of range do not spoil the 2-norm, and its gradient at a zero vector is 0.

    Example:
        >>> x = jnp.array([[3.0, 4.0], [6.0, 8.0]])
        >>> jnp.linalg.norm(x, axis=1).round(3)
        Array([ 5., 10.], dtype=float32)
    """
    x = _operand("norm", x)
    axes = normalize_axes(axis, x, "norm")
    if len(axes) == 1 or (axis is None and ord is None):
        return _vector_norm("norm", x, ord, axes, keepdims)
    if len(axes) != 2:
        raise ValueError(f"[norm] A norm is over one axis or two, but got axes {axes} of shape {x.shape}.")
    return _matrix_norm("norm", x, ord, axes, keepdims)


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    """The `ord`-norm of the elements along any number of axes, by default all, taken as one vector."""
    x = _operand("vector_norm", x)
    return _vector_norm("vector_norm", x, ord, normalize_axes(axis, x, "vector_norm"), keepdims)


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    """The norm of the matrices in the last two axes. `ord` is as in `norm`."""
    x = _operand("matrix_norm", x)
    mat.require_matrices("matrix_norm", x)
    return _matrix_norm("matrix_norm", x, ord, (x.ndim - 2, x.ndim - 1), keepdims)


def cond(x: Any, p: Any = None) -> Array:
    """The condition number in the matrix norm of order `p`, by default 2. Infinite if `x` is singular."""
    x = inexact_matrices("cond", x, square=p not in (None, 2, -2))
    if 0 in x.shape[-2:]:
        raise ValueError(f"[cond] An empty matrix has no condition number, but got shape {x.shape}.")
    if p in (None, 2, -2):
        ratio = ops.div(*_spectral((-2, 2) if p == -2 else (2, -2), x))
    else:
        ratio = matrix_norm(x, ord=p) * matrix_norm(inv(x), ord=p)
    return jnp.where(jnp.isnan(ratio) & ~jnp.any(jnp.isnan(x), (-2, -1)), math.inf, ratio)
