"""Gives a fusion the launches of an earlier one with its structure, as the layers of a model have."""

import dataclasses
import weakref
from collections.abc import Callable

from zyxf.graph.digest import Indescribable
from zyxf.lower.analysis.fusions import Kind
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.memory import SlotTable
from zyxf.lower.plan.steps import Launch, Step

_KINDS = (Kind.MAP, Kind.REDUCE, Kind.MATMUL, Kind.FOURIER, Kind.SOLO)

# For each lowering, known by its table: launches by structure, with positions in place of their slots.
_written: weakref.WeakKeyDictionary[SlotTable, dict[str, list[Launch]]] = weakref.WeakKeyDictionary()


def write_once(writer: KernelWriter, write: Callable[[KernelWriter], list[Step]]) -> list[Step]:
    """The steps that `write` gives, without calling it if the same lowering has met such a fusion."""
    fusion, table = writer.fusion, writer.table
    if fusion.kind not in _KINDS:
        return write(writer)
    try:
        structure, positions = _structure(writer)
    except Indescribable:
        return write(writer)
    known = _written.setdefault(table, {})
    if structure in known:
        slots = list(positions)
        return [
            dataclasses.replace(launch, slots=tuple(slots[at] for at in launch.slots), reason=fusion.reason)
            for launch in known[structure]
        ]
    slot_count = len(table.nbytes)
    steps = write(writer)
    # Copies and scratch memory are each fusion's own.
    launches = [
        dataclasses.replace(step, slots=tuple(positions[slot] for slot in step.slots))
        for step in steps
        if type(step) is Launch and step.reason == fusion.reason and positions.keys() >= set(step.slots)
    ]
    if len(launches) == len(steps) and len(table.nbytes) == slot_count:
        known[structure] = launches
    return steps


def _structure(writer: KernelWriter) -> tuple[str, dict[int, int]]:
    """All that a fusion's kernels depend on, and a position for each slot that they may be passed."""
    fusion = writer.fusion
    numbers: dict[int, int] = {}
    positions: dict[int, int] = {}
    places = []
    # A kernel depends on which of its values share memory, and on where each lies in a larger array.
    for slot in map(writer.slot_of, (*fusion.roots, *fusion.reads)):
        whole, offset, nbytes = writer.table.region(slot)
        sharing = numbers.setdefault(slot, len(numbers)), positions.setdefault(whole, len(positions))
        places.append((*sharing, offset, nbytes))
    return fusion.structure(places), positions
