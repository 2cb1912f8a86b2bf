"""Meshes: grids of devices with named axes, and the one that is current."""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import math
import operator
import threading
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from zyxf.graph.splits import Factor, Factors, are_apart, axis_factors
from zyxf.runtime import discovery
from zyxf.runtime.interface.device import Device
from zyxf.settings import config


class AxisType(enum.Enum):
    """Who lays arrays out along a mesh's axis: the compiler, the arrays' types, or a `shard_map`."""

    Auto = enum.auto()
    Explicit = enum.auto()
    Manual = enum.auto()

    def __repr__(self) -> str:
        return self.name


class AbstractDevice(NamedTuple):
    """The kind of device that an `AbstractMesh` is made of."""

    device_kind: str
    num_cores: int | None
    platform: str | None = None


@functools.cache
def _explicit_factors(sizes: tuple[int, ...], types: tuple[AxisType, ...]) -> Factors:
    axes = (factors for factors, kind in zip(axis_factors(sizes), types) if kind is AxisType.Explicit)
    return frozenset().union(*axes)


class _Axes:
    """What a mesh is apart from its devices."""

    axis_sizes: tuple[int, ...]
    axis_names: tuple[Any, ...]
    axis_types: tuple[AxisType, ...]

    def __init__(self, sizes: Sequence[int], names: Any, types: Any, **others: Any) -> None:
        sizes = tuple(map(operator.index, sizes))
        names = (names,) if isinstance(names, str) else tuple(names)
        if types is None:
            types = [AxisType.Auto] * len(names)
        types = (types,) if isinstance(types, AxisType) else tuple(types)
        if not all(isinstance(kind, AxisType) for kind in types):
            raise TypeError(f"A mesh's axis_types must be members of AxisType, but got {types}.")
        if not len(sizes) == len(names) == len(types):
            raise ValueError(
                f"A mesh of shape {sizes} needs a name and a type for each axis, but got {names} and {types}."
            )
        if None in names or len(set(names)) < len(names):
            raise ValueError(f"A mesh's axis names must differ and cannot be None, but got {names}.")
        vars(self).update(axis_sizes=sizes, axis_names=names, axis_types=types, **others)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A mesh is immutable. Use its update method to change {name}.")

    def _key(self) -> tuple[Any, ...]:
        return self.axis_sizes, self.axis_names, self.axis_types

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    @property
    def shape_tuple(self) -> tuple[tuple[Any, int], ...]:
        return tuple(zip(self.axis_names, self.axis_sizes))

    @property
    def shape(self) -> collections.OrderedDict[Any, int]:
        return collections.OrderedDict(self.shape_tuple)

    @property
    def size(self) -> int:
        return math.prod(self.axis_sizes) if self.axis_sizes else 0

    @property
    def empty(self) -> bool:
        return self.size == 0

    def _axes_of(self, wanted: AxisType) -> tuple[Any, ...]:
        return tuple(name for name, kind in zip(self.axis_names, self.axis_types) if kind is wanted)

    auto_axes = property(lambda self: self._axes_of(AxisType.Auto))
    explicit_axes = property(lambda self: self._axes_of(AxisType.Explicit))
    manual_axes = property(lambda self: self._axes_of(AxisType.Manual))
    are_all_axes_auto = property(lambda self: set(self.axis_types) == {AxisType.Auto})
    are_all_axes_explicit = property(lambda self: set(self.axis_types) == {AxisType.Explicit})
    are_all_axes_manual = property(lambda self: set(self.axis_types) == {AxisType.Manual})

    def _factors_of(self, names: Iterable[Any]) -> tuple[Factor, ...]:
        factors = axis_factors(self.axis_sizes)
        return tuple(factor for name in names for factor in factors[self.axis_names.index(name)])

    _factors = property(lambda self: self._factors_of(self.axis_names))
    _explicit_factors = property(lambda self: _explicit_factors(self.axis_sizes, self.axis_types))

    def _describe(self) -> str:
        sizes = ", ".join(f"{name!r}: {size}" for name, size in self.shape_tuple)
        return f"{type(self).__name__}({sizes or '()'}, axis_types={self.axis_types})"


