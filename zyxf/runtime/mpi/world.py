"""This process's place in its job."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from zyxf.runtime.mpi.courier import Courier


class World(NamedTuple):
    axis_name: Hashable
    rank: int
    size: int
    # None if this is the only process.
    courier: Courier | None


# None unless `distributed.initialize` has been called.
current: World | None = None


def courier_for(ranks: int) -> Courier:
    if current is None or current.courier is None or current.size != ranks:
        state = "has not joined a job" if current is None else f"is one of {current.size}"
        raise RuntimeError(
            f"This program has collectives across {ranks} processes, but this process {state}."
        )
    return current.courier
