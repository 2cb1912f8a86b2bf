"""On a CPU, merges each run of small steps into one launch, whose one work-item does them in order.

It works on a finished plan, so it changes no result and no use of memory.
"""

import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

from zyxf.graph import dims
from zyxf.graph.dims import Dim
from zyxf.lower.observer import Observer
from zyxf.lower.plan.steps import (
    Branch,
    Copy,
    Kernel,
    Launch,
    Nested,
    Plan,
    Region,
    Repeat,
    RepeatWhile,
    Step,
    routine_name,
    walk_steps,
)
from zyxf.lower.render.environment import reindent, template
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
        return step.groups == 1 and step.kernel.has_routine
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
    body = "\n".join(sequence.lines(run))
    slots, sizes = tuple(sequence.slots.values()), tuple(sequence.sizes)
    name = f"sequence_{hashlib.sha256(body.encode()).hexdigest()[:8]}"
    context = {"name": name, "routine": routine_name(name), "buffer_count": len(slots), "sizes": sizes}
    parts: Any = template("sequence").make_module({**context, "body": body})
    callees = dict.fromkeys(part for kernel in kernels for part in kernel.preamble)
    preamble = (*callees, reindent(str(parts)))
    kernel = Kernel(name, preamble, reindent(parts.definition), 1, len(slots), len(sizes))
    launch = Launch(kernel, slots, sizes, 1, "its steps are each too small for a launch")
    observer.merged(run, launch)
    return [launch]


class _Sequence:
    """Spells steps as statements, and collects the buffers and the sizes that they must be passed."""

    def __init__(self, plan: Plan, target: Target) -> None:
        self._plan = plan
        self._statements = Statements(target, wide_indices=True)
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

    def _address(self, region: Region) -> str:
        return f"((__global uchar*){self._buffer(region.slot)} + {self._dim(region.offset)})"

    def lines(self, steps: Sequence[Step]) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Launch):
                arguments = ["0", *map(self._buffer, step.slots), *map(self._dim, step.sizes)]
                yield f"{routine_name(step.kernel.name)}({', '.join(arguments)});"
            elif isinstance(step, Copy):
                places = self._address(step.destination), self._address(step.source)
                yield f"for (int i = 0; i < {self._dim(step.source.nbytes)}; i++) {'[i] = '.join(places)}[i];"
            elif isinstance(step, Repeat):
                self._counters.add(step.counter)
                counter = self._dim(step.counter)
                yield "#pragma nounroll"
                yield f"for (long {counter} = 1; {counter} <= {self._dim(step.count)}; {counter}++) {{"
                yield from (*self.lines(step.bodies[0]), "}")
            elif isinstance(step, RepeatWhile):
                yield from ("while (true) {", *self.lines(step.bodies[0]))
                yield f"if (!*{self._address(step.going)}) break;"
                yield from (*self.lines(step.bodies[1]), "}")
            elif isinstance(step, Branch):
                yield f"switch (*(__global int*){self._address(step.index)}) {{"
                for number, body in enumerate(step.bodies):
                    yield from (f"case {number}: {{", *self.lines(body), "break;", "}")
                yield "}"
