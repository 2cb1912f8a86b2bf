"""A plan as text that diffs well, and that text without what only a reader sees."""

import dataclasses
import re

from zyxf.lower.plan.steps import CallHost, Launch, Nested, program_source


def listing(plan):
    fields = ("inputs", "results", "arenas", "outputs", "conditions")
    lines = [f"{field} {getattr(plan, field)}" for field in fields]
    lines += [f"slot {number} {tuple(slot)}" for number, slot in enumerate(plan.slots)]
    return "\n".join([*lines, *_step_lines(plan.steps, ""), program_source(plan.kernels), ""])


def _step_lines(steps, indent):
    for step in steps:
        if isinstance(step, Launch):
            kernel = step.kernel
            needs = kernel.group_size, kernel.dynamic_local_bytes, kernel.tensor_maps, kernel.library
            arguments = step.slots, step.sizes, step.groups, step.narrow_extents
            yield f"{indent}launch {kernel.name} {arguments} {needs} // {step.reason}"
        elif isinstance(step, Nested):
            yield f"{indent}{dataclasses.replace(step, bodies=())}"
            for body in step.bodies:
                yield f"{indent}body"
                yield from _step_lines(body, indent + "    ")
        else:
            data = dataclasses.replace(step, function=None) if isinstance(step, CallHost) else step
            yield f"{indent}{data}"


def without_names(text):
    """With no comments or blank space, and with kernels numbered in the order of their first mention."""
    text, numbers = re.sub(r"//.*", "", text), {}
    text = re.sub(
        r"\b\w+?_[0-9a-f]{8}(?![0-9a-z])",
        lambda name: f"kernel{numbers.setdefault(name[0], len(numbers))}",
        text,
    )
    return "".join(f"{line.strip()}\n" for line in text.splitlines() if line.strip())
