"""Shows where an array lies."""

from collections.abc import Callable, Sequence
from typing import Any

from zyxf.core import pytree
from zyxf.core.array import Array, ConcreteArray, given_sharding, type_of
from zyxf.core.shardings import Sharding, sharding_in, whole_on
from zyxf.graph.splits import MeshType
from zyxf.runtime.discovery import default_device


def visualize_sharding(shape: Sequence[int], sharding: Sharding) -> None:
    """Print a box for each part of an array of this shape, with the devices that hold it and its shape.

    The last axis runs across, unless it is the only one, and the others run down.
    """
    holders: dict[tuple[int, ...], list[str]] = {}
    for device, index in sharding.devices_indices_map(shape).items():
        holders.setdefault(tuple(span.start or 0 for span in index), []).append(str(device))
    rows: dict[tuple[int, ...], list[str]] = {}
    for start, devices in sorted(holders.items()):
        label = f"{', '.join(devices)}: {sharding.shard_shape(shape)}"
        rows.setdefault(start[:-1] if len(start) > 1 else start, []).append(label)
    width = max(len(label) for row in rows.values() for label in row)
    edge = "+" + f"{'-' * (width + 2)}+" * max(map(len, rows.values()))
    print(edge)
    for row in rows.values():
        print(f"| {' | '.join(label.ljust(width) for label in row)} |", edge, sep="\n")


def visualize_array_sharding(arr: Array) -> None:
    """As `visualize_sharding`, for a concrete array."""
    visualize_sharding(arr.shape, arr.sharding)


def inspect_array_sharding(value: Any, *, callback: Callable[[Sharding], None]) -> None:
    """Call `callback` with the sharding of each array in a pytree.

    Under `jit` that is during tracing, which knows of constraints and explicit axes, but not of what the
    compiler will choose for automatic ones.
    """
    for x in pytree.flatten(value)[0]:
        if isinstance(x, ConcreteArray):
            callback(x.sharding)
        elif isinstance(type := type_of(x), MeshType):
            callback(given_sharding(x) or sharding_in(type))
        else:
            callback(given_sharding(x) or whole_on(default_device(), type.ndim, is_committed=False))
