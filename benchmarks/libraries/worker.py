"""Runs one job on whatever `import jax` means, and writes its times and results to a file."""

import importlib
import pickle
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.libraries.job import Job, Scale

_SECONDS = 2
_ROUNDS = 5
_NUMBERS_COMPARED = 100_000


def _thinned(tree: Any) -> np.ndarray:
    leaves = [np.asarray(leaf).ravel() for leaf in jax.tree.leaves(tree)]
    numbers = np.concatenate([x if np.iscomplexobj(x) else x.astype(np.float64) for x in leaves])
    return numbers[:: numbers.size // _NUMBERS_COMPARED | 1].copy()


def _time(job: Job, calls: int) -> tuple[float, dict[str, Any]]:
    start = time.perf_counter()
    for _ in range(calls):
        results = job.run()
    jax.block_until_ready(results)
    return (time.perf_counter() - start) / calls, results


def _seconds_per_call(job: Job) -> float:
    # The second call may compile again, if the first changed its arguments' types.
    _time(job, 1)
    calls = max(1, round(_SECONDS / _ROUNDS / _time(job, 1)[0]))
    return statistics.median(_time(job, calls)[0] for _ in range(_ROUNDS))


def _as_job(sample: Any) -> Job:
    # A GPU would multiply in TF32, whose rounding these programs' tolerances do not allow for.
    jax.config.update("jax_default_matmul_precision", "highest")
    return Job(sample.__doc__, sample.run, getattr(sample, "TOLERANCE", Job.tolerance))


def main(name: str, scale: str, path: str) -> None:
    if scale == "gpu" and jax.default_backend() != "gpu":
        sys.exit("zyxf is on a GPU but JAX is not. Install jax[cuda13], and leave JAX_PLATFORMS unset.")
    is_sample = scale == "sample"
    module = importlib.import_module(f"benchmarks.libraries.{'samples' if is_sample else 'jobs'}.{name}")
    start = time.perf_counter()
    job = _as_job(module) if is_sample else module.prepare(Scale(scale))
    _, results = _time(job, 1)
    first_call_seconds = time.perf_counter() - start
    results = {key: _thinned(tree) for key, tree in results.items()}
    record = {
        "description": job.description,
        "tolerances": {key: job.tolerances.get(key, job.tolerance) for key in results},
        "results": results,
        "first_call_seconds": first_call_seconds,
        "ms_per_call": None if is_sample else 1000 * _seconds_per_call(job),
    }
    Path(path).write_bytes(pickle.dumps(record))


if __name__ == "__main__":
    main(*sys.argv[1:])
