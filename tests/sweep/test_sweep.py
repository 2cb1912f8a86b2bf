"""The sweep's sizes, checks and report."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import zyxf
from tests.api.table import TABLE
from tests.sweep import report, run
from tests.sweep.sizing import sized_call
from tests.sweep.trials import distance


@pytest.mark.parametrize(
    ("name", "layout", "text", "shapes"),
    [
        ("numpy.sum", "long-rows", "f(x)", [(64, 1024)]),
        ("numpy.sum", "short-rows", "f(x)", [(16384, 5)]),
        # Its result is what takes the room.
        ("numpy.linalg.outer", "long-rows", "f(u, v)", [(64,), (1024,)]),
        # Only one of its axes is free.
        ("numpy.cross", "long-rows", "f(tall, u)", [(16384, 3), (3,)]),
        ("numpy.linalg.inv", "short-rows", "f(squares)", [(2048, 5, 5)]),
        # Only its operand's shape is used.
        ("lax.axis_index", "long-rows", "jax.vmap(lambda _: f('rows'), axis_name='rows')(m)", [(64, 1024)]),
        ("numpy.eye", "long-rows", "f(256)", []),
        ("random.bits", "long-rows", "f(key(bits), (64, 1024))", [(2,)]),
    ],
)
def test_a_call_grows_to_the_size_asked_for(name, layout, text, shapes):
    sized = sized_call(TABLE.calls[name][0], layout, 2**16)
    assert (sized.call.text, [operand.shape for operand in sized.operands]) == (text, shapes)


def test_a_call_with_nothing_to_grow_has_no_size():
    assert sized_call(TABLE.calls["numpy.polyadd"][0], "long-rows", 2**16)
    assert sized_call(TABLE.calls["numpy.vander"][0], "short-rows", 2**16) is None


def test_calls_are_chosen_by_name_module_and_pattern():
    def names(words):
        return {name for name, _ in run.chosen_calls(run.parse_options(words.split()))}

    assert names("hypot lax.cumm*") == {"numpy.hypot", "lax.cummax", "lax.cummin"}
    assert names("ops --skip *_m??") == {"ops.segment_sum", "ops.segment_prod"}


def test_a_name_that_matches_nothing_is_refused(capsys):
    with pytest.raises(SystemExit):
        run.parse_options(["softmin"])
    assert "no array function matches softmin" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("ours", "theirs", "agrees"),
    [
        ([np.nan, np.inf, 1.00001], [np.nan, np.inf, 1.0], True),
        ([np.nan, 1.0], [1.0, 1.0], False),
        ([1.0, 1.0], [np.nan, 1.0], False),
        ([-np.inf, 1.0], [np.inf, 1.0], False),
        ([np.inf, 2.0], [np.inf, 1.0], False),
        ([1e-9, 0.0], [0.0, 0.0], False),
        ([10**9], [10**9 + 1], False),
        ([1], [1.0], False),
    ],
)
def test_distance(ours, theirs, agrees):
    assert (distance(np.array(ours), np.array(theirs)) < 1e-3) == agrees


@pytest.fixture
def sweep(host):
    if zyxf.default_backend() != "cpu":
        pytest.skip("The tests keep JAX on the CPU.")
    return lambda words: run.sweep(run.parse_options(f"{words} --size small".split()))


def test_a_function_and_its_gradient_are_timed_in_both_layouts_and_the_worst_comes_first(sweep):
    found = sweep("numpy.hypot")
    results = found["results"]
    assert [(result["layout"], result["grad"], result["passed"]) for result in results] == [
        (layout, grad, True) for layout in ("long-rows", "short-rows") for grad in (False, True)
    ]
    for result, speedup in zip(results, (4, 4, 4, 0.25)):
        result["speedup"] = speedup
    printed = report.text(found, worst=1)
    assert "numpy.hypot: grad of f(x, y) x=1024x5 y=1024x5\n\n" in printed
    assert "a geometric mean of 2.00 over 4, with 1 under 0.5" in printed


def test_a_wrong_gradient_fails(sweep, monkeypatch):
    monkeypatch.setattr(zyxf.numpy, "positive", zyxf.lax.stop_gradient)
    found = sweep("numpy.positive --layout long-rows")
    assert [result["passed"] for result in found["results"]] == [True, False]
    assert "FAILED, and left out of the figures: numpy.positive: grad of" in report.text(found, worst=1)


@pytest.mark.slow
def test_jobs_give_their_results_in_the_tables_order(monkeypatch, tmp_path):
    monkeypatch.setenv("ZYXF_DEVICE", "numpy")
    words = f"numpy.hypot lax.neg --size small --layout long-rows --jobs 2 --json {tmp_path}/run.json".split()
    subprocess.run([sys.executable, "-m", "tests.sweep", *words], cwd=Path(__file__).parents[2], check=True)
    results = json.loads((tmp_path / "run.json").read_text())["results"]
    assert [result["name"] for result in results] == ["numpy.hypot"] * 2 + ["lax.neg"] * 2
    assert all(result["passed"] and result["speedup"] > 0 for result in results)
