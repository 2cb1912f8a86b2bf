"""Times every call of tests/api's table beside JAX, and prints the worst first."""

import argparse
import contextlib
import fnmatch
import functools
import json
import multiprocessing
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax

import zyxf
from benchmarks.compile_caches import compile_caches
from tests.api.table import TABLE
from tests.sweep import report
from tests.sweep.sizing import LAYOUTS, as_in_the_table, sized_call
from tests.sweep.trials import Trial, cotangents_of, frameworks, times

ELEMENTS = {"small": {"cpu": 2**12, "gpu": 2**12}, "large": {"cpu": 2**20, "gpu": 2**24}}
# Several jobs make inputs and check results at once, but only the one that holds this runs a program.
_turn = contextlib.nullcontext()


def _matches(name, patterns):
    return any(fnmatch.fnmatchcase(name, form) for p in patterns for form in (p, f"{p}.*", f"*.{p}"))


def parse_options(words=None):
    parser = argparse.ArgumentParser("python -m tests.sweep", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="names, modules or shell patterns, such as sum, scipy.special or 'lax.cum*'")
    add("--skip", nargs="+", default=[], metavar="NAME", help="leave these out")
    add("--size", choices=ELEMENTS, help="only this size")
    add("--layout", choices=LAYOUTS, help="only this layout")
    add("--only", choices=("value", "grad"), help="only the functions, or only their gradients")
    add("--first-calls", action="store_true", help="only the first call in each name's row")
    add("--jobs", type=int, default=1, metavar="COUNT", help="compile and check in this many processes")
    add("--cache", type=Path, metavar="FOLDER", help="keep compiled programs here")
    add("--json", type=Path, metavar="PATH", help="also write the results here, as they come")
    add("--worst", type=int, default=40, metavar="COUNT", help="how many rows to print")
    options = parser.parse_args(words)
    for pattern in (*options.names, *options.skip):
        if not any(_matches(name, [pattern]) for name in TABLE.calls):
            parser.error(f"no array function matches {pattern}")
    if options.jobs < 1:
        parser.error(f"--jobs must be at least 1, not {options.jobs}")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json needs the folder {options.json.parent} to exist")
    return options


def chosen_calls(options):
    """A name and a place in its row for each. A call that `jit` cannot trace has no program to time."""
    return [
        (name, place)
        for name, row in TABLE.calls.items()
        if _matches(name, options.names or ["*"]) and not _matches(name, options.skip)
        for place, call in enumerate(row)
        if not call.concrete and (call.leads or not options.first_calls)
    ]


def trials_of(call, options):
    found = {}
    for size in [options.size] if options.size else ELEMENTS:
        for layout in [options.layout] if options.layout else LAYOUTS:
            if sized := sized_call(call, layout, ELEMENTS[size][zyxf.default_backend()]):
                found.setdefault(sized, Trial(sized, size, layout))
    if not found and options.size != "large" and not options.layout:
        found[call] = Trial(as_in_the_table(call), "small", "fixed")
    trials = []
    for trial in found.values():
        if options.only != "grad" and jax.eval_shape(trial.sized.function(jax), *trial.sized.types):
            trials.append(trial)
        if options.only != "value" and (cotangents := cotangents_of(trial.sized)):
            trials.append(trial._replace(cotangents=cotangents))
    return trials


def _result(trial):
    result = trial.description()
    subject, peer = frameworks()
    try:
        theirs = trial.start(peer, _turn)
    except Exception as error:
        return result | {"refused": report.describe(error)}
    try:
        ours = trial.start(subject, _turn)
        result |= trial.check(ours, theirs)
        with _turn:
            return result | times(ours, theirs)
    except Exception as error:
        return result | {"passed": trial.is_listed("raises"), "failure": report.describe(error)}


def _compile(trial):
    # The pass that runs it reports what fails.
    with contextlib.suppress(Exception):
        for fw in reversed(frameworks()):
            trial.compiled(fw)


def _for_each_trial(work, options, chosen):
    name, place = chosen
    # Before JAX traces anything, which would take most of a GPU's memory.
    frameworks()
    with warnings.catch_warnings(action="ignore"):
        results = [work(trial) for trial in trials_of(TABLE.calls[name][place], options)]
    jax.clear_caches()
    return results


def take_turns_by(lock):
    global _turn
    _turn = lock


def _in_jobs(work, options, calls):
    work = functools.partial(_for_each_trial, work, options)
    if options.jobs == 1:
        yield from map(work, calls)
        return
    # The jobs find the compile caches through the environment. A fork would share this process's drivers.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.jobs, context, take_turns_by, (context.Lock(),)) as jobs:
        yield from jobs.map(work, calls)


def _results(options, calls):
    if options.jobs > 1:
        # Apart from any timing, since compilers fill the cores, and JAX's tunes on the GPU.
        list(_in_jobs(_compile, options, calls))
    return _in_jobs(_result, options, calls)


def sweep(options):
    """The run, as it is written to JSON."""
    device, calls = zyxf.devices()[0], chosen_calls(options)
    run = {"hardware": device.device_kind, "backend": device.backend, "version": zyxf.__version__}
    run |= {"jax_version": jax.__version__, "results": [], "untimed": []}
    for done, ((name, place), results) in enumerate(zip(calls, _results(options, calls), strict=True), 1):
        run["results"] += results
        run["untimed"] += [f"{name}: {TABLE.calls[name][place].text}"] * (not results)
        if options.json:
            options.json.write_text(json.dumps(run) + "\n")
        print(f"\r{done} of {len(calls)} calls", end="\n" * (done == len(calls)), file=sys.stderr, flush=True)
    return run


def main(words=None):
    """The exit status is 1 if zyxf raised or disagreed with JAX."""
    options = parse_options(words)
    with compile_caches(options.cache, is_shared=options.jobs > 1):
        run = sweep(options)
    print(report.text(run, options.worst))
    return int(not all(result.get("passed", True) for result in run["results"]))
