"""Functions that change an array's shape or the order of its axes."""

from collections.abc import Callable, Sequence
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.placement import with_out_sharding
from zyxf.core.shortcuts import with_shortcuts
from zyxf.core.tracing import assume_le
from zyxf.graph.dims import Shape, exact_quotient, product
from zyxf.graph.types import without_axes
from zyxf.lax.axes import normalize_axes, normalize_axis
from zyxf.numpy.arguments import as_dims, as_shape, common_shape, is_sequence, replaced, require_rank
from zyxf.numpy.promotion import as_array


def _with_inferred_size(x: Array, shape: Shape) -> Shape:
    if -1 not in shape:
        return shape
    axis = shape.index(-1)
    others = replaced(shape, axis)
    size = None if -1 in others else exact_quotient(x.size, product(others))
    if size is None:
        raise TypeError(
            f"[reshape] Shape {x.shape} has {x.size} elements, so it cannot become shape {shape}. "
            "Give -1 at most once, beside sizes whose product divides that number."
            + ("" if isinstance(x.size, int) else " In dynamic_axes, '4*n' declares a multiple of 4.")
        )
    return replaced(shape, axis, size)


@with_shortcuts
@with_out_sharding
def reshape(
    a: Any, shape: Any, order: str = "C", *, copy: bool | None = None, out_sharding: Any = None
) -> Array:
    """The same elements in a new shape.

    Args:
        a: The array.
        shape: The new sizes, which cannot be traced. One may be -1, and is then worked out from the others.
        order: "C" takes the elements with the last axis changing fastest, and "F" with the first.
        copy: If true, the result outlives the donation or deletion of `a`.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        An array of that shape.

    Example:
        >>> jnp.reshape(jnp.arange(6), (2, -1))
        Array([[0, 1, 2],
               [3, 4, 5]], dtype=int32)
    """
    x = as_array("reshape", a)
    sizes = _with_inferred_size(x, as_dims("reshape", shape))
    if order == "C":
        result = ops.reshape(x, sizes)
    elif order == "F":
        result = transpose(ops.reshape(transpose(x), sizes[::-1]))
    else:
        error = NotImplementedError if order in ("A", "K") else ValueError
        raise error(f"[reshape] order must be 'C' or 'F', but got {order!r}.")
    return result.copy() if copy else result


@with_out_sharding
def ravel(a: Any, order: str = "C", *, out_sharding: Any = None) -> Array:
    """Flatten an array into a vector.

    Args:
        a: The array.
        order: "C" takes the elements with the last axis changing fastest, and "F" with the first.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        A vector of all the elements.

    Example:
        >>> jnp.ravel(jnp.array([[1, 2], [3, 4]]))
        Array([1, 2, 3, 4], dtype=int32)
    """
    x = as_array("ravel", a)
    return reshape(x, (x.size,), order)


@with_shortcuts
def squeeze(a: Any, axis: Any = None) -> Array:
    """Remove axes of size 1.

    Args:
        a: The array.
        axis: The axis or axes to remove, which must have size 1. By default all that do.

    Returns:
        The same elements, with fewer axes.

    Example:
        >>> jnp.squeeze(jnp.ones((1, 3, 1)), axis=0).shape
        (3, 1)
    """
    x = as_array("squeeze", a)
    if axis is None:
        return ops.reshape(x, [size for size in x.shape if size == 0 or assume_le(2, size)])
    axes = normalize_axes(axis, x, "squeeze")
    if any(x.shape[position] != 1 for position in axes):
        raise ValueError(f"[squeeze] Only axes of size 1 can go, but got axis {axis} of shape {x.shape}.")
    return ops.reshape(x, without_axes(x.shape, axes))


@with_shortcuts
def expand_dims(a: Any, axis: Any) -> Array:
    """Add axes of size 1.

    Args:
        a: The array.
        axis: The position of the new axis in the result, or a sequence of positions.

    Returns:
        The same elements, with more axes.

    Example:
        >>> jnp.expand_dims(jnp.ones(3), (0, -1)).shape
        (1, 3, 1)
    """
    x = as_array("expand_dims", a)
    added = as_dims("expand_dims", axis)
    rank = x.ndim + len(added)
    axes = {position % rank for position in added if -rank <= position < rank}
    if len(axes) != len(added):
        raise ValueError(
            f"[expand_dims] New axes of shape {x.shape} must be distinct and from {-rank} to {rank - 1}, "
            f"but got {axis}."
        )
    sizes = iter(x.shape)
    return ops.reshape(x, [1 if position in axes else next(sizes) for position in range(rank)])


@with_shortcuts
def transpose(a: Any, axes: Sequence[int] | None = None) -> Array:
    """Put the axes in another order.

    Args:
        a: The array.
        axes: For each axis of the result, the axis of `a` that it is. By default the order is reversed.

    Returns:
        The array with its axes permuted.

    Example:
        >>> jnp.transpose(jnp.ones((2, 3, 4)), (1, 2, 0)).shape
        (3, 4, 2)
    """
    x = as_array("transpose", a)
    if axes is None:
        return ops.transpose(x, reversed(range(x.ndim)))
    return ops.transpose(x, [normalize_axis(axis, x, "transpose") for axis in axes])


