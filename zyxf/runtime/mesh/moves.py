"""A collective as copies between its members. Each adds up one piece of a sum, always in the same order."""

import functools
import itertools
from typing import NamedTuple

from zyxf.graph.collectives import SUMS, Kind


class Move(NamedTuple):
    """Bytes that one member of a group takes from another, with their offset at each end."""

    source: int
    start: int
    target: int
    nbytes: int


class Share(NamedTuple):
    """What one member does."""

    # From what the others send. They land in what it receives, or for a sum in rows of its own.
    first: list[Move]
    # Where the sum of those rows goes in what it receives.
    total: int | None
    # Once all have summed: from what the others have received, to the same place in its own.
    second: list[Move]


@functools.lru_cache(maxsize=4096)
def shares(kind: Kind, members: int, nbytes: int, itemsize: int, sources: tuple[int, ...]) -> list[Share]:
    """For members that each send `nbytes`. One that has nothing to take receives zeros."""
    ends = [nbytes // itemsize * member // members * itemsize for member in range(members + 1)]
    pieces = [(start, end - start) for start, end in itertools.pairwise(ends)]

    def share(own: int) -> Share:
        if kind == "permute":
            return Share([Move(sources[own], 0, 0, nbytes)] * (sources[own] >= 0), None, [])
        start, size = (0, nbytes) if kind == "gather" else pieces[own]
        first = [Move(member, start, member * size, size) for member in range(members)]
        if kind != "sum":
            return Share(first, 0 if kind in SUMS else None, [])
        return Share(
            first, start, [Move(n, at, at, count) for n, (at, count) in enumerate(pieces) if n != own]
        )

    return list(map(share, range(members)))
