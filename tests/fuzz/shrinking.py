"""Makes a failing program smaller while it still fails in the same way."""

import time
from dataclasses import replace

from tests.fuzz.programs import Input
from zyxf.graph import dtypes


def shrink(trial, attempt, seconds):
    """The smallest failing trial that it finds in that time. `attempt` makes and runs a program's trial."""
    deadline, stage, tried = time.monotonic() + seconds, trial.fault.split()[0], set()
    while True:
        for program in _smaller(trial.program):
            if time.monotonic() > deadline:
                return trial
            if program not in tried:
                tried.add(program)
                if (other := attempt(program)).fault and other.fault.split()[0] == stage:
                    trial = other
                    break
        else:
            return trial


def _smaller(program):
    first = len(program.inputs)
    values = range(first, first + len(program.steps))
    for number in values:
        if program.outputs != (number,) and (len(program.outputs) > 1 or number < program.outputs[0]):
            yield replace(program, outputs=(number,), steps=program.steps[: number - first + 1])
    if len(program.outputs) > 2:
        yield from (
            replace(program, outputs=program.outputs[:n] + program.outputs[n + 1 :])
            for n in range(len(program.outputs))
        )
    yield from (_without(program, number) for number in reversed(values))
    flags = ("is_tuned", "donates", "has_specials", "has_few_units")
    yield from (replace(program, **{flag: False}) for flag in flags if getattr(program, flag))
    if size := program.sizes[0]:
        fixed = [
            Input(tuple(size if dim is None else dim for dim in x.shape), x.dtype) for x in program.inputs
        ]
        yield replace(program, inputs=tuple(fixed), sizes=(0,))
    for old in sorted({dim for x in program.inputs for dim in x.shape if dim and dim > 2}, reverse=True):
        for new in (2, old // 2):
            inputs = [
                Input(tuple(new if dim == old else dim for dim in x.shape), x.dtype) for x in program.inputs
            ]
            yield replace(program, inputs=tuple(inputs))
    if any(x.dtype != dtypes.FLOAT32 for x in program.inputs):
        yield replace(program, inputs=tuple(Input(x.shape, dtypes.FLOAT32) for x in program.inputs))


def _without(program, number):
    """The users of that value get its step's first operand."""
    position = number - len(program.inputs)

    def renumbered(values):
        return tuple(program.steps[position].operands[0] if v == number else v - (v > number) for v in values)

    kept = program.steps[:position] + program.steps[position + 1 :]
    steps = tuple(step._replace(operands=renumbered(step.operands)) for step in kept)
    return replace(program, steps=steps, outputs=renumbered(program.outputs))
