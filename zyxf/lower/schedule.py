"""Lowers a graph: gives each stored value a slot, and each group its steps."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence

from zyxf.graph import array_ops
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Graph, Value
from zyxf.lower.fusion import fuse
from zyxf.lower.groups import Group
from zyxf.lower.kernels import write_kernels
from zyxf.lower.kernels.writer import KernelWriter, storage_bytes
from zyxf.lower.legalise import legalise
from zyxf.lower.memory import SlotTable, plan_memory
from zyxf.lower.plan import Copy, Plan, Step
from zyxf.lower.target import Target


def lower(graph: Graph, target: Target, donated: Collection[int] = ()) -> Plan:
    """A plan that computes `graph`. It may overwrite the inputs at the `donated` positions."""
    table = SlotTable([storage_bytes(value) for value in graph.inputs])
    schedule = Schedule(legalise(graph, target), target, table, range(len(graph.inputs)), donated)
    outputs = schedule.place_outputs(sorted(donated))
    return plan_memory(schedule.steps(), table, outputs, target.largest_allocation)


class Schedule:
    """The groups of one graph in the order that they run, with a slot for each value that they store."""

    def __init__(
        self, graph: Graph, target: Target, table: SlotTable, inputs: Sequence[int], writable: Collection[int]
    ) -> None:
        self.target = target
        self.table = table
        self.groups, self.stored_as = fuse(graph, target)
        self.outputs = [self.stored(value) for value in graph.outputs]
        self.slots = dict(zip(graph.inputs, inputs, strict=True))
        self._writable = set(writable)
        self._last_use: dict[Value, float] = {v: at for at, g in enumerate(self.groups) for v in g.reads}
        self._last_use.update(dict.fromkeys(self.outputs, math.inf))
        # For each slot made here, when and for which value; and for every slot, its last occupant.
        self._births: dict[int, tuple[int, Value]] = {}
        self._occupants = {slot: value for value, slot in self.slots.items()}
        self._final_copies: list[Step] = []
        for position, group in enumerate(self.groups):
            for value in group.roots:
                self._assign(value, position, self._updated_in_place(group, value, position))

    def stored(self, value: Value) -> Value:
        return self.stored_as.get(value, value)

    def slot_of(self, value: Value) -> int:
        return self.table.find(self.slots[self.stored(value)])

    def _assign(self, value: Value, position: int, slot: int | None) -> None:
        if slot is None:
            slot = self.table.new(storage_bytes(value))
            self._births[slot] = position, value
            self._writable.add(slot)
        self.slots[value] = slot
        self._occupants[slot] = value

    def _updated_in_place(self, group: Group, value: Value, position: int) -> int | None:
        """The slot of the array that `value` is an update of, if nothing else needs that array."""
        if not group.anchors or group.anchors[0].primitive is not array_ops.SCATTER:
            return None
        scatter = group.anchors[0]
        base = self.stored(scatter.operands[0])
        others = [node for node in group.producers.values() if node is not scatter]
        read_here = base in {
            *scatter.operands[1:],
            *(operand for node in others for operand in node.operands),
        }
        free = self._last_use[base] == position and self.slots[base] in self._writable and not read_here
        return self.slots[base] if free else None

    def _can_move(self, slot: int, destination: int) -> bool:
        """Whether all that is written to `slot` could be written to `destination` instead."""
        if slot not in self._births:
            return False
        born, first_value = self._births[slot]
        occupant = self._occupants.get(destination)
        vacated = -1 if occupant is None else self._last_use.get(occupant, -1)
        same_kernel = occupant is not None and vacated == born
        return vacated < born or (same_kernel and self.groups[born].can_overwrite(occupant, first_value))  # type: ignore[arg-type]

    def _move(self, slot: int, destination: int) -> None:
        self.table.merge(slot, destination)
        del self._births[slot]
        self._occupants[destination] = self._occupants[slot]

    def place_outputs(self, donated: Sequence[int]) -> list[int]:
        """A slot of its own for each output: that of a donated input where one is free in time."""
        spare: dict[Dim, dict[int, None]] = defaultdict(dict)
        for slot in donated:
            spare[self.table.nbytes[slot]][slot] = None
        placed: dict[int, None] = {}
        for value in self.outputs:
            slot = self.slot_of(value)
            if slot in placed or slot not in self._writable:
                copy = self.table.new(storage_bytes(value))
                self._final_copies.append(Copy(slot, copy, storage_bytes(value)))
                slot = copy
            else:
                candidates = spare[storage_bytes(value)]
                destination = next((other for other in candidates if self._can_move(slot, other)), slot)
                if destination != slot:
                    self._move(slot, destination)
                candidates.pop(slot := destination, None)
            placed[slot] = None
        return list(placed)

    def steps(self) -> list[Step]:
        steps: list[Step] = []
        for group in self.groups:
            if group.size != 0:
                steps += write_kernels(KernelWriter(group, self.target, self.table, self.slot_of))
        return steps + self._final_copies
