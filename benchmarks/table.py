"""The Markdown table of docs/reference/performance.md."""

from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks import report
from benchmarks.report import Run

Result = dict[str, Any]


class _Column(NamedTuple):
    title: str
    run: Run | None
    figure: Callable[[Result], str]

    def cell(self, name: str) -> str:
        result = self.run["workloads"].get(name) if self.run else None
        if result is None:
            return ""
        return self.figure(result) if result["passed"] else "failed"


def _pair(key: str, show: Callable[[Any], str]) -> Callable[[Result], str]:
    def figure(result: Result) -> str:
        values = result["zyxf"][key], result["peer"][key]
        return "" if values == (None, None) else " / ".join(map(show, values))

    return figure


def _time(side: str) -> Callable[[Result], str]:
    return lambda result: report.milliseconds(result[side]["ms_per_call"])


def _speed(result: Result) -> str:
    return f"{result['speedup']:.2f}"


def _warm(result: Result) -> str:
    return report.seconds(result["warm_first_call_seconds"]) if "warm_first_call_seconds" in result else ""


def markdown(
    plain: Run, odd: Run | None, torch: Run | None, portable: Run | None = None, tuned: Run | None = None
) -> str:
    """The table between its hardware and its totals. A column with nothing measured is left out."""
    names = list(plain["workloads"])
    candidates = [
        _Column("zyxf, ms", plain, _time("zyxf")),
        _Column("JAX, ms", plain, _time("peer")),
        _Column("PyTorch, ms", torch, _time("peer")),
        _Column("Speed, x JAX", plain, lambda result: f"**{_speed(result)}**"),
        _Column(
            "Tuned, x default", tuned, lambda result: _speed(result) + " (cuBLAS)" * result["uses_cublas"]
        ),
        _Column("With `--odd`", odd, _speed),
        _Column("With `--portable`", portable, _speed),
        _Column("Speed, x PyTorch", torch, _speed),
        _Column("First call, s: zyxf / JAX", plain, _pair("first_call_seconds", report.seconds)),
        _Column("Warm first call, s", plain, _warm),
        _Column("Kernels", plain, lambda result: str(result["zyxf"]["kernels"])),
        _Column("MiB: zyxf / JAX", plain, _pair("peak_bytes", report.mebibytes)),
    ]
    columns = [column for column in candidates if any(map(column.cell, names))]
    peers = " and ".join(report.peer(run) for run in (plain, torch) if run)
    lines = [
        f"{report.hardware(plain)}: zyxf {plain['version']} against {peers}.",
        "",
        f"| Workload | {' | '.join(column.title for column in columns)} |",
        "|---|" + "--:|" * len(columns),
        *(f"| {name} | {' | '.join(column.cell(name) for column in columns)} |" for name in names),
        "",
        *(
            f"- {sentence}"
            for run in (plain, odd, portable, torch, tuned)
            if run
            for sentence in report.summary(run)
        ),
    ]
    return "\n".join(lines) + "\n"
