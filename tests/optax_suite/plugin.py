"""A pytest plugin that gives each worker the alias, and writes every test's outcome to a file."""

import json
from pathlib import Path

outcomes = {}


def pytest_addoption(parser):
    parser.addoption("--on-zyxf", action="store_true")
    parser.addoption("--outcomes")


def pytest_configure(config):
    if config.getoption("on_zyxf"):
        import zyxf

        zyxf.compat.install()
        # The tests' tolerances are those of a CPU, which has no TF32.
        zyxf.config.update("default_matmul_precision", "highest")


def pytest_runtest_logreport(report):
    if report.passed:
        outcomes.setdefault(report.nodeid, "passed")
    else:
        crash = getattr(report.longrepr, "reprcrash", None)
        outcomes[report.nodeid] = " ".join(crash.message.split())[:160] if crash else report.outcome


def pytest_collectreport(report):
    if report.failed:
        outcomes[report.nodeid] = str(report.longrepr).splitlines()[-1]


def pytest_unconfigure(config):
    if not hasattr(config, "workerinput"):
        Path(config.getoption("outcomes")).write_text(json.dumps(outcomes))
