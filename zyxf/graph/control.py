"""The primitives that run nested graphs many times, or only one of them."""

from typing import Any, TypedDict

import numpy as np

from zyxf.graph import dtypes
from zyxf.graph.calls import require_inputs
from zyxf.graph.dims import Dim
from zyxf.graph.evaluator import evaluate
from zyxf.graph.lists import sections
from zyxf.graph.nodes import Graph, Node, Primitive
from zyxf.graph.types import ArrayType


class LoopParams(TypedDict):
    body: Graph
    # How many of the leading operands every step reads unchanged.
    constants: int


class ScanParams(LoopParams):
    length: Dim
    reverse: bool
    carries: int


class Scan(Primitive[ScanParams]):
    """`body` takes the constants, the carries and a row of each sequence, and gives new carries and rows."""

    several_results = has_subgraphs = is_step = True

    def infer(
        self,
        *operands: ArrayType,
        body: Graph,
        length: Dim,
        reverse: bool,
        constants: int,
        carries: int,
    ) -> list[ArrayType]:
        fixed, initial, sequences = sections(operands, constants, carries)
        self.require(all(x.shape[:1] == (length,) for x in sequences), f"Expected {length} rows", *sequences)
        require_inputs(self, body, (*fixed, *initial, *(x.with_shape(x.shape[1:]) for x in sequences)))
        final, rows = sections(body.output_types, carries)
        self.require(all(map(ArrayType.matches, initial, final)), f"The carry becomes {final}", *initial)
        return final + [row.with_shape((length, *row.shape)) for row in rows]

    def evaluate(
        self,
        *operands: np.ndarray,
        body: Graph,
        length: int,
        reverse: bool,
        constants: int,
        carries: int,
    ) -> list[np.ndarray]:
        fixed, carry, sequences = sections(operands, constants, carries)
        row_types: list[Any] = body.output_types[carries:]
        stacks = [np.empty((length, *type.shape), dtypes.storage(type.dtype)) for type in row_types]
        for step in reversed(range(length)) if reverse else range(length):
            carry, rows = sections(evaluate(body, fixed + carry + [x[step, ...] for x in sequences]), carries)
            for stack, row in zip(stacks, rows):
                stack[step] = row
        return carry + stacks


class WhileParams(LoopParams):
    condition: Graph
    names: tuple[str, ...]


class While(Primitive[WhileParams]):
    """`condition` and `body` both take the constants and the carries. `names` are the carries' in messages.

    Under vmap the condition may have a value for each batch element, along the leading axes of every carry.
    An element whose condition fails keeps its carry, and the loop ends when all have failed.
    """

    several_results = has_subgraphs = is_step = True

    def infer(
        self, *operands: ArrayType, condition: Graph, body: Graph, constants: int, names: tuple[str, ...]
    ) -> list[ArrayType]:
        require_inputs(self, condition, operands)
        require_inputs(self, body, operands)
        (test,), initial, final = condition.output_types, operands[constants:], body.output_types
        self.require(all(map(ArrayType.matches, initial, final)), f"The carry becomes {final}", *initial)
        is_per_element = test.dtype == dtypes.BOOL and all(
            x.shape[: test.ndim] == test.shape for x in initial
        )
        self.require(
            is_per_element, f"The condition, {test}, must be bool and lead every carry's shape", *initial
        )
        return final

    def evaluate(
        self, *operands: np.ndarray, condition: Graph, body: Graph, constants: int, names: Any
    ) -> Any:
        fixed, carry = sections(operands, constants)
        while (going := evaluate(condition, fixed + carry)[0]).any():
            stepped = evaluate(body, fixed + carry)
            carry = [
                np.where(going.T, new.T, old.T).T if going.ndim else new for new, old in zip(stepped, carry)
            ]
        return carry


class CondParams(TypedDict):
    branches: tuple[Graph, ...]


class Cond(Primitive[CondParams]):
    """Runs the branch that an int32, which is in range, picks. All take the other operands."""

    several_results = has_subgraphs = is_step = True

    def infer(self, index: ArrayType, *operands: ArrayType, branches: tuple[Graph, ...]) -> list[ArrayType]:
        self.require(index.matches(ArrayType((), dtypes.INT32)), "The index must be an int32 scalar", index)
        for branch in branches:
            require_inputs(self, branch, operands)
        results = list(zip(*(branch.output_types for branch in branches), strict=True))
        for types in results:
            self.require(all(map(types[0].matches, types)), "The branches must agree", *types)
        return [types[0]._replace(weak_type=all(type.weak_type for type in types)) for types in results]

    def evaluate(self, index: np.ndarray, *operands: np.ndarray, branches: tuple[Graph, ...]) -> Any:
        return evaluate(branches[int(index)], operands)


SCAN = Scan("scan")
WHILE = While("while")
COND = Cond("cond")


def loop_params(loop: Node) -> LoopParams:
    """What a scan and a while loop both have."""
    return SCAN.params(loop) if loop.primitive is SCAN else WHILE.params(loop)


def carry_count(loop: Node) -> int:
    """How many of a loop's results are carries. The others are a scan's stacked rows."""
    return SCAN.params(loop)["carries"] if loop.primitive is SCAN else len(loop.results)
