"""A sequence: one kernel whose one work-item does several steps of a CPU's plan in order."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from zyxf.graph import dims, dtypes
from zyxf.graph.dims import Dim, fixed
from zyxf.lower.ir.loop_costs import LONG_CYCLES
from zyxf.lower.plan.steps import (
    STOP_FLAG,
    Branch,
    Copy,
    Launch,
    Nested,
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

# A fused loop that does not poll may take this long.
_UNKNOWN_WORK = LONG_CYCLES // 4


class Packed(NamedTuple):
    """Temporaries that lie in one buffer, by their slots, so that they need no argument each."""

    slot: int
    offsets: Mapping[int, int]
    # For each of the launch's groups.
    nbytes: int


def is_parallel(run: Sequence[Step]) -> bool:
    """Whether it is a scan over tiles of lanes, each of which is for a group of its own."""
    return len(run) == 1 and isinstance(run[0], Repeat) and run[0].is_parallel


def write_sequence(run: Sequence[Step], slots: Sequence[Slot], packed: Packed, target: Target) -> Launch:
    """`slots` include the `STOP_FLAG`."""
    inner, sequence = list(walk_steps(run)), _Sequence(slots, packed, target)
    steps, groups = sequence.spelled(run), 1
    if is_parallel(run):
        assert isinstance(run[0], Repeat) and isinstance(steps[0], _Scan)
        steps[0].kind, groups = "tiles", fixed(run[0].count)
    context = {
        "steps": steps,
        "packed": sequence.packed_buffer() if groups > 1 and packed.offsets else None,
        "packed_bytes": packed.nbytes,
        "count": len(inner),
        "fold": sequence.statements.fold,
        "copier": sequence.copier,
    }
    rendered: Any = template("sequence").make_module(context)
    taken, sizes = tuple(sequence.slots.values()), tuple(sequence.sizes)
    buffers = tuple(Parameter(f"buffer{at}", "void", True, may_alias=True) for at in range(len(taken)))
    frame = Frame("sequence", rendered.summary, str(rendered), buffers, sizes, "int", has_item_function=True)
    parts = (part for step in inner if isinstance(step, Launch) for part in step.kernel.preamble)
    kernel = frame.kernel(target, [*parts, *sequence.statements.helpers])
    return Launch(
        kernel,
        taken,
        sizes,
        groups,
        "each core has its own lanes" if groups > 1 else "its steps are each too small for a launch",
    )


def _work(step: Step) -> float:
    """At most about how many instructions it takes."""
    if isinstance(step, Launch):
        return step.work or _UNKNOWN_WORK
    if isinstance(step, Copy):
        return dims.bounds(step.source.nbytes)[1]
    if isinstance(step, RepeatWhile):
        return math.inf
    assert isinstance(step, Nested)
    trips = dims.bounds(step.count)[1] if isinstance(step, Repeat) else 1
    return max(trips, 1) * (1 + sum(_work(inner) for body in step.bodies for inner in body))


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
    # The test for Ctrl-C, if it runs for long.
    is_stopped: str


@dataclasses.dataclass
class _While:
    kind = "while"
    condition: list["_Statement"]
    going: _Place
    body: list["_Statement"]
    is_stopped: str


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
        self.statements = Statements(target, wide_indices=True)
        self._counters: set[str] = set()
        # One slot for each piece of memory, which temporaries share.
        self.slots: dict[tuple[object, ...], int] = {}

    @property
    def sizes(self) -> list[str]:
        return [name for name in self.statements.sizes if name not in self._counters]

    def packed_buffer(self) -> str:
        return self._buffer(self._packed.slot)

    def copier(self) -> str:
        return self.statements.require("copy_bytes", dtypes.UINT8)

    def _buffer(self, slot: int) -> str:
        if slot in self._packed.offsets:
            whole, offset = self._buffer(self._packed.slot), self._packed.offsets[slot]
            return f"(__global void*)((__global uchar*){whole} + {offset})"
        memory = self._plan_slots[slot][:3]
        self.slots.setdefault(memory, slot)
        return f"buffer{list(self.slots).index(memory)}"

    def _dim(self, dim: Dim | str) -> str:
        if isinstance(dim, str):
            self.statements.sizes[dim] = None
            return f"size_{dim}"
        return self.statements.dim(dim)

    def _place(self, region: Region) -> _Place:
        return _Place(self._buffer(region.slot), self._dim(region.offset))

    def _is_stopped(self, loop: Step) -> str:
        if _work(loop) <= LONG_CYCLES:
            return ""
        flag = self._buffer(self._plan_slots.index(STOP_FLAG))
        return self.statements.call("is_stopped", dtypes.INT32, f"(__global int*){flag}")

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
                return _Scan(self._dim(counter), self._dim(count), self.spelled(body), self._is_stopped(step))
            case RepeatWhile(_, (condition, body), going):
                return _While(
                    self.spelled(condition), self._place(going), self.spelled(body), self._is_stopped(step)
                )
            case Branch(_, bodies, index):
                return _Switch(self._place(index), list(map(self.spelled, bodies)))
        raise TypeError(f"A sequence cannot hold a {type(step).__name__}.")
