"""A pytest plugin: a test whose kernels this machine can compile, but not run, is not counted as passed."""

import pytest

_PREFIX = "compiled, not run"
_needs = []


def note_only_compiled(needs):
    """The test goes on and can still fail. If it does not, it ends as "only compiled"."""
    _needs.append(needs)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    _needs.clear()
    result = yield
    if _needs:
        pytest.skip(f"{_PREFIX}: it needs {_needs[0]}.")
    return result


@pytest.hookimpl(tryfirst=True)
def pytest_report_teststatus(report):
    if report.skipped and isinstance(report.longrepr, tuple) and _PREFIX in report.longrepr[2]:
        return "only compiled", "c", "COMPILED, NOT RUN"
    return None
