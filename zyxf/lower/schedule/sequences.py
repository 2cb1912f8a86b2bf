"""On a CPU, merges each run of small steps into one launch, whose one work-item does them in order.

It works on a finished plan, so it changes no result and no use of memory.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from zyxf.graph import dims
from zyxf.graph.dims import Dim
from zyxf.lower.observer import Observer
from zyxf.lower.plan.steps import (
    Branch,
    Copy,
    Launch,
    Nested,
    Plan,
    Region,
    Repeat,
    RepeatWhile,
    Step,
    item_function_name,
    walk_steps,
)
from zyxf.lower.render.environment import template
from zyxf.lower.render.frame import Frame, Parameter
from zyxf.lower.render.statements import Statements
from zyxf.lower.target import Target

_LARGEST_COPY = 2**17
# A longer run is cut, since the compiler's time grows faster than a kernel's length.
_MOST_STEPS = 64


def merge_small_steps(plan: Plan, target: Target, observer: Observer) -> Plan:
    return dataclasses.replace(plan, steps=tuple(_merged(plan.steps, plan, target, observer)))


def _merged(steps: Sequence[Step], plan: Plan, target: Target, observer: Observer) -> Iterator[Step]:
    run: list[Step] = []
    for step in steps:
        is_small = all(map(_is_small, walk_steps([step]))) and _fits([step], plan, target)
        if not (is_small and _fits([*run, step], plan, target)):
            yield from _as_one(run, plan, target, observer)
            run = []
        if is_small:
            run.append(step)
        elif isinstance(step, Nested):
            bodies = tuple(tuple(_merged(body, plan, target, observer)) for body in step.bodies)
            yield dataclasses.replace(step, bodies=bodies)
        else:
            yield step
    yield from _as_one(run, plan, target, observer)


def _is_small(step: Step) -> bool:
    if isinstance(step, Launch):
        return step.groups == 1 and step.kernel.has_item_function
    if isinstance(step, Copy):
        return dims.provably_le(step.source.nbytes, _LARGEST_COPY)
    return isinstance(step, Nested)


def _fits(steps: Sequence[Step], plan: Plan, target: Target) -> bool:
    inner = list(walk_steps(steps))
    buffers = {plan.slots[slot][:3] for step in inner for slot in step.slots}
    return len(inner) <= _MOST_STEPS and len(buffers) <= target.max_buffers


def _as_one(run: list[Step], plan: Plan, target: Target, observer: Observer) -> Sequence[Step]:
    kernels = [step.kernel for step in walk_steps(run) if isinstance(step, Launch)]
    if not kernels or (len(run) == 1 and isinstance(run[0], Launch)):
        return run
    sequence = _Sequence(plan, target)
    context = {"steps": sequence.spelled(run), "count": len(list(walk_steps(run))), "fold": sequence.fold}
    rendered: Any = template("sequence").make_module(context)
    slots, sizes = tuple(sequence.slots.values()), tuple(sequence.sizes)
    buffers = tuple(Parameter(f"buffer{at}", "void", True, may_alias=True) for at in range(len(slots)))
    frame = Frame("sequence", rendered.summary, str(rendered), buffers, sizes, "int", has_item_function=True)
    merged = frame.kernel(target, (part for kernel in kernels for part in kernel.preamble))
    launch = Launch(merged, slots, sizes, 1, "its steps are each too small for a launch")
    observer.merged(run, launch)
    return [launch]


class _Place(NamedTuple):
    buffer: str
    offset: str


@dataclasses.dataclass
class _Call:
    kind = "call"
    function: str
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


@dataclasses.dataclass
class _Switch:
    kind = "switch"
    choice: _Place
    cases: list[list["_Statement"]]


# A step as `sequence.j2` takes it, with its buffers named and its sizes as C expressions.
_Statement: TypeAlias = _Call | _Copy | _Scan | _While | _Switch


class _Sequence:
    """Turns steps into statements, and collects the buffers and the sizes that they must be passed."""

    def __init__(self, plan: Plan, target: Target) -> None:
        self._plan = plan
        self._statements = Statements(target, wide_indices=True)
        self.fold = self._statements.fold
        self._counters: set[str] = set()
        # One slot for each piece of memory, which temporaries share.
        self.slots: dict[tuple[object, ...], int] = {}

    @property
    def sizes(self) -> list[str]:
        return [name for name in self._statements.sizes if name not in self._counters]

    def _buffer(self, slot: int) -> str:
        memory = self._plan.slots[slot][:3]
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
            case Launch(kernel, slots, sizes):
                arguments = [*map(self._buffer, slots), *map(self._dim, sizes)]
                return _Call(item_function_name(kernel.name), arguments)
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
