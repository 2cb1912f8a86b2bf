"""The command line of a run."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path

from benchmarks.suite import GROUPS, PROGRAMS


def parse_options(words: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time zyxf against JAX or PyTorch.")
    add = parser.add_argument
    choices = ", ".join([*GROUPS, *PROGRAMS])
    add("names", nargs="*", help=f"the families or workloads to run, by default tuned: {choices}")
    add("--peer", choices=("jax", "torch"), default="jax", help="what to compare with, by default jax")
    add("--odd", action="store_true", help="use sizes that divide no tile")
    add("--scale", type=float, default=1, metavar="FACTOR", help="multiply each size by this")
    add("--portable", action="store_true", help="use no tensor cores, as on GPUs of other makers")
    add("--json", type=Path, metavar="PATH", help="also write the results here")
    add("--cache", type=Path, metavar="FOLDER", help="keep compiled programs here, and time no first calls")
    add("--compile-only", action="store_true", help="call each program once to fill --cache; time nothing")
    options = parser.parse_args(words)
    if unknown := [name for name in options.names if name not in GROUPS and name not in PROGRAMS]:
        parser.error(f"there is no workload {', '.join(unknown)}. Choose from: {choices}")
    options.names = list(dict.fromkeys(name for word in options.names for name in GROUPS.get(word, [word])))
    if not 0 < options.scale < math.inf:
        parser.error(f"--scale must be a positive number, not {options.scale}")
    if options.compile_only and not options.cache:
        parser.error("--compile-only needs --cache FOLDER to keep what it compiles")
    if options.portable and not options.cache:
        parser.error("--portable needs --cache FOLDER, since only default settings time first calls")
    if options.compile_only and options.json:
        parser.error("--compile-only has no results for --json")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json needs the folder {options.json.parent} to exist")
    return options
