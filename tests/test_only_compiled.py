import os
import subprocess
import sys
from pathlib import Path

TESTS = """
from tests.only_compiled import note_only_compiled

def test_that_only_compiles():
    note_only_compiled("tensor cores")

def test_that_runs():
    pass

def test_that_fails_afterwards():
    note_only_compiled("tensor cores")
    assert False
"""


def test_only_what_ran_counts_as_passed_and_a_failure_still_fails(tmp_path):
    (tmp_path / "test_three.py").write_text(TESTS)
    variables = {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.only_compiled"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
    assert done.stdout.startswith("c.F") and "1 failed, 1 passed, 1 only compiled" in done.stdout
