"""Arrays that lie on a mesh of several devices."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import numpy as np

from zyxf.core.array import Array, ConcreteArray, Shard, given_sharding
from zyxf.core.meshes import Mesh
from zyxf.core.shardings import NamedSharding, nearest_spec, split_by, unreduced_by
from zyxf.graph import dtypes
from zyxf.graph.splits import (
    Factors,
    Splits,
    digits,
    factors_of,
    on_mesh,
    part_shape,
    plain,
    varying_in,
)
from zyxf.graph.types import ArrayType
from zyxf.runtime.interface.device import Buffer, Device


@dataclass(frozen=True, eq=False)
class Placement:
    """Where an array's parts are. `placement_of` makes only one of each, so they are cheap to compare."""

    mesh: Mesh
    splits: Splits
    # The array is the sum of the parts along these.
    unreduced: Factors

    @functools.cached_property
    def devices(self) -> dict[int, Device]:
        """Those of this process, by their numbers in the mesh."""
        return {n: device for n, device in enumerate(self.mesh.devices.flat) if device.is_addressable}

    def view(self, whole: np.ndarray, device: int) -> np.ndarray:
        """A device's part of an array, with more axes. It shares the memory of a contiguous `whole`."""
        shape, axes = digits(whole.shape, self.splits)
        index: list[Any] = [slice(None)] * len(shape)
        for factor, axis in axes.items():
            index[axis] = factor.of(device)
        return whole.reshape(shape)[(*index, ...)]


@functools.lru_cache(maxsize=4096)
def placement_of(mesh: Mesh, splits: Splits, unreduced: Factors, /) -> Placement:
    return Placement(mesh, splits, unreduced)


@functools.lru_cache(maxsize=4096)
def placement_for(sharding: NamedSharding, shape: tuple[Any, ...]) -> Placement:
    assert isinstance(sharding.mesh, Mesh)
    return placement_of(sharding.mesh, split_by(sharding, shape), unreduced_by(sharding))


