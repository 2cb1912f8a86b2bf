"""The primitive that launches a user's kernel."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypedDict

import numpy as np

from zyxf.graph.dims import Dim, Shape
from zyxf.graph.nodes import Primitive
from zyxf.graph.types import ArrayType


class MappedAxis(NamedTuple):
    """An axis that `vmap` has put in front of every result, and of the operands that are `batched`."""

    size: Dim
    batched: tuple[bool, ...]


class Signature(NamedTuple):
    """A kernel as its author sees it, with no mapped axes."""

    name: str
    operands: tuple[ArrayType, ...]
    results: tuple[ArrayType, ...]
    grid: Shape
    group_size: int

    def __repr__(self) -> str:
        return f"{self.name}<{self.grid} groups of {self.group_size}>"


class Code(Protocol):
    """What a kernel does. It is tuples throughout, so it is compared, digested and resized as data."""

    def is_safe_on_any_data(self, signature: Signature, is_offered: bool) -> bool:
        """Whether it ends, and stays in its arrays. If it `is_offered`, it is said to equal a pattern."""

    def evaluate(
        self, operands: Sequence[np.ndarray], signature: Signature, mapped: tuple[MappedAxis, ...]
    ) -> list[np.ndarray]: ...


class UserKernelParams(TypedDict):
    signature: Signature
    code: Code
    mapped: tuple[MappedAxis, ...]


class UserKernel(Primitive[UserKernelParams]):
    """One launch of `code`, on operands and results that are all in memory. `mapped` is outermost first."""

    several_results = is_step = True

    def infer(
        self, *operands: ArrayType, signature: Signature, code: Code, mapped: tuple[MappedAxis, ...]
    ) -> list[ArrayType]:
        expected = [
            type.with_shape((*(axis.size for axis in mapped if axis.batched[position]), *type.shape))
            for position, type in enumerate(signature.operands)
        ]
        if len(operands) != len(expected) or not all(map(ArrayType.matches, operands, expected)):
            self.require(False, f"{signature.name} was built for {expected}", *operands)
        return [type.with_shape((*(axis.size for axis in mapped), *type.shape)) for type in signature.results]

    def evaluate(
        self, *operands: np.ndarray, signature: Signature, code: Code, mapped: tuple[MappedAxis, ...]
    ) -> list[np.ndarray]:
        return code.evaluate(operands, signature, mapped)

    def label(self, **params: Any) -> str:
        return params["signature"].name


USER_KERNEL = UserKernel("user_kernel")
