"""What ranks compare before each collective, and how they are told of a difference."""

import functools
import hashlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

_MOST_SHOWN = 3


class Intent(NamedTuple):
    """What one rank is about to do."""

    program: str
    # All the collectives of the program, and those of this collective.
    listing: tuple[str, ...]
    members: tuple[str, ...]
    # Where the members were written, which tells apart those of equal types.
    places: tuple[object, ...] = ()
    # How many collectives this run has started before.
    earlier: int = 0

    @property
    def digest(self) -> bytes:
        """The program's name is left out, since ranks may call one function by different names."""
        return _digest(self.listing, self.members, self.places) + self.earlier.to_bytes(8, "little")


@functools.lru_cache(maxsize=1024)
def _digest(*parts: tuple[object, ...]) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()[:16]


LEAVING = Intent("", (), ())


def difference(intents: Sequence[Intent]) -> str:
    """For intents that are not all equal, in order of rank."""
    if LEAVING in intents:
        heading = "A rank has ended while others wait for it"
        return _by_rank(heading, intents, lambda it: "ended" if it == LEAVING else _position(it))
    columns = itertools.zip_longest(*(intent.listing for intent in intents))
    place = next((place for place, column in enumerate(columns) if len(set(column)) > 1), None)
    if place is None:
        heading = (
            "The ranks are at different collectives. Each must take the same branches and loop steps, and "
            "use the same results, since jit drops a collective whose result is unused"
        )

        def position(intent: Intent) -> str:
            other = ", not written where rank 0's is" * (intent.places != intents[0].places)
            return f"{_position(intent)}, collective {intent.earlier + 1} of the call{other}"

        return _by_rank(heading, intents, position)

    def entry(intent: Intent) -> str:
        found = intent.listing[place] if place < len(intent.listing) else "nothing"
        return f"{found}, in {intent.program}, which has {len(intent.listing)} in all"

    return _by_rank(
        f"The ranks have different collectives. The first to differ is number {place + 1}", intents, entry
    )


def _position(intent: Intent) -> str:
    hidden = len(intent.members) - _MOST_SHOWN
    shown = ", ".join(intent.members[:_MOST_SHOWN]) + f" and {hidden} more" * (hidden > 0)
    return f"at {shown}, in {intent.program}"


def _by_rank(heading: str, intents: Iterable[Intent], describe: Callable[[Intent], str]) -> str:
    ranks = defaultdict(list)
    for rank, intent in enumerate(intents):
        ranks[describe(intent)].append(str(rank))
    lines = (f"  rank{'s' * (len(each) > 1)} {', '.join(each)}: {text}" for text, each in ranks.items())
    return "\n".join([f"{heading}:", *lines])
