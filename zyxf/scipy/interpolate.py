"""Interpolation of values on a grid."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_dtypes, mixes_ranks
from zyxf.numpy.promotion import promote_inexact
from zyxf.tree_util import register_pytree_node_class
from zyxf.typing import ArrayLike

__all__ = ["RegularGridInterpolator"]

_NAME = "RegularGridInterpolator"


def _checked_method(method: str) -> str:
    if method not in ("linear", "nearest"):
        raise ValueError(f"[{_NAME}] method must be 'linear' or 'nearest', but got {method!r}.")
    return method


def _locate(knots: Array, x: Array) -> tuple[Array, Array]:
    """The interval that `x` is in or is nearest to, and how far along it `x` is."""
    cell = jnp.clip(jnp.searchsorted(knots, x) - 1, 0, knots.size - 2)
    return cell, (x - knots[cell]) / (knots[cell + 1] - knots[cell])


@register_pytree_node_class
class RegularGridInterpolator:
    """A function that interpolates values on a rectangular grid, whose spacing may vary. It is a pytree.

    Args:
        points: For each axis, its two or more coordinates, which must increase.
        values: An array whose first axes are those of the grid.
        method: "linear" or "nearest".
        bounds_error: Must be False, since a traced point cannot be checked.
        fill_value: The result outside the grid. None extrapolates.

    Example:
        >>> from zyxf.scipy.interpolate import RegularGridInterpolator
        >>> axis = jnp.array([0.0, 2.0])
        >>> print(RegularGridInterpolator((axis, axis), jnp.outer(axis, axis))(jnp.array([[1.0, 1.5]])))
        [1.5]
    """

    def __init__(
        self,
        points: Sequence[ArrayLike],
        values: ArrayLike,
        method: str = "linear",
        bounds_error: bool = False,
        fill_value: ArrayLike | None = math.nan,
    ) -> None:
        if bounds_error:
            raise NotImplementedError(f"[{_NAME}] bounds_error=True is not supported. Use fill_value.")
        self.method, self.bounds_error, self.fill_value = _checked_method(method), False, fill_value
        self.grid, [self.values] = tuple(map(jnp.asarray, points)), promote_inexact(_NAME, values)
        shapes = [knots.shape for knots in self.grid]
        if (
            shapes != [(size,) for size in self.values.shape[: len(shapes)]]
            or not shapes
            or min(shapes) < (2,)
        ):
            raise ValueError(
                f"[{_NAME}] The points must be vectors of two or more, as long as the first axes of the "
                f"values, {self.values.shape}, but have shapes {shapes}."
            )

    @mixes_ranks
    @mixes_dtypes
    def __call__(self, xi: Any, method: str | None = None) -> Array:
        """The values at points whose coordinates are along the last axis of `xi`, or are a tuple's items."""
        method, rank = _checked_method(method or self.method), len(self.grid)
        if isinstance(xi, tuple) and len(xi) == 1:
            [xi] = xi
        points = jnp.stack(jnp.broadcast_arrays(*xi), -1) if isinstance(xi, tuple) else jnp.asarray(xi)
        points = points.reshape(-1, rank) if points.ndim == 1 and not isinstance(xi, tuple) else points
        if points.shape[-1:] != (rank,):
            raise ValueError(f"[{_NAME}] Each point needs {rank} coordinates, but got shape {points.shape}.")
        coordinates, spread = jnp.unstack(points, axis=-1), (..., *[None] * (self.values.ndim - rank))
        places = list(map(_locate, self.grid, coordinates))
        if method == "nearest":
            result = self.values[tuple(cell + (part > 0.5) for cell, part in places)]
        else:
            corners = itertools.product(*([(cell, 1 - part), (cell + 1, part)] for cell, part in places))
            terms = (
                self.values[at] * functools.reduce(operator.mul, shares)[spread]
                for at, shares in (zip(*c) for c in corners)
            )
            result = functools.reduce(operator.add, terms)
        if self.fill_value is None:
            return result
        beyond = ((x < knots[0]) | (x > knots[-1]) for knots, x in zip(self.grid, coordinates))
        return jnp.where(functools.reduce(operator.or_, beyond)[spread], self.fill_value, result)

    def tree_flatten(self) -> tuple[tuple[Any, ...], str]:
        """Its arrays, and its method."""
        return (self.grid, self.values, self.fill_value), self.method

    @classmethod
    def tree_unflatten(cls, method: str, children: Sequence[Any]) -> "RegularGridInterpolator":
        """The inverse of `tree_flatten`. It checks nothing, as the leaves may be any objects."""
        self = object.__new__(cls)
        self.grid, self.values, self.fill_value = children
        self.method, self.bounds_error = method, False
        return self
