"""Gives each recorded launch its Python lines, its bytes and its arithmetic."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from zyxf.graph.nodes import SourceLine
from zyxf.runtime.reporting.timeline import Span, StepRun


class Measure(NamedTuple):
    span: Span
    # The one with the most work first.
    lines: Sequence[SourceLine] = ()
    nbytes: int | None = None
    flops: int | None = None
    scope: str = ""


def measured(spans: Sequence[Span]) -> list[Measure]:
    known: dict[Any, tuple[Any, ...]] = {}
    measures = []
    for span in spans:
        key = span.run and (span.run.program, span.run.position, span.run.caller, *span.run.sizes.items())
        if key not in known:
            known[key] = _facts(span.run) if span.run else ()
        measures.append(Measure(span, *known[key]))
    return measures


def _facts(run: StepRun) -> tuple[Sequence[SourceLine], int | None, int | None, str]:
    """A kernel that has no lines of its own, as that of an operation outside jit, has its caller's."""
    caller = [run.caller] if run.caller else []
    if (report := run.program.report) is None:
        return caller, None, None, ""
    work = report.works[run.position]
    return work.lines or caller, *work.cost(report.plan, run.sizes), work.scope
