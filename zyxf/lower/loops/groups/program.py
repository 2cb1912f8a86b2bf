"""What one group does: stages over arrays, with the loops, branches and barriers among them."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from zyxf.graph import dims
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Node, Value
from zyxf.graph.types import ArrayType


@dataclass(eq=False)
class Array:
    """Memory of a group's. One with a single element is a register that every work-item has."""

    type: ArrayType
    # An operand or a result of the kernel lies in device memory. The kernel never reads what it writes there.
    is_external: bool = False
    # One that groups exchange is external too. Each writes its own row before they meet, and reads all after.
    is_exchanged: bool = False
    # A row lies in a `stack`, at the step that a `scan` has reached, or else at the group's number.
    stack: "Array | None" = None
    scan: "Loop | None" = None
    # Orders sets of arrays, so that a kernel's source is the same on every run.
    number: int = field(default_factory=itertools.count().__next__)

    @property
    def whole(self) -> "Array":
        return self.stack.whole if self.stack else self

    @property
    def size(self) -> int:
        return dims.estimate(self.type.size)

    @property
    def is_register(self) -> bool:
        return self.type.size == 1 and not (self.is_external or self.stack)


@dataclass(eq=False)
class Scope:
    """The values of one graph."""

    producers: dict[Value, Node]
    # Those that a stage computes once. The others are computed where they are used.
    held: set[Value] = field(default_factory=set)
    arrays: dict[Value, Array] = field(default_factory=dict)
    rounded: set[Value] = field(default_factory=set)


class Effort(NamedTuple):
    """Of computing one element."""

    instructions: int = 0
    # The arrays that it loads from, once for each load.
    loads: tuple[Array, ...] = ()


class Fold(NamedTuple):
    """A long reduction. With several `parts`, `value` has a total for each, which a later fold combines."""

    value: Value
    node: Node
    terms: int
    effort: Effort
    # Whether neighbouring terms are neighbours in memory. If so a result's parts are too.
    along_rows: bool
    parts: int = 1


@dataclass(eq=False)
class Stage:
    """Computes values of one size, each element by one work-item, or by a team if there are `folds`."""

    scope: Scope
    size: int
    folds: list[Fold] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    stores: list[tuple[Value, Array]] = field(default_factory=list)
    reads: set[Array] = field(default_factory=set)
    effort: Effort = field(default_factory=Effort)
    team: int = 1
    # Small stages that run at once go to different warps.
    first_item: int = 0

    @property
    def writes(self) -> list[Array]:
        return [array for _, array in self.stores]


@dataclass(eq=False)
class Update:
    """A scatter, in place."""

    scope: Scope
    node: Node
    array: Array
    reads: set[Array]
    effort: Effort

    @property
    def writes(self) -> list[Array]:
        return [self.array]


class WarpTiles(NamedTuple):
    """A warp has so many of the tensor cores' tiles of a product, or of its transpose if it `is_turned`."""

    is_turned: bool = False
    down: int = 1
    across: int = 1


@dataclass(eq=False)
class Product:
    """A matmul on the tensor cores."""

    scope: Scope
    node: Node
    array: Array
    reads: set[Array]
    # For an element of each operand.
    efforts: Sequence[Effort]
    tiles: WarpTiles = field(default_factory=WarpTiles)

    @property
    def writes(self) -> list[Array]:
        return [self.array]


@dataclass(eq=False)
class Loop:
    """A scan has a `length`. A while loop goes on as long as its `test` leaves `going` true."""

    carries: Sequence[Array]
    # All that it uses of what lies outside it.
    arrays: Sequence[Array] = ()
    body: list["Step"] = field(default_factory=list)
    length: Dim | None = None
    reverse: bool = False
    test: list["Step"] = field(default_factory=list)
    going: Array | None = None
    # Each of these arrays gets its stack's row a step ahead, so that no step waits for device memory.
    prefetched: Mapping[Array, Array] = field(default_factory=dict)


@dataclass(eq=False)
class Delivery:
    """Puts the rows that a scan has prefetched in their arrays."""

    scan: Loop
    reads: frozenset[Array] = frozenset()

    @property
    def writes(self) -> list[Array]:
        return list(self.scan.prefetched)


@dataclass(eq=False)
class Switch:
    index: Array
    arrays: Sequence[Array]
    branches: list[list["Step"]]


@dataclass(eq=False)
class Barrier:
    """With arrays to exchange, it is for the work-items of all groups."""

    exchanged: list[Array] = field(default_factory=list)


Step: TypeAlias = Stage | Product | Update | Loop | Delivery | Switch | Barrier


class Program(NamedTuple):
    steps: list[Step]
    operands: list[Array]
    results: list[Array]


def bodies(step: Step) -> list[list[Step]]:
    if isinstance(step, Loop):
        return [step.test, step.body]
    return step.branches if isinstance(step, Switch) else []


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for body in bodies(step):
            yield from walk(body)


def touched(step: Step) -> list[Array]:
    """The group's own arrays that a step uses. Those of a loop or a branch live for as long as it runs."""
    arrays: list[Array | None] = []
    if isinstance(step, Loop | Switch):
        arrays += [*step.arrays, *([*step.prefetched, step.going] if isinstance(step, Loop) else ())]
    elif not isinstance(step, Barrier):
        arrays += [*step.reads, *step.writes]
    wholes = {array.whole for array in arrays if array and not array.whole.is_external}
    return sorted(wholes, key=lambda array: array.number)


def exchanged_arrays(steps: Sequence[Step]) -> list[Array]:
    return [array for step in walk(steps) if isinstance(step, Barrier) for array in step.exchanged]


def with_barriers(steps: Sequence[Step]) -> list[Step]:
    """Work-items meet before one may touch what another has written, or write what another has read."""
    result: list[Step] = []
    read: set[Array] = set()
    written: set[Array] = set()

    def shared(arrays: "Sequence[Array] | frozenset[Array] | set[Array]") -> set[Array]:
        return {x.whole for x in arrays if not (x.whole.is_register or x.whole.is_external)}

    for step in [*steps, None]:
        reads, writes = set[Array](), set[Array]()
        if isinstance(step, Stage | Product | Update | Delivery):
            reads, writes = shared(step.reads), shared(step.writes)
            must_wait = not written.isdisjoint(reads | writes) or not read.isdisjoint(writes)
        elif isinstance(step, Barrier):
            must_wait, read, written = False, set(), set()
        else:
            must_wait = bool(read or written)
        if must_wait:
            result.append(Barrier())
            read, written = set(), set()
        read, written = read | reads, written | writes
        result += [step] if step else []
    return result
