"""Runs random programs as kernels, and compares their results with the evaluator's."""

import argparse
import itertools
import math
import random
import sys
import time
from collections import Counter

from tests.fuzz.coverage import summary
from tests.fuzz.programs import STEPS, generate
from tests.fuzz.workers import Campaign, Setup


def parse_options():
    parser, usual = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__), Setup()
    add = parser.add_argument
    add("--seconds", type=float, help="stop after this long (default: 60, unless --graphs is given)")
    add("--graphs", type=int, help="stop after this many")
    add("--seed", type=int, help="the first graph's seed; the rest count up from it (default: random)")
    add("--replay", type=int, nargs="+", metavar="SEED", help="run just these graphs, each compiled alone")
    add("--having", nargs="+", choices=STEPS, metavar="STEP", help="skip graphs with none of these steps")
    add("--device", help="cuda or opencl, with an optional :index; or gpu-shaped")
    add("--jobs", type=int, default=usual.jobs, help="worker processes")
    add("--batch", type=int, default=usual.batch, help="graphs that share one compilation")
    add("--shrink-seconds", type=float, default=usual.shrink_seconds, help="the time for shrinking a find")
    add("--hang-seconds", type=float, default=usual.hang_seconds, help="silence that counts as a hang")
    options = parser.parse_args()
    if min(options.jobs, options.batch) < 1 or min([options.seed or 0, *(options.replay or [])]) < 0:
        parser.error("--jobs and --batch must be positive, and seeds must not be negative")
    return options


def seeds_from(first, wanted):
    for seed in itertools.count(first):
        if not wanted or any(step.name in wanted for step in generate(seed).steps):
            yield seed


def main():
    options, start = parse_options(), time.monotonic()
    first = random.randrange(10**9) if options.seed is None else options.seed
    seeds = options.replay or itertools.islice(seeds_from(first, options.having), options.graphs)
    seconds = options.seconds or (60 if options.graphs is None and not options.replay else math.inf)
    batch = 1 if options.replay else options.batch
    setup = Setup(options.device, options.jobs, batch, options.shrink_seconds, options.hang_seconds)
    campaign, reached, count, finds = Campaign(setup, seeds, seconds), Counter(), 0, []
    replay = f"python -m tests.fuzz {f'--device {options.device} ' if options.device else ''}--replay"
    for outcome in campaign:
        count += 1
        reached.update(outcome.reached)
        if outcome.report is not None:
            finds.append(outcome.seed)
            print(f"FIND: {replay} {outcome.seed}\n{outcome.report}\n", flush=True)
        if count % 1000 == 0:
            print(f"{count} graphs, {len(finds)} wrong, {time.monotonic() - start:.0f} s", flush=True)
    if not count:
        return "No graph finished. Allow more time."
    print(summary(reached, campaign.target))
    origin = "" if options.replay else f" from seed {first}"
    print(
        f"{count} graphs{origin} on {campaign.device} in {time.monotonic() - start:.0f} s: {len(finds)} wrong"
    )
    return f"To see them again: {replay} {' '.join(map(str, finds))}" if finds else 0


if __name__ == "__main__":
    sys.exit(main())
