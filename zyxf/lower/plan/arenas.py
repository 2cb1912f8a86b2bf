"""Places temporaries in arenas, so that those whose lifetimes do not overlap can share memory."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from zyxf.graph import dims
from zyxf.graph.dims import Dim, estimate
from zyxf.lower.plan.steps import Slot

# Enough for any vector access, and for whole cache lines.
ALIGNMENT = 512
# An arena is reused by temporaries within this factor of its size.
_MOST_WASTE = 4
# Placing by size takes quadratic time, so only this many temporaries are placed that way.
_MOST_PLACED_BY_SIZE = 512


class Lifetime(NamedTuple):
    nbytes: Dim
    # The first and the last step that need it.
    first: int
    last: int


class ArenaLayout(NamedTuple):
    # By each temporary's number.
    slots: dict[int, Slot]
    arenas: tuple[Dim, ...]


def place(temporaries: dict[int, Lifetime], packs: bool, alignment: int = ALIGNMENT) -> ArenaLayout:
    """If it `packs`, those of known size share the first arena by offset. Others take whole arenas."""
    step = alignment if packs else 1
    lives = {
        number: life._replace(nbytes=_rounded(life.nbytes, step)) for number, life in temporaries.items()
    }
    # Neither way is always the tighter.
    layouts = _in_order(lives, packs, ArenaLayout({}, (0,) if packs else ())), _largest_first(lives, packs)
    slots, arenas = min(layouts, key=lambda layout: sum(map(estimate, layout.arenas)))
    return ArenaLayout(slots, arenas if any(size != 0 for size in arenas) else ())


def lodge_in_results(temporaries: dict[int, Lifetime], results: list[Lifetime]) -> dict[int, Slot]:
    """Gives each result's memory to the largest temporary that fits it and dies before it is written."""
    waiting = sorted(
        (life.last, number) for number, life in temporaries.items() if isinstance(life.nbytes, int)
    )
    dead: list[tuple[Dim, int]] = []
    lodgers, passed = {}, 0
    for home, result in sorted(enumerate(results), key=lambda pair: pair[1].first):
        while passed < len(waiting) and waiting[passed][0] < result.first:
            bisect.insort(dead, (temporaries[waiting[passed][1]].nbytes, waiting[passed][1]))
            passed += 1
        if fitting := bisect.bisect(
            dead, dims.bounds(result.nbytes)[0], key=lambda entry: estimate(entry[0])
        ):
            nbytes, number = dead.pop(fitting - 1)
            lodgers[number] = Slot("result", home, 0, nbytes)
    return lodgers


def _rounded(nbytes: Dim, step: int) -> Dim:
    return dims.round_up(max(nbytes, 1), step) if isinstance(nbytes, int) else nbytes


def _in_order(lives: dict[int, Lifetime], packs: bool, placed: ArenaLayout) -> ArenaLayout:
    """Adds the temporaries to those that are `placed`, in memory of their own, as the steps come to them."""
    allocator, slots = _Allocator(packs, placed.arenas), dict(placed.slots)
    events = [(life.first, False, number) for number, life in lives.items()]
    events += [(life.last, True, number) for number, life in lives.items()]
    for _, ends, number in sorted(events, key=lambda event: event[:2]):
        if ends:
            allocator.release(slots[number])
        else:
            slots[number] = allocator.take(lives[number].nbytes)
    return ArenaLayout(slots, allocator.arenas)


def _largest_first(lives: dict[int, Lifetime], packs: bool) -> ArenaLayout:
    """This way a small temporary cannot split the gap that a large one will need."""
    sizes = {number: life.nbytes for number, life in lives.items() if isinstance(life.nbytes, int)}
    slots: dict[int, Slot] = {}
    arenas = [0] if packs else []
    # For each that is placed: its offset or its whole arena, where that ends, and its lifetime.
    taken: list[tuple[int, int, int, int]] = []
    for number in sorted(sizes, key=lambda number: -sizes[number])[:_MOST_PLACED_BY_SIZE]:
        life, extent = lives[number], sizes[number] if packs else 1
        start = 0
        for low, high, first, last in taken:
            if start + extent <= low:
                break
            if high > start and first <= life.last and life.first <= last:
                start = high
        bisect.insort(taken, (start, start + extent, life.first, life.last))
        if packs:
            arenas[0] = max(arenas[0], start + extent)
        elif start == len(arenas):
            arenas.append(sizes[number])
        slots[number] = Slot("arena", *((0, start) if packs else (start, 0)), sizes[number])
    others = {number: life for number, life in lives.items() if number not in slots}
    return _in_order(others, packs, ArenaLayout(slots, tuple(arenas)))


class _Arena:
    """Hands out the smallest gap that fits, or else grows."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._gaps: list[tuple[int, int]] = []
        self._ends: dict[int, int] = {}
        self._starts: dict[int, int] = {}

    def take(self, nbytes: int) -> int:
        position = bisect.bisect_left(self._gaps, (nbytes, 0))
        start = (
            self._gaps[position][1] if position < len(self._gaps) else self._starts.get(self.size, self.size)
        )
        end = self._close(start) if start in self._ends else start
        if start + nbytes < end:
            self._open(start + nbytes, end)
        self.size = max(self.size, start + nbytes)
        return start

    def release(self, start: int, nbytes: int) -> None:
        end = start + nbytes
        if end in self._ends:
            end = self._close(end)
        if start in self._starts:
            start = self._starts[start]
            self._close(start)
        self._open(start, end)

    def _open(self, start: int, end: int) -> None:
        self._ends[start], self._starts[end] = end, start
        bisect.insort(self._gaps, (end - start, start))

    def _close(self, start: int) -> int:
        end = self._ends.pop(start)
        del self._starts[end]
        del self._gaps[bisect.bisect_left(self._gaps, (end - start, start))]
        return end


class _Allocator:
    """Packs temporaries of known size into the first arena by offset, or gives each a whole arena in turn."""

    def __init__(self, packs: bool, taken: Sequence[Dim]) -> None:
        self._packed = _Arena(dims.fixed(taken[0])) if packs else None
        self._sizes = list(taken)
        self._idle: dict[Dim, list[int]] = defaultdict(list)

    @property
    def arenas(self) -> tuple[Dim, ...]:
        return tuple(self._sizes) if self._packed is None else (self._packed.size, *self._sizes[1:])

    def take(self, nbytes: Dim) -> Slot:
        if isinstance(nbytes, int) and self._packed is not None:
            return Slot("arena", 0, self._packed.take(nbytes), nbytes)
        size = nbytes if self._idle[nbytes] else self._nearest_idle(nbytes)
        if size is None:
            self._sizes.append(nbytes)
            return Slot("arena", len(self._sizes) - 1, 0, nbytes)
        number = self._idle[size].pop()
        self._sizes[number] = dims.maximum(size, nbytes)
        return Slot("arena", number, 0, nbytes)

    def _nearest_idle(self, nbytes: Dim) -> Dim | None:
        if not isinstance(nbytes, int):
            return None
        sizes = [size for size, idle in self._idle.items() if idle and isinstance(size, int)]
        near = [size for size in sizes if max(size, nbytes) <= _MOST_WASTE * min(size, nbytes)]
        return min(near, key=lambda size: abs(size - nbytes), default=None)

    def release(self, slot: Slot) -> None:
        if self._packed is not None and slot.number == 0:
            self._packed.release(dims.fixed(slot.offset), dims.fixed(slot.nbytes))
        else:
            self._idle[self._sizes[slot.number]].append(slot.number)
