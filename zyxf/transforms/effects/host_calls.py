"""Adapts a user's callback, a function of pytrees, to the flat NumPy function that a graph can hold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from zyxf import errors
from zyxf.core import pytree
from zyxf.core.array import Array, ConcreteArray, is_array_like
from zyxf.core.pytree import PyTreeDef
from zyxf.core.source import attributed_to
from zyxf.core.tracing import running_under, to_array
from zyxf.core.uses import Use
from zyxf.graph import dtypes
from zyxf.graph.dtypes import DType
from zyxf.graph.opaque import HostFunction, Shapes
from zyxf.graph.types import ArrayType
from zyxf.settings import enable_x64


@dataclass(frozen=True, eq=False)
class HostCall:
    """Gives `callback` its operands as arrays, and holds its results to what was declared."""

    name: str
    callback: Callable[..., Any]
    operand_dtypes: tuple[DType, ...]
    result_structure: PyTreeDef
    result_dtypes: tuple[DType, ...]
    # The setting when it was traced, since a compiled program may be called under another.
    x64: bool
    # Whether the callback's error is quoted in a JaxRuntimeError, which JAX's libraries catch and search.
    quotes_errors: ClassVar[bool] = False

    def __call__(self, *operands: np.ndarray, shapes: Shapes) -> list[np.ndarray]:
        # The callback may keep its arguments, whose memory the program goes on to reuse.
        arrays = [
            ConcreteArray(ArrayType(operand.shape, dtype), np.array(operand))
            for operand, dtype in zip(operands, self.operand_dtypes, strict=True)
        ]
        with running_under(()), attributed_to(None), enable_x64(self.x64):
            try:
                result = self.callback(*arrays)
            except Exception as error:
                if not self.quotes_errors:
                    raise
                raise errors.JaxRuntimeError(f"{self.name} raised {type(error).__name__}: {error}") from error
            return self._checked(result, list(map(ArrayType, shapes, self.result_dtypes)))

    def _checked(self, result: Any, types: Sequence[ArrayType]) -> list[np.ndarray]:
        leaves, structure = pytree.flatten(result)
        if len(leaves) != len(types) or not all(map(is_array_like, leaves)):
            found = structure.format(type(leaf).__name__ for leaf in leaves)
            raise RuntimeError(
                f"{self.name} must return {self.result_structure.format(map(str, types))}, as "
                f"result_shape_dtypes says, but returned {found}."
            )
        arrays: list[Array] = list(map(to_array, leaves))
        for position, (array, declared) in enumerate(zip(arrays, types)):
            if not array._type.matches(declared):
                path = pytree.leaf_names(self.result_structure, "result")[position]
                raise RuntimeError(
                    f"{self.name} returned {array._type} for {path}, but result_shape_dtypes says {declared}."
                )
        return [array._contents(Use(self.name, RuntimeError, is_syntax=False)) for array in arrays]


def blanks(shapes: Shapes, types: Sequence[ArrayType]) -> list[np.ndarray]:
    """Zeros of these shapes, in the storage formats of these types."""
    return [np.zeros(shape, dtypes.storage(type.dtype)) for shape, type in zip(shapes, types, strict=True)]


def element_by_element(
    function: HostFunction, batched: Sequence[bool], types: Sequence[ArrayType]
) -> HostFunction:
    """`function`, whose results have these `types`, on each slice of the operands that are `batched`."""

    def mapped(*operands: np.ndarray, shapes: Shapes) -> list[np.ndarray]:
        size = len(operands[batched.index(True)])
        stacks, element_shapes = blanks(shapes, types), [shape[1:] for shape in shapes]
        for element in range(size):
            slices = (x[element, ...] if flag else x for x, flag in zip(operands, batched))
            for stack, result in zip(stacks, function(*slices, shapes=element_shapes), strict=True):
                stack[element] = result
        return stacks

    return mapped
