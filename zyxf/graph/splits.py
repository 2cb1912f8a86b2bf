"""How an array is divided among the devices of a mesh, in a form that survives any reshape.

Devices are numbered in the mesh's order. Each axis of the mesh is a run of prime digits of that number, its
`Factor`s, so meshes of different shapes over the same devices can meet in one program. An array is split by
making a digit of an index equal to a factor. What a `PartitionSpec` can say are the leading digits.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

from zyxf.graph.dims import Shape
from zyxf.graph.types import ArrayType


class Factor(NamedTuple):
    """The digit `number // stride % size` of a device's number."""

    stride: int
    size: int

    def of(self, device: int) -> int:
        return device // self.stride % self.size


class Split(NamedTuple):
    """A device holds the indices `i` along `dim` for which `i // stride % factor.size` is its `factor`."""

    factor: Factor
    dim: int
    stride: int


Splits: TypeAlias = frozenset[Split]
Factors: TypeAlias = frozenset[Factor]
NONE: frozenset[Any] = frozenset()


@functools.cache
def axis_factors(sizes: tuple[int, ...]) -> tuple[tuple[Factor, ...], ...]:
    """For each axis of a mesh, its factors, slowest first. An axis of size 1 has none."""
    stride, axes = math.prod(sizes), []
    for size in sizes:
        factors = []
        while size > 1:
            prime = next(n for n in range(2, size + 1) if size % n == 0)
            size, stride = size // prime, stride // prime
            factors.append(Factor(stride, prime))
        axes.append(tuple(factors))
    return tuple(axes)


def count_of(factors: Iterable[Factor]) -> int:
    return math.prod(factor.size for factor in factors)


def factors_of(splits: Iterable[Split]) -> Factors:
    return frozenset(split.factor for split in splits)


def are_apart(stride: int, size: int, other_stride: int, other_size: int) -> bool:
    """Whether two digits of a number do not overlap."""
    return other_stride % (stride * size) == 0 or stride % (other_stride * other_size) == 0


def fits_with(split: Split, others: Iterable[Split]) -> bool:
    return all(
        other.dim != split.dim or are_apart(split.stride, split.factor.size, other.stride, other.factor.size)
        for other in others
    )


def leading(factors: Sequence[Factor], dim: int, size: int) -> Splits:
    """The splits that cut an axis of `size` into equal blocks, one for each value of `factors`."""
    counts = itertools.accumulate((factor.size for factor in factors), lambda a, b: a * b)
    return frozenset(Split(factor, dim, size // count) for factor, count in zip(factors, counts))


def along(splits: Iterable[Split], dim: int) -> list[Split]:
    """Those of one axis, slowest first."""
    return sorted((split for split in splits if split.dim == dim), key=lambda split: -split.stride)


def shifted(splits: Iterable[Split], by: int) -> Splits:
    """After an axis is put in front, or with -1 taken from there."""
    return frozenset(split._replace(dim=split.dim + by) for split in splits if split.dim + by >= 0)


def part_shape(shape: Shape, splits: Iterable[Split]) -> Shape:
    sizes = list(shape)
    for split in splits:
        sizes[split.dim] //= split.factor.size
    return tuple(sizes)


def digits(shape: Shape, shown: Splits, taken: Splits = NONE) -> tuple[Shape, dict[Factor, int]]:
    """A shape for the part that `taken` leaves, in which each of `shown` is an axis, and those axes."""
    sizes: list[Any] = []
    axes = {}
    for dim, rest in enumerate(shape):
        for split in along(shown | taken, dim):
            sizes.append(rest // (split.stride * split.factor.size))
            if split in shown:
                axes[split.factor] = len(sizes)
                sizes.append(split.factor.size)
            rest = split.stride
        sizes.append(rest)
    return tuple(sizes), axes


@functools.cache
def device_groups(factors: tuple[Factor, ...], count: int) -> tuple[tuple[int, ...], ...]:
    """The sets of devices that differ only in `factors`. Within each, the last factor varies fastest."""
    steps = [range(0, factor.stride * factor.size, factor.stride) for factor in factors]
    offsets = list(map(sum, itertools.product(*steps)))
    firsts = (device for device in range(count) if not any(factor.of(device) for factor in factors))
    return tuple(tuple(first + offset for offset in offsets) for first in firsts)


class MeshType(ArrayType):
    """The type of an array on a mesh of several devices, if it has more to say than an `ArrayType`.

    `splits` are those over the mesh's explicit axes. Within a `shard_map`, the shape is that of one device's
    value, and `varying` has the factors along which that may differ.
    """

    # Until a program first uses several devices, nothing needs to look for them.
    is_in_use: ClassVar[bool] = False
    mesh: Any
    splits: Splits
    varying: Factors

    def with_shape(self, shape: Shape) -> ArrayType:
        """The splits are kept if it only gains or loses a first axis, as the rows of a scan do."""
        by = len(shape) - self.ndim
        is_kept = {0: shape == self.shape, 1: shape[1:] == self.shape, -1: shape == self.shape[1:]}.get(by)
        splits = shifted(self.splits, by) if is_kept else NONE
        return on_mesh(ArrayType(shape, self.dtype, self.weak_type), self.mesh, splits, self.varying)

    def _replace(self, /, **changes: Any) -> Any:
        changed = plain(self)._replace(**changes)
        splits = self.splits if changed.shape == self.shape else NONE
        return on_mesh(changed, self.mesh, splits, self.varying)

    def __eq__(self, other: Any) -> bool:
        return type(other) is MeshType and tuple.__eq__(self, other) and vars(self) == vars(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((*self, self.splits, self.varying))


def plain(type: ArrayType) -> ArrayType:
    return ArrayType(*type)


def on_mesh(type: ArrayType, mesh: Any, splits: Iterable[Split], varying: Factors) -> ArrayType:
    """`type` with what types record of these splits: those over the explicit axes of `mesh`."""
    explicit = mesh._explicit_factors
    if not (explicit or varying):
        return plain(type)
    typed = MeshType(*type)
    typed.mesh, typed.varying = mesh, varying
    typed.splits = frozenset(split for split in splits if split.factor in explicit)
    return typed


def splits_in(type: ArrayType) -> Splits:
    return getattr(type, "splits", NONE)


def varying_in(*types: ArrayType) -> Factors:
    return NONE.union(*(getattr(type, "varying", NONE) for type in types))


def mesh_in(*types: ArrayType) -> Any:
    """The mesh of the first that has one, or None."""
    return next((type.mesh for type in types if isinstance(type, MeshType)), None)
