"""Queues a list of commands from a recording that has the addresses of this run."""

import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from zyxf.runtime.interface.commands import Command, GraphExec, Recorder

# In a real loop, inputs rotate and the last result is still held, so a few sets of addresses recur.
MOST_RECORDINGS = 8
# The driver's memory grows with each command, so a long list gets fewer recordings.
MOST_RECORDED_COMMANDS = 2**15
# Recording a command takes about as long as updating it this many times.
RECORDING_COST = 4


class Replay:
    """A recording runs only when its addresses are those of the run, whatever lay there before."""

    def __init__(self, record: Recorder, commands: Sequence[Command]) -> None:
        self._record = record
        self._commands = commands
        users = defaultdict(set)
        for position, command in enumerate(commands):
            for block, _ in command.locations:
                users[block].add(position)
        self._users = list(users.values())
        # The first block is repeated so that the getter gives a tuple even for one block.
        self._addresses_in = operator.itemgetter(*users, next(iter(users)))
        self._capacity = min(MOST_RECORDINGS, max(MOST_RECORDED_COMMANDS // len(commands), 1))
        # Commands updated since the last recording was made.
        self._updated = 0
        # By their addresses, the least recently used first.
        self._recordings: dict[tuple[Any, ...], GraphExec] = {}

    def __call__(self, handles: list[Any], sizes: Mapping[str, int]) -> None:
        addresses = self._addresses_in(handles)
        recording = self._recordings.pop(addresses, None) or self._recording_for(addresses, handles)
        self._recordings[addresses] = recording
        recording.launch()

    def _recording_for(self, addresses: tuple[Any, ...], handles: list[Any]) -> GraphExec:
        # Another recording is made only once updates have cost as much as it will.
        is_due = self._updated >= RECORDING_COST * len(self._commands)
        if not self._recordings or (is_due and len(self._recordings) < self._capacity):
            self._updated = 0
            return self._record(self._commands, handles)
        before = next(iter(self._recordings))
        # Taken out first, so that an interrupted update leaves no half-changed recording behind.
        recording = self._recordings.pop(before)
        moved = [users for users, old, new in zip(self._users, before, addresses) if old != new]
        positions = sorted(set().union(*moved))
        recording.update(positions, handles)
        self._updated += len(positions)
        return recording
