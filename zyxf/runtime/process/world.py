"""This process's place in its job."""

from collections.abc import Hashable
from typing import NamedTuple, Protocol


class Connection(Protocol):
    """The link to the other ranks. `runtime/mpi` makes and uses it."""

    def close(self) -> None: ...


class World(NamedTuple):
    axis_name: Hashable
    rank: int
    size: int
    # None if this is the only process.
    thread: Connection | None


# None unless `distributed.initialize` has been called.
current: World | None = None
