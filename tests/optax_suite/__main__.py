"""Runs optax's own tests with `import jax` meaning zyxf, and fails unless 95% of them pass.

A test that does not pass is run again on the real JAX, and counts only if it passes there.
"""

import argparse
import collections
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import platformdirs

PACKAGES = ["optax==0.2.9", "absl-py"]
REQUIRED_SHARE = 0.95
# What CI runs.
QUICK = [
    "optax/schedules",
    "optax/tree_utils",
    "optax/losses/_regression_test.py",
    "optax/transforms/_clipping_test.py",
    "optax/transforms/_combining_test.py",
    "optax/_src/transform_test.py",
]
# These need several devices, or flax.
LEFT_OUT = ["*sharding_test.py", "*/_accumulation_test.py", "*/linear_algebra_test.py"]
ROOT = Path(__file__).parents[2]


def installed(folder):
    """optax stays out of the tree, and out of the environment."""
    if not (folder / "optax").is_dir():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "--no-deps", "--target", folder, *PACKAGES], check=True)
    return folder


def outcomes(folder, tests, jobs, on_zyxf):
    """For each test "passed", or else why not."""
    with tempfile.TemporaryDirectory() as scratch:
        report, arguments = Path(scratch, "report.json"), Path(scratch, "arguments")
        arguments.write_text("\n".join(tests))
        paths = [
            str(ROOT),
            *map(os.path.abspath, filter(None, os.getenv("PYTHONPATH", "").split(os.pathsep))),
        ]
        command = [sys.executable, "-m", "pytest", "-p", "tests.optax_suite.plugin", "-p", "no:cacheprovider"]
        command += ["-q", "-rN", "--tb=no", "-n", jobs, "--dist=worksteal", f"--rootdir={folder}"]
        command += [f"--outcomes={report}", *["--on-zyxf"] * on_zyxf, "--continue-on-collection-errors"]
        command += [*(f"--ignore-glob={pattern}" for pattern in LEFT_OUT), f"@{arguments}"]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "JAX_PLATFORMS": "cpu"}
        status = subprocess.run(command, cwd=folder, env=environment).returncode
        if status > 1:
            sys.exit(f"pytest ended early, with status {status}.")
        return json.loads(report.read_text())


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.optax_suite", description=__doc__)
    parser.add_argument("tests", nargs="*", default=["optax"], help="such as optax/schedules")
    parser.add_argument("--quick", action="store_true", help="run the part that CI runs")
    parser.add_argument("--jobs", default="auto", help="the number of processes")
    parser.add_argument("--folder", type=Path, default=platformdirs.user_cache_path("zyxf-optax-0.2.9"))
    options = parser.parse_args()
    folder = installed(options.folder.resolve())
    ours = outcomes(folder, QUICK if options.quick else options.tests, options.jobs, on_zyxf=True)
    doubtful = [test for test, outcome in ours.items() if outcome != "passed"]
    theirs = outcomes(folder, doubtful, options.jobs, on_zyxf=False) if doubtful else {}
    # A file that zyxf cannot import stands for all of its tests.
    failures = {t: ours.get(t) or ours[t.partition("::")[0]] for t in theirs if theirs[t] == "passed"}
    by_cause = collections.defaultdict(list)
    for test, cause in failures.items():
        by_cause[test.partition("::")[0], cause].append(test)
    for (_, cause), tests in sorted(by_cause.items()):
        print(f"{len(tests):4} like {tests[0]}\n       {cause}")
    passed = len(ours) - len(doubtful)
    share = passed / max(passed + len(failures), 1)
    print(f"{passed} passed, and {len(failures)} that pass on JAX did not: {share:.1%}.")
    return int(share < REQUIRED_SHARE)


if __name__ == "__main__":
    sys.exit(main())
