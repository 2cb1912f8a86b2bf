"""The command line, and the table that it prints."""

import argparse
import dataclasses
import gc
import json
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import zyxf
from benchmarks.inputs import Setting
from benchmarks.measure import Comparison, compare
from benchmarks.workloads import WORKLOADS

COLUMNS = (
    "Workload",
    "zyxf, ms",
    "JAX, ms",
    "Speed, x JAX",
    "zyxf first, s",
    "JAX first, s",
    "Kernels",
    "zyxf, MiB",
    "JAX, MiB",
    "Relative error",
)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time zyxf against JAX.")
    parser.add_argument(
        "names", nargs="*", help=f"the workloads to run, by default all: {', '.join(WORKLOADS)}"
    )
    parser.add_argument("--odd", action="store_true", help="use sizes that divide no tile")
    parser.add_argument("--json", type=Path, metavar="PATH", help="also write the results here")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in WORKLOADS]:
        parser.error(f"there is no workload {', '.join(unknown)}. Choose from: {', '.join(WORKLOADS)}")
    return arguments


def _start_frameworks() -> str:
    """Put JAX on zyxf's platform, and load both compilers, so that no workload's first call pays for that."""
    platform = zyxf.default_backend()
    if platform == "cpu":
        jax.config.update("jax_platforms", "cpu")
    if jax.default_backend() != platform:
        sys.exit("zyxf is on a GPU but JAX is not. Install jax[cuda13], and leave JAX_PLATFORMS unset.")
    for fw in (zyxf, jax):
        fw.jit(lambda x: -x)(np.zeros(3, np.float32)).block_until_ready()
    return platform


def _print_row(cells: Sequence[str]) -> None:
    padded = (cell.rjust(len(title)) for cell, title in zip(cells[1:], COLUMNS[1:]))
    print(f"| {cells[0]:{max(map(len, WORKLOADS))}} | {' | '.join(padded)} |", flush=True)


def _cells(comparison: Comparison) -> list[str]:
    costs = comparison.zyxf, comparison.jax
    return [
        *(
            f"{cost.ms_per_call:.4g}" if cost.ms_per_call >= 1 else f"{cost.ms_per_call:.4f}"
            for cost in costs
        ),
        f"{comparison.speedup:.2f}",
        *(f"{cost.first_call_seconds:.2f}" for cost in costs),
        str(comparison.kernels),
        *("-" if cost.peak_bytes is None else f"{cost.peak_bytes / 2**20:.1f}" for cost in costs),
        f"{comparison.error:.1e}"
        + ("" if comparison.agrees else f" DISAGREES (limit {comparison.tolerance})"),
    ]


def _run(name: str, setting: Setting) -> dict[str, Any]:
    try:
        comparison = compare(WORKLOADS[name], setting)
    except Exception as error:
        traceback.print_exc()
        _print_row([name, *["-"] * (len(COLUMNS) - 2), f"FAILED: {type(error).__name__}"])
        return {"passed": False, "failure": f"{type(error).__name__}: {error}"}
    _print_row([name, *_cells(comparison)])
    return {"passed": comparison.agrees, **dataclasses.asdict(comparison)}


def main() -> int:
    """The exit status is 1 if a workload raised, or if its results disagreed."""
    arguments = _parse_arguments()
    setting = Setting(gpu=_start_frameworks() == "gpu", odd=arguments.odd)
    device = zyxf.devices()[0]
    title = f"zyxf {zyxf.__version__} on {device} ({device.device_kind}), against JAX {jax.__version__}"
    print(title + ", with odd sizes" * setting.odd, end="\n\n")
    _print_row(COLUMNS)
    _print_row(["---", *("-" * (len(column) - 1) + ":" for column in COLUMNS[1:])])

    results: dict[str, Any] = {}
    for name in arguments.names or WORKLOADS:
        results[name] = _run(name, setting)
        if arguments.json:
            # Written after every workload, so that a run that is cut short still leaves its results.
            report = {"title": title, "odd": setting.odd, "workloads": results}
            arguments.json.write_text(json.dumps(report, indent=2) + "\n")
        gc.collect()
        device.release_memory()
    return 0 if all(result["passed"] for result in results.values()) else 1
