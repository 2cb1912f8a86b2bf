"""Makes an array from its devices' parts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zyxf import numpy as jnp
from zyxf.core import pytree
from zyxf.core.array import Array, ConcreteArray, is_array_like
from zyxf.core.layouts import Format, without_layout
from zyxf.core.meshes import Mesh
from zyxf.core.partition_specs import PartitionSpec
from zyxf.core.placement import device_put
from zyxf.core.sharded import ShardedArray, placement_for
from zyxf.core.shardings import Index, NamedSharding, Sharding, as_sharding, is_spread
from zyxf.graph import dtypes
from zyxf.graph.splits import plain
from zyxf.runtime.interface.device import Device

# The name of a `pmap`'s axis that has none.
UNNAMED = "_pmap_axis"


def _assembled(
    name: str, shape: Sequence[int], sharding: Sharding, parts: Sequence[Any], dtype: Any = None
) -> Array:
    """`parts` are those of this process's devices, in order."""
    targets = sharding._addressable_device_assignment if is_spread(sharding) else [sharding]
    arrays = [
        device_put(x if is_array_like(x) else np.asarray(x), target) for x, target in zip(parts, targets)
    ]
    if not arrays:
        raise ValueError(f"{name} needs a sharding with a device of this process, but got {sharding}.")
    dtype = arrays[0].dtype if dtype is None else dtypes.canonical(dtype)
    for array in arrays:
        if array.shape != sharding.shard_shape(shape):
            raise ValueError(
                f"{name} needs a part of shape {sharding.shard_shape(shape)}, but got {array.shape}."
            )
        if array.dtype != dtype:
            raise ValueError(f"{name} needs parts of the dtype {dtype}, but got data of {array.dtype}.")
    if not is_spread(sharding):
        return arrays[0]
    if not all(isinstance(array, ConcreteArray) for array in arrays):
        raise TypeError(f"{name} takes concrete arrays, so call it outside jit, grad and vmap.")
    type = plain(arrays[0]._type).with_shape(tuple(shape))
    return ShardedArray(type, placement_for(sharding, type.shape), arrays)._spelled(sharding)


def make_array_from_callback(
    shape: Sequence[int],
    sharding: Sharding | Format,
    data_callback: Callable[[Index], Any],
    dtype: Any = None,
) -> Array:
    """An array whose part on each device is `data_callback(index)`, where the index is a tuple of slices."""
    name = "make_array_from_callback"
    layout = as_sharding(name, without_layout(sharding))
    indices = layout.addressable_devices_indices_map(shape).values()
    # Devices that hold the same part share one call.
    parts = {key: data_callback(index) for key, index in {repr(index): index for index in indices}.items()}
    return _assembled(name, shape, layout, [parts[repr(index)] for index in indices], dtype)


def make_array_from_single_device_arrays(
    shape: Sequence[int], sharding: Sharding, arrays: Sequence[Array], *, dtype: Any = None
) -> Array:
    """An array from `arrays`, which has its part on each device of `sharding`."""
    name = "make_array_from_single_device_arrays"
    if not isinstance(arrays, list | tuple):
        raise TypeError(f"{name} takes a list of arrays, but got {type(arrays).__name__}.")
    layout = as_sharding(name, sharding)
    devices = layout._addressable_device_assignment
    if len(arrays) != len(devices):
        raise ValueError(f"{name} needs an array for each device of {sharding}, but got {len(arrays)}.")
    # An array that was put on a device is that device's part, wherever it is in the list.
    placed = {getattr(x, "committed", None): x for x in arrays}
    if len(devices) > 1 and None not in placed:
        if placed.keys() != set(devices):
            raise ValueError(
                f"{name} needs an array on each of {list(devices)}, but got them on {list(placed)}."
            )
        arrays = [placed[device] for device in devices]
    return _assembled(name, shape, layout, arrays, dtype)


