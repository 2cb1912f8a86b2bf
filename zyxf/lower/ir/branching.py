"""Turns a select with a costly side into a branch, which a warp skips if none of its lanes takes it."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TypeGuard

from zyxf.graph import scalar_ops as scalar
from zyxf.graph.primitives import Literal
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.instructions import Block, Instruction, Register, Snippet, walk

# In instructions, roughly. An outer branch must save more, as it keeps unrolled lanes from interleaving.
_LEAST_SKIPPED, _LEAST_SKIPPED_WITHIN = 32, 16
_DEEPEST = 8
# A GPU does about so many for each element while it waits for memory.
_HIDDEN = 64
# Several times what a mispredicted branch costs.
_LEAST_SKIPPED_ON_A_CPU = 100

# A condition, and the truth value for which a register is needed.
_Side = tuple[Register, bool]


def is_compute_bound(snippet: Snippet) -> bool:
    """Whether a GPU would take longer over one element's arithmetic than over its loads and stores."""
    return _cost([step for step in snippet if isinstance(step, ir.Compute)]) > _HIDDEN


def with_branches(snippet: Snippet, yields: Sequence[Register] = (), depth: int = 0) -> Snippet:
    """`snippet`, with what only one side of a select needs under an `if`."""
    if depth == _DEEPEST or not any(map(_is_select, snippet)):
        return snippet
    sides, uses = _sides(snippet, yields), Counter(x for step in snippet for x in step.reads)
    waiting: dict[_Side, list[ir.Compute]] = defaultdict(list)
    renamed: dict[Register, Register] = {}
    result: list[Instruction] = []

    def up_to_date(step: ir.Compute) -> ir.Compute:
        return dataclasses.replace(step, operands=tuple(renamed.get(x, x) for x in step.operands))

    for step in snippet:
        if isinstance(step, ir.Compute) and (side := sides.get(step.result)):
            waiting[side].append(step)
        elif _is_select(step):
            parts = [waiting.pop((step.operands[0], truth), []) for truth in (True, False)]
            uses.subtract(x for each in (*parts[0], *parts[1], step) for x in each.operands)
            parts, select = [[*map(up_to_date, part)] for part in parts], up_to_date(step)
            if max(map(_cost, parts)) < (_LEAST_SKIPPED_WITHIN if depth else _LEAST_SKIPPED):
                result += [*parts[0], *parts[1], select]
                continue
            if select.result.type.lanes > 1:
                for truth, part in zip((True, False), parts):
                    made = [x.result for x in part if uses[x.result] or x.result in select.operands]
                    result += _if_any_lane(select.operands[0], truth, part, made, renamed, depth)
                result.append(up_to_date(select))
                continue
            # A later select with the same condition may need more of a side.
            shared = {x.result: Register(x.result.type) for part in parts for x in part if uses[x.result]}
            blocks = (_block(part, x, [*shared], depth) for part, x in zip(parts, select.operands[1:]))
            result.append(ir.If((select.result, *shared.values()), (select.operands[0],), *blocks))
            renamed |= shared
        else:
            result.append(step)
    return tuple(result)


def _if_any_lane(
    condition: Register,
    truth: bool,
    part: Sequence[ir.Compute],
    made: Sequence[Register],
    renamed: dict[Register, Register],
    depth: int,
) -> Sequence[Instruction]:
    """One side of a select of a CPU's vectors. If it is skipped, what it would have `made` is zero."""
    if _cost(part) < _LEAST_SKIPPED_ON_A_CPU:
        return part
    test = [] if truth else [ir.Compute(Register(condition.type), scalar.NOT, (condition,))]
    renamed |= {x: Register(x.type) for x in made}
    zeros = tuple(ir.Constant(Register(x.type), Literal.of(0, x.type.dtype)) for x in made)
    blocks = _block(part, made[0], made[1:], depth), Block(zeros, tuple(zero.result for zero in zeros))
    return [*test, ir.If(tuple(renamed[x] for x in made), (test[0].result if test else condition,), *blocks)]


def _is_select(step: Instruction) -> TypeGuard[ir.Compute]:
    return isinstance(step, ir.Compute) and step.op is scalar.SELECT


def _cost(part: Sequence[ir.Compute]) -> int:
    return sum(step.op.cost if isinstance(step.op, scalar.ScalarOp) else 1 for step in part)


def _sides(snippet: Snippet, yields: Sequence[Register]) -> dict[Register, _Side | None]:
    """For each register, the outermost side that alone needs it, if there is one."""
    sides: dict[Register, _Side | None] = dict.fromkeys(yields)
    for step in reversed(snippet):
        own = sides.get(step.result) if isinstance(step, ir.Compute) else None
        needs = [own] * len(step.reads)
        if own is None and _is_select(step):
            needs[1:] = (step.operands[0], True), (step.operands[0], False)
        for register, side in zip(step.reads, needs):
            sides[register] = side if sides.get(register, side) == side else None
        for block in (block for each in walk((step,)) for block in each.blocks):
            sides.update(dict.fromkeys([*block.yields, *(x for inner in block.body for x in inner.reads)]))
    return sides


def _block(part: Sequence[ir.Compute], chosen: Register, shared: Sequence[Register], depth: int) -> Block:
    """It yields `chosen`, and then `shared`, with zeros for those that the other side makes."""
    made = {step.result for step in part}
    zeros = {x: ir.Constant(Register(x.type), Literal.of(0, x.type.dtype)) for x in shared if x not in made}
    yields = chosen, *(zeros[x].result if x in zeros else x for x in shared)
    return Block((*with_branches(tuple(part), yields, depth + 1), *zeros.values()), yields)
