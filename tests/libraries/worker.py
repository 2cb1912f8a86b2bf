"""One pytest process, on zyxf or on JAX. It appends a line of JSON to a file as each thing happens.

It is run as a script, since a library's own folder of tests is often called `tests` too.
"""

import collections
import faulthandler
import json
import random
import sys

import numpy as np
import pytest


def keys(items):
    """A test's parameters are named by their reprs, which differ on JAX. Their positions do not."""
    seen = collections.Counter()
    for item in items:
        # Abseil puts the reprs of its parameters in the function's own name.
        function = item.nodeid.partition("[")[0].replace("<class 'zyxf.", "<class 'jax.")
        yield f"{function}#{seen[function]}" if "[" in item.nodeid else function
        seen[function] += 1


def seed():
    random.seed(0)
    np.random.seed(0)


def last_line(report):
    """What Python would print last: the exception's class and the start of its message."""
    if isinstance(report.longrepr, tuple):
        return report.longrepr[-1]
    if crash := getattr(report.longrepr, "reprcrash", None):
        return " ".join(crash.message.split())
    lines = report.longreprtext.splitlines()
    return next((line[1:].strip() for line in reversed(lines) if line.startswith("E ")), report.outcome)


class Recorder:
    def __init__(self, order, events, stacks):
        self.order, self.events, self.stacks = order, events, stacks
        self.keys, self.failure = {}, None

    def record(self, **event):
        print(json.dumps(event), file=self.events, flush=True)

    def pytest_collection(self):
        seed()

    def pytest_collectreport(self, report):
        if report.failed:
            self.record(kind="broken", file=report.nodeid, error=last_line(report), text=report.longreprtext)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        self.keys = dict(zip(items, keys(items), strict=True))
        self.record(kind="collected", tests={key: item.nodeid for item, key in self.keys.items()})
        wanted = set(self.order["tests"])
        items[:] = [item for item in items if self.keys[item] in wanted]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        key, self.failure = self.keys[item], None
        self.record(kind="started", test=key)
        seed()
        # Its thread needs no GIL, so it also ends a test that hangs in a kernel.
        faulthandler.dump_traceback_later(self.order["timeout"], exit=True, file=self.stacks)
        result = yield
        faulthandler.cancel_dump_traceback_later()
        self.record(kind="ended", test=key, **(self.failure or {"error": None, "text": ""}))
        if key in self.order["fragile"]:
            pytest.exit("The next test needs a new process.")
        return result

    def pytest_runtest_logreport(self, report):
        if not report.passed and self.failure is None:
            self.failure = {"error": last_line(report), "text": report.longreprtext}


def use_zyxf():
    import zyxf

    zyxf.compat.install_with_children()
    # The tests' tolerances are those of a CPU, which has no TF32.
    zyxf.config.update("default_matmul_precision", "highest")


def main():
    order = json.load(sys.stdin)
    if order["on_zyxf"]:
        use_zyxf()
    from absl import flags

    # absltest.main would have done this.
    flags.FLAGS.mark_as_parsed()
    with open(order["events"], "w") as events, open(order["stacks"], "w") as stacks:
        faulthandler.enable(stacks)
        return pytest.main(order["arguments"], plugins=[Recorder(order, events, stacks)])


if __name__ == "__main__":
    sys.exit(main())
