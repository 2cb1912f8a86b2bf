"""The devices of one run, each on a thread of its own. They meet at each collective."""

import ctypes
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from zyxf.debug_flags import Topic
from zyxf.errors import CollectiveError
from zyxf.graph.collectives import Transfer
from zyxf.runtime.interface.staging import Bucket, StagingBuffer
from zyxf.runtime.mesh.combining import Post, combine
from zyxf.runtime.process.communicator import Communicator, using
from zyxf.runtime.reporting import log, timeline
from zyxf.settings import config

T = TypeVar("T")
# Runs some work that takes a `Post`, once every process has come to the same collective.
WithOthers = Callable[[Transfer, Callable[[Post], None]], None]


class _Stopped(Exception):
    """Another device has failed, and its error is the one to report."""


class _Arrival(NamedTuple):
    transfer: Transfer
    sent: np.ndarray
    received: np.ndarray


def run_together(
    jobs: Mapping[int, Callable[[], T]], program: str, ranks: Sequence[int], with_others: WithOthers | None
) -> list[T]:
    """The results of this process's jobs, which are keyed by their devices' numbers in the mesh.

    `ranks` has the process of each of the mesh's devices.
    """
    team = _Team(tuple(jobs), program, ranks, with_others)
    options = dict(vars(config._overrides))
    results: dict[int, T] = {}

    def work(device: int) -> None:
        vars(config._overrides).update(options)
        try:
            with using(_Member(team, device)):
                results[device] = jobs[device]()
        except BaseException as error:
            team.stop(error)
        team.leave(device)

    first, *others = jobs
    threads = [threading.Thread(target=work, args=(n,), name=f"zyxf-device-{n}", daemon=True) for n in others]
    try:
        for thread in threads:
            thread.start()
        work(first)
        for thread in threads:
            thread.join()
    except BaseException as error:
        team.stop(error)
    if team.failure is not None:
        raise team.failure
    return [results[device] for device in jobs]


class _Team:
    def __init__(
        self, devices: Sequence[int], program: str, ranks: Sequence[int], with_others: WithOthers | None
    ) -> None:
        self.failure: BaseException | None = None
        # Callbacks take turns, so that their lines do not mix.
        self.host = threading.RLock()
        self._devices, self._program, self._with_others = devices, program, with_others
        self._ranks = ranks
        self._changed = threading.Condition()
        self._waiting: dict[int, _Arrival] = {}
        self._ended: set[int] = set()

    def stop(self, error: BaseException) -> None:
        with self._changed:
            self.failure = self.failure or error
            self._changed.notify_all()

    def leave(self, device: int) -> None:
        with self._changed:
            self._ended.add(device)
            self._check_progress()

    def meet(self, device: int, arrival: _Arrival) -> None:
        """Returns when `arrival.received` has been filled. The last to come does that for all."""
        transfer = arrival.transfer
        groups = transfer.route.groups
        # Processes must all start their collectives in one order, so then the whole process goes at once.
        crosses = any(len({self._ranks[device] for device in group}) > 1 for group in groups)
        peers = self._devices if crosses else next(group for group in groups if device in group)
        with self._changed:
            self._waiting[device] = arrival
            if self.failure is None and all(
                n in self._waiting and self._waiting[n].transfer == transfer for n in peers
            ):
                self._combine(transfer, {peer: self._waiting.pop(peer) for peer in peers}, crosses)
                self._changed.notify_all()
            else:
                self._check_progress()
                self._changed.wait_for(lambda: device not in self._waiting or self.failure is not None)
            if self.failure is not None:
                raise _Stopped

    def _combine(self, transfer: Transfer, arrivals: Mapping[int, _Arrival], crosses: bool) -> None:
        sent, received = ({device: arrival[side] for device, arrival in arrivals.items()} for side in (1, 2))
        work = functools.partial(combine, transfer, sent, received)  # type: ignore[arg-type]
        if log.is_on(Topic.kmd):
            log.write(
                Topic.kmd, f"collective among the devices {', '.join(map(str, arrivals))}", transfer.members
            )
        try:
            with timeline.span(
                "collective", "communicating", details={"arrays": ", ".join(transfer.members)}
            ):
                self._with_others(transfer, work) if crosses and self._with_others else work()
        except BaseException as error:
            self.stop(error)

    def _check_progress(self) -> None:
        if self._waiting and len(self._waiting.keys() | self._ended) == len(self._devices):
            places: dict[str, list[str]] = {}
            for device in self._devices:
                arrival = self._waiting.get(device)
                place = f"at {', '.join(arrival.transfer.members[:3])}" if arrival else "finished"
                places.setdefault(place, []).append(str(device))
            lines = [
                f"  device{'s' * (len(each) > 1)} {', '.join(each)}: {place}"
                for place, each in places.items()
            ]
            heading = (
                f"The devices of {self._program} wait for each other at different collectives. Those that "
                "share a collective must take the same branches and loop steps around it:"
            )
            self.stop(CollectiveError("\n".join([heading, *lines])))


class _Member(Communicator):
    def __init__(self, team: _Team, device: int) -> None:
        self._team, self._number = team, device
        self._pending: dict[int, tuple[Transfer, Bucket, StagingBuffer]] = {}

    def start(self, slot: int, transfer: Transfer, device: Any, bucket: Bucket) -> None:
        self._pending[slot] = transfer, bucket, device.staging_buffer_for(bucket, False)

    def finish(self, slot: int, device: Any) -> None:
        transfer, bucket, staged = self._pending[slot]
        staged.wait()
        memory = np.ctypeslib.as_array((ctypes.c_uint8 * bucket.nbytes).from_address(staged.address))
        arrival = _Arrival(transfer, memory[: bucket.sent], memory[bucket.received :])
        # Another device's callback may need this one meanwhile.
        device.while_unlocked(lambda: self._team.meet(self._number, arrival))
        del self._pending[slot]
        staged.send_back()
        staged.join()

    def on_host(self, transfer: Transfer, sent: np.ndarray, received: np.ndarray) -> None:
        if sent.size:
            self._team.meet(
                self._number, _Arrival(transfer, *(x.reshape(-1).view(np.uint8) for x in (sent, received)))
            )

    def call_back(self, work: Callable[[], T], device: Any) -> T:
        def in_turn() -> T:
            with self._team.host, using(None):
                return work()

        result: T = device.while_unlocked(in_turn)
        return result

    def abandon(self, memory: object) -> None:
        while self._pending:
            self._pending.popitem()[1][2].settle()
