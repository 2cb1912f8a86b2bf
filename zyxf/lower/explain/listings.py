"""A lowering report as lines of text."""

from collections import Counter
from collections.abc import Iterator, Sequence

from zyxf.graph.array_ops import combiner_of
from zyxf.graph.nodes import Node, SourceLine, producers_of
from zyxf.lower.analysis.primitives import why_this_level
from zyxf.lower.explain.alternatives import Extracted
from zyxf.lower.explain.work import Part, Work
from zyxf.lower.ir.printer import format_kernel
from zyxf.lower.plan.steps import (
    Branch,
    CallHost,
    Copy,
    FinishCollective,
    Launch,
    Repeat,
    RepeatWhile,
    StartCollective,
    Step,
)
from zyxf.text import comment, counted, describe_bytes, describe_line, describe_seconds, short_path


def op_name(node: Node) -> str:
    op = combiner_of(node)
    return f"{node.primitive} {op}" if op else str(node.primitive)


def step_name(step: Step) -> str:
    match step:
        case Launch():
            return step.kernel.name
        case Copy():
            return f"copy of {describe_bytes(step.source.nbytes)}"
        case CallHost():
            return "callback on the host"
        case StartCollective():
            arrays = counted(len(step.members), "array")
            return (
                f"start a {step.kind} across {step.ranks} ranks: {arrays}, {describe_bytes(step.sent_bytes)}"
            )
        case FinishCollective():
            return f"wait for the collective of {describe_bytes(step.bucket.nbytes)}"
        case Repeat():
            return f"loop of {counted(step.count, 'step')}"
        case RepeatWhile():
            return "while loop: its test, then its body"
        case Branch():
            return f"one of {len(step.bodies)} branches"


def schedule_lines(works: Sequence[Work]) -> Iterator[str]:
    """Each step, indented by loop, with its operations, its lines, and why its results are stored."""
    described = set()
    for work in works:
        indent, step = "    " * work.depth, work.step
        heading = step_name(step)
        if work.merged:
            heading += f": one launch, since {step.reason if isinstance(step, Launch) else ''}"
        elif isinstance(step, Launch):
            heading += f": {counted(step.groups, 'group')} of {step.kernel.group_size}"
        yield indent + heading
        is_described = not isinstance(step, Copy) and work.own not in described
        if is_described:
            described.add(work.own)
        details = (
            _part_lines(work.own, work.lines) if work.own and is_described else schedule_lines(work.merged)
        )
        yield from (f"{indent}    {line}" for line in details)


def _part_lines(part: Part, lines: Sequence[SourceLine]) -> Iterator[str]:
    yield from (f"for       {describe_line(*line)}" for line in lines)
    level = "steps" if part.has_steps_within else "resident"
    yield from (f"level     {level}, since {reason}" for reason in map(why_this_level, part.nodes) if reason)
    ops = Counter(op_name(node) for node in part.all_nodes if node.operands)
    if ops and not part.has_steps_within:
        yield f"computes  {', '.join(name + f' x{count}' * (count > 1) for name, count in ops.items())}"
    yield from (f"stores    {line}" for line in refusal_lines(part) if not part.has_steps_within)


def refusal_lines(part: Part) -> Iterator[str]:
    makers = producers_of(part.nodes)
    for value, reason in part.stores.items():
        node = makers.get(value)
        place = f" at {short_path(node.source.file)}:{node.source.line}" if node and node.source else ""
        made = f" from {op_name(node)}{place}" if node else ""
        yield f"{value.type}{made}; not fused further, since {reason}"


def ir_text(work: Work) -> str:
    """Empty for what has no IR: a copy, a library's kernel, or a user's template."""
    kernels = {
        each.step.kernel.name: each.snippets
        for each in (work, *work.merged)
        if isinstance(each.step, Launch) and each.snippets
    }
    return "\n".join(format_kernel(name, snippets) for name, snippets in kernels.items())


def commented_source(work: Work) -> str:
    """A launch's source, which compiles alone, after the Python lines that it is for."""
    assert isinstance(work.step, Launch)
    return "\n".join([*(comment(describe_line(*line)) for line in work.lines), work.step.kernel.source])


def choice_lines(choices: Sequence[Extracted]) -> Iterator[str]:
    for node, names, seconds, taken, is_measured in choices:
        place = f" for {describe_line(*node.source)}" if node.source else ""
        yield f"{', '.join(str(result.type) for result in node.results)}{place}"
        for alternative, (name, estimate) in enumerate(zip(names, seconds)):
            verdict = (
                f", picked by {'measurement' if is_measured else 'estimate'}" if alternative == taken else ""
            )
            yield f"  {'*' if verdict else ' '} {name}: about {describe_seconds(estimate)}{verdict}"
