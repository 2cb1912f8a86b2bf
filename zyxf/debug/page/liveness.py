"""The bytes that are live at each step of a plan."""

import itertools
from typing import NamedTuple

from zyxf.debug.drawing.outline import Outline
from zyxf.lower.explain.costs import Sizes, number
from zyxf.lower.plan.steps import Plan


class Live(NamedTuple):
    # The number of an entry of the outline.
    step: int
    arguments: int
    results: int
    temporaries: int


def live_bytes(plan: Plan, outline: Outline, sizes: Sizes) -> list[Live]:
    """For each step with no steps within it.

    A temporary lives from the first step that touches it to the last, and a result from the first to the end.
    What is written over a donated argument counts as that argument.
    """
    count = len(outline.entries)
    # Arrays that use the same memory in turn have equal slots, so they are told apart by identity.
    slots = {id(slot): slot for slot in plan.slots if slot.home in ("result", "arena")}
    results = {id(plan.slots[output]) for output in plan.outputs}
    spans: dict[int, tuple[int, int]] = {}
    for entry in (entry for entry in outline.entries if not entry.work.merged):
        for key in (id(plan.slots[slot]) for slot in entry.work.step.slots):
            first, last = spans.get(key, (entry.number, entry.last))
            spans[key] = first, count - 1 if key in results else max(last, entry.last)

    def totals(keys: set[int]) -> list[int]:
        changes = [0] * (count + 1)
        for key in keys & slots.keys():
            (first, last), nbytes = spans[key], number(slots[key].nbytes, sizes)
            changes[first] += nbytes
            changes[last + 1] -= nbytes
        return list(itertools.accumulate(changes))

    arguments = number(sum(plan.inputs), sizes)
    columns = zip(outline.entries, totals(spans.keys() & results), totals(spans.keys() - results))
    return [Live(entry.number, arguments, *rest) for entry, *rest in columns if entry.last == entry.number]


def reserved_bytes(plan: Plan, sizes: Sizes) -> int:
    """What a run holds from its start to its end."""
    return number(sum((*plan.inputs, *plan.results, *plan.arenas)), sizes)
