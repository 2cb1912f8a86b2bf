"""The primitives that run a nested graph once."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict, TypeVar

import numpy as np

from zyxf.graph.builder import specialise
from zyxf.graph.dims import resolve_within
from zyxf.graph.evaluator import evaluate
from zyxf.graph.nodes import Graph, Node, Primitive
from zyxf.graph.types import ArrayType

Sizes = tuple[tuple[str, int], ...]


class CallParams(TypedDict):
    body: Graph


C = TypeVar("C", bound=CallParams)


class Call(Primitive[C]):
    """Run `body` on the operands. The kinds of call differ only in how transforms treat them."""

    several_results = has_subgraphs = True
    is_call = True

    def infer(self, *operands: ArrayType, body: Graph, **annotations: Any) -> list[ArrayType]:
        require_inputs(self, body, operands)
        return body.output_types

    def evaluate(self, *operands: np.ndarray, body: Graph, **annotations: Any) -> list[np.ndarray]:
        return evaluate(body, operands)


class JitParams(CallParams):
    sizes: NotRequired[Sizes]
    autotune: NotRequired[bool]


class Jit(Call[JitParams]):
    """Its `body` may have named sizes, if `sizes` pairs each name with its value in this call."""

    def infer(self, *operands: ArrayType, body: Graph, sizes: Sizes = (), **others: Any) -> list[ArrayType]:
        if not sizes:
            return super().infer(*operands, body=body)
        inputs, outputs = resolve_within((tuple(body.input_types), tuple(body.output_types)), dict(sizes))
        fits = len(operands) == len(inputs) and all(map(ArrayType.matches, operands, inputs))
        if not fits:
            self.require(False, f"The body takes {inputs}", *operands)
        return list(outputs)

    def evaluate(self, *operands: np.ndarray, body: Graph, sizes: Sizes = (), **others: Any) -> Any:
        return evaluate(specialise(body, dict(sizes)) if sizes else body, operands)


def require_inputs(primitive: Primitive, body: Graph, operands: tuple[ArrayType, ...]) -> None:
    expected = body.input_types
    if len(operands) != len(expected) or not all(map(ArrayType.matches, operands, expected)):
        primitive.require(False, f"The body takes {expected}", *operands)


def body_of(call: Node) -> Graph:
    params: CallParams = Call.params(call)
    return params["body"]


class CustomJvpParams(CallParams):
    # From the operands and their tangents to a `Dual` for each result.
    rule: Callable[[Sequence[Any], Sequence[Any]], Sequence[Any]]
    # The user's function. Calls that have the same one have the same derivative, though not the same `rule`.
    function: NotRequired[Hashable]


class TransposableParams(CallParams):
    # How many of the leading operands are residuals. The others are tangents.
    residuals: int
    # From the residuals and the results' cotangents to the cotangents of the tangents.
    backward: Callable[[Sequence[Any], Sequence[Any]], Sequence[Any]]


class CustomLinearParams(TransposableParams):
    # The name of the function whose derivative this is.
    of: str


class RoutineParams(CallParams):
    # A `Routine`, which transforms define.
    routine: Hashable
    # How many of the leading operands `body` closed over.
    captures: int
    # Whether it is compiled as one program even outside `jit`.
    runs_whole: bool


@dataclass(frozen=True, repr=False)
class Policy:
    """Says which nodes' results a checkpoint may keep. `zyxf.checkpoint_policies` has them."""

    name: str
    saves: Callable[[Node], bool]

    def __repr__(self) -> str:
        return self.name


class CheckpointParams(CallParams):
    policy: Policy
    prevent_cse: bool


class ExternalParams(CallParams):
    # The user's primitive with its parameters, which applies it when called.
    binding: Callable[..., Sequence[Any]]
    # How many of the leading operands `body` closed over.
    captures: int


class NamedParams(CallParams):
    name: str


# A jitted function inside a transform that is not itself under jit. It stays one compiled program.
JIT = Jit("jit")
# A function with a forward derivative of its own.
CUSTOM_JVP: Call[CustomJvpParams] = Call("custom_jvp")
# A linear map that cannot be run, only transposed.
CUSTOM_LINEAR: Call[CustomLinearParams] = Call("custom_linear")
# A library algorithm, such as a factorisation, that has closed-form rules.
ROUTINE: Call[RoutineParams] = Call("routine")
# A user's primitive, whose `body` is its lowering. Transforms call its rules, and never look inside.
EXTERNAL: Call[ExternalParams] = Call("external")
# A function that reverse mode runs again, instead of keeping what its `policy` does not save.
CHECKPOINT: Call[CheckpointParams] = Call("checkpoint")
# The identity, with a `name` that such a policy can pick.
NAMED: Call[NamedParams] = Call("named")
