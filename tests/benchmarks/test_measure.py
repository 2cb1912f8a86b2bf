"""What a comparison checks and chooses, on stand-in frameworks and a stand-in clock."""

import itertools
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from benchmarks import checks, measure
from benchmarks.frameworks import Plan
from benchmarks.inputs import Setting


@pytest.fixture
def taking(monkeypatch):
    """Makes functions that advance the clock by a set number of seconds."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(measure, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def make(seconds, function=np.add):
        def call(x, y):
            clock.now += seconds
            return function(x, y)

        return call

    return make


def framework(variants):
    return SimpleNamespace(
        variants=lambda *_: variants,
        to_device=lambda arrays: arrays,
        to_host=lambda arrays: arrays,
        wait_for=lambda _: None,
        plan=lambda *_: Plan(),
    )


def compare(ours, is_cold=True, **theirs):
    setting = Setting(gpu=False, odd=False)
    return measure.compare(framework({"jit": ours}), framework(theirs), "dispatch", setting, is_cold)


def test_the_fastest_variant_is_reported(taking):
    comparison = compare(taking(0.01), slow=taking(0.05), fast=taking(0.03), slower=taking(0.07))
    assert comparison.passed
    assert comparison.peer.variant == "fast"
    assert comparison.peer.ms_per_call == pytest.approx(30)
    assert comparison.speedup == pytest.approx(3)
    assert comparison.zyxf.first_call_seconds == pytest.approx(0.01)


def test_first_calls_are_left_out_unless_the_caches_were_cold(taking):
    comparison = compare(taking(0.01), is_cold=False, jit=taking(0.01))
    assert comparison.zyxf.first_call_seconds is comparison.peer.first_call_seconds is None


@pytest.mark.parametrize("wrong", [np.subtract, lambda x, y: x * np.nan], ids=["values", "nan"])
def test_a_wrong_result_fails(taking, wrong):
    comparison = compare(taking(0.01, wrong), jit=taking(0.01))
    assert comparison.repeats
    assert not comparison.passed


def test_a_last_bit_that_changes_between_calls_fails(taking):
    calls = itertools.count()
    drifting = taking(0.01, lambda x, y: np.nextafter(x + y, np.inf) if next(calls) else x + y)
    comparison = compare(drifting, jit=taking(0.01))
    assert comparison.error == 0
    assert not comparison.repeats
    assert not comparison.passed


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_bits_are_compared_and_not_values(dtype):
    assert checks.same_bits([np.array(np.nan, dtype)], [np.array(np.nan, dtype)])
    assert not checks.same_bits([np.array([1, 0.0], dtype)], [np.array([1, -0.0], dtype)])
