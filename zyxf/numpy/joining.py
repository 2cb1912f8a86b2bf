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
    """Join arrays end to end along an axis that they already have.

    Args:
        arrays: A list or tuple of arrays, whose shapes are equal apart from `axis`.
        axis: The axis to join along. None flattens the arrays first.
        dtype: The dtype of the result, by default the one that the arrays promote to.

    Returns:
        An array whose size along `axis` is the sum of theirs.

    Example:
        >>> jnp.concatenate([jnp.array([1, 2]), jnp.array([3])])
        Array([1, 2, 3], dtype=int32)
    """
    _refuse_second_array("concatenate", axis)
    pieces = _pieces("concatenate", arrays, dtype)
    return _join("concatenate", [ravel(x) for x in pieces] if axis is None else pieces, axis or 0)


def concat(arrays: Any, /, *, axis: int | None = 0) -> Array:
    """Join arrays end to end along `axis`. It is the Array API's form of `concatenate`."""
    return concatenate(arrays, axis)


def append(arr: Any, values: Any, axis: int | None = None) -> Array:
    """A new array of `arr` followed by `values` along `axis`. With no axis, both are flattened first."""
    return concatenate(promote("append", arr, values), axis)


@with_shortcuts
def stack(arrays: Any, axis: int = 0, out: None = None, dtype: Any = None) -> Array:
    """Join arrays of one shape along a new axis.

    Args:
        arrays: A list or tuple of arrays.
        axis: The position of the new axis in the result.
        out: Must be None, since arrays are immutable.
        dtype: The dtype of the result, by default the one that the arrays promote to.

    Returns:
        An array with one more axis, of size `len(arrays)`.

    Example:
        >>> jnp.stack([jnp.array([1, 2]), jnp.array([3, 4])], axis=1)
        Array([[1, 3],
               [2, 4]], dtype=int32)
    """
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
    """Join arrays along the first axis, with vectors as rows.

    Args:
        tup: A list or tuple of arrays.
        dtype: The dtype of the result, by default the one that the arrays promote to.

    Returns:
        An array of at least two axes.

    Example:
        >>> jnp.vstack([jnp.array([1, 2]), jnp.array([3, 4])])
        Array([[1, 2],
               [3, 4]], dtype=int32)
    """
    return _join("vstack", [atleast_2d(x) for x in _pieces("vstack", tup, dtype)], 0)


def hstack(tup: Any, dtype: Any = None) -> Array:
    """Join arrays along the second axis, or vectors end to end.

    Args:
        tup: A list or tuple of arrays. A scalar counts as a vector of one element.
        dtype: The dtype of the result, by default the one that the arrays promote to.

    Returns:
        An array of at least one axis.

    Example:
        >>> jnp.hstack([jnp.ones((2, 1)), jnp.ones((2, 3))]).shape
        (2, 4)
    """
    pieces = [atleast_1d(x) for x in _pieces("hstack", tup, dtype)]
    return _join("hstack", pieces, 0 if pieces[0].ndim == 1 else 1)


def dstack(tup: Any, dtype: Any = None) -> Array:
    """Join arrays along the third axis, after giving each at least three axes as `atleast_3d` does."""
    return _join("dstack", [atleast_3d(x) for x in _pieces("dstack", tup, dtype)], 2)


def column_stack(tup: Any) -> Array:
    """Join arrays along the second axis, with vectors as columns."""
    pieces = _pieces("column_stack", tup)
    return _join("column_stack", [x if x.ndim > 1 else ops.reshape(x, (x.size, 1)) for x in pieces], 1)


def element_at(x: Array, axis: int, position: Dim) -> Array:
    return ops.reshape(ops.slice_axis(x, axis, position, 1), replaced(x.shape, axis))


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Array, ...]:
    """A tuple of the slices of `x` along `axis`, each without that axis: the inverse of `stack`."""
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
    """Cut an array into pieces along an axis.

    Args:
        ary: The array.
        indices_or_sections: A number of equal pieces, which must divide the axis, or the rising positions to
            cut at. It cannot be traced.
        axis: The axis to cut.

    Returns:
        A list of arrays, each with the rank of `ary`.

    Example:
        >>> [piece.tolist() for piece in jnp.split(jnp.arange(6), 3)]
        [[0, 1], [2, 3], [4, 5]]
        >>> [piece.tolist() for piece in jnp.split(jnp.arange(6), [1, 4])]
        [[0], [1, 2, 3], [4, 5]]
    """
    return _split("split", ary, indices_or_sections, axis)


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Cut an array as `split` does, but into a number of pieces that need not divide the axis.

    The first pieces are then one longer than the others.
    """
    return _split("array_split", ary, indices_or_sections, axis, equal=False)


def vsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    """Cut an array along its first axis, at the given positions or into that many equal pieces."""
    return _split("vsplit", ary, indices_or_sections, 0)


def hsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    """Cut an array along its second axis, or a vector along its only one, as `split` does."""
    x = as_array("hsplit", ary)
    return _split("hsplit", x, indices_or_sections, 0 if x.ndim == 1 else 1)


def dsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    """Cut an array along its third axis, at the given positions or into that many equal pieces."""
    return _split("dsplit", ary, indices_or_sections, 2)