def _from_process(name: str, sharding: Sharding, data: Any, shape: Sequence[int] | None) -> Array:
    """Along each axis, `data` is the whole, or else the parts of this process's devices, in order."""
    if sharding.is_fully_addressable:
        if shape is not None and tuple(shape) != np.shape(data):
            raise ValueError(f"{name} needs data of shape {tuple(shape)}, but got {np.shape(data)}.")
        return device_put(data if is_array_like(data) else np.asarray(data), sharding)
    data, unit = np.asarray(data), sharding.num_devices
    indices = sharding.addressable_devices_indices_map((unit,) * data.ndim).values()
    blocks = [unit // size for size in sharding.shard_shape((unit,) * data.ndim)]
    starts = [sorted({index[axis].start or 0 for index in indices}) for axis in range(data.ndim)]
    inferred = [size // len(own) * count for size, own, count in zip(data.shape, starts, blocks)]
    shape = tuple(inferred if shape is None else shape)
    part = sharding.shard_shape(shape)
    if len(shape) != data.ndim or any(
        n not in (whole, run * len(own)) for n, whole, run, own in zip(data.shape, shape, part, starts)
    ):
        raise ValueError(
            f"{name} cannot take data of shape {data.shape} as this process's share of {shape}, "
            f"split by {sharding}."
        )

    def span(axis: int, start: int) -> slice:
        number = (
            start * blocks[axis] // unit if data.shape[axis] == shape[axis] else starts[axis].index(start)
        )
        return slice(number * part[axis], (number + 1) * part[axis])

    parts = [data[tuple(span(axis, own.start or 0) for axis, own in enumerate(index))] for index in indices]
    return _assembled(name, shape, sharding, parts)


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
            _from_process(name, as_sharding(name, layout), part, shape)
            for part, layout, shape in zip(parts, shardings, shapes)
        ]
    )


def _same_parts(x: Array, mesh: Mesh) -> Array:
    """The array whose parts in this process are those of `x`, on a larger or a smaller mesh."""
    sharding: Any = x.sharding
    sharding, unit = sharding.update(mesh=mesh), (mesh.size,) * x.ndim
    parts = {shard.device: shard.data for shard in x.addressable_shards}
    own = [parts[device] for device in mesh.local_devices]
    shape = [size * mesh.size // share for size, share in zip(own[0].shape, sharding.shard_shape(unit))]
    return _assembled("A mesh of several processes", shape, sharding, own)


def from_own_share(x: Any, sharding: NamedSharding) -> Array:
    """An array on a mesh of several processes. `x` is what this process's devices hold of it."""
    assert isinstance(sharding.mesh, Mesh)
    local = device_put(x, sharding.update(mesh=sharding.mesh.local_mesh))
    if not isinstance(local, ConcreteArray):
        raise NotImplementedError("An array that spans processes cannot be made from traced shares.")
    return _same_parts(local, sharding.mesh)


def own_share(x: Any) -> Array:
    """The reverse, on the block of the mesh that has this process's devices."""
    return _same_parts(x, x.sharding.mesh.local_mesh)


def device_put_sharded(shards: Sequence[Any], devices: Sequence[Device]) -> Any:
    """Stack a pytree for each device along a new first axis, as `pmap` takes them."""
    if not isinstance(shards, Sequence) or len(shards) != len(devices) or not len(devices):
        raise ValueError(f"device_put_sharded needs a list with one pytree for each of {devices}.")
    rows = NamedSharding(Mesh(devices, (UNNAMED,)), PartitionSpec(UNNAMED))

    def stacked(*parts: Any) -> Array:
        own = [jnp.expand_dims(device_put(part, device), 0) for part, device in zip(parts, devices)]
        return _assembled("device_put_sharded", (len(own), *own[0].shape[1:]), rows, own)

    first, structure = pytree.flatten(shards[0])
    return structure.unflatten(list(map(stacked, first, *map(structure.flatten_up_to, shards[1:]))))


def device_put_replicated(x: Any, devices: Sequence[Device]) -> Any:
    """Stack a copy of a pytree for each device along a new first axis, as `pmap` takes them."""
    return device_put_sharded([x] * len(devices), devices)
