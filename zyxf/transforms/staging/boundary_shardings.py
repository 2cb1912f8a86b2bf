"""`jit`'s `in_shardings` and `out_shardings`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from zyxf.core import pytree
from zyxf.core.array import Array
from zyxf.core.layouts import without_layout
from zyxf.core.partition_specs import PartitionSpec
from zyxf.core.placement import constrain
from zyxf.core.pytree import PyTreeDef
from zyxf.core.shardings import Sharding, device_of
from zyxf.runtime.interface.device import Device


class BoundaryShardings(NamedTuple):
    """Pytrees of shardings that stop at or short of the traced arguments' leaves, and of the results'."""

    arguments: Any
    results: Any

    def device(self) -> Device | None:
        """The one that they name, if any."""
        leaves = [without_layout(leaf) for leaf in pytree.flatten(tuple(self))[0]]
        for leaf in leaves:
            if not isinstance(leaf, Sharding | PartitionSpec | None):
                raise TypeError(
                    f"jit's in_shardings and out_shardings must hold shardings, but got {leaf!r}."
                )
        named = {device_of(leaf) for leaf in leaves if isinstance(leaf, Sharding)} - {None}
        if len(named) > 1:
            raise ValueError(f"jit's in_shardings and out_shardings name different devices: {named}.")
        return next(iter(named), None)

    def on_arguments(self, arrays: Sequence[Array], structure: PyTreeDef) -> Sequence[Array]:
        if not pytree.flatten(self.arguments)[0]:
            return arrays
        positional, keywords = structure.children()
        if keywords.num_leaves:
            raise ValueError("A jitted function with in_shardings takes no traced keyword arguments.")
        prefix = tuple(self.arguments) if isinstance(self.arguments, list) else self.arguments
        return _constrained("jit's in_shardings", prefix, arrays, positional)

    def on_results(self, arrays: Sequence[Array], structure: PyTreeDef) -> Sequence[Array]:
        if not pytree.flatten(self.results)[0]:
            return arrays
        return _constrained("jit's out_shardings", self.results, arrays, structure)


NO_SHARDINGS = BoundaryShardings(None, None)


def _constrained(name: str, prefix: Any, arrays: Sequence[Array], structure: PyTreeDef) -> list[Array]:
    targets = map(without_layout, pytree.broadcast_prefix(prefix, structure.unflatten(arrays), name))
    return [x if target is None else constrain(name, x, target) for x, target in zip(arrays, targets)]
