"""Runs tests in worker processes. Each process has one file, so no file meets another's global state."""

import collections
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from tests.libraries.catalogue import Library
from tests.libraries.sources import Missing

ROOT = Path(__file__).parents[2]
TIMED_OUT = "The test timed out."
# Few enough that the cores share a long file, and enough to repay a process's start.
_TESTS_IN_A_PROCESS = 40
_SECONDS_TO_START = 600


class Outcome(NamedTuple):
    error: str | None
    """None if the test passed."""
    text: str = ""


def matches(test, patterns):
    return any(fnmatchcase(test, pattern) for pattern in patterns)


def file_of(test):
    return test.partition("::")[0]


@dataclass(frozen=True)
class Runner:
    library: Library
    root: Path
    on_zyxf: bool
    timeout: float
    jobs: int

    def collect(self):
        """pytest's name for each test, by its key; and the error of each file that does not import."""
        events, last_words = self._work(self.library.folder, [])
        for event in events:
            if event["kind"] == "collected":
                return event["tests"], {e["file"]: e["error"] for e in events if e["kind"] == "broken"}
        raise Missing(f"pytest could not collect the tests:\n{last_words.text}")

    def run(self, tests):
        """Yields each test with its outcome, a batch at a time."""
        by_file = collections.defaultdict(list)
        for test in tests:
            by_file[file_of(test)].append(test)
        batches = [
            some[start : start + _TESTS_IN_A_PROCESS]
            for some in by_file.values()
            for start in range(0, len(some), _TESTS_IN_A_PROCESS)
        ]
        progress = tqdm(total=len(tests), desc="zyxf" if self.on_zyxf else "JAX", disable=None, leave=False)
        with progress, ThreadPoolExecutor(self.jobs) as pool:
            for some in pool.map(self._run_batch, sorted(batches, key=len, reverse=True)):
                yield from some.items()
                progress.update(len(some))

    def _run_batch(self, tests):
        outcomes = {}
        while waiting := [test for test in tests if test not in outcomes]:
            events, last_words = self._work(file_of(tests[0]), waiting)
            for event in events:
                if event["kind"] == "started":
                    outcomes[event["test"]] = last_words
                elif event["kind"] == "ended":
                    outcomes[event["test"]] = Outcome(event["error"], event["text"])
                elif event["kind"] == "broken":
                    last_words = Outcome(event["error"], event["text"])
            if not outcomes.keys() & set(waiting):
                outcomes |= dict.fromkeys(waiting, last_words)
        return outcomes

    def _work(self, path, tests):
        """A worker's events, and the outcome of any test that it did not finish."""
        with tempfile.TemporaryDirectory() as scratch:
            events, stacks, output = (Path(scratch, name) for name in ("events", "stacks", "output"))
            events.touch()
            stacks.touch()
            order = {
                "on_zyxf": self.on_zyxf,
                "arguments": [*self._arguments(), f"--basetemp={scratch}/pytest", path],
                "tests": tests,
                "fragile": [test for test in tests if matches(test, self.library.fragile)],
                "timeout": self.timeout,
                "events": str(events),
                "stacks": str(stacks),
            }
            with output.open("w") as log:
                try:
                    status = subprocess.run(
                        [sys.executable, "-P", Path(__file__).with_name("worker.py")],
                        input=json.dumps(order).encode(),
                        stdout=log,
                        stderr=log,
                        cwd=self.root,
                        env=self._environment(),
                        timeout=_SECONDS_TO_START + self.timeout * len(tests),
                    ).returncode
                except subprocess.TimeoutExpired:
                    status = None
            happened = [json.loads(line) for line in events.read_text().splitlines()]
            return happened, _last_words(status, stacks.read_text(), output.read_text(errors="replace"))

    def _arguments(self):
        plugins = ("no:cacheprovider", "no:faulthandler", *self.library.plugins)
        own = ["--rootdir=.", "--tb=short", "--color=no", "--continue-on-collection-errors"]
        # Otherwise pytest would find the settings of a project that the environment lies in.
        if not any((self.root / name).exists() for name in ("pytest.ini", "pyproject.toml")):
            own += ["-c", os.devnull]
        return [*(f"-p{name}" for name in plugins), *own, "--confcutdir=.", *self.library.arguments]

    def _environment(self):
        paths = map(os.path.abspath, filter(None, os.getenv("PYTHONPATH", "").split(os.pathsep)))
        return {
            **os.environ,
            **self.library.environment,
            **({} if self.on_zyxf else {"JAX_PLATFORMS": "cpu"}),
            "PYTHONPATH": os.pathsep.join([str(ROOT), *paths]),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONHASHSEED": "0",
            "EQX_GETKEY_SEED": "0",
        }


def _last_words(status, stacks, output):
    if status is None or stacks.startswith("Timeout"):
        return Outcome(TIMED_OUT, stacks)
    errors = [line[1:].strip() for line in output.splitlines() if line.startswith("E   ")]
    if status > 0 and errors and not stacks:
        return Outcome(errors[-1], output[-4000:])
    return Outcome(f"The process ended with status {status} before the test did.", stacks + output[-4000:])
