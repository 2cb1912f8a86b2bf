"""`PartitionSpec`: which axes of a mesh each axis of an array is split over."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar


class _Unconstrained(enum.Enum):
    UNCONSTRAINED = enum.auto()

    def __repr__(self) -> str:
        return self.name


def _normalised(partition: Any) -> Any:
    if not isinstance(partition, tuple | list):
        return partition
    if any(isinstance(name, tuple | list) for name in partition):
        raise ValueError(f"An entry of a PartitionSpec cannot hold nested tuples, but got {partition}.")
    return tuple(partition) if len(partition) > 1 else next(iter(partition), None)


@dataclass(frozen=True, init=False, repr=False)
class PartitionSpec:
    """For each axis of an array, the mesh axes that it is split over. `zyxf.P` is the same class.

    Args:
        *partitions: For each leading axis: a name, a tuple of names, None to keep the axis whole, or
            `P.UNCONSTRAINED` to leave it to the compiler.
        unreduced: The mesh axes over which the array is still to be summed.
        reduced: The mesh axes over which its cotangent is.
    """

    UNCONSTRAINED: ClassVar[Any] = _Unconstrained.UNCONSTRAINED
    partitions: tuple[Any, ...]
    unreduced: frozenset[Any]
    reduced: frozenset[Any]

    def __init__(self, *partitions: Any, unreduced: Iterable[Any] = (), reduced: Iterable[Any] = ()) -> None:
        partitions = tuple(map(_normalised, partitions))
        vars(self).update(partitions=partitions, unreduced=frozenset(unreduced), reduced=frozenset(reduced))

    def __len__(self) -> int:
        return len(self.partitions)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.partitions)

    def __getitem__(self, index: Any) -> Any:
        return self.partitions[index]

    def __add__(self, other: Iterable[Any]) -> PartitionSpec:
        return self.update(partitions=(*self, *other))

    def __radd__(self, other: Iterable[Any]) -> PartitionSpec:
        return self.update(partitions=(*other, *self))

    def index(self, value: Any) -> int:
        """The position of the first entry that equals `value`."""
        return self.partitions.index(_normalised(value))

    def count(self, value: Any) -> int:
        """The number of entries that equal `value`."""
        return self.partitions.count(_normalised(value))

    def update(self, **changes: Any) -> PartitionSpec:
        """A copy with other `partitions`, `unreduced` or `reduced`."""
        fields = vars(self) | changes
        return PartitionSpec(*fields.pop("partitions"), **fields)

    def __repr__(self) -> str:
        sets = [f"{name}={set(axes)}" for name in ("unreduced", "reduced") if (axes := getattr(self, name))]
        return f"P({', '.join([*map(repr, self), *sets])})" if sets else f"P{self.partitions}"


def mesh_axes(partition: Any) -> tuple[Any, ...]:
    """The names in one entry of a `PartitionSpec`."""
    if partition is None or partition is PartitionSpec.UNCONSTRAINED:
        return ()
    return partition if isinstance(partition, tuple) else (partition,)


def padded(spec: PartitionSpec, rank: int) -> PartitionSpec:
    """With an entry for each of `rank` axes."""
    return spec + (None,) * (rank - len(spec))
