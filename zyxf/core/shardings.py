"""Shardings, which say what part of an array each device holds."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeGuard

import numpy as np

from zyxf.core.meshes import AbstractMesh, Mesh, get_mesh, mesh_in_force
from zyxf.core.partition_specs import PartitionSpec, mesh_axes, padded
from zyxf.graph.splits import NONE, Factors, MeshType, Splits, along, factors_of, leading
from zyxf.runtime.interface.device import Device

Index = tuple[slice, ...]


class Sharding:
    """How an array is laid out over devices."""

    memory_kind: str | None

    @property
    def device_set(self) -> set[Device]:
        raise NotImplementedError

    @property
    def addressable_devices(self) -> set[Device]:
        return {device for device in self.device_set if device.is_addressable}

    @property
    def is_fully_addressable(self) -> bool:
        return self.addressable_devices == self.device_set

    @property
    def has_addressable_devices(self) -> bool:
        return bool(self.addressable_devices)

    @property
    def _device_assignment(self) -> tuple[Device, ...]:
        """Orbax reads this."""
        return tuple(sorted(self.device_set, key=lambda device: device.id))

    @property
    def _addressable_device_assignment(self) -> tuple[Device, ...]:
        return tuple(device for device in self._device_assignment if device.is_addressable)

    @property
    def num_devices(self) -> int:
        return len(self.device_set)

    @property
    def is_fully_replicated(self) -> bool:
        return True

    def shard_shape(self, global_shape: Sequence[int]) -> tuple[int, ...]:
        """The shape of the part that each device holds."""
        return tuple(global_shape)

    def devices_indices_map(self, global_shape: Sequence[int]) -> dict[Device, Index]:
        """For each device, the index of its part of an array."""
        return dict.fromkeys(self.device_set, (slice(None),) * len(global_shape))

    def addressable_devices_indices_map(self, global_shape: Sequence[int]) -> dict[Device, Index]:
        """As `devices_indices_map`, for the devices of this process."""
        return {d: index for d, index in self.devices_indices_map(global_shape).items() if d.is_addressable}

    def is_equivalent_to(self, other: Sharding, ndim: int) -> bool:
        """Whether both give each device the same part of an array of `ndim` axes."""
        shape = (self.num_devices,) * ndim
        return self.device_set == other.device_set and (
            self.devices_indices_map(shape) == other.devices_indices_map(shape)
        )

    def with_memory_kind(self, kind: str) -> Self:
        """A copy for another kind of memory. The only kind is "device"."""
        return dataclasses.replace(self, memory_kind=kind)  # type: ignore[type-var]


def _require_device_memory(kind: str | None) -> None:
    if kind not in (None, "device"):
        raise ValueError(f'The only memory_kind in zyxf is "device", but got {kind!r}.')


@dataclass(frozen=True, repr=False)
class SingleDeviceSharding(Sharding):
    """The whole array is on `device`."""

    device: Device
    memory_kind: str | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.device, Device):
            raise TypeError(f"SingleDeviceSharding takes one of zyxf.devices(), but got {self.device!r}.")
        _require_device_memory(self.memory_kind)
        vars(self)["memory_kind"] = "device"

    @property
    def device_set(self) -> set[Device]:
        return {self.device}

    def __repr__(self) -> str:
        return f"SingleDeviceSharding(device={self.device!r}, memory_kind=device)"


@dataclass(frozen=True, repr=False)
class NamedSharding(Sharding):
    """A layout over a mesh.

    Args:
        mesh: A `Mesh`, or an `AbstractMesh`.
        spec: The mesh axes that each axis of the array is split over.
        memory_kind: None or "device".
    """

    mesh: Mesh | AbstractMesh
    spec: PartitionSpec
    memory_kind: str | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.mesh, Mesh | AbstractMesh):
            raise TypeError(f"NamedSharding's mesh must be a Mesh or an AbstractMesh, but got {self.mesh!r}.")
        if not isinstance(self.spec, PartitionSpec):
            raise TypeError(f"NamedSharding's spec must be a PartitionSpec, but got {self.spec!r}.")
        names = [*self._split_axes(), *self.spec.unreduced, *self.spec.reduced]
        for name in names:
            if name not in self.mesh.axis_names:
                raise ValueError(
                    f"Resource axis: {name} of {self.spec} is not found in mesh: {self.mesh.axis_names}."
                )
            if names.count(name) > 1:
                raise ValueError(f"{self.spec} uses the mesh axis {name!r} more than once.")
        _require_device_memory(self.memory_kind)
        vars(self)["memory_kind"] = "device" if isinstance(self.mesh, Mesh) else None

    @functools.cached_property
    def _count(self) -> int:
        return self.mesh.size

    @functools.cached_property
    def _only_device(self) -> Device | None:
        return self.mesh.devices.item() if isinstance(self.mesh, Mesh) and self._count == 1 else None

    def _split_axes(self) -> list[Any]:
        return [name for partition in self.spec for name in mesh_axes(partition)]

    def _grid(self) -> np.ndarray:
        if not isinstance(self.mesh, Mesh):
            raise ValueError(f"{self} has no devices, since its mesh is abstract.")
        return self.mesh.devices

    @property
    def device_set(self) -> set[Device]:
        return set(self._grid().flat)

    @property
    def _device_assignment(self) -> tuple[Device, ...]:
        return tuple(self._grid().flat)

    @property
    def num_devices(self) -> int:
        return self.mesh.size

    @property
    def is_fully_replicated(self) -> bool:
        return all(self.mesh.shape[name] == 1 for name in self._split_axes())

    def shard_shape(self, global_shape: Sequence[int]) -> tuple[int, ...]:
        """The shape of the part that each device holds. Raises unless the parts are equal."""
        shape, sizes = tuple(global_shape), self.mesh.shape
        if any(map(mesh_axes, self.spec[len(shape) :])):
            raise ValueError(f"{self.spec} has more axes than an array of shape {shape}.")
        counts = [math.prod(map(sizes.__getitem__, mesh_axes(p))) for p in padded(self.spec, len(shape))]
        if any(count > 1 and not isinstance(size, int | np.integer) for size, count in zip(shape, counts)):
            raise NotImplementedError(f"{self.spec} cannot split a dynamic axis of the shape {shape}.")
        if any(count > 1 and size % count for size, count in zip(shape, counts)):
            raise ValueError(
                f"{self} cannot split the shape {shape} into equal parts: its sizes should be divisible by "
                f"{tuple(counts[: len(shape)])}. Pad the array, or split another axis."
            )
        return tuple(size // count if count > 1 else size for size, count in zip(shape, counts))

    def devices_indices_map(self, global_shape: Sequence[int]) -> dict[Device, Index]:
        """For each device, the index of its part of an array."""
        part, sizes = self.shard_shape(global_shape), self.mesh.shape

        def span(size: int, partition: Any, position: dict[Any, int]) -> slice:
            number, count = 0, 1
            for name in mesh_axes(partition):
                number, count = number * sizes[name] + position[name], count * sizes[name]
            return slice(number * size, (number + 1) * size) if count > 1 else slice(None)

        spec = padded(self.spec, len(part))
        return {
            device: tuple(span(*axis, dict(zip(sizes, position))) for axis in zip(part, spec))
            for position, device in np.ndenumerate(self._grid())
        }

    def update(self, **changes: Any) -> NamedSharding:
        """A copy with another `mesh`, `spec` or `memory_kind`."""
        if isinstance(changes.get("spec"), tuple | list):
            changes["spec"] = PartitionSpec(*changes["spec"])
        return dataclasses.replace(self, **changes)

    def __repr__(self) -> str:
        kind = f", memory_kind={self.memory_kind}" if self.memory_kind else ""
        return f"NamedSharding(mesh={self.mesh}, spec={self.spec}{kind})"


def as_sharding(name: str, layout: Any) -> Sharding:
    """The sharding that an argument of the function `name` means."""
    if isinstance(layout, PartitionSpec):
        mesh = mesh_in_force()
        if mesh.empty:
            raise RuntimeError(
                f"{name} needs a mesh for {layout}. Choose one with zyxf.set_mesh, or pass a NamedSharding."
            )
        return NamedSharding(mesh, layout)
    if not isinstance(layout, Sharding):
        raise TypeError(f"[{name}] It takes a Sharding or a PartitionSpec, but got {layout!r}.")
    return layout


def is_spread(sharding: object) -> TypeGuard[NamedSharding]:
    """Whether it has several devices. From the first that has, tracing looks out for such arrays."""
    if isinstance(sharding, NamedSharding) and sharding._count > 1:
        MeshType.is_in_use = True
        return True
    return False


def split_by(sharding: NamedSharding, shape: Sequence[Any]) -> Splits:
    """Raises unless the parts are equal. An empty axis is never split."""
    sharding.shard_shape(shape)
    axes = enumerate(zip(sharding.spec, shape))
    return NONE.union(
        *(leading(sharding.mesh._factors_of(mesh_axes(p)), dim, n) for dim, (p, n) in axes if n != 0)
    )


def unreduced_by(sharding: NamedSharding) -> Factors:
    return frozenset(sharding.mesh._factors_of(sharding.spec.unreduced))


def nearest_spec(mesh: Mesh | AbstractMesh, splits: Splits, shape: Sequence[Any]) -> PartitionSpec:
    """The one that splits each axis over the same axes of the mesh, if not into the same parts."""
    owners = {factor: name for name in mesh.axis_names for factor in mesh._factors_of([name])}
    entries = []
    for dim in range(len(shape)):
        cuts = along(splits, dim)
        names = dict.fromkeys(owners[split.factor] for split in cuts)
        entries.append([name for name in names if factors_of(cuts).issuperset(mesh._factors_of([name]))])
    while entries and not entries[-1] and not mesh.explicit_axes:
        entries.pop()
    return PartitionSpec(*entries)


def sharding_in(type: MeshType) -> NamedSharding:
    return NamedSharding(type.mesh, nearest_spec(type.mesh, type.splits, type.shape))


def device_of(sharding: Sharding, shape: Sequence[Any] | None = None) -> Device | None:
    """The device on which `sharding` puts an array of this shape, or None if it has none, or several."""
    if shape is not None:
        sharding.shard_shape(shape)
    if isinstance(sharding, NamedSharding):
        return sharding._only_device
    (device,) = sharding.device_set
    return device


def in_types(sharding: Sharding | None, rank: int) -> NamedSharding | None:
    """What an array's type tells of its sharding: only the explicit axes of a mesh, and no device."""
    if not isinstance(sharding, NamedSharding):
        return None
    explicit = sharding.mesh.explicit_axes
    spec = [[name for name in mesh_axes(entry) if name in explicit] for entry in padded(sharding.spec, rank)]
    return NamedSharding(sharding.mesh.abstract_mesh, sharding.spec.update(partitions=spec[:rank]))


def whole_on(device: Device, rank: int, is_committed: bool = True) -> Sharding:
    """What an array reports if it was given no sharding: that it is whole on the current mesh or `device`."""
    mesh = get_mesh()
    if ((mesh.size == 1 or is_committed) and mesh.local_devices != [device]) or mesh.empty:
        return SingleDeviceSharding(device)
    return NamedSharding(mesh, padded(PartitionSpec(), rank if mesh.explicit_axes else 0))
