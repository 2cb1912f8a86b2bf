"""This process's place in its job."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol


class Connection(Protocol):
    """The link to the other ranks. `runtime/mpi` makes and uses it."""

    def session(self, program: str, listing: Sequence[str]) -> Any:
        """The `Communicator` for one run of a program with these collectives."""

    def between_devices(self, program: str, listing: Sequence[str], ranks: Sequence[int]) -> Any:
        """What carries a run's messages between the devices of a mesh, each of which is in one of `ranks`."""

    def close(self) -> None: ...


class World(NamedTuple):
    axis_name: Hashable
    rank: int
    size: int
    # None if this is the only process.
    thread: Connection | None
    # Those of every process, in order of rank. Empty if this is the only one.
    devices: tuple[Any, ...] = ()


# None unless `distributed.initialize` has been called.
current: World | None = None
