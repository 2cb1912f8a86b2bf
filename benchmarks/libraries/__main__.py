"""Runs one job in each of JAX's libraries, on zyxf and on JAX. It fails unless their results agree."""

import argparse
import importlib.metadata
import json
import os
import pickle
import pkgutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import zyxf
from benchmarks.compile_caches import compile_caches
from benchmarks.libraries import jobs, samples

NAMES = [module.name for module in pkgutil.iter_modules(jobs.__path__)]
SAMPLES = [module.name for module in pkgutil.iter_modules(samples.__path__)]
_PACKAGES = {"haiku": "dm-haiku", "mjx": "mujoco-mjx", "orbax": "orbax-checkpoint"}
_HEADER = """\
| Library | Job | JAX, ms | zyxf, ms | Speed | To the first result, s: JAX, zyxf | Difference |
|---|---|--:|--:|--:|--:|--:|"""
_SAMPLES_HEADER = "| Library | Program | To the result, s: JAX, zyxf | Difference |\n|---|---|--:|--:|"


class Failed(Exception):
    pass


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.libraries", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="library", help=f"any of {', '.join(NAMES)}; by default all")
    add("--small", action="store_true", help="use tiny sizes, which check results but say little of speed")
    add("--samples", action="store_true", help=f"check, and do not time, any of {', '.join(SAMPLES)}")
    add("--json", type=Path, metavar="PATH", help="write the figures here, after each job")
    add("--cache", type=Path, metavar="FOLDER", help="keep compiled programs here, instead of starting cold")
    add("--timeout", type=float, default=1800, help="the seconds that one side of a job may take")
    options = parser.parse_args(arguments)
    known = SAMPLES if options.samples else NAMES
    if unknown := set(options.names) - set(known):
        parser.error(f"unknown library {unknown.pop()!r}. Name any of {', '.join(known)}.")
    options.names = options.names or known
    return options


def _version(name: str) -> str:
    try:
        return importlib.metadata.version(_PACKAGES.get(name, name))
    except importlib.metadata.PackageNotFoundError:
        folder = "benchmarks/libraries/samples" if name in SAMPLES else "tests/libraries"
        raise Failed(f"It is not installed. Run `pip install -r {folder}/requirements.txt`.") from None


def _work(side: str, name: str, scale: str, gpu: bool, timeout: float) -> dict[str, Any]:
    """Each side has a process of its own, since `jax` can mean only one thing in it."""
    environment = {**os.environ, "KERAS_BACKEND": "jax", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    folders = str(Path(__file__).resolve().parents[2]), os.environ.get("PYTHONPATH")
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    if side == "JAX" and not gpu:
        environment["JAX_PLATFORMS"] = "cpu"
    python = [sys.executable, "-m", "zyxf", "run"] if side == "zyxf" else [sys.executable]
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "record")
        command = [*python, "-m", "benchmarks.libraries.worker", name, scale, str(path)]
        try:
            # Some libraries write a log where they run.
            done = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, timeout=timeout)
        except subprocess.TimeoutExpired:
            raise Failed(f"It took over {timeout:g} seconds on {side}.") from None
        if done.returncode:
            last_words = done.stderr.decode(errors="replace")[-3000:]
            raise Failed(f"It ended with status {done.returncode} on {side}:\n{last_words}")
        return pickle.loads(path.read_bytes())


def difference(ours: dict[str, Any], theirs: dict[str, Any]) -> float:
    """The greatest relative difference between results. It raises if one is beyond its tolerance."""
    errors = []
    for key, expected in theirs["results"].items():
        actual, tolerance = ours["results"][key], theirs["tolerances"][key]
        if actual.shape != expected.shape:
            raise Failed(f"{key!r} has {actual.size} numbers on zyxf, and {expected.size} on JAX.")
        errors.append(float(np.linalg.norm(actual - expected) / np.linalg.norm(expected)))
        if not errors[-1] <= tolerance:
            raise Failed(f"{key!r} differs from JAX's by {errors[-1]:.2g}, but {tolerance:g} is allowed.")
    return max(errors)


def _compare(name: str, options: argparse.Namespace) -> dict[str, Any]:
    version, gpu = _version(name), zyxf.default_backend() == "gpu"
    scale = "sample" if options.samples else "small" if options.small else "gpu" if gpu else "cpu"
    with compile_caches(options.cache):
        ours, theirs = (_work(side, name, scale, gpu, options.timeout) for side in ("zyxf", "JAX"))
    times = {key: {"JAX": theirs[key], "zyxf": ours[key]} for key in ("ms_per_call", "first_call_seconds")}
    return {"version": version, "job": ours["description"], **times, "difference": difference(ours, theirs)}


def _row(name: str, figures: dict[str, Any]) -> str:
    ms, first = figures["ms_per_call"], figures["first_call_seconds"]
    speed = f"| {ms['JAX']:.4g} | {ms['zyxf']:.4g} | {ms['JAX'] / ms['zyxf']:.2f} " if ms["JAX"] else ""
    return (
        f"| {name} {figures['version']} | {figures['job']} {speed}"
        f"| {first['JAX']:.1f}, {first['zyxf']:.1f} | {figures['difference']:.0e} |"
    )


def main(arguments: list[str] | None = None) -> str | int:
    options = _parse(arguments)
    run = {"device": zyxf.devices()[0].device_kind, "jax": importlib.metadata.version("jax"), "jobs": {}}
    header = _SAMPLES_HEADER if options.samples else _HEADER
    print(f"On {run['device']}, beside JAX {run['jax']}.\n\n{header}", flush=True)
    for name in options.names:
        try:
            run["jobs"][name] = _compare(name, options)
            print(_row(name, run["jobs"][name]), flush=True)
        except Failed as error:
            run["jobs"][name] = {"error": str(error)}
            print(f"{name}: {error}", file=sys.stderr, flush=True)
        if options.json:
            options.json.parent.mkdir(parents=True, exist_ok=True)
            options.json.write_text(json.dumps(run, indent=1))
    failed = [name for name, figures in run["jobs"].items() if "error" in figures]
    return f"These jobs failed: {', '.join(failed)}." if failed else 0


if __name__ == "__main__":
    sys.exit(main())
