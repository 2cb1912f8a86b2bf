"""Collectives on NumPy arrays: those outside jit, those of the numpy device, and zyxf's own."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zyxf.graph import dtypes
from zyxf.graph.collectives import Collective, Kind, collective_shape, describe, needs_other_processes
from zyxf.graph.nodes import Graph, all_nodes
from zyxf.runtime.mpi import sessions
from zyxf.runtime.process import world


def _world() -> world.World:
    if world.current is None:
        raise RuntimeError("This process has left its job, so it cannot run collectives.")
    return world.current


def together(name: str, members: Sequence[str], work: Callable[[Any], Any]) -> Any:
    """`work(thread)`, once every rank has come to a call with the same `members`."""
    thread = sessions.communication_thread(_world().size)
    return sessions.Session(thread, name, members).submit(members, (), lambda: work(thread)).result()


def communicate(kind: Kind, description: str, x: np.ndarray, place: tuple[int, ...] = ()) -> np.ndarray:
    ranks = _world().size
    shape = collective_shape(kind, x.shape, ranks)
    if ranks == 1:
        return x.reshape(shape)
    arrays = np.ascontiguousarray(x), np.empty(shape, x.dtype)

    def work(thread: Any) -> np.ndarray:
        if x.size:
            thread.communicate(kind, x.dtype, *((array.ctypes.data, array.nbytes) for array in arrays))
        return arrays[1]

    if (current := sessions.running.session) is None:
        return together("an operation outside jit", [description], work)
    return current.submit([description], [place], lambda: work(current.thread)).result()


def session_of(graph: Graph, name: str) -> contextlib.AbstractContextManager[Any]:
    """Around the evaluation of a graph, so that ranks compare all its collectives from the first."""
    if not needs_other_processes(graph):
        return contextlib.nullcontext()
    listing = [
        describe(node.primitive.label(**node.params), dtypes.storage(x.dtype).name, x.shape)
        for node in all_nodes(graph)
        if isinstance(node.primitive, Collective)
        for x in [node.operands[0].type]
    ]
    return sessions.session(sessions.communication_thread(_world().size), name, listing)


def on_any_rank(flag: bool, purpose: str) -> bool:
    return bool(communicate("sum", purpose, np.array([flag], np.int32))[0])


def from_rank_zero(make: Callable[[], bytes], purpose: str) -> bytes:
    """Only rank 0 calls `make`."""
    own = np.frombuffer(make() if _world().rank == 0 else b"", np.uint8)
    contents = np.zeros(communicate("sum", purpose, np.array([own.size]))[0], np.uint8)
    contents[: own.size] = own
    together(purpose, [purpose], lambda thread: thread.broadcast(contents, 0))
    return contents.tobytes()


Collective.communicate = communicate