class ShardedArray(ConcreteArray):
    """An array with a part on each device of a mesh.

    Within a `shard_map` outside `jit`, it is what each device has: its type says where that varies.
    """

    __slots__ = ("_parts", "_placement")
    # Gives a copy that lies as a sharding says. `placement` sets it.
    reshard: ClassVar[Callable[[Array, NamedSharding], ShardedArray]]

    def __init__(self, type: ArrayType, placement: Placement, parts: Sequence[ConcreteArray]) -> None:
        """`parts` are this process's, and no other array may hold them."""
        typed = on_mesh(type, placement.mesh, placement.splits, varying_in(type))
        super().__init__(typed, None, None, True)  # type: ignore[arg-type]
        self._placement, self._parts = placement, parts

    @property
    def sharding(self) -> NamedSharding:
        if given_sharding(self) is None:
            mesh = self._placement.mesh
            self._sharding = NamedSharding(mesh, nearest_spec(mesh, self._placement.splits, self.shape))
        return self._sharding  # type: ignore[return-value]

    @property
    def device(self) -> Any:
        """As in JAX, an array on several devices gives its sharding."""
        return self.sharding

    def devices(self) -> set[Device]:
        return self.sharding.device_set

    is_fully_addressable = property(lambda self: self.sharding.is_fully_addressable)
    is_fully_replicated = property(lambda self: self.sharding.is_fully_replicated)

    def _alias(self) -> ShardedArray:
        parts = list(map(shared_with, self._live_parts(), self._placement.devices.values()))
        return ShardedArray(self._type, self._placement, parts)._spelled(given_sharding(self))

    def _spelled(self, sharding: Any) -> ShardedArray:
        """A new array is changed in place, to report a sharding that says how it lies."""
        if isinstance(sharding, NamedSharding) and isinstance(sharding.mesh, Mesh):
            placement = placement_for(sharding, self.shape)
            if placement.splits == self._placement.splits:
                self._sharding, self._placement = sharding, placement
                self._type = on_mesh(self._type, placement.mesh, placement.splits, varying_in(self._type))
        return self

    def _live_parts(self) -> Sequence[ConcreteArray]:
        if self.is_deleted():
            self._live_buffer()
        return self._parts

    @property
    def global_shards(self) -> list[Shard]:
        sharding = self.sharding
        if (wanted := placement_for(sharding, self.shape)).splits != self._placement.splits:
            # An operation has left it split in a way that no `PartitionSpec` can say.
            self._placement, self._parts = wanted, ShardedArray.reshard(self, sharding)._parts
        parts = dict(zip(self._placement.devices.values(), self._live_parts()))
        shards: list[Shard] = []
        for device, index in sharding.devices_indices_map(self.shape).items():
            replica = sum(shard.index == index for shard in shards)
            shards.append(Shard(device, index, replica, parts.get(device)))  # type: ignore[arg-type]
        return shards

    @property
    def addressable_shards(self) -> list[Shard]:
        return [shard for shard in self.global_shards if shard.data is not None]

    def on_device_size_in_bytes(self) -> int:
        return int(self._live_parts()[0].nbytes) * self._placement.mesh.size

    def _read(self) -> np.ndarray:
        if varying_in(self._type):
            raise TypeError(
                f"This {self._type} differs between the devices of a shard_map, so it has no one value. "
                "Return it, combine it with a collective, or show it with print or zyxf.debug.print."
            )
        return self._joined(0)

    def _joined(self, like: int) -> np.ndarray:
        """The whole, from the devices that agree with the device `like` where it varies."""
        placement, varying = self._placement, varying_in(self._type)
        distinct = sorted(factors_of(placement.splits) | placement.unreduced)
        found: dict[tuple[int, ...], tuple[int, ConcreteArray]] = {}
        for device, part in zip(placement.devices, self._live_parts()):
            if all(factor.of(device) == factor.of(like) for factor in varying):
                found.setdefault(tuple(factor.of(device) for factor in distinct), (device, part))
        if len(found) < np.prod([factor.size for factor in distinct]):
            raise RuntimeError(
                f"Other processes hold parts of this {self._type}, so it cannot be read here. Read its "
                "addressable_shards, or have every process reshard it to P() first."
            )
        if not distinct:
            return found[()][1]._read()
        whole = np.zeros(self.shape, dtypes.storage(self.dtype))
        for device, part in found.values():
            view = placement.view(whole, device)
            contents = part._read().reshape(view.shape)
            view[...] = view + contents if placement.unreduced else contents
        return whole

    def _buffer_on(self, device: Device) -> Buffer:
        return device.upload(self._read())

    def unsafe_buffer_pointer(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise BufferError(
            "An array on several devices has no one memory to share. Use its addressable_shards."
        )

    __dlpack__ = __dlpack_device__ = unsafe_buffer_pointer

    def block_until_ready(self) -> Array:
        for part in self._live_parts():
            part.block_until_ready()
        return self

    def is_ready(self) -> bool:
        return all(part.is_ready() for part in self._live_parts())

    def __deepcopy__(self, memo: object = None) -> ShardedArray:
        return self._alias()

    __copy__ = __deepcopy__

    def copy_to_host_async(self) -> None:
        self._live_parts()

    def _discard(self, why: str) -> None:
        for part in self._parts:
            part._discard(why)
        super()._discard(why)

    def __str__(self) -> str:
        return repr(self) if self._is_not_readable() else super().__str__()

    def __repr__(self) -> str:
        if not self._is_not_readable():
            return super().__repr__()
        if not varying_in(self._type):
            return f"Array(shape={self.shape}, dtype={self.dtype})"
        mesh, lines = self._placement.mesh, []
        for number, device in self._placement.devices.items():
            place = dict(zip(mesh.axis_names, map(int, np.unravel_index(number, mesh.axis_sizes))))
            lines.append(
                f"On {device}, at {place}:\n{ConcreteArray(plain(self._type), self._joined(number))}"
            )
        return "\n".join(lines)

    def _is_not_readable(self) -> bool:
        is_elsewhere = self._placement.mesh.is_multi_process and bool(self._placement.splits)
        return not self.is_deleted() and (is_elsewhere or bool(varying_in(self._type)))


def spans_processes(x: object) -> bool:
    return type(x) is ShardedArray and x._placement.mesh.is_multi_process


def divided(array: ConcreteArray, sharding: NamedSharding) -> ShardedArray:
    placement = placement_for(sharding, array.shape)
    return ShardedArray(plain(array._type), placement, parts_of(array, placement))._spelled(sharding)


def shared_with(array: ConcreteArray, device: Device) -> ConcreteArray:
    """Another array with the same contents, on `device`. Neither's deletion or donation harms the other."""
    buffer = array._buffer
    if buffer is None or buffer.device is not device:
        return ConcreteArray(plain(array._type), array._read(), None, device)
    buffer.shared = True
    return ConcreteArray(plain(array._type), array._host, buffer, device)


def parts_of(array: ConcreteArray, placement: Placement) -> list[ConcreteArray]:
    """Divides an array by way of the host."""
    if array._packing is not None:
        raise NotImplementedError("A quantised array cannot be put on a mesh of several devices.")
    whole = array._read()
    type = plain(array._type).with_shape(part_shape(array.shape, placement.splits))
    parts = []
    for number, device in placement.devices.items():
        contents = np.array(placement.view(whole, number), order="C", copy=None).reshape(type.shape)
        if any(factor.of(number) for factor in placement.unreduced):
            contents = np.zeros_like(contents)
        elif placement.splits and device.shares_host_memory:
            # A view would keep the whole alive.
            contents = contents.copy()
        parts.append(part := ConcreteArray(type, contents, None, device))
        if not device.shares_host_memory:
            part._buffer_on(device)
    return parts
