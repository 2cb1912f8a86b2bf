"""The devices of one run, each on a thread of its own. They meet at each collective."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from zyxf.errors import CollectiveError
from zyxf.graph.collectives import Transfer

# By device: what each has brought to a meeting.
Offers: TypeAlias = Mapping[int, Any]


class Stopped(Exception):
    """Another device has failed, and its error is the one to report."""


class Team:
    def __init__(self, devices: Sequence[int], program: str) -> None:
        """`devices` are this process's, by their numbers in the mesh."""
        self.devices, self._program = devices, program
        self.failure: BaseException | None = None
        # Callbacks take turns, so that their lines do not mix.
        self.host = threading.RLock()
        self._changed = threading.Condition()
        self._waiting: dict[int, tuple[Transfer, Any]] = {}
        self._offers: dict[int, Offers] = {}
        self._ended: set[int] = set()

    def stop(self, error: BaseException) -> None:
        with self._changed:
            self.failure = self.failure or error
            self._changed.notify_all()

    def leave(self, device: int) -> None:
        with self._changed:
            self._ended.add(device)
            self._check_progress()

    def meet(
        self,
        device: int,
        peers: Sequence[int],
        transfer: Transfer,
        offer: Any,
        work: Callable[[Offers], None] | None = None,
    ) -> Offers:
        """Waits until all the `peers` are at this collective, and the last to come has done `work`."""
        with self._changed:
            waiting = self._waiting
            waiting[device] = transfer, offer
            if self.failure is None and all(n in waiting and waiting[n][0] == transfer for n in peers):
                offers = {peer: waiting.pop(peer)[1] for peer in peers}
                try:
                    if work is not None:
                        work(offers)
                except BaseException as error:
                    self.stop(error)
                self._offers.update(dict.fromkeys(peers, offers))
                self._changed.notify_all()
            else:
                self._check_progress()
                self._changed.wait_for(lambda: device not in waiting or self.failure is not None)
            if self.failure is not None:
                raise Stopped
            return self._offers.pop(device)

    def _check_progress(self) -> None:
        if self._waiting and len(self._waiting.keys() | self._ended) == len(self.devices):
            places: dict[str, list[str]] = {}
            for device in self.devices:
                members = self._waiting[device][0].members if device in self._waiting else None
                places.setdefault(f"at {', '.join(members[:3])}" if members else "finished", []).append(
                    str(device)
                )
            lines = [
                f"  device{'s' * (len(each) > 1)} {', '.join(each)}: {place}"
                for place, each in places.items()
            ]
            heading = (
                f"The devices of {self._program} wait for each other at different collectives. Those that "
                "share a collective must take the same branches and loop steps around it:"
            )
            self.stop(CollectiveError("\n".join([heading, *lines])))
