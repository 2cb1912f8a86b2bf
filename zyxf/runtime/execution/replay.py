"""Queues a list of commands from a graph exec that has the addresses of this run."""

import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from zyxf.runtime.interface.commands import Command, GraphExec, Recorder

# In a real loop, inputs rotate and the last result is still held, so a few sets of addresses recur.
MOST_GRAPH_EXECS = 8
# The driver's memory grows with each command, so a long list gets fewer graph execs.
MOST_RECORDED_COMMANDS = 2**15
# Recording a command takes about as long as updating it this many times.
RECORDING_COST = 4


class Replay:
    """A graph exec runs only when its addresses are those of the run, whatever lay there before."""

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
        self._capacity = min(MOST_GRAPH_EXECS, max(MOST_RECORDED_COMMANDS // len(commands), 1))
        # Commands updated since the last graph exec was made.
        self._updated = 0
        # By their addresses, the least recently used first.
        self._graph_execs: dict[tuple[Any, ...], GraphExec] = {}

    def __call__(self, handles: list[Any], sizes: Mapping[str, int]) -> None:
        addresses = self._addresses_in(handles)
        graph_exec = self._graph_execs.pop(addresses, None) or self._graph_exec_for(addresses, handles)
        self._graph_execs[addresses] = graph_exec
        graph_exec.launch()

    def _graph_exec_for(self, addresses: tuple[Any, ...], handles: list[Any]) -> GraphExec:
        # Another graph exec is made only once updates have cost as much as it will.
        is_due = self._updated >= RECORDING_COST * len(self._commands)
        if not self._graph_execs or (is_due and len(self._graph_execs) < self._capacity):
            self._updated = 0
            return self._record(self._commands, handles)
        before = next(iter(self._graph_execs))
        # Taken out first, so that an interrupted update leaves no half-changed graph exec behind.
        graph_exec = self._graph_execs.pop(before)
        moved = [users for users, old, new in zip(self._users, before, addresses) if old != new]
        positions = sorted(set().union(*moved))
        graph_exec.update(positions, handles)
        self._updated += len(positions)
        return graph_exec
