"""Totals a recording by kernel, by layer and by phase of compiling."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from zyxf.graph.nodes import SourceLine
from zyxf.profiler.measures import Measure, Place
from zyxf.text import counted, describe_line, describe_seconds, printable

_MOST_ROWS = 25
_MOST_LINE_CHARACTERS = 100
_LEAST_LAYER_SHARE = 0.02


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
    is_backward: bool = False
    # Those of the two largest arrays that its first call read.
    shapes: Sequence[tuple[int, ...]] = ()
    # The time that its bytes or its operations would take at the device's best rate.
    roof_seconds: float | None = None

    @property
    def line(self) -> SourceLine | None:
        return self.lines[0] if self.lines else None


@dataclasses.dataclass
class Profile:
    """What the profiler recorded, once it has stopped. It prints as a table.

    Args:
        path: The trace's file.
        kernels: A total for each kernel, the slowest first. Each has its `name`, `calls`, `seconds`,
            `nbytes`, `flops`, `shapes` and `roof_seconds`; the Python `line` and the named `scope` that gave
            it the most work; and whether that `is_backward`.
        compile_seconds: The time of each phase of compiling, the slowest first.
    """

    path: Path
    kernels: list[KernelTotal] = dataclasses.field(default_factory=list)
    compile_seconds: dict[str, float] = dataclasses.field(default_factory=dict)

    def add(self, measures: Sequence[Measure]) -> None:
        """Fill in the totals from a recording's measurements. `stop_trace` calls it."""
        calls: dict[tuple[str, Place], list[Measure]] = defaultdict(list)
        phases: dict[str, float] = defaultdict(float)
        for measure in measures:
            span = measure.span
            if span.category == "compile":
                phase = span.details["phase"]
                phases["the rest" if phase == "compiling" else phase] += span.details["own seconds"]
            elif span.category == "program":
                calls[f"{span.name} of {span.details['program']}", Place()].append(measure)
            elif span.run is not None:
                calls[span.name, measure.place].append(measure)
        totals = (_total(name, place, each) for (name, place), each in calls.items())
        self.kernels = sorted(totals, key=lambda total: -total.seconds)
        self.compile_seconds = dict(sorted(phases.items(), key=lambda phase: -phase[1]))

    def __str__(self) -> str:
        lines = [*self._kernel_lines(), *self._layer_lines(), *self._compile_lines(), f"Trace: {self.path}"]
        return "\n".join(map(printable, lines))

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
        heading = ("time", "share", "calls", "GB/s", "GFLOP/s", "roof", "kernel", "shapes", "Python line")
        yield from _table([heading, *(_row(total, seconds) for total in shown)], figures=6)

    def _layer_lines(self) -> Iterator[str]:
        """A tree of scopes, each with all that is within it, and the slowest of its parts first."""
        passes: dict[tuple[str, ...], list[float]] = defaultdict(lambda: [0, 0])
        for kernel in self.kernels:
            path = tuple(kernel.scope.split("/")) if kernel.scope else ()
            for depth in range(len(path) + 1):
                passes[path[:depth]][kernel.is_backward] += kernel.seconds
        whole = sum(passes[()])
        shown = [path for path, times in passes.items() if path and sum(times) > _LEAST_LAYER_SHARE * whole]
        shown.sort(key=lambda path: [(-sum(passes[path[: n + 1]]), name) for n, name in enumerate(path)])
        rows = [("time", "share", "forward", "backward", "scope")]
        for path in shown:
            forward, backward = (describe_seconds(seconds) if seconds else "-" for seconds in passes[path])
            seconds, name = sum(passes[path]), "  " * (len(path) - 1) + path[-1]
            rows.append((describe_seconds(seconds), f"{seconds / whole:.0%}", forward, backward, name))
        if shown:
            yield "Layers:"
            yield from _table(rows, figures=4)

    def _compile_lines(self) -> Iterator[str]:
        if total := sum(self.compile_seconds.values()):
            yield f"Compiling: {describe_seconds(total)}"
            for phase, seconds in self.compile_seconds.items():
                yield f"  {describe_seconds(seconds):>8}  {seconds / total:4.0%}  {phase}"


def _table(rows: Sequence[Sequence[str]], figures: int) -> Iterator[str]:
    """So many of the first columns are aligned on the right."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        cells = [*map(str.rjust, row[:figures], widths), *map(str.ljust, row[figures:], widths[figures:])]
        yield f"  {'  '.join(cells)}".rstrip()


def _total(name: str, place: Place, calls: Sequence[Measure]) -> KernelTotal:
    amounts = zip(*((call.span.duration, call.nbytes, call.flops, call.roof_seconds) for call in calls))
    seconds, nbytes, flops, roof = (None if None in each else sum(each) for each in amounts)
    return KernelTotal(name, len(calls), seconds or 0, nbytes, flops, *place, calls[0].shapes, roof)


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
    if place := ", ".join(filter(None, (total.scope, "backward" * total.is_backward))):
        line = f"[{place}] {line}"
    time, share = describe_seconds(total.seconds), f"{total.seconds / (all_seconds or 1):.0%}"
    roof = f"{total.roof_seconds / total.seconds:.0%}" if total.roof_seconds and total.seconds else "-"
    shapes = ",".join("x".join(map(str, shape)) for shape in total.shapes if shape)
    return (
        time,
        share,
        str(total.calls),
        rate(total.nbytes),
        rate(total.flops),
        roof,
        total.name,
        shapes,
        line,
    )
