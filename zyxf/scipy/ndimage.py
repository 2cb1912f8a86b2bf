"""Interpolation of an array of any rank."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_dtypes, mixes_ranks
from zyxf.numpy.promotion import as_array
from zyxf.typing import ArrayLike

__all__ = ["map_coordinates"]


def _folded(index: Array, period: int, turn: int) -> Array:
    place = index % max(period, 1)
    return jnp.minimum(place, turn - place)


# Each brings any index into an axis of `size` elements.
_INSIDE: dict[str, Callable[[Array, int], Array]] = {
    "constant": lambda index, size: jnp.clip(index, 0, size - 1),
    "nearest": lambda index, size: jnp.clip(index, 0, size - 1),
    "wrap": lambda index, size: index % size,
    "mirror": lambda index, size: _folded(index, 2 * size - 2, 2 * size - 2),
    "reflect": lambda index, size: _folded(index, 2 * size, 2 * size - 1),
}


def _nearest_whole(x: Array) -> Array:
    return lax.round(x) if jnp.issubdtype(x.dtype, jnp.floating) else x


def _taps(coordinate: Array, order: int) -> list[tuple[Array, Array | int]]:
    """The indices that a coordinate lies among, each with its weight."""
    if order == 0:
        return [(_nearest_whole(coordinate).astype(jnp.int32), 1)]
    below = jnp.floor(coordinate)
    index, beyond = below.astype(jnp.int32), coordinate - below
    return [(index, 1 - beyond), (index + 1, beyond)]


@mixes_ranks
@mixes_dtypes
def map_coordinates(
    input: ArrayLike,
    coordinates: Sequence[ArrayLike],
    order: int,
    mode: str = "constant",
    cval: ArrayLike = 0.0,
) -> Array:
    """An array's values between its elements.

    Args:
        input: The array, of any rank.
        coordinates: For each of its axes, the positions along it. They broadcast together.
        order: 0 takes the nearest element, and 1 interpolates linearly.
        mode: How `a b c` goes on beyond its end: "constant" with `cval`, "nearest" with `c c`, "wrap" with
            `a b`, "mirror" with `b a`, and "reflect" with `c b`.
        cval: The value outside, in the mode "constant".

    Returns:
        The values, in the dtype of `input`. Integers are rounded.

    Example:
        >>> from zyxf.scipy.ndimage import map_coordinates
        >>> print(map_coordinates(jnp.array([2.0, 4.0]), [jnp.array([0.25, 1.5])], order=1))
        [2.5 2. ]
    """
    name = "map_coordinates"
    x, places = as_array(name, input), [jnp.asarray(coordinate) for coordinate in coordinates]
    if len(places) != x.ndim:
        raise ValueError(f"[{name}] {x._type} needs {x.ndim} arrays of coordinates, but got {len(places)}.")
    if mode not in _INSIDE:
        raise NotImplementedError(f"[{name}] The modes are {', '.join(_INSIDE)}, but got {mode!r}.")
    if order not in (0, 1):
        raise NotImplementedError(f"[{name}] The orders are 0 and 1, but got {order!r}.")
    terms, corners = [], list(itertools.product(*(_taps(place, order) for place in places)))
    wanteds = [jnp.broadcast_arrays(*(index for index, _ in corner)) for corner in corners]
    founds = [tuple(map(_INSIDE[mode], wanted, x.shape)) for wanted in wanteds]
    # One gather for all the corners, so that the gradient is one scatter.
    values = x[tuple(map(jnp.stack, zip(*founds)))] if x.ndim else [x]
    for corner, wanted, found, value in zip(corners, wanteds, founds, values):
        if mode == "constant":
            is_inside = functools.reduce(operator.and_, map(operator.eq, wanted, found), True)
            value = jnp.where(is_inside, value, jnp.asarray(cval, x.dtype))
        terms.append(functools.reduce(operator.mul, (weight for _, weight in corner), 1) * value)
    total = functools.reduce(operator.add, terms)
    return (_nearest_whole(total) if jnp.issubdtype(x.dtype, jnp.integer) else total).astype(x.dtype)
