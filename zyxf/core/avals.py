"""The type of an array as users see it. Inside zyxf, an `ArrayType` holds the same facts more cheaply."""

import dataclasses
import enum
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

from zyxf.core.meshes import get_abstract_mesh
from zyxf.core.partition_specs import PartitionSpec, mesh_axes, padded
from zyxf.core.shardings import NamedSharding, Sharding, in_types, is_spread, sharding_in
from zyxf.graph import dtypes
from zyxf.graph.dims import SymbolicDim
from zyxf.graph.splits import MeshType
from zyxf.graph.types import ArrayType


class Space(enum.Enum):
    """Where an array is kept. Every one is in its device's memory."""

    Device = enum.auto()
    Host = enum.auto()


class AbstractValue:
    """What tracing knows of a value. `ShapedArray` is the only kind."""


class ManualAxisType(NamedTuple):
    """The axes of a `shard_map` along which a value may differ between devices."""

    varying: frozenset[Any] = frozenset()


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class ShapedArray(AbstractValue):
    """An array's shape and dtype, without its contents. `typeof(x)` and `x.aval` give one.

    Args:
        shape: Its dimensions.
        dtype: Its dtype, which is narrowed to 32 bits unless x64 is enabled.
        weak_type: Whether it takes the dtype of what it is combined with, as a Python number does.
        sharding: How it is laid out over a mesh. By default it is not split.
        memory_space: Only that of another `ShapedArray`.

    Example:
        >>> zyxf.typeof(jnp.ones((2, 3)))
        ShapedArray(float32[2,3])
    """

    shape: tuple[Any, ...]
    dtype: Any
    weak_type: bool
    sharding: Any
    memory_space = Space.Device
    manual_axis_type = ManualAxisType()

    def __init__(
        self,
        shape: Iterable[Any],
        dtype: Any,
        weak_type: bool = False,
        *,
        sharding: Any = None,
        memory_space: Space = Space.Device,
    ) -> None:
        if memory_space is not Space.Device:
            raise NotImplementedError(f"An array is in its device's memory, and cannot be in {memory_space}.")
        shape = tuple(dim if isinstance(dim, SymbolicDim) else operator.index(dim) for dim in shape)
        whole = sharding or NamedSharding(get_abstract_mesh(), PartitionSpec(*[None] * len(shape)))
        vars(self).update(shape=shape, dtype=dtypes.canonical(dtype), weak_type=weak_type, sharding=whole)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return type_in(self).size

    def update(self, **changes: Any) -> "ShapedArray":
        """A copy with another `shape`, `dtype`, `weak_type` or `sharding`."""
        sharding = None if "shape" in changes else self.sharding
        return dataclasses.replace(self, **{"sharding": sharding, **changes})

    def strip_weak_type(self) -> "ShapedArray":
        """A copy whose dtype is not weak."""
        return self.update(weak_type=False)

    def to_tangent_aval(self) -> "ShapedArray":
        """The type of its derivative: the same, or `float0` for integers, bools and keys."""
        return self if dtypes.is_inexact(self.dtype) else self.update(dtype=dtypes.FLOAT0, weak_type=False)

    to_ct_aval = to_tangent_aval

    def str_short(self, short_dtypes: bool = False) -> str:
        """Such as `float32[2,3]`, or with `short_dtypes` `f32[2,3]`."""
        text = self._with_axes(repr(ArrayType(self.shape, self.dtype)))
        for long, short in {"float": "f", "uint": "u", "int": "i", "complex": "c"}.items():
            text = text.replace(long, short, 1) if short_dtypes else text
        return text

    def _with_axes(self, text: str) -> str:
        """Such as `float32[8@x,4]{V:y}`, which is split over x, and varies along y."""

        def listed(names: Iterable[Any]) -> str:
            texts = list(map(str, names))
            return texts[0] if len(texts) == 1 else f"({','.join(texts)})"

        spec = padded(getattr(self.sharding, "spec", PartitionSpec()), self.ndim)
        if any(axes := list(map(mesh_axes, spec))):
            sizes = (
                f"{size}@{listed(names)}" if names else str(size) for size, names in zip(self.shape, axes)
            )
            text = f"{text[: text.index('[')]}[{','.join(sizes)}]"
        varying = sorted(self.manual_axis_type.varying, key=str)
        return f"{text}{{V:{listed(varying)}}}" if varying else text

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object: the shape has rank 0.")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __str__(self) -> str:
        return self._with_axes(repr(type_in(self)))

    def __repr__(self) -> str:
        return f"ShapedArray({self.str_short()}{', weak_type=True' * self.weak_type})"


def aval_of(type: ArrayType, sharding: Sharding | None = None) -> ShapedArray:
    """Its dtype stays as it is, even if that is wider than the options now allow."""
    varying: frozenset[Any] = frozenset()
    if isinstance(type, MeshType):
        mesh, here = type.mesh, get_abstract_mesh()
        varying = frozenset(
            name for name in mesh.axis_names if not type.varying.isdisjoint(mesh._factors_of([name]))
        )
        sharding = sharding if is_spread(sharding) else sharding_in(type)
        if here.shape_tuple == mesh.shape_tuple:
            sharding = NamedSharding(here, sharding.spec)
    aval = ShapedArray(type.shape, dtypes.BOOL, type.weak_type, sharding=in_types(sharding, type.ndim))
    vars(aval).update(dtype=type.dtype, manual_axis_type=ManualAxisType(varying))
    return aval


def type_in(aval: ShapedArray) -> ArrayType:
    return ArrayType(aval.shape, aval.dtype, aval.weak_type)
