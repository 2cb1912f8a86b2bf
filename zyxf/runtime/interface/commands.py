"""Steps written out as flat commands, in which only the blocks of memory are left open."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

# Takes the number of groups, then the kernel's arguments: the handles of the buffers, and the int64 sizes.
Launcher = Callable[[int, Sequence[Any], Sequence[int]], None]
# The number of one of a run's blocks, and an offset in bytes from its start.
Location = tuple[int, int]


class LaunchCommand(NamedTuple):
    locations: tuple[Location, ...]
    launcher: Launcher
    groups: int
    sizes: tuple[int, ...]


class CopyCommand(NamedTuple):
    # The source, then the destination.
    locations: tuple[Location, Location]
    nbytes: int


class ConditionalCommand(NamedTuple):
    """The device chooses among the commands that follow, which are bodies of these `lengths`.

    If it `repeats`, it runs its one body while a byte is true. Otherwise an int32 numbers the body to run.
    """

    # That byte or int32, and for a loop the stop flag.
    locations: tuple[Location, ...]
    repeats: bool
    lengths: tuple[int, ...]


Command: TypeAlias = LaunchCommand | CopyCommand | ConditionalCommand


class GraphExec(ABC):
    """Commands with their addresses filled in, which a driver queues in one call. It holds no memory."""

    @abstractmethod
    def update(self, positions: Sequence[int], handles: Sequence[Any]) -> None:
        """Point some of the commands at other blocks. Work that is already queued does not change."""

    @abstractmethod
    def launch(self) -> None: ...


# Takes the commands, and the handle of each block.
Recorder = Callable[[Sequence[Command], Sequence[Any]], GraphExec]
