"""What a run prints. A `Run` is what it writes as JSON."""

import statistics
from collections.abc import Sequence
from typing import Any

from benchmarks.suite import FAMILIES, PROGRAMS, SHARED

Run = dict[str, Any]
# The peer of a run of `benchmarks.tuning`.
UNTUNED = "untuned zyxf"
_BACKENDS = {"cuda": "CUDA", "opencl": "OpenCL", "numpy": "NumPy"}


def milliseconds(value: float) -> str:
    return f"{value:.4g}" if value >= 1 else f"{value:.4f}"


def seconds(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def mebibytes(count: int | None) -> str:
    return "-" if count is None else f"{count / 2**20:.1f}"


def hardware(run: Run) -> str:
    return f"{run['hardware']}, {_BACKENDS[run['backend']]}"


def peer(run: Run) -> str:
    return f"{run['peer']} {run['peer_version']}"


def options(run: Run) -> list[str]:
    """Those that change what is measured."""
    scale = run.get("scale", 1)
    return [f"--{name}" for name in ("odd", "portable") if run.get(name)] + [f"--scale {scale:g}"] * (
        scale != 1
    )


def _with_options(run: Run) -> str:
    return "".join(f" with `{option}`" for option in options(run))


def _columns(run: Run) -> list[str]:
    name = run["peer"]
    return [
        "Workload",
        "zyxf, ms",
        f"{name}, ms",
        f"Speed, x {name}",
        "zyxf first, s",
        f"{name} first, s",
        "Kernels",
        "zyxf, MiB",
        f"{name}, MiB",
        "Peer ran as",
        "Relative error",
    ]


def _line(run: Run, cells: Sequence[str]) -> str:
    padded = (cell.rjust(len(title)) for cell, title in zip(cells[1:], _columns(run)[1:]))
    return f"| {cells[0]:{max(map(len, PROGRAMS))}} | {' | '.join(padded)} |"


def heading(run: Run) -> str:
    title = f"zyxf {run['version']} on {hardware(run)}, against {peer(run)}{_with_options(run)}"
    columns = _columns(run)
    rule = ["---", *("-" * (len(column) - 1) + ":" for column in columns[1:])]
    return f"{title}\n\n{_line(run, columns)}\n{_line(run, rule)}"


def _verdict(result: dict[str, Any]) -> str:
    agrees = result["error"] <= result["tolerance"]
    return (
        f"{result['error']:.1e}"
        + ("" if agrees else f" DISAGREES (limit {result['tolerance']})")
        + ("" if result["repeats"] else " TWO CALLS OF ZYXF DIFFER")
    )


def row(run: Run, name: str) -> str:
    result = run["workloads"][name]
    if "failure" in result:
        blanks = ["-"] * (len(_columns(run)) - 2)
        return _line(run, [name, *blanks, f"FAILED: {result['failure'].split(':')[0]}"])
    costs = result["zyxf"], result["peer"]
    cells = [
        name,
        *(milliseconds(cost["ms_per_call"]) for cost in costs),
        f"{result['speedup']:.2f}",
        *(seconds(cost["first_call_seconds"]) for cost in costs),
        str(result["zyxf"]["kernels"]),
        *(mebibytes(cost["peak_bytes"]) for cost in costs),
        result["peer"]["variant"],
        _verdict(result),
    ]
    return _line(run, cells)


def _family_means(run: Run) -> list[str]:
    """Nothing if one family holds every workload."""
    speeds = {name: result["speedup"] for name, result in run["workloads"].items() if result["passed"]}
    if any(speeds.keys() <= members.keys() for members in FAMILIES.values()):
        return []
    means = [
        f"{family} {statistics.geometric_mean(speeds[name] for name in names):.2f} over {len(names)}"
        for family, members in FAMILIES.items()
        # A workload that two families share does not alone bring in the second.
        if (names := speeds.keys() & members.keys()) - SHARED
    ]
    return [f"By family: {', '.join(means)}."] if means else []


def summary(run: Run) -> list[str]:
    """Sentences on the workloads that passed. A total appears only if every one of them has its part."""
    passed = [result for result in run["workloads"].values() if result["passed"]]
    options = _with_options(run)
    label = run["peer"] + options
    lines = []
    if passed:
        mean = statistics.geometric_mean(result["speedup"] for result in passed)
        count = f"{len(passed)} workload" + "s" * (len(passed) > 1)
        lines.append(f"Geometric mean of the speed against {label}: {mean:.2f}, over {count}.")
        lines += _family_means(run)
        ours, theirs = (
            [result[side]["first_call_seconds"] for result in passed] for side in ("zyxf", "peer")
        )
        if None not in ours + theirs:
            totals = f"zyxf {sum(ours):.1f} s, {run['peer']} {sum(theirs):.1f} s"
            lines.append(f"Cold first calls in all{options}: {totals}.")
        if None not in (warm := [result.get("warm_first_call_seconds") for result in passed]):
            lines.append(f"zyxf's warm first calls in all{options}: {sum(warm):.1f} s.")
    if failed := [name for name, result in run["workloads"].items() if not result["passed"]]:
        lines.append(f"Failed against {label}, and left out of its figures: {', '.join(failed)}.")
    return lines
