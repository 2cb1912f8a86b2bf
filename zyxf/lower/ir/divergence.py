"""Finds a barrier, or another collective, that only some work-items of a group may reach."""

from collections.abc import Iterator

from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.index import Variable
from zyxf.lower.ir.instructions import Buffer, Instruction, Register, Snippet


def divergent_collective(snippet: Snippet, item: Variable) -> Instruction | None:
    """The first one under a condition that is computed from `item`, the work-item's number."""
    varying: set[Register | Variable | Buffer] = {item}
    while True:
        # A loop can carry a difference back to an earlier instruction.
        known = len(varying)
        found = list(_spread(snippet, varying, diverged=False))
        if found or len(varying) == known:
            return found[0] if found else None


def _spread(
    snippet: Snippet, varying: set[Register | Variable | Buffer], diverged: bool
) -> Iterator[Instruction]:
    """Adds to `varying` what may differ between work-items, and yields the collectives that diverge."""
    for instruction in snippet:
        variables = [variable for index in instruction.indices for variable in index.variables]
        differs = not varying.isdisjoint([*instruction.reads, *variables])
        match instruction:
            case ir.Collective():
                if diverged:
                    yield instruction
                if isinstance(instruction, ir.MultiplyAccumulate):
                    varying.add(instruction.sums)
                continue
            case ir.Load(buffer=buffer):
                differs = differs or buffer in varying
            case ir.Store(buffer) if buffer.scope == "register" and (differs or diverged):
                varying.add(buffer)
            case ir.Bind(variable) if differs:
                varying.add(variable)
            case ir.If() | ir.Loop():
                differs = differs or any(not varying.isdisjoint(b.yields) for b in instruction.blocks)
                for block in instruction.blocks:
                    yield from _spread(block.body, varying, diverged or differs)
        if differs:
            varying.update(instruction.results)
