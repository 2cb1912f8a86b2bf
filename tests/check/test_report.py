"""What `python -m zyxf check` prints, on a sound device and on one with planted faults."""

import multiprocessing
import re
import sys

import numpy as np
import pytest

import zyxf
from tests.check import faulty
from tests.marks import needs_kernels
from zyxf.__main__ import main
from zyxf.check import report, worker
from zyxf.check.program import CheckProgram, WrongResult, compare


@pytest.fixture
def command(monkeypatch):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["zyxf", "check", *arguments])
        return main()

    return run


def verdicts(text):
    return {name: verdict for verdict, name in re.findall(r"(?m)^(ok|FAILED) +(.*?) +[\d.]+ s", text)}


@pytest.mark.slow
@needs_kernels
def test_a_sound_device_passes_and_its_rates_are_shown(command, capsys):
    assert command("map", "rates") == 0
    text = capsys.readouterr().out
    assert verdicts(text) == {"map": "ok", "rates": "ok"} and "2 of 2 checks passed" in text
    assert re.search(r"bandwidth: [\d,.]+ GB/s\n +float32 matmul: [\d,.]+ GFLOP/s", text)
    assert zyxf.devices()[0].driver_version in text and f"numpy {np.__version__}" in text


@pytest.mark.slow
def test_a_wrong_result_a_compilers_error_and_a_crash_are_reported_and_the_rest_still_run(capsys):
    assert not report.check(["transpose", "horizontal fusion", "cumulative", "map"], faulty.open_device)
    text = capsys.readouterr().out
    assert list(verdicts(text).values()) == ["FAILED", "FAILED", "FAILED", "ok"]
    assert "is wrong in 8,777 of 8,777 elements" in text and "Its kernels: transpose_" in text
    assert "could not compile a kernel" in text and "crashed, with signal 11" in text
    assert "1 of 4 checks passed" in text and "FAILED: transpose, horizontal fusion, cumulative." in text


@pytest.mark.slow
def test_a_check_that_hangs_is_ended(monkeypatch, capsys):
    monkeypatch.setattr(worker, "LONGEST_SECONDS", 3)
    assert not report.check(["sort"], faulty.open_device)
    assert "had not finished after 3 s" in capsys.readouterr().out
    assert not multiprocessing.active_children()


@needs_kernels
def test_a_failure_gives_a_status_of_1(command, monkeypatch):
    monkeypatch.setattr(report, "outcomes", lambda *_: [worker.Outcome("map", False, 0, "It is wrong.")])
    assert command("map") == 1


@needs_kernels
def test_an_unknown_name_is_refused(command, capsys):
    assert command("mpa") == 2
    assert "no check named 'mpa'. Its checks are: map, " in capsys.readouterr().err


def test_numpy_does_not_pass_for_having_no_kernels(command, capsys, host):
    assert command() == 2
    assert "numpy:0 runs no kernels" in capsys.readouterr().err


@pytest.mark.parametrize(
    "function", [lambda x: x + 1e-3, lambda x: x * np.nan, lambda x: x[:1], lambda x: x.astype(np.float16)]
)
def test_other_values_shapes_and_dtypes_are_all_wrong(function):
    program = CheckProgram(function, [np.ones(3, np.float32)], 1e-4, meaning=lambda x: x)
    with pytest.raises(WrongResult, match="should be"):
        compare(program, zyxf.devices("numpy")[0])
