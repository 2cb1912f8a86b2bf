"""A sequence: one kernel whose one work-item does several steps of a CPU's plan in order."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from zyxf.graph.dims import Dim, fixed
from zyxf.graph.dtypes import UINT8
from zyxf.lower.plan.steps import (
    Branch,
    Copy,
    Launch,
    Region,
    Repeat,
    RepeatWhile,
    Slot,
    Step,
    item_function_name,
    walk_steps,
)
from zyxf.lower.render.environment import template
from zyxf.lower.render.frame import Frame, Parameter
from zyxf.lower.render.statements import Statements
from zyxf.lower.target import Target


class Packed(NamedTuple):
    """Temporaries that lie in one buffer, by their slots, so that they need no argument each."""

    slot: int
    offsets: Mapping[int, int]


def write_sequence(
    run: Sequence[Step], slots: Sequence[Slot], packed: Packed, target: Target, most_turns: int | None = None
) -> Launch:
    """With `most_turns`, `run` is a while loop, which stops after so many and leaves its condition true."""
    inner, sequence = list(walk_steps(run)), _Sequence(slots, packed, target)
    steps = sequence.spelled(run)
    if most_turns:
        assert isinstance(steps[0], _While)
        steps[0].most_turns = most_turns
    context = {"steps": steps, "count": len(inner), "fold": sequence.fold, "copier": sequence.copier}
    rendered: Any = template("sequence").make_module(context)
    taken, sizes = tuple(sequence.slots.values()), tuple(sequence.sizes)
    buffers = tuple(Parameter(f"buffer{at}", "void", True, may_alias=True) for at in range(len(taken)))
    frame = Frame("sequence", rendered.summary, str(rendered), buffers, sizes, "int", has_item_function=True)
    parts = (part for step in inner if isinstance(step, Launch) for part in step.kernel.preamble)
    kernel = frame.kernel(target, [*parts, *sequence.helpers])
    return Launch(kernel, taken, sizes, 1, "its steps are each too small for a launch")


class _Place(NamedTuple):
    buffer: str
    offset: str


@dataclasses.dataclass
class _Call:
    kind = "call"
    function: str
    groups: int
    arguments: list[str]


@dataclasses.dataclass
class _Copy:
    kind = "copy"
    destination: _Place
    source: _Place
    nbytes: int | str


@dataclasses.dataclass
class _Scan:
    kind = "scan"
    counter: str
    trips: str
    body: list["_Statement"]


@dataclasses.dataclass
class _While:
    kind = "while"
    condition: list["_Statement"]
    going: _Place
    body: list["_Statement"]
    most_turns: int | None = None


@dataclasses.dataclass
class _Switch:
    kind = "switch"
    choice: _Place
    cases: list[list["_Statement"]]


# A step as `sequence.j2` takes it, with its buffers named and its sizes as C expressions.
_Statement: TypeAlias = _Call | _Copy | _Scan | _While | _Switch


class _Sequence:
    """Turns steps into statements, and collects the buffers and the sizes that they must be passed."""

    def __init__(self, slots: Sequence[Slot], packed: Packed, target: Target) -> None:
        self._plan_slots, self._packed = slots, packed
        self._statements = Statements(target, wide_indices=True)
        self.fold = self._statements.fold
        self._counters: set[str] = set()
        # One slot for each piece of memory, which temporaries share.
        self.slots: dict[tuple[object, ...], int] = {}

    @property
    def sizes(self) -> list[str]:
        return [name for name in self._statements.sizes if name not in self._counters]

    @property
    def helpers(self) -> Iterable[str]:
        return self._statements.helpers

    def copier(self) -> str:
        return self._statements.require("copy_bytes", UINT8)

    def _buffer(self, slot: int) -> str:
        if slot in self._packed.offsets:
            whole, offset = self._buffer(self._packed.slot), self._packed.offsets[slot]
            return f"(__global void*)((__global uchar*){whole} + {offset})"
        memory = self._plan_slots[slot][:3]
        self.slots.setdefault(memory, slot)
        return f"buffer{list(self.slots).index(memory)}"

    def _dim(self, dim: Dim | str) -> str:
        if isinstance(dim, str):
            self._statements.sizes[dim] = None
            return f"size_{dim}"
        return self._statements.dim(dim)

    def _place(self, region: Region) -> _Place:
        return _Place(self._buffer(region.slot), self._dim(region.offset))

    def spelled(self, steps: Sequence[Step]) -> list[_Statement]:
        return list(map(self._statement, steps))

    def _statement(self, step: Step) -> _Statement:
        match step:
            case Launch(kernel, slots, sizes, groups):
                arguments = [*map(self._buffer, slots), *map(self._dim, sizes)]
                return _Call(item_function_name(kernel.name), fixed(groups), arguments)
            case Copy(source, destination):
                places, nbytes = (self._place(destination), self._place(source)), source.nbytes
                return _Copy(*places, nbytes if isinstance(nbytes, int) else self._dim(nbytes))
            case Repeat(_, (body,), counter, count):
                self._counters.add(counter)
                return _Scan(self._dim(counter), self._dim(count), self.spelled(body))
            case RepeatWhile(_, (condition, body), going):
                return _While(self.spelled(condition), self._place(going), self.spelled(body))
            case Branch(_, bodies, index):
                return _Switch(self._place(index), list(map(self.spelled, bodies)))
        raise TypeError(f"A sequence cannot hold a {type(step).__name__}.")
