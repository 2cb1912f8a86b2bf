"""Runs the table's calls against JAX: un-jitted, under `vmap` and `grad`, and as kernels.

A chunk is named after its first and last rows. To run some rows alone:

    ZYXF_TEST_ROWS="numpy.sum lax.pad" pytest tests/api -k chosen
"""

import os

import jax
import numpy as np
import pytest

import zyxf
from tests.api.driver import mismatches
from tests.api.table import TABLE

NAMES = list(TABLE.calls)
CHUNKS = [NAMES[start : start + 20] for start in range(0, len(NAMES), 20)]


def check_rows(names):
    found = mismatches([call for name in names for call in TABLE.calls[name]])
    assert not found, "\n".join(["", *map(str, found)])


def test_chosen_rows():
    check_rows(os.environ.get("ZYXF_TEST_ROWS", "numpy.hypot lax.cumsum").split())


@pytest.mark.slow
@pytest.mark.parametrize("names", CHUNKS, ids=lambda names: f"{names[0]}-{names[-1]}")
def test_rows(names):
    check_rows(names)
    jax.clear_caches()


@pytest.mark.parametrize(
    ("wrong", "mode", "aspect"),
    [
        (lambda x: x * 1.001 if x.dtype == np.float32 else x, "un-jitted", "values"),
        (lambda x: x.astype("int16") if x.dtype == np.int8 else x, "un-jitted", "dtype"),
        (lambda x: x.astype(x.dtype), "un-jitted", "weak type"),
        (lambda x: x if x.size else x.ravel(), "un-jitted", "shape"),
        (lambda x: -x if isinstance(x, zyxf.core.Tracer) else x, "under vmap", "values"),
        (lambda x: -x if isinstance(x, zyxf.core.Tracer) else x, "jitted", "values"),
        (zyxf.lax.stop_gradient, "un-jitted", "values"),
    ],
)
def test_the_driver_finds_a_planted_fault(wrong, mode, aspect, monkeypatch, host):
    monkeypatch.setattr(zyxf.numpy, "positive", lambda x: wrong(zyxf.numpy.asarray(x)))
    found = mismatches(TABLE.calls["numpy.positive"])
    assert (mode, aspect) in {(mismatch.mode, mismatch.aspect) for mismatch in found}
    assert all(str(mismatch).startswith("numpy.positive: ") for mismatch in found)
