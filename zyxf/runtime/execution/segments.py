"""Finds the segments of a plan that can be recorded, and writes them out as commands."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from zyxf.graph import dims
from zyxf.lower.plan.steps import (
    Branch,
    CallHost,
    Copy,
    FinishCollective,
    Launch,
    Region,
    Repeat,
    RepeatWhile,
    StartCollective,
    Step,
    walk_steps,
)
from zyxf.runtime.execution.actions import Action, Binder
from zyxf.runtime.execution.replay import Replay
from zyxf.runtime.interface.commands import (
    Command,
    ConditionalCommand,
    CopyCommand,
    LaunchCommand,
    Location,
    Recorder,
)

# Fewer than this are launched directly, which costs no more.
FEWEST_COMMANDS = 3
# A loop that would write out to more is driven by the host.
MOST_LOOP_COMMANDS = 2**13
# A choice counts as this many commands, since the driver makes a graph of each of its bodies.
_CHOICE_COMMANDS = 8


def _command_count(step: Step, sizes: Mapping[str, int], known: frozenset[str]) -> int | None:
    """At most how many commands a step writes out to. None if it needs the host, or an unknown counter."""
    if isinstance(step, Launch):
        is_known = all(isinstance(size, int) or size in known for size in step.sizes)
        # Where processes share a GPU through MPS, a conditional node cannot hold a cooperative kernel.
        return 1 if is_known and step.kernel.library is None and not step.kernel.is_cooperative else None
    if isinstance(step, Copy):
        names = dims.size_names(step.source.offset) | dims.size_names(step.destination.offset)
        return 1 if names <= known else None
    if isinstance(step, CallHost | StartCollective | FinishCollective):
        return None
    if isinstance(step, RepeatWhile) and step.is_on_host:
        return None
    if not isinstance(step, Repeat):
        flag, bodies = _flag_and_bodies(step)
        counts = [_command_count(inner, sizes, known) for body in bodies for inner in body]
        if None in counts or not dims.size_names(flag.offset) <= known:
            return None
        return _CHOICE_COMMANDS + 2 * sum(filter(None, counts))
    counts = [_command_count(inner, sizes, known | {step.counter}) for inner in step.bodies[0]]
    total = dims.resolve(step.count, sizes) * max(sum(filter(None, counts)), 1)
    return None if None in counts or total > MOST_LOOP_COMMANDS else total


def _flag_and_bodies(
    step: RepeatWhile | Branch,
) -> tuple[Region, Sequence[Sequence[Step]]]:
    if isinstance(step, Branch):
        return step.index, step.bodies
    test, body = step.bodies
    return step.going, [body + test]


class ReplayBinder(Binder):
    """Binds each segment of steps that needs nothing from the host as one replay, at any depth."""

    def __init__(self, record: Recorder, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._record = record

    def bind(self, steps: Sequence[Step]) -> list[Action]:
        actions: list[Action] = []
        for recordable, group in itertools.groupby(steps, self._is_recordable):
            segment = list(group)
            commands = list(self._commands(segment, self.sizes)) if recordable else []
            if len(commands) >= FEWEST_COMMANDS or any(isinstance(c, ConditionalCommand) for c in commands):
                actions.append(Replay(self._record, commands))
            else:
                actions += super().bind(segment)
        return actions

    def _is_recordable(self, step: Step) -> bool:
        scans = (
            inner for inner in walk_steps([step]) if isinstance(inner, Repeat) and id(inner) in self.paces
        )
        if any(self.paces[id(scan)].is_slow(dims.resolve(scan.count, self.sizes)) for scan in scans):
            return False
        return _command_count(step, self.sizes, frozenset(self.sizes)) is not None

    def _commands(self, steps: Sequence[Step], sizes: Mapping[str, int]) -> Iterator[Command]:
        for step in steps:
            if isinstance(step, Repeat):
                for count in range(1, dims.resolve(step.count, sizes) + 1):
                    yield from self._commands(step.bodies[0], {**sizes, step.counter: count})
            elif isinstance(step, RepeatWhile | Branch):
                repeats, (flag, choices) = isinstance(step, RepeatWhile), _flag_and_bodies(step)
                bodies = [list(self._commands(body, sizes)) for body in choices]
                yield from self._commands(step.bodies[0] if repeats else (), sizes)
                locations = self._location(flag, sizes), *[self.layout.stop_flag] * repeats
                yield ConditionalCommand(locations, repeats, tuple(map(len, bodies)))
                yield from itertools.chain.from_iterable(bodies)
            elif isinstance(step, Copy) and (nbytes := dims.resolve(step.source.nbytes, sizes)):
                ends = self._location(step.source, sizes), self._location(step.destination, sizes)
                yield CopyCommand(ends, nbytes)
            elif isinstance(step, Launch) and (groups := dims.resolve(step.groups, sizes)):
                yield LaunchCommand(
                    tuple(map(self.layout.location, step.slots)),
                    self.launchers[step.kernel.name],
                    groups,
                    tuple(size if isinstance(size, int) else sizes[size] for size in step.sizes),
                )

    def _location(self, region: Region, sizes: Mapping[str, int]) -> Location:
        block, start = self.layout.location(region.slot)
        return block, start + dims.resolve(region.offset, sizes)
