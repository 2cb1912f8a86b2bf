"""A plan: flat data that says which kernels to launch on which memory. Running it walks no graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from zyxf.graph.dims import Dim


@dataclass(frozen=True)
class Kernel:
    """Its parameters are its buffers, then its sizes as 64-bit integers. Equal kernels have equal names."""

    name: str
    # The prelude and the helper functions, which the kernels of one program share.
    preamble: tuple[str, ...]
    definition: str
    group_size: int
    buffer_count: int
    size_count: int

    @property
    def source(self) -> str:
        """Source that compiles alone."""
        return program_source([self])


def program_source(kernels: Iterable[Kernel]) -> str:
    distinct = dict.fromkeys(kernels)
    preamble = dict.fromkeys(part for kernel in distinct for part in kernel.preamble)
    return "\n".join([*preamble, *(kernel.definition for kernel in distinct)])


class Slot(NamedTuple):
    """Where an array lies: in an input, in memory that a run allocates and returns, or in an arena."""

    home: Literal["input", "result", "arena"]
    number: int
    offset: Dim
    nbytes: Dim


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    slots: tuple[int, ...]
    sizes: tuple[Dim, ...]
    # With no groups, nothing is launched.
    groups: Dim
    # Why its result is stored instead of being computed where it is used.
    reason: str


@dataclass(frozen=True)
class Copy:
    source: int
    destination: int
    nbytes: Dim

    @property
    def slots(self) -> tuple[int, ...]:
        return self.source, self.destination


Step: TypeAlias = Launch | Copy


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

    @property
    def kernels(self) -> list[Kernel]:
        return [step.kernel for step in walk_steps(self.steps) if isinstance(step, Launch)]


def walk_steps(steps: Iterable[Step]) -> Iterator[Step]:
    yield from steps
