"""Totals a recording by kernel and by phase of compiling."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from zyxf.graph.nodes import SourceLine
from zyxf.profiler.measures import Measure
from zyxf.text import counted, describe_line, describe_seconds, printable

_MOST_ROWS = 25
_MOST_LINE_CHARACTERS = 100


class KernelTotal(NamedTuple):
    """All the calls of one kernel for the same lines. Bytes or operations that cannot be counted are None."""

    name: str
    calls: int
    seconds: float
    nbytes: int | None
    flops: int | None
    # The one with the most work first.
    lines: Sequence[SourceLine]
    scope: str = ""

    @property
    def line(self) -> SourceLine | None:
        return self.lines[0] if self.lines else None


@dataclasses.dataclass
class Profile:
    """What the profiler recorded, once it has stopped. It prints as a table.

    Args:
        path: The trace's file.
        kernels: A total for each kernel, the slowest first. Each has its `name`, `calls`, `seconds`,
            `nbytes`, `flops`, and the Python `line` and the named `scope` that gave it the most work.
        compile_seconds: The time of each phase of compiling, the slowest first.
    """

    path: Path
    kernels: list[KernelTotal] = dataclasses.field(default_factory=list)
    compile_seconds: dict[str, float] = dataclasses.field(default_factory=dict)

    def add(self, measures: Sequence[Measure]) -> None:
        """Fill in the totals from a recording's measurements. `stop_trace` calls it."""
        calls: dict[tuple[str, tuple[SourceLine, ...], str], list[Measure]] = defaultdict(list)
        phases: dict[str, float] = defaultdict(float)
        for measure in measures:
            span = measure.span
            if span.category == "compile":
                phase = span.details["phase"]
                phases["the rest" if phase == "compiling" else phase] += span.details["own seconds"]
            elif span.category == "program":
                calls[f"{span.name} of {span.details['program']}", (), ""].append(measure)
            elif span.run is not None:
                calls[span.name, tuple(measure.lines), measure.scope].append(measure)
        totals = (_total(name, lines, each) for (name, lines, _), each in calls.items())
        self.kernels = sorted(totals, key=lambda total: -total.seconds)
        self.compile_seconds = dict(sorted(phases.items(), key=lambda phase: -phase[1]))

    def __str__(self) -> str:
        return "\n".join(
            map(printable, [*self._kernel_lines(), *self._compile_lines(), f"Trace: {self.path}"])
        )

    def _kernel_lines(self) -> Iterator[str]:
        if not self.kernels:
            yield "No kernel ran. Outside jit, a CPU computes with NumPy."
            return
        seconds, calls = sum(k.seconds for k in self.kernels), sum(k.calls for k in self.kernels)
        yield f"Kernels: {describe_seconds(seconds)} in {counted(calls, 'call')}"
        shown, rest = self.kernels[:_MOST_ROWS], self.kernels[_MOST_ROWS:]
        if rest:
            others = sum(k.calls for k in rest), sum(k.seconds for k in rest)
            shown.append(KernelTotal(f"{len(rest)} more", *others, None, None, ()))
        heading = ("time", "share", "calls", "GB/s", "GFLOP/s", "kernel", "Python line")
        rows = [heading, *(_row(total, seconds) for total in shown)]
        widths = [max(map(len, column)) for column in zip(*rows)]
        for *figures, name, line in rows:
            cells = [*map(str.rjust, figures, widths), name.ljust(widths[-2]), line]
            yield f"  {'  '.join(cells)}".rstrip()

    def _compile_lines(self) -> Iterator[str]:
        if total := sum(self.compile_seconds.values()):
            yield f"Compiling: {describe_seconds(total)}"
            for phase, seconds in self.compile_seconds.items():
                yield f"  {describe_seconds(seconds):>8}  {seconds / total:4.0%}  {phase}"


def _total(name: str, lines: Sequence[SourceLine], calls: Sequence[Measure]) -> KernelTotal:
    def summed(amounts: list[int | None]) -> int | None:
        return None if None in amounts else sum(filter(None, amounts))

    nbytes, flops = summed([call.nbytes for call in calls]), summed([call.flops for call in calls])
    return KernelTotal(
        name, len(calls), sum(call.span.duration for call in calls), nbytes, flops, lines, calls[0].scope
    )


def _row(total: KernelTotal, all_seconds: float) -> tuple[str, ...]:
    def rate(amount: int | None) -> str:
        if amount is None or not total.seconds:
            return "-"
        billions = amount / total.seconds / 1e9
        return f"{billions:,.{0 if billions >= 100 else 1 if billions >= 1 else 2}f}"

    line = describe_line(*total.line) if total.line else ""
    if len(line) > _MOST_LINE_CHARACTERS:
        place, _, code = line.partition("  ")
        line = f"{place}  {code[: max(_MOST_LINE_CHARACTERS - len(place), 20)]}..."
    if len(total.lines) > 1:
        line += f"  (+{len(total.lines) - 1})"
    if total.scope:
        line = f"[{total.scope}] {line}"
    time, share = describe_seconds(total.seconds), f"{total.seconds / (all_seconds or 1):.0%}"
    return time, share, str(total.calls), rate(total.nbytes), rate(total.flops), total.name, line
