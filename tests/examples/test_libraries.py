"""The examples that are written for JAX's libraries. `make test-libraries` installs those."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def run(example, library):
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"{library} is not installed")
    command = [sys.executable, "-m", "zyxf", "run", f"examples/{example}"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.match(r"device: (cuda|opencl|numpy):", done.stdout)
    return done.stdout


def test_flax_reads_digits():
    assert float(run("flax_digits.py", "flax").split("test accuracy:")[1]) >= 0.97


def test_numpyro_recovers_the_parameters():
    printed = run("numpyro_regression.py", "numpyro")
    rows = re.findall(r"true +(\S+)  fitted +(\S+) \+- (\S+)  r_hat (\S+)", printed)
    assert len(rows) == 4
    for true, mean, deviation, r_hat in (map(float, row) for row in rows):
        assert abs(mean - true) < 3 * deviation < 0.75
        assert r_hat < 1.02
