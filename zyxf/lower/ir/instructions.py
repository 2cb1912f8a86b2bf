"""The instructions, and the registers and buffers that they work on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal as OneOf
from typing import NamedTuple, TypeAlias

import numpy as np

from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Primitive
from zyxf.graph.primitives import Literal
from zyxf.lower.ir.index import Index, Mask, Variable


class Type(NamedTuple):
    """A scalar or a vector. A 16-bit float can only be moved and converted; a bool is never in memory."""

    dtype: np.dtype
    lanes: int = 1

    def __repr__(self) -> str:
        return self.dtype.name + (f"x{self.lanes}" if self.lanes > 1 else "")


@dataclass(frozen=True, eq=False, slots=True)
class Register:
    type: Type


@dataclass(frozen=True, eq=False)
class Buffer:
    """An array in device memory, in a group's local memory, or in a work-item's registers."""

    name: str
    dtype: np.dtype
    size: Dim
    scope: OneOf["global", "local", "register"] = "global"
    writable: bool = True
    # How many elements into its allocation it starts, as a row of a scan does.
    offset: Dim = 0


class Instruction:
    """Every instruction tells its `operands`, `results`, `indices` and nested `blocks`."""

    __slots__ = ()

    @property
    def results(self) -> tuple[Register, ...]:
        return (self.result,) if hasattr(self, "result") else ()

    @property
    def reads(self) -> tuple[Register, ...]:
        return getattr(self, "operands", ())

    @property
    def indices(self) -> tuple[Index, ...]:
        return ((self.index,) if hasattr(self, "index") else ()) + getattr(self, "mask", ())

    @property
    def blocks(self) -> tuple[Block, ...]:
        return ()


Snippet: TypeAlias = tuple[Instruction, ...]


class Block(NamedTuple):
    """Nested instructions, and the registers that they hand back."""

    body: Snippet
    yields: tuple[Register, ...]


@dataclass(frozen=True, slots=True)
class Constant(Instruction):
    result: Register
    literal: Literal


@dataclass(frozen=True, slots=True)
class Position(Instruction):
    """An index as a number."""

    result: Register
    index: Index


@dataclass(frozen=True, slots=True)
class Holds(Instruction):
    """A mask as a bool."""

    result: Register
    mask: Mask


@dataclass(frozen=True, slots=True)
class Bind(Instruction):
    """A number, which is within the variable's interval, as an index variable."""

    variable: Variable
    operands: tuple[Register]


@dataclass(frozen=True, slots=True)
class Compute(Instruction):
    """A scalar op, a cast or a bitcast, on each lane."""

    result: Register
    op: Primitive
    operands: tuple[Register, ...]


@dataclass(frozen=True, slots=True)
class Load(Instruction):
    """Consecutive elements, one for each lane. Where the mask does not hold, zero."""

    result: Register
    buffer: Buffer
    index: Index
    mask: Mask


@dataclass(frozen=True, slots=True)
class Store(Instruction):
    buffer: Buffer
    index: Index
    mask: Mask
    operands: tuple[Register]


@dataclass(frozen=True, slots=True)
class Pack(Instruction):
    """A vector of one scalar for each lane, or of one for all."""

    result: Register
    operands: tuple[Register, ...]


@dataclass(frozen=True, slots=True)
class Lane(Instruction):
    result: Register
    lane: int
    operands: tuple[Register]


@dataclass(frozen=True, slots=True)
class If(Instruction):
    """Runs one block, as a bool says, or any lane of a vector. `outcomes` are what that block yields."""

    outcomes: tuple[Register, ...]
    operands: tuple[Register]
    then: Block
    otherwise: Block

    @property
    def results(self) -> tuple[Register, ...]:
        return self.outcomes

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.then, self.otherwise


@dataclass(frozen=True, slots=True)
class Loop(Instruction):
    """`carried` start as the operands, and become what `body` yields.

    With a `counter`, the body runs once for each of its values. With a `condition`, which yields one
    bool, each lane goes on for as long as that holds. Afterwards `carried` keep their last values.
    One that `is_rare` seldom takes a step, so a kernel's shape should not suit it.
    """

    carried: tuple[Register, ...]
    operands: tuple[Register, ...]
    counter: Variable | None
    condition: Block | None
    body: Block
    is_rare: bool = False

    @property
    def results(self) -> tuple[Register, ...]:
        return self.carried

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,) if self.condition is None else (self.condition, self.body)


class Collective(Instruction):
    """Every work-item of a group must reach it together. Only a user's kernel has these."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Barrier(Collective):
    """What the group has stored in local memory before it is seen by all after it."""


@dataclass(frozen=True, slots=True)
class GroupReduce(Collective):
    """Gives each work-item `op` over all their operands. `scratch` has an element for each of them."""

    result: Register
    op: Primitive
    scratch: Buffer
    operands: tuple[Register]


class MatrixView(NamedTuple):
    """A matrix within a buffer."""

    buffer: Buffer
    start: Index
    shape: tuple[int, int]
    strides: tuple[Dim, Dim]


@dataclass(frozen=True, slots=True)
class MultiplyAccumulate(Collective):
    """Adds `left @ right` to `sums`, which are spread over the group as `matrices.FragmentLayout` says."""

    sums: Buffer
    left: MatrixView
    right: MatrixView
    allows_tf32: bool

    @property
    def indices(self) -> tuple[Index, ...]:
        return self.left.start, self.right.start


@dataclass(frozen=True, slots=True)
class TensorStep(Collective):
    """One `mma.sync`, on four words of the left operand and two of the right, into four of `sums`.

    The operands are the words' elements. Of two 16-bit floats, the first goes in the low bits.
    """

    sums: Buffer
    first: int
    # PTX's name for the operands' type.
    element: str
    operands: tuple[Register, ...]


def has_effect(instruction: Instruction) -> bool:
    """Whether it matters even if nothing uses its results."""
    return isinstance(instruction, Store | Collective) and not instruction.results


def usual(snippet: Snippet) -> Snippet:
    """What heuristics should judge a snippet by."""
    return tuple(step for step in snippet if not (isinstance(step, Loop) and step.is_rare))


def walk(snippet: Snippet) -> Iterator[Instruction]:
    """The instructions at every depth."""
    for instruction in snippet:
        yield instruction
        for block in instruction.blocks:
            yield from walk(block.body)


def first_load(snippet: Snippet) -> Load | None:
    """What to prefetch for a snippet: its first load, unless the data decides where that lies."""
    first = next((step for step in snippet if isinstance(step, Load | Bind)), None)
    return first if isinstance(first, Load) else None
