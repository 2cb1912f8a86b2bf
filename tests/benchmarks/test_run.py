"""`python -m benchmarks`, run as its users run it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import zyxf
from benchmarks.options import parse_options
from benchmarks.peers import start_peer


def run(*words):
    command = [sys.executable, "-m", "benchmarks", "dispatch", *map(str, words)]
    return subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)


@pytest.fixture
def on_cpu(monkeypatch):
    """The tests keep JAX on the CPU, and a run needs both frameworks on one platform."""
    monkeypatch.setenv("ZYXF_DEVICE", "numpy")


@pytest.mark.slow
def test_a_plain_run_records_cold_and_warm_first_calls(on_cpu, tmp_path):
    printed = run("--json", tmp_path / "run.json")
    result = json.loads((tmp_path / "run.json").read_text())["workloads"]["dispatch"]
    assert result["passed"]
    assert None not in (result["zyxf"]["first_call_seconds"], result["peer"]["first_call_seconds"])
    assert "warm_first_call_seconds" in result
    assert "Cold first calls in all" in printed


@pytest.mark.slow
def test_a_kept_cache_is_filled_and_leaves_out_first_calls(on_cpu, tmp_path):
    assert "dispatch: compiled for JAX" in run("--cache", tmp_path, "--compile-only")
    assert any((tmp_path / "jax").iterdir())
    printed = run("--cache", tmp_path, "--json", tmp_path / "run.json")
    result = json.loads((tmp_path / "run.json").read_text())["workloads"]["dispatch"]
    assert result["zyxf"]["first_call_seconds"] is result["peer"]["first_call_seconds"] is None
    assert "warm_first_call_seconds" not in result
    assert "first calls" not in printed


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("softmin", "there is no workload softmin"),
        ("--compile-only", "needs --cache"),
        ("--compile-only --cache kept --json run.json", "has no results"),
        ("--json absent/run.json", "needs the folder absent"),
    ],
)
def test_unusable_options_are_explained(capsys, words, message):
    with pytest.raises(SystemExit):
        parse_options(words.split())
    assert message in capsys.readouterr().err


def test_a_missing_peer_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(SystemExit, match="pip install torch"):
        start_peer("torch", gpu=False)


@pytest.mark.slow
def test_the_tuning_run_compares_with_the_default_and_a_second_process(tmp_path):
    if zyxf.devices()[0].backend == "numpy":
        pytest.skip("the numpy device has no kernels to tune")
    command = [sys.executable, "-m", "benchmarks.tuning", "dispatch", "--json", tmp_path / "run.json"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    assert "Measurements in a second process: 0" in printed
    assert json.loads((tmp_path / "run.json").read_text())["workloads"]["dispatch"]["passed"]
