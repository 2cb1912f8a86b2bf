"""The README's chart: each workload's speed as a multiple of JAX's."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from benchmarks import report
from benchmarks.report import Run

FASTER, SLOWER = "#0969da", "#d95f02"
_INK, _GRID = "#1f2328", "#e1e4e8"
_STYLE = {
    "font.size": 9,
    "text.color": _INK,
    # Text stays text, which keeps the file small, and a fixed salt makes it the same for the same figures.
    "svg.fonttype": "none",
    "svg.hashsalt": "zyxf",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
}


def _draw_bar(axes: Axes, row: int, speed: float | None) -> None:
    is_slower = speed is None or speed < 1
    if speed is not None:
        axes.barh(row, speed - 1, left=1, height=0.7, color=SLOWER if is_slower else FASTER)
    axes.annotate(
        "failed" if speed is None else f"{speed:.{2 if speed < 10 else 1}f}",
        (speed or 1, row),
        xytext=(-4 if is_slower else 4, 0),
        textcoords="offset points",
        ha="right" if is_slower else "left",
        va="center",
    )


def figure(run: Run) -> Figure:
    speeds = {name: each["speedup"] if each["passed"] else None for name, each in run["workloads"].items()}
    names = sorted(speeds, key=lambda name: speeds[name] or 0)
    # Its own white card reads the same on a light page and a dark one.
    drawing = Figure((7, 1.1 + 0.21 * len(names)), facecolor="white", layout="constrained")
    drawing.get_layout_engine().set(w_pad=0.12, h_pad=0.08)
    drawing.suptitle(f"zyxf against {report.peer(run)} on {report.hardware(run)}", weight="bold", wrap=True)
    axes = drawing.subplots()
    axes.set_xscale("log")
    for row, name in enumerate(names):
        _draw_bar(axes, row, speeds[name])
    axes.axvline(1, color=_INK, linewidth=1)
    extent = [1, *filter(None, speeds.values())]
    axes.set(xlim=(min(extent) / 1.7, max(extent) * 1.7), ylim=(-0.6, len(names) - 0.4), axisbelow=True)
    axes.set_xlabel("Speed as a multiple of JAX's (log scale). Left of the line, zyxf is slower.")
    axes.set_yticks(range(len(names)), names)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.grid(axis="x", color=_GRID)
    axes.tick_params(length=0, labelcolor=_INK)
    axes.spines[:].set_visible(False)
    return drawing


def save(run: Run, path: Path) -> None:
    """The path's suffix chooses the format."""
    with matplotlib.rc_context(_STYLE):
        figure(run).savefig(path, metadata={"Date": None})
