"""A plan: flat data that says which kernels to launch on which memory. Running it walks no graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from zyxf.graph.collectives import Kind, Route
from zyxf.graph.dims import Dim, Shape, resolve_within
from zyxf.graph.opaque import HostFunction

# Half of what an int holds, which leaves room for a template to round a count up.
NARROW_INDEX_LIMIT = 2**30


# The name of each knob that is not at its default, with its option's label, in order of name.
Settings: TypeAlias = tuple[tuple[str, str], ...]
# What a tuner tells lowering: the settings for each task, by its key.
Picks: TypeAlias = Mapping[str, Settings]


class TensorMap(NamedTuple):
    """One of a kernel's buffers as Hopper's TMA sees it. The contiguous axis comes first."""

    buffer: int
    # "bf16", "f16", or "tf32", which is float32 that is rounded as it is copied.
    element: str
    offset_bytes: Dim
    extents: tuple[Dim, ...]
    # For each axis after the first.
    stride_bytes: tuple[Dim, ...]
    # The extents of one copy.
    box: tuple[int, ...]
    # The name of each size that it uses, and its place among the kernel's sizes.
    sizes: tuple[tuple[str, int], ...] = ()

    def at(self, values: Sequence[int]) -> TensorMap:
        """With these values of its own `sizes`."""
        named = {name: value for (name, _), value in zip(self.sizes, values, strict=True)}
        return resolve_within(self._replace(sizes=()), named)


class Gemm(NamedTuple):
    """A batch of matmuls for cuBLAS. Its three buffers are the operands and the result, by rows."""

    batches: int
    m: int
    n: int
    k: int
    transposed: tuple[bool, bool]
    # A dtype's name, or "tf32", which is float32 that may be rounded.
    element: str
    result: str
    offset_bytes: tuple[Dim, ...]
    # The names of the kernel's sizes, on which the offsets depend.
    sizes: tuple[str, ...]


class LapackCall(NamedTuple):
    """One of `graph.lapack.ROUTINES`, which the host runs. Its buffers are its operands, then its results."""

    routine: str
    options: tuple[tuple[str, bool], ...]
    operands: int
    shapes: tuple[Shape, ...]
    dtypes: tuple[str, ...]
    offset_bytes: tuple[Dim, ...]
    # The names of the kernel's sizes, on which the shapes and the offsets depend.
    sizes: tuple[str, ...]

    def layouts(self, values: Sequence[int]) -> list[tuple[int, tuple[int, ...], np.dtype]]:
        """Each buffer's offset, shape and dtype, at these values of its `sizes`."""
        places: Any = self.offset_bytes, self.shapes
        offsets, shapes = resolve_within(places, dict(zip(self.sizes, values))) if values else places
        return list(zip(offsets, shapes, map(np.dtype, self.dtypes)))


class CusolverCall(LapackCall):
    """One of `runtime.cuda.routines.ROUTINES`, which cuSOLVER or cuBLAS queues on the device."""


@dataclass(frozen=True)
class Kernel:
    """It takes its buffers, its sizes as 64-bit integers, then its maps. Equal kernels have equal names."""

    name: str
    # The prelude and the helper functions, which the kernels of one program share.
    preamble: tuple[str, ...]
    definition: str
    group_size: int
    buffer_count: int
    size_count: int
    dynamic_local_bytes: int = 0
    tensor_maps: tuple[TensorMap, ...] = ()
    # With this, it is a call to a library, and its definition is only a comment.
    library: Gemm | LapackCall | None = None
    # Whether its groups wait for each other, so that all must run at once.
    is_cooperative: bool = False

    @property
    def source(self) -> str:
        """Source that compiles alone."""
        return program_source([self])

    @property
    def has_item_function(self) -> bool:
        """Whether it only calls the function that ends its preamble, as a CPU's kernels do."""
        return bool(self.preamble) and f" {item_function_name(self.name)}(" in self.preamble[-1]


def item_function_name(kernel: str) -> str:
    """The function for one work-item of a kernel. It takes the item's number, then the same arguments."""
    return f"{kernel}_item"


def program_source(kernels: Iterable[Kernel]) -> str:
    distinct = dict.fromkeys(kernels)
    preamble = dict.fromkeys(part for kernel in distinct for part in kernel.preamble)
    return "\n".join([*preamble, *(kernel.definition for kernel in distinct)])


class Slot(NamedTuple):
    """Where an array lies: in an input, in memory that a run allocates and returns, or in an arena."""

    home: Literal["input", "result", "arena", "flag"]
    number: int
    offset: Dim
    nbytes: Dim


