"""How long a snippet's loops run, which decides whether they look for Ctrl-C."""

import math

from zyxf.graph import dims
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.instructions import Snippet

# A kernel that is sure to end within so many cycles, a tenth of a second, is left to do so.
LONG_CYCLES = 2**28


def instruction_count(snippet: Snippet, while_trips: float = math.inf) -> float:
    """At most about this many are run."""
    return sum(step_instructions(step, while_trips) * _trips(step, while_trips) for step in snippet)


def step_instructions(step: ir.Instruction, while_trips: float) -> float:
    """Those of one step, if it is a loop."""
    own = step.op.cost if isinstance(step, ir.Compute) and isinstance(step.op, ScalarOp) else 1
    return max(own, 1) + sum(instruction_count(block.body, while_trips) for block in step.blocks)


def _trips(step: ir.Instruction, while_trips: float) -> float:
    if not isinstance(step, ir.Loop) or step.is_rare:
        return 1
    if step.counter is None:
        return while_trips
    return max(dims.bounds(step.counter.high + 1 - step.counter.low)[1], 1)
