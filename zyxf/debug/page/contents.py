"""All that a page shows, as data for JSON."""

from collections.abc import Hashable
from typing import Any

from zyxf.debug.drawing.diagram import Diagram
from zyxf.debug.drawing.fused import fused_diagram
from zyxf.debug.drawing.outline import Entry, Outline
from zyxf.debug.drawing.phases import Destinations, evaluated_diagram, phase_diagram
from zyxf.debug.drawing.subject import Subject
from zyxf.debug.page.liveness import live_bytes, reserved_bytes
from zyxf.debug.page.roofs import roofs_of
from zyxf.debug.page.timing import Times, time_once, time_warm
from zyxf.lower.explain.listings import commented_source, ir_text, refusal_lines, step_name
from zyxf.lower.explain.report import LoweringReport
from zyxf.lower.plan.steps import CallHost, Copy, FinishCollective, Launch, Nested, StartCollective
from zyxf.runtime.execution.runner import PlanRunner
from zyxf.text import counted, printable, short_path, source_text


class _Table(dict[Hashable, int]):
    """Numbers what recurs, so that the page holds it once."""

    def __missing__(self, item: Hashable) -> int:
        self[item] = len(self)
        return self[item]


def contents_of(subject: Subject) -> dict[str, Any]:
    return _Writer(subject).contents()


class _Writer:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._texts, self._lines = _Table(), _Table()
        self._ir: dict[str, int] = {}

    def contents(self) -> dict[str, Any]:
        subject, device = self._subject, self._subject.executable.device
        rest = self._evaluated() if subject.report is None else self._compiled(subject.report)
        lines: list[Any] = list(self._lines)
        return {
            "name": printable(subject.name),
            "device": printable(f"{device} · {device.device_kind}"),
            **rest,
            "texts": list(self._texts),
            "lines": [
                {"place": printable(f"{short_path(file)}:{line}"), "text": printable(source_text(file, line))}
                for file, line in lines
            ],
        }

    def _evaluated(self) -> dict[str, Any]:
        subject = self._subject
        return {
            "notes": ["There are no kernels: the numpy device evaluates the graph one operation at a time."],
            "isTimed": False,
            "phases": [self._diagram(evaluated_diagram(subject, phase)) for phase in subject.phases],
            "steps": [],
            "roofs": None,
            "memory": None,
        }

    def _compiled(self, report: LoweringReport) -> dict[str, Any]:
        subject, runner, outline = self._subject, self._subject.executable, Outline(report)
        assert isinstance(runner, PlanRunner)
        times, note = self._measure(runner)
        notes = [note if runner.kernels else "There are no kernels: this function has nothing to compute."]
        if subject.sizes is None:
            notes.append("Bytes and operations are for typical values of the named sizes.")
        elif subject.sizes:
            notes.append(f"At {', '.join(f'{name} = {size}' for name, size in subject.sizes.items())}.")
        destinations = Destinations(outline)
        diagrams = [phase_diagram(subject, phase, destinations) for phase in subject.phases]
        return {
            "notes": list(map(printable, notes)),
            "isTimed": times is not None,
            "phases": list(map(self._diagram, [*diagrams, fused_diagram(subject, outline)])),
            "steps": [self._step(entry, report, times) for entry in outline.entries],
            "roofs": roofs_of(runner.device)._asdict() if runner.kernels else None,
            "memory": {
                "live": [live._asdict() for live in live_bytes(report.plan, outline, subject.sizes)],
                "reserved": reserved_bytes(report.plan, subject.sizes),
            },
        }

    def _measure(self, runner: PlanRunner) -> tuple[Times | None, str]:
        subject = self._subject
        if subject.operands is None:
            return (
                None,
                "No times were measured: that takes whole arrays on one device, and not only their types.",
            )
        buffers, sizes = (
            [operand._buffer_on(runner.device) for operand in subject.operands],
            subject.sizes or {},
        )
        # Ranks must agree on the number of runs.
        if subject.phases[0].graph.has_effect or runner.plan.ranks > 1:
            cause = "has effects" if runner.plan.ranks == 1 else "runs with other ranks"
            return time_once(
                runner, buffers, sizes
            ), f"Times are of one cold run, since the function {cause}."
        times = time_warm(runner, buffers, sizes)
        runs = f"medians of {times.runs} runs" if times.runs > 1 else "of one run"
        return times, f"Times are {runs} after a warm-up, by the device's clock."

    def _text(self, text: str) -> int:
        return self._texts[printable(text)]

    def _listing(self, text: str) -> int:
        return self._texts["\n".join(map(printable, text.expandtabs(4).split("\n")))]

    def _diagram(self, diagram: Diagram) -> dict[str, Any]:
        """Ops are rows, which `program.js` names the columns of, since there can be tens of thousands."""
        return {
            "name": diagram.name,
            "boxes": [{**vars(box), "label": printable(box.label)} for box in diagram.boxes],
            "ops": [
                (
                    self._text(op.kind),
                    self._text(op.label),
                    list(map(self._text, op.types)),
                    op.box,
                    op.operands,
                    self._text(op.parameters),
                    op.line and self._lines[op.line],
                    None if op.stored is None else self._text(op.stored),
                )
                for op in diagram.ops
            ],
        }

    def _step(self, entry: Entry, report: LoweringReport, times: Times | None) -> dict[str, Any]:
        work, step = entry.work, entry.work.step
        cost = work.cost(report.plan, self._subject.sizes)
        timed = times.steps.get(entry.position) if times and entry.position is not None else None
        kinds = {
            Launch: "kernel",
            Copy: "copy",
            CallHost: "callback",
            StartCollective: "collective",
            FinishCollective: "collective",
            Nested: "control",
        }
        described = {
            "name": printable(step_name(step)),
            "kind": next(name for kind, name in kinds.items() if isinstance(step, kind)),
            "depth": work.depth,
            "within": entry.launch and entry.launch.number,
            "last": entry.last,
            "lines": [self._lines[line] for line in work.lines],
            "bytes": cost.nbytes,
            "flops": cost.flops,
            "seconds": timed and timed.seconds,
            "launches": timed and timed.launches,
        }
        if not isinstance(step, Launch):
            return described
        source, name = step.kernel.source, step.kernel.name
        if name not in self._ir:
            self._ir[name] = self._listing(ir_text(work))
        return described | {
            "grid": printable(f"{counted(step.groups, 'group')} of {step.kernel.group_size}"),
            "stores": [self._text(line) for part in work.parts for line in refusal_lines(part)],
            "ir": self._ir[name],
            # Equal kernels come from different lines, so the comments are kept apart.
            "source": [self._listing(commented_source(work).removesuffix(source)), self._listing(source)],
        }