# An int32 of the device's, which the host sets after Ctrl-C. A loop that may run for long polls it.
STOP_FLAG = Slot("flag", 0, 0, 4)
# A slot that no step touches holds no bytes.
UNUSED = Slot("input", 0, 0, 0)


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    slots: tuple[int, ...]
    # Each is a number, or the name of a size or of a loop's counter.
    sizes: tuple[int | str, ...]
    # With no groups, nothing is launched.
    groups: Dim
    # Why its result is stored instead of being computed where it is used.
    reason: str
    # Its 32-bit arithmetic is right while these stay below `NARROW_INDEX_LIMIT`.
    narrow_extents: tuple[Dim, ...] = ()
    # On a CPU, about how many scalar instructions all its groups take. 0 is unknown.
    work: int = 0


class Region(NamedTuple):
    """Some bytes of a slot. The offset may depend on the counters of the loops around it."""

    slot: int
    offset: Dim
    nbytes: Dim


@dataclass(frozen=True)
class Copy:
    source: Region
    destination: Region

    @property
    def slots(self) -> tuple[int, ...]:
        return self.source.slot, self.destination.slot


class HostArray(NamedTuple):
    region: Region
    shape: Shape
    dtype: np.dtype


@dataclass(frozen=True)
class CallHost:
    """Waits for the arguments, and calls Python on copies of them."""

    function: HostFunction
    arguments: tuple[HostArray, ...]
    results: tuple[HostArray, ...]

    @property
    def slots(self) -> tuple[int, ...]:
        return tuple(array.region.slot for array in self.arguments + self.results)


class Member(NamedTuple):
    """A collective as the user wrote it. Ranks compare these."""

    label: str
    dtype: str
    shape: Shape
    # Its bucket's number, and then its place as in its `ProcessAxis`.
    place: tuple[int, ...]
    route: Route


@dataclass(frozen=True)
class StartCollective:
    """Sends the start of a bucket to the other ranks. A sum comes back there, and other results after it."""

    kind: Kind
    # The name of the dtype that is summed.
    element: str
    ranks: int
    members: tuple[Member, ...]
    bucket: Region
    sent_bytes: Dim

    @property
    def slots(self) -> tuple[int, ...]:
        return (self.bucket.slot,)


@dataclass(frozen=True)
class FinishCollective:
    """Waits for that result. No step between the two touches the bucket."""

    bucket: Region

    @property
    def slots(self) -> tuple[int, ...]:
        return (self.bucket.slot,)


@dataclass(frozen=True)
class Nested:
    """A step with steps inside. Any slot that they touch beyond its own `slots` is their temporary."""

    slots: tuple[int, ...]
    bodies: tuple[tuple[Step, ...], ...]


@dataclass(frozen=True)
class Repeat(Nested):
    """Runs its body with the size named `counter` going from 1 to `count`. The host never waits."""

    counter: str
    count: Dim
    # Whether its steps could all run at once, given temporaries of their own.
    is_parallel: bool = False


@dataclass(frozen=True)
class RepeatWhile(Nested):
    """Runs its first body, and for as long as that leaves a true byte in `going`, its second."""

    going: Region
    # Whether the host must read that byte itself, so that it can be interrupted.
    is_on_host: bool = False


@dataclass(frozen=True)
class Branch(Nested):
    """Runs the body whose number is the int32 in `index`."""

    index: Region


Step: TypeAlias = (
    Launch | Copy | CallHost | StartCollective | FinishCollective | Repeat | RepeatWhile | Branch
)


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]
    slots: tuple[Slot, ...]
    # The bytes of each input, of each allocated result, and of each arena of temporaries.
    inputs: tuple[Dim, ...]
    results: tuple[Dim, ...]
    arenas: tuple[Dim, ...]
    # For each output its slot, which is a result or a donated input.
    outputs: tuple[int, ...]
    # The plan is right only at sizes where none of these is negative.
    conditions: tuple[Dim, ...] = ()

    @property
    def kernels(self) -> list[Kernel]:
        return [step.kernel for step in walk_steps(self.steps) if isinstance(step, Launch)]

    @property
    def is_stoppable(self) -> bool:
        """Whether it needs the `STOP_FLAG`. A while loop polls that if it is replayed."""
        return STOP_FLAG in self.slots or any(
            isinstance(step, RepeatWhile) for step in walk_steps(self.steps)
        )

    @property
    def ranks(self) -> int:
        """The processes that must run it together."""
        return next((step.ranks for step in walk_steps(self.steps) if isinstance(step, StartCollective)), 1)

    @property
    def narrow_extents(self) -> list[Dim]:
        launches = (step for step in walk_steps(self.steps) if isinstance(step, Launch))
        return list(dict.fromkeys(extent for launch in launches for extent in launch.narrow_extents))


def walk_steps(steps: Iterable[Step]) -> Iterator[Step]:
    """The steps at every depth."""
    for step in steps:
        yield step
        for body in step.bodies if isinstance(step, Nested) else ():
            yield from walk_steps(body)
