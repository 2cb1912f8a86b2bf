"""The primitives that run a nested graph once."""

from typing import Any

import numpy as np

from zyxf.graph.builder import specialise
from zyxf.graph.dims import resolve_within
from zyxf.graph.evaluator import evaluate
from zyxf.graph.nodes import Graph, Primitive
from zyxf.graph.types import ArrayType

Sizes = tuple[tuple[str, int], ...]


class Call(Primitive):
    """Run `body` on the operands. The kinds of call differ only in how transforms treat them."""

    several_results = has_subgraphs = True
    is_call = True

    def infer(self, *operands: ArrayType, body: Graph, **annotations: Any) -> list[ArrayType]:
        require_inputs(self, body, operands)
        return body.output_types

    def evaluate(self, *operands: np.ndarray, body: Graph, **annotations: Any) -> list[np.ndarray]:
        return evaluate(body, operands)


class Jit(Call):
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


# A jitted function inside a transform that is not itself under jit. It stays one compiled program.
JIT = Jit("jit")
# A function with a forward derivative of its own, given by the parameter `rule`.
CUSTOM_JVP = Call("custom_jvp")
# A linear map that cannot be run, only transposed, by the parameter `backward`.
CUSTOM_LINEAR = Call("custom_linear")
# A library algorithm, such as a factorisation, whose `routine` has closed-form rules.
ROUTINE = Call("routine")
# A function that reverse mode runs again, instead of keeping what its `policy` does not save.
CHECKPOINT = Call("checkpoint")
# The identity, with a `name` that such a policy can pick.
NAMED = Call("named")
