"""Shows a compiled program under the topics of `ZYXF_DEBUG` that are on."""

from collections.abc import Iterator

from zyxf.debug_flags import Topic
from zyxf.lower.explain import listings
from zyxf.lower.explain.report import LoweringReport
from zyxf.lower.plan.steps import Launch, Plan
from zyxf.runtime.reporting import log
from zyxf.runtime.reporting.program import CompiledProgram
from zyxf.text import counted, describe_bytes


def describe(program: CompiledProgram, topic: Topic) -> None:
    plan, title = program.plan, f"{program.name} on {program.device}"
    if topic is Topic.memory:
        log.write(topic, f"plan of {title}", _memory_lines(plan))
    elif (report := program.report) is None:
        log.write(topic, f"{title} has no graph, only these kernels", _bare_lines(plan, topic))
    elif topic is Topic.egraph:
        count = len(report.choices)
        found = f"{counted(count, 'value')} with alternatives" if count else "no value has alternatives"
        log.write(topic, f"{title}: {found}", listings.choice_lines(report.choices))
    elif topic is Topic.sched:
        heading = f"{title}: {counted(len(plan.kernels), 'kernel')}"
        log.write(topic, heading, listings.schedule_lines(report.works))
    else:
        _describe_kernels(report, topic, title)


def _describe_kernels(report: LoweringReport, topic: Topic, title: str) -> None:
    seen = set()
    for work in report.works:
        if isinstance(work.step, Launch) and (name := work.step.kernel.name) not in seen:
            seen.add(name)
            text = listings.commented_source(work) if topic is Topic.asm else listings.ir_text(work)
            log.write(topic, f"{name} of {title}" + " has no IR" * (not text), text.splitlines())


def _bare_lines(plan: Plan, topic: Topic) -> Iterator[str]:
    for kernel in dict.fromkeys(plan.kernels):
        yield from kernel.source.splitlines() if topic is Topic.asm else [kernel.name]


def _memory_lines(plan: Plan) -> Iterator[str]:
    donated = [plan.slots[slot].nbytes for slot in plan.outputs if plan.slots[slot].home == "input"]
    temporaries = [slot.nbytes for slot in plan.slots if slot.home == "arena"]
    for sizes, noun, remark in (
        (plan.inputs, "argument", ""),
        (plan.results, "result", ""),
        (donated, "result", " in donated arguments"),
        (plan.arenas, "arena", f", shared by {describe_bytes(sum(temporaries))} of temporaries"),
    ):
        if sizes:
            yield f"{describe_bytes(sum(sizes)):>10}  {counted(len(sizes), noun)}{remark}"
