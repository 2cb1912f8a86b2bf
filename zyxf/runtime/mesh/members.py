"""Runs a job on each device of a mesh, with a communicator that suits those devices."""

import ctypes
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from zyxf.debug_flags import Topic
from zyxf.graph.collectives import Transfer
from zyxf.runtime.interface.device import Device
from zyxf.runtime.interface.side_queue import SideQueue
from zyxf.runtime.interface.staging import Bucket
from zyxf.runtime.mesh.combining import Post, combine
from zyxf.runtime.mesh.moves import Move, shares
from zyxf.runtime.mesh.team import Offers, Team
from zyxf.runtime.process.communicator import Communicator, using
from zyxf.runtime.reporting import log, timeline
from zyxf.settings import config

T = TypeVar("T")
# Runs some work that takes a `Post`, once every process has come to the same collective.
WithOthers: TypeAlias = Callable[[Transfer, Callable[[Post], None]], None]


def run_together(
    jobs: Mapping[int, Callable[[], T]], program: str, mesh: Sequence[Device], with_others: WithOthers | None
) -> list[T]:
    """The results of this process's jobs, which are keyed by their devices' places in `mesh`."""
    team, options = Team(tuple(jobs), program), dict(vars(config._overrides))
    kind = _Direct if all(device.has_side_queue for device in mesh) else _Staged
    results: dict[int, T] = {}

    def work(device: int) -> None:
        vars(config._overrides).update(options)
        try:
            with using(kind(team, device, mesh, with_others)):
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


class _Staged(Communicator):
    """Goes through the host's memory, which a CPU's devices use as it is."""

    def __init__(
        self, team: Team, number: int, mesh: Sequence[Device], with_others: WithOthers | None
    ) -> None:
        self._team, self._number, self._mesh, self._with_others = team, number, mesh, with_others
        self._pending: dict[int, Any] = {}

    def _group(self, transfer: Transfer) -> tuple[int, ...]:
        return next(group for group in transfer.route.groups if self._number in group)

    def start(self, slot: int, transfer: Transfer, device: Any, bucket: Bucket) -> None:
        self._pending[slot] = transfer, bucket, device.staging_buffer_for(bucket, False)

    def finish(self, slot: int, device: Any) -> None:
        transfer, bucket, staged = self._pending[slot]
        staged.wait()
        memory = np.ctypeslib.as_array((ctypes.c_uint8 * bucket.nbytes).from_address(staged.address))
        # Another device's callback may need this one meanwhile.
        device.while_unlocked(
            lambda: self.on_host(transfer, memory[: bucket.sent], memory[bucket.received :])
        )
        del self._pending[slot]
        staged.send_back()
        staged.join()

    def on_host(self, transfer: Transfer, sent: np.ndarray, received: np.ndarray) -> None:
        # Processes must all start their collectives in one order, so then the whole process goes at once.
        owners = ({self._mesh[device].process_index for device in group} for group in transfer.route.groups)
        with_others = (
            self._with_others if self._with_others and any(len(each) > 1 for each in owners) else None
        )

        def work(offers: Offers) -> None:
            _show(transfer, list(offers))
            origins, targets = ({device: offer[side] for device, offer in offers.items()} for side in (0, 1))
            carry = functools.partial(combine, transfer, origins, targets)
            with timeline.span(
                "collective", "communicating", details={"arrays": ", ".join(transfer.members)}
            ):
                with_others(transfer, carry) if with_others else carry()

        if sent.size:
            offer = [array.reshape(-1).view(np.uint8) for array in (sent, received)]
            peers = self._team.devices if with_others else self._group(transfer)
            self._team.meet(self._number, peers, transfer, offer, work)

    def call_back(self, work: Callable[[], T], device: Any) -> T:
        def in_turn() -> T:
            with self._team.host, using(None):
                return work()

        result: T = device.while_unlocked(in_turn)
        return result

    def abandon(self, memory: object) -> None:
        while self._pending:
            self._pending.popitem()[1][2].settle()


class _Direct(_Staged):
    """Each device takes what it needs from the others' buckets. Threads meet only to pass on events."""

    _queue: SideQueue | None = None

    def start(self, slot: int, transfer: Transfer, device: Any, bucket: Bucket) -> None:
        queue = self._queue = device.side_queue
        group, dtype = self._group(transfer), transfer.dtype
        each = shares(transfer.kind, len(group), bucket.sent, dtype.itemsize, transfer.route.sources)
        first, total, second = each[group.index(self._number)]
        received = bucket.offset + bucket.received

        def meet(event: Any) -> list[Any]:
            offers = device.while_unlocked(
                lambda: self._team.meet(self._number, group, transfer, (event, queue, bucket))
            )
            return [offers[peer] for peer in group]

        def take(
            offers: Sequence[Any], moves: Sequence[Move], skipped: int, handle: Any, offset: int
        ) -> None:
            queue.wait(event for event, _, _ in offers)
            for source, start, target, nbytes in moves:
                _, peer, theirs = offers[source]
                if nbytes:
                    queue.take(
                        peer,
                        (theirs.handle, theirs.offset + skipped + start),
                        (handle, offset + target),
                        nbytes,
                    )

        if self._number == group[0]:
            _show(transfer, group)
        rows = None
        if total is None:
            take(meet(queue.mark_kernels()), first, 0, bucket.handle, received)
            if not first:
                queue.clear((bucket.handle, received), bucket.nbytes - bucket.received)
        else:
            width = first[0].nbytes
            self._pending[slot] = (), (rows := device.new_buffer(len(group) * width))
            take(meet(queue.mark_kernels()), first, 0, rows.block.handle, 0)
            if width:
                queue.add_rows(rows.block.handle, len(group), width, dtype, (bucket.handle, received + total))
        if second:
            take(meet(queue.mark()), second, bucket.received, bucket.handle, received)
        # The bucket's memory may be used again only once the others have taken their parts of it.
        self._pending[slot] = [event for event, _, _ in meet(queue.mark())], rows

    def finish(self, slot: int, device: Any) -> None:
        device.side_queue.hold_kernels(self._pending[slot][0])
        del self._pending[slot]

    def abandon(self, memory: object) -> None:
        if self._queue is not None:
            self._queue.synchronize()
        self._pending.clear()


def _show(transfer: Transfer, devices: Sequence[int]) -> None:
    if log.is_on(Topic.kmd):
        log.write(Topic.kmd, f"collective among the devices {', '.join(map(str, devices))}", transfer.members)
