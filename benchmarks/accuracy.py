"""`python -m benchmarks.accuracy` measures each elementwise function's error in ulps on one device."""

import argparse
import importlib
import json
import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from benchmarks import accuracy_table
from benchmarks.accuracy_cases import CASES, Case, operand_sets

COUNTS = {"float32": 2**18, "float64": 2**16, "bfloat16": 2**16, "float16": 2**16}


def _wider(dtype: np.dtype) -> Any:
    return np.longdouble if dtype.itemsize == 8 else np.float64


@np.errstate(all="ignore")
def errors_in_ulps(actual: np.ndarray, exact: np.ndarray, floor: float = 0) -> np.ndarray:
    """An overflow counts as one ulp past the largest float. A wrong NaN, pole or zero's sign is infinite."""
    limits, wide = ml_dtypes.finfo(actual.dtype), _wider(actual.dtype)
    actual, exact, one = actual.astype(wide), exact.astype(wide), wide(1)
    beyond = np.ldexp(one, limits.maxexp)
    ours, theirs = np.clip(actual, -beyond, beyond), np.clip(exact, -beyond, beyond)
    size = np.clip(np.abs(theirs), max(float(limits.tiny), floor), float(limits.max))
    errors = np.abs(ours - theirs) / np.ldexp(one, np.frexp(size)[1] - 1 - limits.nmant)
    is_wrong = (np.isnan(actual) != np.isnan(exact)) | (np.isinf(exact) & (actual != exact))
    is_wrong |= (exact == 0) & (actual == 0) & (np.signbit(actual) != np.signbit(exact))
    return np.where(is_wrong, np.inf, np.where(np.isnan(exact), 0, errors)).astype(np.float64)


@np.errstate(all="ignore")
def summarise(case: Case, operands: Sequence[np.ndarray], actual: np.ndarray) -> dict[str, Any]:
    """The largest error where operands and result are normal numbers, and how many other points are wrong."""
    limits = ml_dtypes.finfo(actual.dtype)
    wide = [x.astype(_wider(x.dtype)) for x in operands]
    exact = case.reference(*wide)
    errors = errors_in_ulps(actual, exact, case.floor)
    is_normal = np.logical_and.reduce(
        [(float(limits.tiny) <= np.abs(x)) & (np.abs(x) <= float(limits.max)) for x in (*wide, exact)]
    )

    def point(at: np.intp) -> dict[str, Any]:
        numbers = {"operands": [str(x[at]) for x in operands], "result": str(actual[at])}
        return numbers | {"exact": str(exact[at])}

    worst = np.argmax(np.where(is_normal, errors, -1))
    wrong = np.flatnonzero(~is_normal & ((errors > max(2 * errors[worst], 2)) | np.isinf(errors)))
    return {
        "ulps": float(errors[worst]),
        "worst": point(worst),
        "special": int((~is_normal).sum()),
        "wrong": len(wrong),
        "first_wrong": [point(at) for at in wrong[:3]],
    }


def measure(name: str, dtype: str, count: int) -> dict[str, dict[str, Any]]:
    """Every function is in one `jit`, since compiling is most of the time."""
    framework, sets = importlib.import_module(name), operand_sets(np.dtype(dtype), count)

    def every_function(sets: dict[str, tuple[Any, ...]]) -> list[Any]:
        return [getattr(framework.lax, c.name)(*sets[c.operands], *c.extra) for c in CASES.values()]

    with framework.enable_x64(dtype == "float64"):
        results = framework.jit(every_function)(sets)
    return {
        label: summarise(case, sets[case.operands], np.asarray(result))
        for (label, case), result in zip(CASES.items(), results)
    }


def _run(name: str, label: str | None) -> dict[str, Any]:
    framework = importlib.import_module(name)
    device = framework.devices()[0]
    target = getattr(device, "target", None)
    counts = {d: n for d, n in COUNTS.items() if d != "float64" or target is None or target.has_float64}
    version = getattr(device, "driver_version", "") if target else f"NumPy {np.__version__}"
    # Much of the time is Python's, so each dtype gets a process.
    with ProcessPoolExecutor(min(len(counts), os.cpu_count() or 1), get_context("spawn")) as processes:
        errors = dict(zip(counts, processes.map(measure, [name] * len(counts), counts, counts.values())))
    return {
        "label": label or str(device),
        "device": device.device_kind,
        "software": f"JAX {framework.__version__}" if name == "jax" else " ".join(version.split()[:4]),
        "is_peer": name == "jax",
        "errors": errors,
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("--json", type=Path, help="keep the results, with each function's worst operands")
    parser.add_argument("--label", help="the heading of this run's column")
    parser.add_argument("--framework", choices=["zyxf", "jax"], default="zyxf")
    parser.add_argument("--table", type=Path, nargs="+", help="measure nothing, and tabulate these files")
    parser.add_argument("--page", type=Path, help="replace the tables of this page, instead of printing them")
    options = parser.parse_args(arguments)
    if options.table and options.json:
        parser.error("--table measures nothing, so there is nothing for --json to keep.")
    runs = [json.loads(path.read_text()) for path in options.table or ()]
    runs = runs or [_run(options.framework, options.label)]
    if options.json:
        options.json.write_text(json.dumps(runs[0], indent=1))
    if options.page:
        options.page.write_text(accuracy_table.replaced(options.page.read_text(), runs))
    else:
        print(accuracy_table.tables(runs))


if __name__ == "__main__":
    main()