class AbstractMesh(_Axes):
    """The axes of a mesh, without its devices.

    Args:
        axis_sizes: The size of each axis.
        axis_names: The name of each axis.
        axis_types: An `AxisType` for each axis. By default all are `Auto`.
        abstract_device: The kind of its devices, if that is known.
    """

    abstract_device: AbstractDevice | None

    def __init__(
        self,
        axis_sizes: Sequence[int],
        axis_names: Sequence[Hashable],
        axis_types: Sequence[AxisType] | AxisType | None = None,
        *,
        abstract_device: AbstractDevice | None = None,
    ) -> None:
        super().__init__(axis_sizes, axis_names, axis_types, abstract_device=abstract_device)

    def _key(self) -> tuple[Any, ...]:
        return *super()._key(), self.abstract_device

    @property
    def abstract_mesh(self) -> AbstractMesh:
        return self

    def update(self, **changes: Any) -> AbstractMesh:
        """A copy with some of the constructor's arguments changed."""
        return AbstractMesh(**vars(self) | changes)

    def update_axis_types(self, name_to_type: Mapping[Any, AxisType]) -> AbstractMesh:
        """A copy in which the named axes have other types."""
        if unknown := [name for name in name_to_type if name not in self.axis_names]:
            raise ValueError(f"{self} has no axis {unknown[0]!r}.")
        return self.update(axis_types=list(map(name_to_type.get, self.axis_names, self.axis_types)))

    def __repr__(self) -> str:
        return self._describe()


class Mesh(_Axes, contextlib.ContextDecorator):
    """A grid of devices with named axes.

    In a `with` block of it, a `PartitionSpec` can stand for a sharding.

    Args:
        devices: An array of `zyxf.devices()`, with one axis for each name.
        axis_names: The name of each axis.
        axis_types: An `AxisType` for each axis. By default all are `Auto`.

    Example:
        >>> print(zyxf.sharding.Mesh(np.array(zyxf.devices()[:1]), "data"))
        Mesh('data': 1, axis_types=(Auto,))
    """

    devices: np.ndarray
    _hash: int

    def __init__(
        self,
        devices: np.ndarray | Sequence[Any],
        axis_names: Sequence[Hashable],
        axis_types: Sequence[AxisType] | AxisType | None = None,
    ) -> None:
        grid = np.array(devices, object)
        grid.flags.writeable = False
        super().__init__(grid.shape, axis_names, axis_types, devices=grid)
        if grid.shape and not all(isinstance(device, Device) for device in grid.flat):
            raise TypeError(f"A Mesh is made of zyxf.devices(), but got {devices!r}.")
        if len(set(grid.flat)) < grid.size:
            raise ValueError(f"A Mesh cannot have a device twice, but got {devices!r}.")
        vars(self)["_hash"] = hash(self._key())

    def __hash__(self) -> int:
        return self._hash

    def _can_meet(self, other: Mesh) -> bool:
        """Whether one program can use both."""
        is_nested = all(a == b or are_apart(*a, *b) for a in self._factors for b in other._factors)
        return is_nested and list(self.devices.flat) == list(other.devices.flat)

    def _key(self) -> tuple[Any, ...]:
        return *super()._key(), *self.devices.flat

    @property
    def local_devices(self) -> list[Device]:
        return [device for device in self.devices.flat if device is not None and device.is_addressable]

    @property
    def device_ids(self) -> np.ndarray:
        return np.reshape([device.id for device in self.devices.flat if device is not None], self.axis_sizes)

    @property
    def abstract_mesh(self) -> AbstractMesh:
        kinds = (AbstractDevice(device.device_kind, None, device.platform) for device in self.local_devices)
        return AbstractMesh(*super()._key(), abstract_device=next(kinds, None))

    @property
    def local_mesh(self) -> Mesh:
        """The smallest block of the mesh that has this process's devices, which must fill it."""
        if not self.is_multi_process:
            return self
        places = np.nonzero(np.vectorize(operator.attrgetter("is_addressable"))(self.devices))
        block = self.update(devices=self.devices[np.ix_(*map(np.unique, places))])
        if block.is_multi_process:
            raise ValueError(f"This process's devices do not form a block of {self}.")
        return block

    @functools.cached_property
    def is_multi_process(self) -> bool:
        """Whether some of its devices belong to other processes."""
        return not self.empty and len(self.local_devices) < self.size

    def update(self, devices: Any = None, axis_names: Any = None, axis_types: Any = None) -> Mesh:
        """A copy with some of the constructor's arguments changed."""
        devices = self.devices if devices is None else devices
        return Mesh(devices, axis_names or self.axis_names, axis_types or self.axis_types)

    def __enter__(self) -> Self:
        _entered.before.append(current())
        config._set_meshes(current()._replace(entered=self))
        return self

    def __exit__(self, *error: object) -> None:
        _make_current(_entered.before.pop())

    def __str__(self) -> str:
        return "Mesh()" if self.empty else self._describe()

    def __repr__(self) -> str:
        types = f", axis_types={self.axis_types}" if self.axis_types else ""
        return f"Mesh(axis_sizes={self.axis_sizes}, axis_names={self.axis_names}{types})"


NO_MESH = Mesh(np.empty((), object), ())
NO_ABSTRACT_MESH = AbstractMesh((), ())


class Manual(NamedTuple):
    """What the `shard_map`s around the running code have bound."""

    # That of those with several devices, if any, as it is outside them.
    mesh: Mesh | AbstractMesh
    axes: tuple[tuple[Any, tuple[Factor, ...]], ...]
    # Those for which `check_vma` is off.
    unchecked: Factors


