"""`python -m benchmarks.publish RUN.json... [--table PATH] [--chart PATH]`"""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import report, table
from benchmarks.report import Run

_FIELDS = {"hardware", "backend", "version", "peer", "peer_version", "odd", "workloads"}
# The peer, and the options that change what is measured.
_PLAIN, _ODD, _PORTABLE, _TORCH = "JAX", "JAX with --odd", "JAX with --portable", "PyTorch"


def _read(path: Path) -> Run:
    try:
        run = json.loads(path.read_text())
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot read {path}: {error}")
    if not isinstance(run, dict) or not run.keys() >= _FIELDS:
        sys.exit(f"{path} was not written by `python -m benchmarks --json`.")
    return run


def _merge(paths: Sequence[Path]) -> dict[str, Run]:
    """One run of each kind. A later file's workloads replace an earlier one's."""
    runs = [_read(path) for path in paths]
    if len(machines := set(map(report.hardware, runs))) > 1:
        sys.exit(f"One table is for one device, but these runs are from: {'; '.join(sorted(machines))}.")
    merged: dict[str, Run] = {}
    for path, run in zip(paths, runs):
        kind = run["peer"] + "".join(f" with {option}" for option in report.options(run))
        if kind not in (_PLAIN, _ODD, _PORTABLE, _TORCH, report.UNTUNED):
            sys.exit(f"The table has no column for {path}, a run against {kind}.")
        merged.setdefault(kind, run)["workloads"].update(run["workloads"])
    if _PLAIN not in merged:
        sys.exit("One of the files must be from a run against JAX without --odd.")
    return merged


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.publish", description="Tabulate and chart runs.")
    add = parser.add_argument
    add("runs", nargs="+", type=Path, help="JSON files of a plain run, and of any others beside it")
    add("--table", type=Path, metavar="PATH", help="write the Markdown table here instead of printing it")
    add("--chart", type=Path, metavar="PATH", help="draw the chart here, as .svg or .png")
    options = parser.parse_args(words)
    runs = _merge(options.runs)
    text = table.markdown(
        runs[_PLAIN], runs.get(_ODD), runs.get(_TORCH), runs.get(_PORTABLE), runs.get(report.UNTUNED)
    )
    if options.table:
        options.table.write_text(text)
    else:
        print(text, end="")
    if options.chart:
        # Only the chart needs matplotlib.
        from benchmarks import chart

        chart.save(runs[_PLAIN], options.chart)


if __name__ == "__main__":
    main()
