"""Estimates how many cycles a group's program takes."""

from collections.abc import Sequence

from zyxf.graph.array_ops import SCATTER
from zyxf.graph.dims import estimate
from zyxf.lower.choices import WHILE_TRIPS
from zyxf.lower.loops.groups.products import product_cycles
from zyxf.lower.loops.groups.program import Barrier, Effort, Loop, Product, Stage, Step, Switch, Update
from zyxf.lower.loops.groups.teams import BARRIER_CYCLES, Cycles, Group, effort_cycles, stage_cycles

# A launch should end within this, which is 40 ms on a fast GPU, and well within 2 s on a slow one.
LONGEST_LAUNCH = 2**26
# For all groups to wait for each other.
_MEETING = 1800


def update_shape(update: Update) -> tuple[int, int]:
    """The rounds in which a scatter is done, one after another, and the updates in each."""
    _, updates, first, *_ = update.node.operands
    size = estimate(updates.type.size)
    is_at_once = SCATTER.params(update.node)["unique"] and not update.array.is_register
    rounds = 1 if is_at_once else estimate(first.type.size)
    return rounds, size // max(rounds, 1)


def trips(loop: Loop) -> int:
    return WHILE_TRIPS if loop.length is None else estimate(loop.length)


def step_cycles(loop: Loop, group: Group, with_loops: bool = True) -> Cycles:
    return steps_cycles([*loop.test, *loop.body], group, with_loops)


def steps_cycles(steps: Sequence[Step], group: Group, with_loops: bool = True) -> Cycles:
    """A branch counts as its slowest side."""
    total = Cycles()
    for step in steps:
        if isinstance(step, Stage):
            total = total.plus(stage_cycles(step, group))
        elif isinstance(step, Product):
            total = total.plus(product_cycles(step, group))
        elif isinstance(step, Update):
            rounds, size = update_shape(step)
            effort = Effort(step.effort.instructions + 8, (*step.effort.loads, step.array))
            total = total.plus(
                effort_cycles(effort, -(-size // group.size), min(size, group.size), group), rounds
            )
        elif isinstance(step, Loop):
            total = total.plus(step_cycles(step, group), trips(step) * with_loops)
        elif isinstance(step, Switch):
            total = total.plus(max(steps_cycles(branch, group, with_loops) for branch in step.branches))
        elif isinstance(step, Barrier) and step.exchanged:
            total = total.plus(Cycles(_MEETING))
        else:
            total = total.plus(Cycles(BARRIER_CYCLES if isinstance(step, Barrier) else 0, 4))
    return total


def unit_cycles(cycles: Cycles, group: Group, groups: int) -> float:
    """For a compute unit to finish its share of the `groups`."""
    crowd = -(-groups // group.target.compute_units)
    return max(cycles.latency * -(-crowd // group.resident), cycles.busy * crowd)
