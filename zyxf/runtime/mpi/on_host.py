"""zyxf's own collectives across processes, on NumPy arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zyxf.graph.collectives import Collective, Route, Transfer
from zyxf.runtime.process import world
from zyxf.runtime.process.communicator import of_processes


def _world() -> world.World:
    if world.current is None:
        raise RuntimeError("This process has left its job, so it cannot run collectives.")
    return world.current


def together(name: str, members: Sequence[str], work: Callable[[Any], Any]) -> Any:
    """`work(thread)`, once every rank has come to a call with the same `members`."""
    session: Any = of_processes(_world().size, name, members)
    return session.submit(members, (), lambda: work(session.thread)).result()


def _total(number: int, purpose: str) -> int:
    own = np.array([number], np.int64)
    return int(Collective.communicate(Transfer("sum", own.dtype, Route(), (purpose,)), own, (1,))[0])


def on_any_rank(flag: bool, purpose: str) -> bool:
    return bool(_total(flag, purpose))


def from_rank_zero(make: Callable[[], bytes], purpose: str) -> bytes:
    """Only rank 0 calls `make`."""
    own = np.frombuffer(make() if _world().rank == 0 else b"", np.uint8)
    contents = np.zeros(_total(own.size, purpose), np.uint8)
    contents[: own.size] = own
    together(purpose, [purpose], lambda thread: thread.broadcast(contents, 0))
    return contents.tobytes()
