"""Starts the programs beside this file as MPI jobs."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.scaling import find_mpiexec

ROOT = Path(__file__).parents[2]
MPIEXEC = find_mpiexec()
# A job that has hung is ended after this long, and its test fails.
_PATIENCE_SECONDS = 240

needs_mpi = pytest.mark.skipif(
    not os.environ.get("CI_CHECKS") and not (MPIEXEC and importlib.util.find_spec("mpi4py")),
    reason="it needs the mpi extra",
)


def start(ranks, script, *arguments, **variables):
    """With no `ranks`, there is no launcher."""
    launcher = [MPIEXEC, "-n", str(ranks)] if ranks else []
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return subprocess.Popen(
        [*launcher, sys.executable, str(Path(__file__).with_name("programs") / script), *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": path, **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def outcome(job):
    """Its exit status, and all that it printed."""
    try:
        printed, _ = job.communicate(timeout=_PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        job.terminate()
        pytest.fail(f"The job hung:\n{job.communicate()[0]}")
    return job.returncode, printed


def output_of(*arguments, **variables):
    status, printed = outcome(start(*arguments, **variables))
    assert status == 0, printed
    return printed
