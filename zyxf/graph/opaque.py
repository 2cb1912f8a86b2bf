"""The primitives that the compiler may not look through."""

from collections.abc import Callable, Sequence
from typing import Any, NotRequired, TypeAlias, TypedDict

import numpy as np

from zyxf.graph.nodes import Primitive
from zyxf.graph.types import ArrayType

# From operands to results, both as NumPy arrays in their storage formats. The keyword `shapes` has those
# that the results must have in this call, since a function cannot know what its symbolic sizes stand for.
HostFunction = Callable[..., Sequence[np.ndarray]]
Shapes: TypeAlias = Sequence[tuple[int, ...]]


class CallbackParams(TypedDict):
    function: HostFunction
    types: tuple[ArrayType, ...]
    # What messages call it, such as "io_callback".
    kind: NotRequired[str]
    vmap_method: NotRequired[str | None]


class Callback(Primitive[CallbackParams]):
    """Run Python on the host. `function` must return exactly the `types`."""

    several_results = is_step = True

    def __init__(self, name: str, has_effect: bool) -> None:
        super().__init__(name)
        self.has_effect = has_effect

    def infer(self, *operands: ArrayType, types: tuple[ArrayType, ...], **others: Any) -> Sequence[ArrayType]:
        return types

    def evaluate(
        self, *operands: np.ndarray, function: HostFunction, types: tuple[ArrayType, ...], **others: Any
    ) -> Sequence[np.ndarray]:
        return function(*operands, shapes=[type.shape for type in types])


class Barrier(Primitive):
    """Returns its operands. Nothing is shared or fused across it, and its results are ready together."""

    several_results = is_step = True

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return operands

    def evaluate(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        return operands


PURE_CALLBACK = Callback("pure_callback", has_effect=False)
EFFECT_CALLBACK = Callback("effect_callback", has_effect=True)
BARRIER = Barrier("barrier")
