"""How `vmap` maps a primitive.

`primitive_batchers[p] = rule` sets `rule(operands, axes, **params) -> (result, axis)`. An operand's axis is 0
if it is mapped and None if it is not. The result's may be any axis, or None if it is the same for every
batch element. A rule in `axis_primitive_batchers` first takes the axis's size and two arguments that are
None; one in `fancy_primitive_batchers` first takes an object with the `size`.
"""

from typing import Any

from zyxf import numpy as jnp
from zyxf.transforms.external.primitive import Primitive
from zyxf.transforms.external.rules import (
    axis_primitive_batchers,
    fancy_primitive_batchers,
    primitive_batchers,
)

__all__ = [
    "axis_primitive_batchers",
    "bdim_at_front",
    "defbroadcasting",
    "defvectorized",
    "fancy_primitive_batchers",
    "moveaxis",
    "not_mapped",
    "primitive_batchers",
]

not_mapped = None
moveaxis = jnp.moveaxis


def bdim_at_front(x: Any, bdim: int | None, size: Any) -> Any:
    """`x` with its mapped axis `bdim` first. If that is None, `x` is repeated `size` times."""
    return jnp.broadcast_to(x, (size, *jnp.shape(x))) if bdim is None else jnp.moveaxis(x, bdim, 0)


def defbroadcasting(prim: Primitive) -> None:
    """Set the rule of an elementwise primitive whose operands have one shape, or are scalars."""

    def rule(operands: Any, axes: Any, **params: Any) -> tuple[Any, Any]:
        size = next(x.shape[axis] for x, axis in zip(operands, axes) if axis is not None)
        stacks = [bdim_at_front(x, axis, size) for x, axis in zip(operands, axes)]
        rank = max(stack.ndim for stack in stacks)
        aligned = jnp.broadcast_arrays(
            *(jnp.expand_dims(x, tuple(range(1, 1 + rank - x.ndim))) for x in stacks)
        )
        results = prim.bind(*aligned, **params)
        return results, [0] * len(results) if prim.multiple_results else 0

    primitive_batchers[prim] = rule


def defvectorized(prim: Primitive) -> None:
    """Set the rule of an elementwise primitive of one operand."""
    defbroadcasting(prim)
