"""Plans the buffers: which arrays share memory, and where the temporaries lie in their arenas."""

import functools
import itertools
from collections.abc import Collection, Iterator, Sequence

from zyxf.graph import dtypes
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Value
from zyxf.lower.plan.arenas import Lifetime, lodge_in_results, place
from zyxf.lower.plan.steps import STOP_FLAG, UNUSED, Copy, Nested, Plan, Region, Slot, Step


def storage_bytes(value: Value) -> Dim:
    return value.type.size * dtypes.storage(value.type.dtype).itemsize


class SlotTable:
    """Numbered slots, starting with the inputs. One can be merged into another, or be part of it."""

    def __init__(self, inputs: Sequence[Dim]) -> None:
        self.nbytes = list(inputs)
        self.input_count = len(inputs)
        self._merged: dict[int, int] = {}
        self._parts: dict[int, tuple[int, Dim]] = {}
        # The slots whose places are known from the start.
        self.placed = {slot: Slot("input", slot, 0, nbytes) for slot, nbytes in enumerate(inputs)}

    @functools.cached_property
    def stop_flag(self) -> int:
        self.placed[slot := self.new(STOP_FLAG.nbytes)] = STOP_FLAG
        return slot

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


def plan_memory(steps: Sequence[Step], table: SlotTable, outputs: Sequence[int], packs: bool) -> Plan:
    inputs, placed = table.nbytes[: table.input_count], dict(table.placed)
    results = [slot for slot in map(table.find, outputs) if slot not in placed]
    lives: dict[int, Lifetime] = {}
    _find_lifetimes(steps, table, placed, itertools.count(), lives)
    result_lives = [lives.pop(slot, Lifetime(0, 0, 0)) for slot in results]
    placed.update(
        {slot: Slot("result", number, 0, table.nbytes[slot]) for number, slot in enumerate(results)}
    )
    if not packs:
        placed.update(lodge_in_results(lives, result_lives))
    layout = place({slot: life for slot, life in lives.items() if slot not in placed}, packs)
    placed.update(layout.slots)
    return Plan(
        tuple(steps),
        tuple(placed.get(table.find(slot), UNUSED) for slot in range(len(table.nbytes))),
        tuple(inputs),
        tuple(table.nbytes[slot] for slot in results),
        layout.arenas,
        tuple(outputs),
    )


def _find_lifetimes(
    steps: Sequence[Step],
    table: SlotTable,
    placed: Collection[int],
    clock: Iterator[int],
    lives: dict[int, Lifetime],
) -> None:
    """A slot that is not `placed` lives from the first step that touches it to the end of the last."""
    for step in steps:
        slots = [slot for slot in map(table.find, step.slots) if slot not in placed]
        start = next(clock)
        for slot in slots:
            lives.setdefault(slot, Lifetime(table.nbytes[slot], start, start))
        for body in step.bodies if isinstance(step, Nested) else ():
            _find_lifetimes(body, table, placed, clock, lives)
        end = next(clock)
        lives.update({slot: lives[slot]._replace(last=end) for slot in slots})
