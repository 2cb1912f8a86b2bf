"""Shows where an array lies."""

from collections.abc import Callable, Sequence
from typing import Any

from zyxf.core import pytree
from zyxf.core.array import Array, ConcreteArray, given_sharding, type_of
from zyxf.core.shardings import Sharding, require_one_device, whole_on
from zyxf.runtime.discovery import default_device


def visualize_sharding(shape: Sequence[int], sharding: Sharding) -> None:
    """Print a box for each device's part of an array of this shape. There is one, with the whole."""
    require_one_device("visualize_sharding", sharding.num_devices)
    (device,) = sharding.device_set
    label = f"| {device}: {sharding.shard_shape(shape)} |"
    edge = f"+{'-' * (len(label) - 2)}+"
    print(edge, label, edge, sep="\n")


def visualize_array_sharding(arr: Array) -> None:
    """As `visualize_sharding`, for a concrete array."""
    visualize_sharding(arr.shape, arr.sharding)


def inspect_array_sharding(value: Any, *, callback: Callable[[Sharding], None]) -> None:
    """Call `callback` with the sharding of each array in a pytree. Under `jit`, that is during tracing."""
    for x in pytree.flatten(value)[0]:
        device = x.device if isinstance(x, ConcreteArray) else default_device()
        callback(given_sharding(x) or whole_on(device, type_of(x).ndim))
