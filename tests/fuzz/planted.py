"""Plants one fault at a time in the compiler, and fails unless the fuzzer catches each."""

import argparse
import contextlib
import sys

from tests.fuzz.faults import FAULTS
from tests.fuzz.workers import Campaign, Setup


def graphs_until_caught(setup, seeds):
    """How many graphs ran, and the find. A find counts only if it is a wrong number that the fault causes."""
    with contextlib.closing(iter(Campaign(setup, seeds))) as outcomes:
        for count, outcome in enumerate(outcomes, 1):
            if outcome.report is not None and outcome.report.startswith("wrong"):
                (healthy,) = Campaign(setup._replace(planted=None, jobs=1), [outcome.seed])
                if healthy.report is None:
                    return count, outcome
    return len(seeds), None


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz.planted", description=__doc__)
    parser.add_argument("faults", nargs="*", help=f"some of {', '.join(FAULTS)} (default: all)")
    parser.add_argument("--graphs", type=int, default=3000, help="the most for each fault")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", help="cuda or opencl, with an optional :index; or gpu-shaped")
    parser.add_argument("--jobs", type=int, default=1)
    options, missed = parser.parse_args(), []
    if strangers := set(options.faults) - set(FAULTS):
        parser.error(f"there is no fault {', '.join(sorted(strangers))}")
    for name in options.faults or FAULTS:
        setup = Setup(options.device, options.jobs, batch=8, shrink_seconds=0, planted=name)
        count, find = graphs_until_caught(setup, range(options.seed, options.seed + options.graphs))
        if find is None:
            missed.append(name)
            print(f"{name}: MISSED in {count} graphs", flush=True)
        else:
            print(
                f"{name}: caught by graph {count}, seed {find.seed}: {find.report.splitlines()[1]}",
                flush=True,
            )
    return f"Not caught: {', '.join(missed)}" if missed else 0


if __name__ == "__main__":
    sys.exit(main())
