"""Double buffering: a scan's large carries go to other slots in one step, and come back in the next.

A carry that cannot be updated in place, as in a stencil, would otherwise be copied at every step.
"""

from collections.abc import Callable
from typing import NamedTuple

from zyxf.graph.control import SCAN
from zyxf.graph.dims import estimate
from zyxf.graph.nodes import Node
from zyxf.lower.schedule.context import StepContext

# A smaller copy takes hardly longer than its launch.
_LEAST_BYTES = 2**16
_FEWEST_STEPS = 4


class Places(NamedTuple):
    """The slots of one step."""

    inputs: list[int]
    writable: list[int]
    homes: list[int]


def other_slots(
    schedule: StepContext, scan: Node, carries: list[int], places: Callable[[list[int], list[int]], Places]
) -> list[int] | None:
    """Where the carries lie after every other step, or None if alternating would save no copy."""
    params, nbytes = SCAN.params(scan), schedule.table.nbytes
    body, length = params["body"], params["length"]

    def large(slots: list[int]) -> list[int]:
        return [slot for slot in slots if estimate(nbytes[slot]) >= _LEAST_BYTES]

    def copied(before: list[int], after: list[int]) -> list[int]:
        homes = schedule.copied(body, *places(before, after))
        return large([slot for slot in after if slot in homes])

    # Each level of loops within loops would double the steps again.
    is_innermost = not any(node.primitive.is_step and node.primitive.has_subgraphs for node in body.nodes)
    if not (isinstance(length, int) and length >= _FEWEST_STEPS and is_innermost and large(carries)):
        return None
    moving = copied(carries, carries)
    if not moving:
        return None
    # A carry that is only another's old value stays where that is, and leaves its own slot to a new one.
    olds = {value: slot for value, slot in zip(body.inputs[params["constants"] :], carries) if slot in moving}
    homes = {
        slot: olds.pop(new) for slot, new in zip(carries, body.outputs) if slot in moving and new in olds
    }
    vacant = list(olds.values())
    for slot in (slot for slot in moving if slot not in homes):
        fits = [
            other for other in vacant if other != slot and other in homes and nbytes[other] == nbytes[slot]
        ]
        homes[slot] = vacant.pop(vacant.index(fits[0])) if fits else schedule.table.new(nbytes[slot])
    others = [homes.get(slot, slot) for slot in carries]
    return others if len(copied(carries, others)) + len(copied(others, carries)) < 2 * len(moving) else None
