"""`associative_scan`, along an axis whose size may be symbolic."""

from collections.abc import Callable, Sequence
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.prefix_scan import Combine, prefix_scan
from zyxf.graph import dims
from zyxf.lax.axes import normalize_axis
from zyxf.lax.loops import scan
from zyxf.transforms.arguments import flatten_arrays, require_callable
from zyxf.transforms.interpreters.batching import vmap
from zyxf.transforms.rules.associative import scan_by_elements

_BLOCK = 128


def running_totals(combine: Combine, arrays: Sequence[Array], axis: int) -> Sequence[Array]:
    """As `prefix_scan`, whose depth needs a fixed size. A symbolic one is cut into blocks of a fixed size."""
    length = arrays[0].shape[axis]
    if not isinstance(length, dims.SymbolicDim):
        return prefix_scan(combine, arrays, axis)

    def where(flags: Array, chosen: Sequence[Array], others: Sequence[Array]) -> list[Array]:
        axes = (axis,) * flags.ndim
        return [ops.select(ops.broadcast(flags, x.shape, axes), x, y) for x, y in zip(chosen, others)]

    def skipping_padding(left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
        # Totals of padding could overflow, and an infinity would make NaN of the gradient.
        is_element = ops.reshape(right[0], right[0].shape[-1:])
        return [left[0], *where(is_element, combine(left[1:], right[1:]), left[1:])]

    def within_block(positions: Array) -> Sequence[Array]:
        clamped = ops.minimum(positions, length - 1)
        block = [ops.move_axis(ops.gather(x, [clamped], (axis,)), 0, axis) for x in arrays]
        is_element = ops.reshape(ops.lt(positions, length), (*[1] * axis, _BLOCK))
        return prefix_scan(skipping_padding, [is_element, *block], axis)[1:]

    def across_blocks(before: list[Array], block: tuple[Array, list[Array]]) -> Any:
        is_first, totals = block
        return where(is_first, totals, combine(before, totals)), before

    def offset(is_first: Array, before: list[Array], block: Sequence[Array]) -> list[Array]:
        return where(
            is_first, block, combine([ops.broadcast_to(x, y.shape) for x, y in zip(before, block)], block)
        )

    count = dims.ceil_div(length, _BLOCK)
    arrays = [ops.cast(x, x.dtype) for x in arrays]
    numbers = ops.iota((count, _BLOCK), 0)
    blocks = vmap(within_block)(ops.add(ops.mul(numbers, _BLOCK), ops.iota((count, _BLOCK), 1)))
    is_first = ops.eq(ops.iota((count,), 0), 0)
    totals = [ops.slice_axis(x, axis + 1, _BLOCK - 1, 1) for x in blocks]
    _, before = scan(across_blocks, [ops.slice_axis(x, axis, 0, 1) for x in arrays], (is_first, totals))
    padded = vmap(offset, out_axes=axis)(is_first, before, blocks)
    merged = (ops.reshape(x, (*x.shape[:axis], count * _BLOCK, *x.shape[axis + 2 :])) for x in padded)
    return [ops.slice_axis(x, axis, 0, length) for x in merged]


def associative_scan(fn: Callable[[Any, Any], Any], elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    """The running totals of an associative operation, computed in parallel in logarithmic depth.

    Under `jit`, an elementwise `fn` may be applied in another grouping, which stores less.
    Along an axis of symbolic size, that holds within blocks of 128, whose totals are combined in turn.

    Args:
        fn: Combines two pytrees like `elems`, the earlier elements first. It is given many elements at once,
            along `axis`, and must combine them position by position. It need not commute.
        elems: A pytree of arrays that have one length along `axis`.
        reverse: Whether to start from the last element. The first argument of `fn` is then the later one.
        axis: The axis to scan along.

    Returns:
        A pytree like `elems`, in which position `i` combines the elements from the start up to and including
        `i`.

    Example:
        >>> print(lax.associative_scan(jnp.maximum, jnp.array([2, 1, 4, 3])))
        [2 2 4 4]
    """
    require_callable(fn, "associative_scan")
    arrays, structure = flatten_arrays(elems, "elems")
    if not arrays:
        return elems
    axis = normalize_axis(axis, arrays[0], "associative_scan")
    if any(x.shape[axis : axis + 1] != (arrays[0].shape[axis],) for x in arrays):
        raise ValueError(
            f"associative_scan needs one size along axis {axis}, but got {[x.shape for x in arrays]}."
        )

    def combine(left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
        # As in JAX, only the leaves count: a tuple may stand for a named one.
        totals, found = flatten_arrays(
            fn(structure.unflatten(left), structure.unflatten(right)), "fn's result"
        )
        if len(totals) != len(arrays):
            raise ValueError(f"associative_scan's fn must return {structure}, but returned {found}.")
        return totals

    if (whole := scan_by_elements(combine, arrays, axis, reverse)) is not None:
        return structure.unflatten(whole)
    flipped = (axis,) if reverse else ()
    totals = running_totals(combine, [ops.flip(x, flipped) for x in arrays], axis)
    # In JAX, totals that were combined are never weak.
    return structure.unflatten(
        ops.flip(ops.cast(x, x.dtype) if x.weak_type and x.shape[axis] > 1 else x, flipped) for x in totals
    )
