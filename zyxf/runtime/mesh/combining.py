"""Carries out a collective on the host's memory. Sums are in the order of the members, on every run."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from zyxf.graph.collectives import Transfer


class Message(NamedTuple):
    """Bytes for one device from another. Either end is None if that device is in another process."""

    source: int
    destination: int
    sent: np.ndarray | None
    received: np.ndarray | None


# Delivers the messages that have one end in this process. Every process lists them in the same order.
Post: TypeAlias = Callable[[Sequence[Message]], None]
# By device: flat arrays of bytes.
Memory: TypeAlias = Mapping[int, np.ndarray]


def combine(transfer: Transfer, sent: Memory, received: Memory, post: Post | None = None) -> None:
    """For the groups that have a device in `sent`. A sum may come back where it was sent from."""
    groups = [group for group in transfer.route.groups if not sent.keys().isdisjoint(group)]
    size, kind = len(groups[0]), transfer.kind
    # Each member, as its place in its group and its number, with each member of that group.
    pairs = [(*one, *other) for group in groups for other in enumerate(group) for one in enumerate(group)]

    def in_pieces(memory: Memory) -> dict[int, list[np.ndarray]]:
        count = next(iter(memory.values())).size // (unit := transfer.dtype.itemsize)
        ends = [count * piece // size * unit for piece in range(size + 1)]
        return {device: [x[a:b] for a, b in itertools.pairwise(ends)] for device, x in memory.items()}

    def piece(pieces: Mapping[int, Sequence[np.ndarray]], device: int, number: int) -> np.ndarray | None:
        return pieces[device][number] if device in pieces else None

    if kind == "permute":
        sources = transfer.route.sources
        for _, _, j, device in pairs[::size]:
            if sources[j] < 0 and device in received:
                received[device].fill(0)
        return _deliver(
            [Message(a, b, sent.get(a), received.get(b)) for i, a, j, b in pairs if sources[j] == i], post
        )
    whole = {device: [x] * size for device, x in sent.items()}
    outgoing = whole if kind == "gather" else in_pieces(sent)
    if kind in ("sum", "scatter"):
        # Each member adds up one piece. For a sum, those are then gathered.
        terms = {b: [outgoing[b][j]] * size for _, _, j, b in pairs[::size] if b in sent}
        remote = []
        for i, a, j, b in pairs:
            if b in sent:
                terms[b][i] = outgoing[a][j] if a in sent else np.empty_like(outgoing[b][j])
            if (a in sent) != (b in sent):
                remote.append(Message(a, b, piece(outgoing, a, j), piece(terms, b, i)))
        _deliver(remote, post)
        totals = {device: _total(own, transfer.dtype) for device, own in terms.items()}
        if kind == "scatter":
            return _deliver([Message(b, b, total, received[b]) for b, total in totals.items()], post)
        outgoing = {device: [total] * size for device, total in totals.items()}
    incoming = in_pieces(received)
    _deliver([Message(a, b, piece(outgoing, a, j), piece(incoming, b, i)) for i, a, j, b in pairs], post)


def _total(terms: Sequence[np.ndarray], dtype: np.dtype) -> np.ndarray:
    total = terms[0].view(dtype).copy()
    with np.errstate(all="ignore"):
        for term in terms[1:]:
            total += term.view(dtype)
    return total.view(np.uint8)


def _deliver(messages: Sequence[Message], post: Post | None) -> None:
    remote = []
    for message in messages:
        if message.sent is not None and message.received is not None:
            message.received[:] = message.sent
        elif message.sent is not None or message.received is not None:
            remote.append(message)
    if remote:
        assert post is not None
        post(remote)