def permute_dims(a: Any, /, axes: Sequence[int]) -> Array:
    """Put the axes in the order `axes`. It is the Array API's form of `transpose`."""
    return transpose(as_array("permute_dims", a), axes)


def matrix_transpose(x: Any, /) -> Array:
    """Swap the last two axes, which transposes each matrix of a stack."""
    x = as_array("matrix_transpose", x)
    require_rank("matrix_transpose", x, 2)
    return ops.swap_last_axes(x)


@with_shortcuts
def swapaxes(a: Any, axis1: int, axis2: int) -> Array:
    """Exchange two axes.

    Args:
        a: The array.
        axis1: One axis.
        axis2: The other.

    Returns:
        The array with those two axes in each other's place.

    Example:
        >>> jnp.swapaxes(jnp.ones((2, 3, 4)), 0, 2).shape
        (4, 3, 2)
    """
    x = as_array("swapaxes", a)
    try:
        first, second = normalize_axis(axis1, x, "swapaxes"), normalize_axis(axis2, x, "swapaxes")
    except ValueError as error:
        raise IndexError(*error.args) from None
    return ops.transpose(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


@with_shortcuts
def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    """Move axes to new positions. The others keep their order.

    Args:
        a: The array.
        source: The axis or axes to move.
        destination: The position of each in the result.

    Returns:
        The array with its axes permuted.

    Example:
        >>> jnp.moveaxis(jnp.ones((2, 3, 4)), 0, -1).shape
        (3, 4, 2)
    """
    x = as_array("moveaxis", a)
    sources, destinations = (
        [normalize_axis(axis, x, "moveaxis") for axis in (axes if is_sequence(axes) else [axes])]
        for axes in (source, destination)
    )
    moved = dict(zip(destinations, sources))
    if not len(sources) == len(destinations) == len(moved) == len(set(sources)):
        raise ValueError(f"[moveaxis] {source} and {destination} must name equally many axes, each once.")
    staying = (axis for axis in range(x.ndim) if axis not in sources)
    return ops.transpose(x, [moved[axis] if axis in moved else next(staying) for axis in range(x.ndim)])


@with_shortcuts
@with_out_sharding
def broadcast_to(array: Any, shape: Any, *, out_sharding: Any = None) -> Array:
    """Repeat an array along new leading axes, and along its axes of size 1, to fill a shape.

    Args:
        array: The array. Counting from the last axis, each size must be 1 or the one in `shape`.
        shape: The shape of the result.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        An array of that shape.

    Example:
        >>> jnp.broadcast_to(jnp.array([1, 2, 3]), (2, 3))
        Array([[1, 2, 3],
               [1, 2, 3]], dtype=int32)
    """
    return ops.broadcast_to(as_array("broadcast_to", array), as_shape("broadcast_to", shape))


def broadcast_shapes(*shapes: Any) -> tuple[Any, ...]:
    """The shape that arrays of these shapes broadcast to. It raises `ValueError` if there is none."""
    return common_shape("broadcast_shapes", *(as_shape("broadcast_shapes", shape) for shape in shapes))


def broadcast_arrays(*args: Any) -> Sequence[Array]:
    """A list of the arrays, each repeated to fill the shape that they all broadcast to."""
    arrays = [as_array("broadcast_arrays", x) for x in args]
    shape = common_shape("broadcast_arrays", *(x.shape for x in arrays))
    return [ops.broadcast_to(x, shape) for x in arrays]


def _reshape_each(name: str, arguments: Sequence[Any], grown: Callable[[Shape], Shape]) -> Any:
    arrays = [as_array(name, x) for x in arguments]
    results = [ops.reshape(x, grown(x.shape)) for x in arrays]
    return results[0] if len(results) == 1 else results


def _at_least_2d(shape: Shape) -> Shape:
    return (1,) * (2 - len(shape)) + shape


def atleast_1d(*arys: Any) -> Any:
    """Each array with at least one axis: a scalar becomes a vector. Several arrays give a list."""
    return _reshape_each("atleast_1d", arys, lambda shape: shape or (1,))


def atleast_2d(*arys: Any) -> Any:
    """Each array with at least two axes: a vector becomes a row. Several arrays give a list."""
    return _reshape_each("atleast_2d", arys, _at_least_2d)


def atleast_3d(*arys: Any) -> Any:
    """Each array with at least three axes: `(n,)` becomes `(1, n, 1)`, and `(m, n)` becomes `(m, n, 1)`."""
    return _reshape_each("atleast_3d", arys, lambda shape: shape if shape[2:] else (*_at_least_2d(shape), 1))
