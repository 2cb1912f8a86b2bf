"""Joins arrays together, and splits them apart."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.shortcuts import with_shortcuts
from zyxf.graph.dims import Dim, provably_lt
from zyxf.lax.axes import normalize_axis
from zyxf.numpy.arguments import as_dim, as_dims, is_sequence, refuse_out, replaced, require_rank
from zyxf.numpy.promotion import as_array, convert, dtype_or, promote
from zyxf.numpy.shapes import atleast_1d, atleast_2d, atleast_3d, expand_dims, ravel

# A kernel takes a limited number of arguments, so many pieces are joined in groups.
_GROUP_SIZE = 32


def _refuse_second_array(name: str, axis: Any) -> None:
    if is_sequence(axis):
        raise TypeError(
            f"[{name}] The second argument is the axis. Give the arrays as one list: {name}([a, b])."
        )


def _pieces(name: str, arrays: Any, dtype: Any = None) -> list[Array]:
    """The arrays of a sequence, or the rows of an array, in one dtype."""
    if isinstance(arrays, Array | np.ndarray):
        arrays = unstack(arrays)
    if not isinstance(arrays, Sequence):
        raise TypeError(f"[{name}] Expected a list or a tuple of arrays, but got {type(arrays).__name__}.")
    if not arrays:
        raise ValueError(f"[{name}] Give at least one array.")
    if dtype is None:
        return promote(name, *arrays)
    dtype = dtype_or(dtype, dtype)
    return [convert(name, x, dtype) for x in arrays]


def _join(name: str, pieces: Sequence[Array], axis: int) -> Array:
    require_rank(name, pieces[0], 1)
    axis = normalize_axis(axis, pieces[0], name)
    while len(pieces) > 1:
        groups = [pieces[start : start + _GROUP_SIZE] for start in range(0, len(pieces), _GROUP_SIZE)]
        pieces = [ops.concatenate(group, axis) for group in groups]
    return pieces[0]


@with_shortcuts
def concatenate(arrays: Any, axis: int | None = 0, dtype: Any = None) -> Array:
    """Join arrays along an axis that they have. With no axis they are flattened first."""
    _refuse_second_array("concatenate", axis)
    pieces = _pieces("concatenate", arrays, dtype)
    return _join("concatenate", [ravel(x) for x in pieces] if axis is None else pieces, axis or 0)


def concat(arrays: Any, /, *, axis: int | None = 0) -> Array:
    return concatenate(arrays, axis)


def append(arr: Any, values: Any, axis: int | None = None) -> Array:
    return concatenate(promote("append", arr, values), axis)


@with_shortcuts
def stack(arrays: Any, axis: int = 0, out: None = None, dtype: Any = None) -> Array:
    """Join arrays of one shape along a new axis."""
    _refuse_second_array("stack", axis)
    refuse_out("stack", out)
    pieces = _pieces("stack", arrays, dtype)
    shape = pieces[0].shape
    for piece in pieces:
        if piece.shape != shape:
            raise ValueError(
                f"[stack] Shapes must be equal, but got {shape} and {piece.shape}. See concatenate."
            )
    grown = expand_dims(pieces[0], axis)
    return _join("stack", [grown, *(ops.reshape(piece, grown.shape) for piece in pieces[1:])], axis)


def vstack(tup: Any, dtype: Any = None) -> Array:
    """Join along the first axis, with vectors as rows."""
    return _join("vstack", [atleast_2d(x) for x in _pieces("vstack", tup, dtype)], 0)


def hstack(tup: Any, dtype: Any = None) -> Array:
    """Join along the second axis, or vectors end to end."""
    pieces = [atleast_1d(x) for x in _pieces("hstack", tup, dtype)]
    return _join("hstack", pieces, 0 if pieces[0].ndim == 1 else 1)


def dstack(tup: Any, dtype: Any = None) -> Array:
    """Join along the third axis."""
    return _join("dstack", [atleast_3d(x) for x in _pieces("dstack", tup, dtype)], 2)


def column_stack(tup: Any) -> Array:
    """Join along the second axis, with vectors as columns."""
    pieces = _pieces("column_stack", tup)
    return _join("column_stack", [x if x.ndim > 1 else ops.reshape(x, (x.size, 1)) for x in pieces], 1)


def element_at(x: Array, axis: int, position: Dim) -> Array:
    return ops.reshape(ops.slice_axis(x, axis, position, 1), replaced(x.shape, axis))


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Array, ...]:
    """The arrays that `stack` would join into `x`."""
    x = as_array("unstack", x)
    axis = normalize_axis(axis, x, "unstack")
    return tuple(element_at(x, axis, position) for position in range(x.shape[axis]))


def _section_edges(name: str, size: Any, sections: Any, equal: bool) -> list[Dim]:
    if sections <= 0:
        raise ValueError(f"[{name}] The number of sections must be positive, but got {sections}.")
    each, spare = size // sections, size % sections
    if equal and spare != 0:
        raise ValueError(
            f"[{name}] Size {size} does not divide into {sections} equal parts. Use array_split."
        )
    return [section * each + min(section, spare) for section in range(sections + 1)]


def _split(name: str, ary: Any, where: Any, axis: int, equal: bool = True) -> list[Array]:
    x = as_array(name, ary)
    axis = normalize_axis(axis, x, name)
    size = x.shape[axis]
    if is_sequence(where):
        edges = [0, *as_dims(name, where), size]
    else:
        edges = _section_edges(name, size, as_dim(name, where), equal)
    ranges = list(itertools.pairwise(edges))
    if any(provably_lt(stop, start) for start, stop in ranges):
        raise ValueError(f"[{name}] Indices must rise from 0 to at most {size}, but got {edges[1:-1]}.")
    return [ops.slice_axis(x, axis, start, stop - start) for start, stop in ranges]


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Cut at the given indices, or into that many equal parts."""
    return _split("split", ary, indices_or_sections, axis)


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Like `split`, but the first parts may be one longer than the others."""
    return _split("array_split", ary, indices_or_sections, axis, equal=False)


def vsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    return _split("vsplit", ary, indices_or_sections, 0)


def hsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    x = as_array("hsplit", ary)
    return _split("hsplit", x, indices_or_sections, 0 if x.ndim == 1 else 1)


def dsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    return _split("dsplit", ary, indices_or_sections, 2)
