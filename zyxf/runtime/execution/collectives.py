"""The actions of a plan's collectives."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from zyxf.graph import dims
from zyxf.graph.collectives import Transfer, describe
from zyxf.lower.plan.steps import FinishCollective, Plan, StartCollective, Step, walk_steps
from zyxf.runtime.driver.device import DriverDevice, Place
from zyxf.runtime.interface.staging import Bucket
from zyxf.runtime.process.communicator import Communicator, of_processes, running


def listing(steps: Sequence[Step], sizes: Mapping[str, int]) -> list[str]:
    """All of a plan's collectives, in the order that they start."""
    starts = (step for step in walk_steps(steps) if isinstance(step, StartCollective))
    return [text for step in starts for text in _members(step, sizes)]


def _members(step: StartCollective, sizes: Mapping[str, int]) -> Iterator[str]:
    return (describe(each.label, each.dtype, dims.resolve_within(each.shape, sizes)) for each in step.members)


def start_action(
    step: StartCollective, device: DriverDevice, place: Callable[..., Place], sizes: Mapping[str, int]
) -> Callable[[list[Any], Any], None]:
    members, places = tuple(_members(step, sizes)), tuple(member.place for member in step.members)
    nbytes, sent = dims.resolve(step.bucket.nbytes, sizes), dims.resolve(step.sent_bytes, sizes)
    received = 0 if step.kind == "sum" else sent
    transfer = Transfer(step.kind, np.dtype(step.element), step.members[0].route, members, places)

    def start(handles: list[Any], loops: Any) -> None:
        assert running.communicator is not None
        bucket = Bucket(*place(handles, loops), nbytes, sent, received)
        running.communicator.start(step.bucket.slot, transfer, device, bucket)

    return start


def finish_action(step: FinishCollective, device: DriverDevice) -> Callable[[list[Any], Any], None]:
    def finish(handles: list[Any], loops: Any) -> None:
        assert running.communicator is not None
        running.communicator.finish(step.bucket.slot, device)

    return finish


def communicator_for(plan: Plan, program: str, listing: Sequence[str]) -> Communicator:
    """A device of a mesh has been given one. Other collectives are across the processes."""
    first = next(step for step in walk_steps(plan.steps) if isinstance(step, StartCollective))
    if not first.members[0].route.groups:
        return of_processes(plan.ranks, program, listing)
    if running.communicator is None:
        raise RuntimeError(f"This is one device's part of {program}, which cannot run without the others.")
    return running.communicator
