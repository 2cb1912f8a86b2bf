"""The primitive that says that several values are equal, and leaves lowering to compute one of them."""

from collections.abc import Sequence
from typing import TypedDict, TypeVar

import numpy as np

from zyxf.graph.nodes import Primitive
from zyxf.graph.types import ArrayType

T = TypeVar("T")


def by_alternative(operands: Sequence[T], alternatives: Sequence[str]) -> list[tuple[T, ...]]:
    count = len(operands) // len(alternatives)
    return [tuple(operands[start : start + count]) for start in range(0, len(operands), count)]


class EitherParams(TypedDict):
    alternatives: tuple[str, ...]


class Either(Primitive[EitherParams]):
    """An e-class. Its operands are its results by each of the `alternatives`. It evaluates to the first."""

    # An estimate of a graph that still has one takes it as a step that costs nothing.
    several_results = is_step = True

    def infer(self, *operands: ArrayType, alternatives: tuple[str, ...]) -> Sequence[ArrayType]:
        first, *others = by_alternative(operands, alternatives)
        alike = all(
            len(other) == len(first) and all(map(ArrayType.matches, other, first)) for other in others
        )
        self.require(
            alike and len(others) == len(alternatives) - 1,
            "The alternatives must have equal types",
            *operands,
        )
        return first

    def evaluate(self, *operands: np.ndarray, alternatives: tuple[str, ...]) -> Sequence[np.ndarray]:
        return by_alternative(operands, alternatives)[0]


# It is made only once a program is about to be compiled, so no transform meets it.
EITHER = Either("either", internal=True)
