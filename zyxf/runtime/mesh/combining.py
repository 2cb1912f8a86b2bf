"""Carries out a collective in the host's memory, for all of this process's devices that take part."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from zyxf.graph.collectives import Transfer
from zyxf.runtime.mesh.moves import Move, shares


class Message(NamedTuple):
    """Bytes to or from a device of another process."""

    device: int
    contents: np.ndarray
    is_outgoing: bool


# Delivers messages. Any two processes list those between them in the same order.
Post: TypeAlias = Callable[[Sequence[Message]], None]
# By device: flat arrays of bytes.
Memory: TypeAlias = Mapping[int, np.ndarray]


def combine(transfer: Transfer, sent: Memory, received: Memory, post: Post | None = None) -> None:
    """For the groups that have a device in `sent`. A sum may come back where it was sent from."""
    kind, dtype, (groups, sources) = transfer[:3]
    each = shares(kind, len(groups[0]), next(iter(sent.values())).size, dtype.itemsize, sources)
    members = [(device, group, share) for group in groups for device, share in zip(group, each)]
    own = [(device, share) for device, _, share in members if device in sent]

    def carry(stage: int, origins: Memory, targets: Memory) -> None:
        remote = []
        for device, group, share in members:
            moves: list[Move] = share.second if stage else share.first
            for source, start, target, nbytes in moves:
                origin, end = origins.get(group[source]), targets.get(device)
                if origin is not None and end is not None:
                    end[target : target + nbytes] = origin[start : start + nbytes]
                elif origin is not None:
                    remote.append(Message(device, origin[start : start + nbytes], True))
                elif end is not None:
                    remote.append(Message(group[source], end[target : target + nbytes], False))
        if remote:
            assert post is not None
            post(remote)

    if each[0].total is None:
        for device, share in own:
            if not share.first:
                received[device].fill(0)
        return carry(0, sent, received)
    rows = {device: np.empty(len(each) * share.first[0].nbytes, np.uint8) for device, share in own}
    carry(0, sent, rows)
    with np.errstate(all="ignore"):
        for device, share in own:
            total, *terms = (
                rows[device].view(dtype).reshape(len(each), share.first[0].nbytes // dtype.itemsize)
            )
            for term in terms:
                total += term
            received[device][share.total :][: total.nbytes] = total.view(np.uint8)
    carry(1, received, received)
