"""What JAX collects and passes. It is kept in a file, since it changes only with the versions."""

import importlib.metadata
import json

from tests.libraries.running import TIMED_OUT


class Reference:
    def __init__(self, runner, folder):
        library, version = runner.library, importlib.metadata.version("jax")
        self._runner = runner
        self._path = folder / f"{library.package}-{library.version}-on-jax-{version}.json"
        if self._path.exists():
            self.tests, self.broken_files, self._errors = json.loads(self._path.read_text())
        else:
            (self.tests, self.broken_files), self._errors = runner.collect(), {}
            self._save()

    def errors(self, tests):
        """For each test None if it passes, or else why not."""
        new = {t: o.error for t, o in self._runner.run([t for t in tests if t not in self._errors])}
        # A timeout says as much about the machine as about the test.
        self._errors |= {test: error for test, error in new.items() if error != TIMED_OUT}
        self._save()
        return {test: self._errors.get(test, TIMED_OUT) for test in tests}

    def _save(self):
        self._path.parent.mkdir(parents=True, exist_ok=True)
        partial = self._path.with_suffix(".partial")
        partial.write_text(json.dumps([self.tests, self.broken_files, self._errors]))
        partial.replace(self._path)
