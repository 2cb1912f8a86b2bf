"""Makes an array from its devices' parts. There is one part, which is the whole."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zyxf import numpy as jnp
from zyxf.core import pytree
from zyxf.core.array import Array, is_array_like
from zyxf.core.layouts import Format, without_layout
from zyxf.core.placement import device_put
from zyxf.core.shardings import Index, Sharding, as_sharding, require_one_device
from zyxf.graph import dtypes
from zyxf.runtime.interface.device import Device


def _whole(name: str, shape: Sequence[int], sharding: Any, part: Any, dtype: Any = None) -> Array:
    array = device_put(part if is_array_like(part) else np.asarray(part), as_sharding(name, sharding))
    if array.shape != tuple(shape):
        raise ValueError(f"{name} needs a part of shape {tuple(shape)}, but got {array.shape}.")
    if dtype is not None and dtypes.canonical(dtype) != array.dtype:
        raise ValueError(f"{name} was given the dtype {dtypes.as_dtype(dtype)}, but data of {array.dtype}.")
    return array


def make_array_from_callback(
    shape: Sequence[int],
    sharding: Sharding | Format,
    data_callback: Callable[[Index], Any],
    dtype: Any = None,
) -> Array:
    """An array whose part on each device is `data_callback(index)`, where the index is a tuple of slices."""
    name = "make_array_from_callback"
    layout = as_sharding(name, without_layout(sharding))
    require_one_device(name, layout.num_devices)
    (index,) = layout.devices_indices_map(shape).values()
    return _whole(name, shape, layout, data_callback(index), dtype)


def make_array_from_single_device_arrays(
    shape: Sequence[int], sharding: Sharding, arrays: Sequence[Array], *, dtype: Any = None
) -> Array:
    """An array from `arrays`, which has its part on each device of `sharding`."""
    name = "make_array_from_single_device_arrays"
    if not isinstance(arrays, list | tuple):
        raise TypeError(f"{name} takes a list of arrays, but got {type(arrays).__name__}.")
    if len(arrays) != as_sharding(name, sharding).num_devices:
        raise ValueError(f"{name} needs an array for each device of {sharding}, but got {len(arrays)}.")
    return _whole(name, shape, sharding, arrays[0], dtype)


def make_array_from_process_local_data(sharding: Any, local_data: Any, global_shape: Any = None) -> Any:
    """Arrays from this process's part of each. `sharding` and `global_shape` may be pytrees, as the data."""
    name = "make_array_from_process_local_data"
    parts, structure = pytree.flatten(local_data)
    shardings = pytree.broadcast_prefix(sharding, local_data, f"{name}'s sharding")
    is_one_shape = isinstance(global_shape, tuple) and all(isinstance(size, int) for size in global_shape)
    is_shared = global_shape is None or is_one_shape
    shapes = [global_shape] * len(parts) if is_shared else structure.flatten_up_to(global_shape)
    return structure.unflatten(
        [
            _whole(name, np.shape(part) if shape is None else shape, layout, part)
            for part, layout, shape in zip(parts, shardings, shapes)
        ]
    )


def device_put_sharded(shards: Sequence[Any], devices: Sequence[Device]) -> Any:
    """Stack a pytree for each device along a new first axis, as `pmap` takes them."""
    if not isinstance(shards, Sequence) or len(shards) != len(devices) or not len(devices):
        raise ValueError(f"device_put_sharded needs a list with one pytree for each of {devices}.")
    require_one_device("device_put_sharded", len(devices))
    return pytree.map_leaves(lambda x: jnp.expand_dims(x, 0), device_put(shards[0], devices[0]))


def device_put_replicated(x: Any, devices: Sequence[Device]) -> Any:
    """Stack a copy of a pytree for each device along a new first axis, as `pmap` takes them."""
    return device_put_sharded([x] * len(devices), devices)
