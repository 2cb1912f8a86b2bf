"""Runs libraries' own tests with `import jax` meaning zyxf, and fails unless enough of them pass.

A test that does not pass is run again on the real JAX, and counts only if it passes there.
"""

import argparse
import collections
import json
import os
import random
import re
import sys
from dataclasses import replace
from pathlib import Path

import platformdirs

from tests.libraries.catalogue import LIBRARIES
from tests.libraries.reference import Reference
from tests.libraries.running import ROOT, TIMED_OUT, Runner, matches
from tests.libraries.sources import Missing, root_of_tests


def parse(arguments):
    parser = argparse.ArgumentParser(prog="python -m tests.libraries", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="library", help=f"any of {', '.join(LIBRARIES)}; by default all")
    add("--sample", type=int, metavar="N", help="run N tests of each, chosen at random")
    add("--seed", type=int, default=0, help="of the sample")
    add("--match", default="", metavar="REGEX", help="run only the tests whose names hold this")
    add("--failed", action="store_true", help="run only what failed in the last run")
    add("--jobs", type=int, default=os.cpu_count(), help="the number of processes")
    add("--timeout", type=float, default=300, help="the seconds that one test may take")
    add("--source", type=Path, help="a checkout of the one library named, at its pinned version")
    add(
        "--sources",
        type=Path,
        default=platformdirs.user_cache_path("zyxf-libraries"),
        help="holds each library's tests in a folder of its name, and JAX's outcomes (%(default)s)",
    )
    add("--output", type=Path, default=ROOT / "build/libraries", help="gets the outcomes and tracebacks")
    options = parser.parse_args(arguments)
    if unknown := set(options.names) - set(LIBRARIES):
        parser.error(f"unknown library {unknown.pop()!r}. Name any of {', '.join(LIBRARIES)}.")
    if options.source and len(options.names) != 1:
        parser.error("--source is for one library")
    if any(number is not None and number <= 0 for number in (options.sample, options.jobs, options.timeout)):
        parser.error("--sample, --jobs and --timeout must be positive")
    return options


def choose(tests, options, summary):
    chosen = [key for key, name in tests.items() if re.search(options.match, name)]
    if options.failed:
        if not summary.exists():
            raise Missing(f"--failed needs an earlier run, but there is no {summary}.")
        failed = json.loads(summary.read_text())["failures"]
        chosen = [test for test in chosen if test in failed]
    if options.sample and options.sample < len(chosen):
        sample = set(random.Random(options.seed).sample(chosen, options.sample))
        chosen = [test for test in chosen if test in sample]
    if not chosen:
        raise Missing("No test was chosen.")
    return chosen


def print_by_cause(failures, names):
    by_cause = collections.defaultdict(list)
    for test, error in failures.items():
        by_cause[re.sub(r"0x[0-9a-f]+|\d+(\.\d+)?(e[-+]?\d+)?", "N", error)[:100]].append(test)
    for tests in sorted(by_cause.values(), key=len, reverse=True):
        print(f"{len(tests):5}  {failures[tests[0]][:200]}\n       as in {names[tests[0]][:200]}")


def check(name, library, options):
    """Whether enough of a library's tests pass."""
    root = root_of_tests(library, (options.source or options.sources / name).resolve())
    runner = Runner(library, root, True, options.timeout, options.jobs)
    jax = Reference(replace(runner, on_zyxf=False), options.sources)
    kept = {key: test for key, test in jax.tests.items() if not matches(test, library.left_out)}
    summary = options.output / f"{name}.json"
    log, ours = summary.with_suffix(".log"), {}
    chosen = choose(kept, options, summary)
    options.output.mkdir(parents=True, exist_ok=True)
    # Written as they come, so that a long run can be read, or stopped.
    with log.open("w") as tracebacks:
        for test, outcome in runner.run(chosen):
            ours[test] = outcome
            if outcome.error:
                print(f"==== {kept[test]}\n{outcome.text}", file=tracebacks, flush=True)
    theirs = jax.errors([test for test, outcome in ours.items() if outcome.error])
    failures = {test: ours[test].error for test, error in theirs.items() if error is None}
    passed = len(ours) - len(theirs)
    share = passed / max(passed + len(failures), 1)
    counts = {
        "collected": len(jax.tests),
        "left out": len(jax.tests) - len(kept),
        "run": len(ours),
        "fail or are skipped on JAX too": len(theirs) - len(failures),
        "of those time out on JAX": sum(error == TIMED_OUT for error in theirs.values()),
        "files do not import on JAX": len(jax.broken_files),
    }
    summary.write_text(json.dumps({**counts, "passed": passed, "failures": failures}, indent=1))
    log.write_text("".join(f"==== {kept[test]}\n{ours[test].text}\n" for test in failures))
    print_by_cause(failures, kept)
    print(f"{name} {library.version}: {passed} of {passed + len(failures)} passed, {share:.1%}.", end=" ")
    print(", ".join(f"{count} {what}" for what, count in counts.items() if count or what == "left out") + ".")
    if failures:
        print(f"The tracebacks are in {log}.")
    return share >= library.required_share


def main(arguments=None):
    options = parse(arguments)
    short = []
    for name in options.names or LIBRARIES:
        try:
            is_enough = check(name, LIBRARIES[name], options)
        except Missing as error:
            print(f"{name}: {error}")
            is_enough = False
        if not is_enough:
            short.append(name)
    return f"Too few tests passed in: {', '.join(short)}." if short else 0


if __name__ == "__main__":
    sys.exit(main())
