"""The command line of a run."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from benchmarks.workloads import WORKLOADS


def parse_options(words: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time zyxf against JAX or PyTorch.")
    add = parser.add_argument
    add("names", nargs="*", help=f"the workloads to run, by default all the peer has: {', '.join(WORKLOADS)}")
    add("--peer", choices=("jax", "torch"), default="jax", help="what to compare with, by default jax")
    add("--odd", action="store_true", help="use sizes that divide no tile")
    add("--portable", action="store_true", help="use no tensor cores, as on GPUs of other makers")
    add("--json", type=Path, metavar="PATH", help="also write the results here")
    add("--cache", type=Path, metavar="FOLDER", help="keep compiled programs here, and time no first calls")
    add("--compile-only", action="store_true", help="call each program once to fill --cache; time nothing")
    options = parser.parse_args(words)
    if unknown := [name for name in options.names if name not in WORKLOADS]:
        parser.error(f"there is no workload {', '.join(unknown)}. Choose from: {', '.join(WORKLOADS)}")
    if options.compile_only and not options.cache:
        parser.error("--compile-only needs --cache FOLDER to keep what it compiles")
    if options.portable and not options.cache:
        parser.error("--portable needs --cache FOLDER, since only default settings time first calls")
    if options.compile_only and options.json:
        parser.error("--compile-only has no results for --json")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json needs the folder {options.json.parent} to exist")
    return options
