"""Where an array lies. It is always whole, on one device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from zyxf.runtime.interface.device import Device


class Sharding:
    """How an array is laid out over devices."""

    is_fully_addressable = True
    is_fully_replicated = True

    def shard_shape(self, global_shape: Sequence[int]) -> tuple[int, ...]:
        """The shape of the part that each device holds."""
        return tuple(global_shape)


@dataclass(frozen=True)
class SingleDeviceSharding(Sharding):
    """The whole array is on `device`."""

    device: Device
    memory_kind = "device"
    num_devices = 1

    def __post_init__(self) -> None:
        if not isinstance(self.device, Device):
            raise TypeError(f"SingleDeviceSharding takes one of zyxf.devices(), but got {self.device!r}.")

    @property
    def device_set(self) -> set[Device]:
        return {self.device}

    addressable_devices = device_set


@dataclass(frozen=True, init=False, repr=False)
class PartitionSpec:
    """For each axis of an array, the mesh axes that it is split over, or None."""

    partitions: tuple[Any, ...]

    def __init__(self, *partitions: Any) -> None:
        object.__setattr__(self, "partitions", partitions)

    def __len__(self) -> int:
        return len(self.partitions)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.partitions)

    def __getitem__(self, index: Any) -> Any:
        return self.partitions[index]

    def __repr__(self) -> str:
        return f"P({', '.join(map(repr, self.partitions))})"


@dataclass(frozen=True)
class EmptyMesh:
    """The mesh of a program on one device. It has no axes to split an array over."""

    axis_names = axis_sizes = axis_types = ()
    empty = True
    are_all_axes_explicit = are_all_axes_auto = are_all_axes_manual = False


@dataclass(frozen=True)
class NamedSharding(Sharding):
    """A layout over a mesh. The only mesh is the empty one of `typeof(x).sharding`."""

    mesh: EmptyMesh
    spec: PartitionSpec

    def __post_init__(self) -> None:
        if not isinstance(self.spec, PartitionSpec):
            raise TypeError(f"NamedSharding's spec must be a PartitionSpec, but got {self.spec!r}.")
        if not isinstance(self.mesh, EmptyMesh) or any(axes not in (None, ()) for axes in self.spec):
            raise NotImplementedError(
                f"zyxf keeps each array on one device, so it cannot lay out {self.spec} over {self.mesh!r}."
            )