class Current(NamedTuple):
    """The meshes of `set_mesh`, of `use_abstract_mesh`, of `with mesh:` and of `shard_map`."""

    concrete: Mesh = NO_MESH
    abstract: AbstractMesh = NO_ABSTRACT_MESH
    entered: Mesh = NO_MESH
    manual: Manual | None = None


class _Entered(threading.local):
    def __init__(self) -> None:
        self.before: list[Current] = []


_NONE = Current()
_entered = _Entered()


def current() -> Current:
    return config._meshes() or _NONE


def _make_current(meshes: Current) -> None:
    config._set_meshes(None if meshes == _NONE else meshes)


def mesh_in_force() -> Mesh | AbstractMesh:
    """The mesh that a bare `PartitionSpec` refers to. It is empty if there is none."""
    concrete, abstract, entered, manual = current()
    if abstract.empty:
        return entered
    if manual is not None and manual.mesh.shape_tuple == abstract.shape_tuple:
        return manual.mesh
    if concrete.shape_tuple != abstract.shape_tuple:
        return abstract
    # Within `explicit_axes`, types must be able to record the splits.
    is_retyped = not abstract._explicit_factors <= concrete._explicit_factors
    return concrete.update(axis_types=abstract.axis_types) if is_retyped else concrete


@contextlib.contextmanager
def using_meshes(meshes: Current) -> Iterator[None]:
    before = current()
    _make_current(meshes)
    try:
        yield
    finally:
        _make_current(before)


def get_mesh() -> Mesh:
    """The mesh that `set_mesh` chose, or an empty one."""
    return current().concrete


def get_abstract_mesh() -> AbstractMesh:
    """The axes of the current mesh, which are empty if there is none. In a `shard_map` they are manual."""
    return current().abstract


class set_mesh:
    """Make a mesh the current one in this thread: from now on, or in a `with` block until its end.

    Args:
        mesh: The `Mesh` that a bare `PartitionSpec` then refers to, or None for none.

    Example:
        >>> with zyxf.set_mesh(zyxf.make_mesh((1,), ("data",))):
        ...     zyxf.device_put(np.ones(4), zyxf.P("data")).sharding.spec
        P('data',)
    """

    def __init__(self, mesh: Mesh | None) -> None:
        mesh = NO_MESH if mesh is None else mesh
        if not isinstance(mesh, Mesh):
            raise ValueError(f"set_mesh takes a Mesh, but got {mesh!r}. See sharding.use_abstract_mesh.")
        self._before = current()
        _make_current(self._before._replace(concrete=mesh, abstract=mesh.abstract_mesh))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        _make_current(self._before)


@contextlib.contextmanager
def use_abstract_mesh(mesh: AbstractMesh) -> Iterator[None]:
    """A context manager in which `get_abstract_mesh` gives `mesh`."""
    if not isinstance(mesh, AbstractMesh):
        raise ValueError(f"use_abstract_mesh takes an AbstractMesh, but got {mesh!r}.")
    with using_meshes(current()._replace(abstract=mesh)):
        yield


def device_grid(shape: Sequence[int], devices: Sequence[Device] | None, may_leave_out: bool) -> np.ndarray:
    """The first of `devices`, or of all, as an array of this shape."""
    shape = tuple(map(operator.index, shape))
    devices = discovery.devices() if devices is None else list(devices)
    count = math.prod(shape)
    if min(shape, default=1) < 1:
        raise ValueError(f"A mesh's sizes must be positive, but got {shape}.")
    if count > len(devices) or (count < len(devices) and not may_leave_out):
        raise ValueError(
            f"Number of devices {len(devices)} does not fit a mesh of shape {shape}, which needs {count}. "
            "Size the mesh by zyxf.device_count()."
        )
    return np.array(devices[:count], object).reshape(shape)


def make_mesh(
    axis_shapes: Sequence[int],
    axis_names: Sequence[str],
    axis_types: Sequence[AxisType] | None = None,
    *,
    devices: Sequence[Device] | None = None,
) -> Mesh:
    """Arrange devices as a `Mesh`.

    Args:
        axis_shapes: The size of each axis. Their product cannot be more than the number of devices.
        axis_names: The name of each axis.
        axis_types: An `AxisType` for each axis. By default all are `Explicit`.
        devices: Those to take the first of. By default, `zyxf.devices()`.

    Example:
        >>> print(zyxf.make_mesh((1, 1), ("data", "model")))
        Mesh('data': 1, 'model': 1, axis_types=(Explicit, Explicit))
    """
    grid = device_grid(axis_shapes, devices, may_leave_out=True)
    return Mesh(grid, axis_names, [AxisType.Explicit] * grid.ndim if axis_types is None else axis_types)
