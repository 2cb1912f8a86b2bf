"""Plans the buffers: which arrays share memory, and where the temporaries lie in their arenas."""

import bisect
from collections import defaultdict
from collections.abc import Sequence

from zyxf.graph import dims, dtypes
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Value
from zyxf.lower.plan import Copy, Nested, Plan, Region, Slot, Step

# Enough for any vector access, and for whole cache lines.
ALIGNMENT = 512
# An arena is reused by temporaries within this factor of its size.
_MOST_WASTE = 4


def storage_bytes(value: Value) -> Dim:
    return value.type.size * dtypes.storage(value.type.dtype).itemsize


class SlotTable:
    """Numbered slots, starting with the inputs. One can be merged into another, or be part of it."""

    def __init__(self, inputs: Sequence[Dim]) -> None:
        self.nbytes = list(inputs)
        self.input_count = len(inputs)
        self._merged: dict[int, int] = {}
        self._parts: dict[int, tuple[int, Dim]] = {}

    def new(self, nbytes: Dim) -> int:
        self.nbytes.append(nbytes)
        return len(self.nbytes) - 1

    def merge(self, slot: int, into: int) -> None:
        self._merged[slot] = into

    def find(self, slot: int) -> int:
        while slot in self._merged:
            slot = self._merged[slot]
        return slot

    def part(self, whole: int, offset: Dim, nbytes: Dim) -> int:
        self._parts[slot := self.new(nbytes)] = whole, offset
        return slot

    def region(self, slot: int) -> Region:
        """Where a slot lies in one that is part of no other."""
        whole = self.find(slot)
        offset: Dim = 0
        while whole in self._parts:
            offset += self._parts[whole][1]
            whole = self.find(self._parts[whole][0])
        return Region(whole, offset, self.nbytes[slot])

    def copy(self, source: int, destination: int) -> Copy:
        return Copy(self.region(source), self.region(destination))


class _Arena:
    """Hands out the smallest gap that fits, or else grows."""

    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []
        self._ends: dict[int, int] = {}
        self._starts: dict[int, int] = {}

    def take(
        self,
        nbytes: int,
    ) -> int:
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

    def __init__(self, packs: bool) -> None:
        self._packed = _Arena() if packs else None
        self._sizes: list[Dim] = [0] if packs else []
        self._idle: dict[Dim, list[int]] = defaultdict(list)

    @property
    def arenas(self) -> tuple[Dim, ...]:
        sizes = self._sizes if self._packed is None else [self._packed.size, *self._sizes[1:]]
        return tuple(sizes) if any(size != 0 for size in sizes) else ()

    def take(self, nbytes: Dim) -> Slot:
        if isinstance(nbytes, int):
            nbytes = dims.estimate(dims.round_up(max(nbytes, 1), ALIGNMENT))
            if self._packed is not None:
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
            self._packed.release(dims.estimate(slot.offset), dims.estimate(slot.nbytes))
        else:
            self._idle[self._sizes[slot.number]].append(slot.number)


def plan_memory(steps: Sequence[Step], table: SlotTable, outputs: Sequence[int], packs: bool) -> Plan:
    inputs = table.nbytes[: table.input_count]
    placed = {slot: Slot("input", slot, 0, nbytes) for slot, nbytes in enumerate(inputs)}
    results = [slot for slot in map(table.find, outputs) if slot not in placed]
    placed.update(
        {slot: Slot("result", number, 0, table.nbytes[slot]) for number, slot in enumerate(results)}
    )
    allocator = _Allocator(packs)
    _place_temporaries(steps, table, allocator, placed)
    # A slot that no step touches holds no bytes.
    unused = Slot("input", 0, 0, 0)
    return Plan(
        tuple(steps),
        tuple(placed.get(table.find(slot), unused) for slot in range(len(table.nbytes))),
        tuple(inputs),
        tuple(table.nbytes[slot] for slot in results),
        allocator.arenas,
        tuple(outputs),
    )


def _place_temporaries(
    steps: Sequence[Step], table: SlotTable, allocator: _Allocator, placed: dict[int, Slot]
) -> None:
    """Each slot that is not yet `placed` lives from the first of `steps` that touches it to the last."""
    touched = [[s for s in dict.fromkeys(map(table.find, step.slots)) if s not in placed] for step in steps]
    last = {slot: position for position, slots in enumerate(touched) for slot in slots}
    for position, (step, slots) in enumerate(zip(steps, touched)):
        placed.update({slot: allocator.take(table.nbytes[slot]) for slot in slots if slot not in placed})
        for body in step.bodies if isinstance(step, Nested) else ():
            _place_temporaries(body, table, allocator, placed)
        for slot in slots:
            if last[slot] == position:
                allocator.release(placed[slot])
