"""Resizes images, and arrays of any rank."""

import enum
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import zyxf.numpy as jnp
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_dtypes, mixes_ranks
from zyxf.lax import Precision
from zyxf.lax.axes import normalize_axes
from zyxf.numpy.promotion import as_array, promote_inexact

__all__ = ["ResizeMethod", "resize", "scale_and_translate"]


class ResizeMethod(enum.Enum):
    """How `resize` interpolates: the nearest pixel, linearly, by Lanczos's filters, cubically, or by area."""

    NEAREST = 0
    LINEAR = 1
    LANCZOS3 = 2
    LANCZOS5 = 3
    CUBIC = 4
    AREA = 6

    @staticmethod
    def from_string(s: str) -> "ResizeMethod":
        """The method with this name in lower case, or with another such as "bilinear" or "bicubic"."""
        if s not in _SPELLINGS:
            raise ValueError(f"Unknown resize method {s!r}. Name one of: {', '.join(_SPELLINGS)}.")
        return _SPELLINGS[s]


_SPELLINGS = {
    **{method.name.lower(): method for method in ResizeMethod},
    **dict.fromkeys(("bilinear", "trilinear", "triangle"), ResizeMethod.LINEAR),
    **dict.fromkeys(("bicubic", "tricubic"), ResizeMethod.CUBIC),
}


def _cubic(d: Array) -> Array:
    """Catmull and Rom's spline."""
    return jnp.where(d < 1, 1 + d * d * (3 * d - 5) / 2, jnp.where(d < 2, (1 - d) * (2 - d) ** 2 / 2, 0))


def _lanczos(lobes: int) -> Callable[[Array], Array]:
    return lambda d: jnp.where(d > lobes, 0, jnp.sinc(d) * jnp.sinc(d / lobes))


# Each gives a source pixel's weight from its distance.
_FILTERS: dict[ResizeMethod, Callable[[Array], Array]] = {
    ResizeMethod.LINEAR: lambda d: jnp.maximum(1 - d, 0),
    ResizeMethod.LANCZOS3: _lanczos(3),
    ResizeMethod.LANCZOS5: _lanczos(5),
    ResizeMethod.CUBIC: _cubic,
}


def _checked(name: str, image: Array, shape: Sequence[int], method: str | ResizeMethod) -> ResizeMethod:
    if len(shape) != image.ndim:
        raise ValueError(
            f"[{name}] shape needs a size for each axis of {image._type}, but got {tuple(shape)}."
        )
    return method if isinstance(method, ResizeMethod) else ResizeMethod.from_string(method)


@mixes_ranks
@mixes_dtypes
def _resample(
    image: Array,
    axis: int,
    size: int,
    scale: Any,
    shift: Any,
    method: ResizeMethod,
    antialias: bool,
    precision: Any,
) -> Array:
    # Pixel i covers [i, i + 1).
    centres, count = (jnp.arange(size) + 0.5 - shift) / scale, image.shape[axis]
    distances = abs(centres - (jnp.arange(count)[:, None] + 0.5))
    if method is ResizeMethod.AREA:
        # How much of each pixel a new one covers.
        weights = jnp.clip((1 + 1 / scale) / 2 - distances, 0, jnp.minimum(1, 1 / scale))
    else:
        weights = _FILTERS[method](distances * jnp.minimum(scale, 1) if antialias else distances)
    totals = weights.sum(0)
    counts = (centres >= 0) & (centres <= count) & (abs(totals) > 1000 * float(np.finfo(np.float32).eps))
    weights = jnp.where(counts, weights / jnp.where(counts, totals, 1), 0).astype(image.dtype)
    return jnp.moveaxis(jnp.tensordot(image, weights, (axis, 0), precision=precision), -1, axis)


def resize(
    image: Any,
    shape: Sequence[int],
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: Any = Precision.HIGHEST,
) -> Array:
    """Resample an image, or an array of any rank, to another shape.

    Args:
        image: The array.
        shape: The new size of every axis. Those that keep their size, such as the channels, are left alone.
        method: "nearest", "linear", "cubic", "lanczos3", "lanczos5", "area", or a `ResizeMethod`.
        antialias: Whether to blur an axis as it shrinks. "nearest" never does, and "area" always.
        precision: That of the matmuls that interpolate, as a `lax.Precision` or its name.

    Returns:
        An array of `shape`. Integers become floats, unless the method is "nearest".

    Example:
        >>> print(zyxf.image.resize(jnp.array([0.0, 4.0]), (4,), "linear"))
        [0. 1. 3. 4.]
    """
    image = as_array("resize", image)
    method = _checked("resize", image, shape, method)
    if method is not ResizeMethod.NEAREST:
        (image,) = promote_inexact("resize", image)
    for axis, (old, new) in enumerate(zip(image.shape, shape)):
        if old != new and method is ResizeMethod.NEAREST:
            image = jnp.take(image, (2 * np.arange(new) + 1) * old // (2 * new), axis)
        elif old != new:
            image = _resample(
                image, axis, new, new / old if old * new else 1.0, 0, method, antialias, precision
            )
    return image


def scale_and_translate(
    image: Any,
    shape: Sequence[int],
    spatial_dims: Sequence[int],
    scale: Any,
    translation: Any,
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: Any = Precision.HIGHEST,
) -> Array:
    """Zoom and shift an image: each point `p` moves to `p * scale + translation`, in an array of `shape`.

    `scale` and `translation` have a value for each axis in `spatial_dims`, and may be traced. Pixel `i`
    covers the interval from `i` to `i + 1`, and what the image does not cover is 0. The other arguments are
    as for `resize`, but the method cannot be "nearest".
    """
    name = "scale_and_translate"
    (image,), (scale, translation) = promote_inexact(name, image), promote_inexact(name, scale, translation)
    method, axes = _checked(name, image, shape, method), normalize_axes(tuple(spatial_dims), image, name)
    if method is ResizeMethod.NEAREST:
        raise ValueError(f'[{name}] The method "nearest" is for resize alone.')
    if not scale.shape == translation.shape == (len(axes),):
        raise ValueError(
            f"[{name}] scale and translation need a value for each of {len(axes)} axes, "
            f"but have shapes {scale.shape} and {translation.shape}."
        )
    for axis, factor, shift in zip(axes, scale, translation):
        image = _resample(image, axis, shape[axis], factor, shift, method, antialias, precision)
    return image
