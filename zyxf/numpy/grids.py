"""Geometric ranges, and the objects that make arrays out of slices: `mgrid`, `ogrid`, `r_` and `c_`."""

from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.float_ranges import widened
from zyxf.graph import dtypes
from zyxf.numpy.arithmetic import sign
from zyxf.numpy.conversion import array
from zyxf.numpy.creation import arange, linspace, meshgrid
from zyxf.numpy.joining import concatenate, stack
from zyxf.numpy.logic import where
from zyxf.numpy.promotion import as_array, convert, dtype_or, inexact_dtype, result_type
from zyxf.numpy.shapes import broadcast_arrays, moveaxis
from zyxf.numpy.transcendental import log10


def _ends(name: str, start: Any, stop: Any, dtype: Any) -> tuple[Array, Array, Any]:
    dtype = dtype_or(dtype, inexact_dtype(result_type(start, stop)))
    wide = dtypes.arithmetic(inexact_dtype(dtype))
    return convert(name, start, wide), convert(name, stop, wide), dtype


def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    """`num` values from `base**start` to `base**stop`, with evenly spaced exponents."""
    start, stop, dtype = _ends("logspace", start, stop, dtype)
    exponents = linspace(start, stop, num, endpoint, axis=axis)
    return (widened(as_array("logspace", base)) ** exponents).astype(dtype)


def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Array:
    """`num` values from `start` to `stop`, each a constant multiple of the one before."""
    start, stop, dtype = _ends("geomspace", start, stop, dtype)
    start, stop = broadcast_arrays(start, stop)
    direction = sign(start)
    magnitudes = logspace(log10(start / direction), log10(stop / direction), num, endpoint)
    values = direction * magnitudes
    # The ends are exact: through a logarithm they could round past a whole number or the largest float.
    position = ops.iota(values.shape, 0)
    values = where(position == 0, start, where(position == num - 1, stop, values) if endpoint else values)
    return moveaxis(values, 0, axis).astype(dtype)


def _range(key: Any) -> Array:
    """The numbers of a slice. An imaginary step is a count, and then the stop is included."""
    if not isinstance(key, slice):
        raise TypeError(f"Expected a slice such as 0:5 or 0:1:5j, but got {key!r:.80}.")
    start, step = 0 if key.start is None else key.start, 1 if key.step is None else key.step
    if isinstance(step, complex):
        return linspace(start, key.stop, int(abs(step)))
    return arange(start, key.stop, step)


class Grid:
    """The coordinates of a grid, written as slices: `mgrid[0:2, 0:3]` or `ogrid[0:2, 0:3]`.

    `mgrid` stacks the full coordinate arrays. `ogrid` gives a list of arrays that broadcast to them. An
    imaginary step, as in `0:1:5j`, is a number of points, and then the stop is included.

    Example:
        >>> jnp.mgrid[0:2, 0:3].shape
        (2, 2, 3)
        >>> [x.shape for x in jnp.ogrid[0:2, 0:3]]
        [(2, 1), (1, 3)]
    """

    def __init__(self, sparse: bool) -> None:
        self._sparse = sparse

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, tuple):
            return _range(key)
        ranges = [_range(part) for part in key]
        ranges = [x.astype(result_type(*ranges)) for x in ranges]
        coordinates = meshgrid(*ranges, sparse=self._sparse, indexing="ij")
        return list(coordinates) if self._sparse else stack(coordinates)


class Joiner:
    """Joins the arrays, numbers and slices that index it: `r_` along the first axis, `c_` as columns.

    A first string "axis,rank,place" gives the axis to join on, the least rank, and where the axes of an entry
    of lower rank go. "r" and "c" make a vector a row or a column.

    Example:
        >>> jnp.r_[0:3, 7]
        Array([0, 1, 2, 7], dtype=int32)
        >>> jnp.c_[0:2, 5:7]
        Array([[0, 5],
               [1, 6]], dtype=int32)
    """

    def __init__(self, *defaults: int) -> None:
        self._defaults = defaults

    def __getitem__(self, key: Any) -> Array:
        entries = list(key) if isinstance(key, tuple) else [key]
        directive = entries.pop(0) if isinstance(entries[0], str) else ""
        given = [] if directive in ("", "r", "c") else [int(part) for part in directive.split(",")]
        axis, rank, place = *given, *self._defaults[len(given) :]
        parts = []
        for entry in entries:
            x = _range(entry) if isinstance(entry, slice) else array(entry)
            extra = max(rank - x.ndim, 0)
            before = place if place >= 0 else place + extra + 1
            parts.append(x.reshape([1] * min(before, extra) + [*x.shape] + [1] * (extra - before)))
        joined = concatenate(parts, axis)
        if joined.ndim == 1 and directive in ("r", "c"):
            return joined[None] if directive == "r" else joined[:, None]
        return joined


mgrid, ogrid = Grid(sparse=False), Grid(sparse=True)
r_, c_ = Joiner(0, 1, -1), Joiner(-1, 2, 0)
