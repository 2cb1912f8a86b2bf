"""The actions of a plan's collectives."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from zyxf.graph import dims
from zyxf.graph.collectives import describe
from zyxf.lower.plan.steps import FinishCollective, StartCollective, Step, walk_steps
from zyxf.runtime.driver.device import DriverDevice, Place
from zyxf.runtime.interface.staging import Bucket
from zyxf.runtime.mpi import sessions


def listing(steps: Sequence[Step], sizes: Mapping[str, int]) -> list[str]:
    """All of a plan's collectives, in the order that they start."""
    starts = (step for step in walk_steps(steps) if isinstance(step, StartCollective))
    return [text for step in starts for text in _members(step, sizes)]


def _members(step: StartCollective, sizes: Mapping[str, int]) -> Iterator[str]:
    return (describe(each.label, each.dtype, dims.resolve_within(each.shape, sizes)) for each in step.members)


def start_action(
    step: StartCollective, device: DriverDevice, place: Callable[..., Place], sizes: Mapping[str, int]
) -> Callable[[list[Any], Any], None]:
    members, places = list(_members(step, sizes)), [member.place for member in step.members]
    nbytes, sent = dims.resolve(step.bucket.nbytes, sizes), dims.resolve(step.sent_bytes, sizes)
    received, dtype = 0 if step.kind == "sum" else sent, np.dtype(step.element)

    def start(handles: list[Any], running: Any) -> None:
        session = sessions.running.session
        assert session is not None
        thread = session.thread

        def work(address: int) -> None:
            spans = (address, sent), (address + received, nbytes - received)
            thread.communicate(step.kind, dtype, *spans)

        bucket = Bucket(*place(handles, running), nbytes, sent, received)
        session.start(
            step.bucket.slot,
            members,
            places,
            device.staging_buffer_for(bucket, thread.takes_cuda_memory),
            work,
        )

    return start


def finish_action(step: FinishCollective) -> Callable[[list[Any], Any], None]:
    def finish(handles: list[Any], running: Any) -> None:
        assert sessions.running.session is not None
        sessions.running.session.finish(step.bucket.slot)

    return finish
