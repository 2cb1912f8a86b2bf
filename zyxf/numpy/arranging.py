"""Arrays assembled from blocks, and turned or laid along a diagonal."""

import operator
from typing import Any

from zyxf.core.array import Array
from zyxf.lax.axes import normalize_axes, normalize_axis
from zyxf.numpy.conversion import array
from zyxf.numpy.diagonals import diag
from zyxf.numpy.joining import concatenate
from zyxf.numpy.promotion import as_array
from zyxf.numpy.rearranging import flip
from zyxf.numpy.shapes import moveaxis


def _assembled(blocks: Any) -> tuple[Array, int]:
    """The joined blocks, and how deep the lists were."""
    if isinstance(blocks, tuple) or (isinstance(blocks, list) and not blocks):
        raise ValueError(f"[block] Expected nested lists that are not empty, but got {blocks!r:.80}.")
    if not isinstance(blocks, list):
        return as_array("block", blocks), 0
    parts, depths = zip(*map(_assembled, blocks))
    if len(set(depths)) > 1:
        raise ValueError(f"[block] Lists must be nested equally deep, but got depths {depths}.")
    depth = depths[0] + 1
    rank = max(depth, *(part.ndim for part in parts))
    return concatenate([array(part, ndmin=rank) for part in parts], -depth), depth


def block(arrays: Any) -> Array:
    """Assemble an array from nested lists of blocks, such as `[[a, b], [c, d]]`.

    The innermost lists are joined along the last axis, the next along the axis before it, and so on.
    """
    return _assembled(arrays)[0]


def rot90(m: Any, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Array:
    """Rotate an array by `k` right angles, from the first of `axes` towards the second."""
    x = as_array("rot90", m)
    if len(axes) != 2:
        raise ValueError(f"[rot90] Expected two axes, but got {axes}.")
    normalize_axes(axes, x, "rot90")
    for _ in range(operator.index(k) % 4):
        x = flip(x, axes[1]).swapaxes(*axes)
    return x


def rollaxis(a: Any, axis: int, start: int = 0) -> Array:
    """Move `axis` to lie before the axis that is now at `start`. `moveaxis` is easier to use."""
    x = as_array("rollaxis", a)
    axis = normalize_axis(axis, x, "rollaxis")
    start = start if start == x.ndim else normalize_axis(start, x, "rollaxis")
    return moveaxis(x, axis, start - (start > axis))


def diagflat(v: Any, k: int = 0) -> Array:
    """The square matrix with the flattened `v` on diagonal `k`, and zeros elsewhere."""
    x = as_array("diagflat", v)
    return diag(x.astype(x.dtype).ravel(), k)
