"""The type of an array: its shape, its dtype, and whether that dtype is weak."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from zyxf.graph.dims import Dim, Shape, product
from zyxf.graph.dtypes import DType
from zyxf.text import describe_array


class ArrayType(NamedTuple):
    shape: Shape
    dtype: DType
    # A weak value, such as a Python scalar, takes the dtype of what it is combined with.
    weak_type: bool = False

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def nbytes(self) -> Dim:
        return self.size * self.dtype.itemsize

    def with_shape(self, shape: Shape) -> "ArrayType":
        return ArrayType(shape, self.dtype, self.weak_type)

    def matches(self, other: "ArrayType") -> bool:
        """Whether the two are equal, weakness aside."""
        return self.shape == other.shape and self.dtype == other.dtype

    def __repr__(self) -> str:
        name = "float0" if self.dtype.itemsize == 0 else self.dtype.name
        return "~" * self.weak_type + describe_array(name, self.shape)


def broadcast_shapes(*shapes: Shape) -> Shape | None:
    """The shape that NumPy's rule broadcasts all of these to, if there is one."""
    result: list[Dim] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, dim in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = dim
            elif dim != 1 and dim != result[axis]:
                return None
    return tuple(result)


def without_axes(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(dim for axis, dim in enumerate(shape) if axis not in axes)


def replaced(items: Sequence[Any], position: int, item: Any) -> tuple[Any, ...]:
    return (*items[:position], item, *items[position + 1 :])


def other_axes(rank: int, axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(axis for axis in range(rank) if axis not in axes)


def inverse_permutation(permutation: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))
