"""The comparison of a library's job on zyxf with the same job on JAX."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks.libraries import __main__ as libraries
from benchmarks.libraries import samples
from tests.libraries.catalogue import LIBRARIES

THEIRS = {"results": {"a": np.array([3.0, 4]), "b": np.ones(1)}, "tolerances": {"a": 0.2, "b": 0}}


def ours(a, b=1.0):
    return {"results": {"a": np.array(a), "b": np.array([b])}}


def test_the_difference_is_relative_to_the_norm():
    assert libraries.difference(ours([3, 4.5]), THEIRS) == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (ours([3, 6]), "'a' differs from JAX's by 0.4"),
        (ours([3, 4], 1.001), "'b' differs"),
        (ours([3, np.nan]), "by nan"),
        (ours([3]), "has 1 numbers"),
    ],
)
def test_a_wrong_result_fails(record, message):
    with pytest.raises(libraries.Failed, match=message):
        libraries.difference(record, THEIRS)


def test_every_library_has_a_job():
    assert set(libraries.NAMES) >= set(LIBRARIES)


def test_every_sample_has_a_pinned_package():
    lines = Path(samples.__file__).with_name("requirements.txt").read_text().splitlines()
    assert [line.partition("==")[0].replace("-", "_") for line in lines if "==" in line] == libraries.SAMPLES
