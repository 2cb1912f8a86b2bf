"""The arrays that the benchmarks draw."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import ml_dtypes
import numpy as np
import pytest

from benchmarks import inputs
from benchmarks.inputs import Labels, Normal, draw_sets


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(inputs, "PIECE_SIZE", 1000)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_an_array_drawn_in_pieces_has_the_described_distribution(dtype):
    ((array,),) = draw_sets((Normal(211, 101, dtype=dtype, scale=3, mean=10),), count=1)
    assert (array.shape, array.dtype) == ((211, 101), dtype)
    assert array.astype(float).mean() == pytest.approx(10, abs=0.1)
    assert array.astype(float).std() == pytest.approx(3, abs=0.1)


def test_no_piece_repeats_another():
    (arrays,) = draw_sets((Normal(4, 1000),) * 2, count=1)
    assert len(np.unique(np.concatenate(arrays), axis=0)) == 8


def test_the_values_do_not_depend_on_the_number_of_threads(monkeypatch):
    many = draw_sets((Normal(9001),))
    monkeypatch.setattr(inputs, "ThreadPoolExecutor", lambda: ThreadPoolExecutor(1))
    np.testing.assert_array_equal(draw_sets((Normal(9001),)), many)


def test_each_set_is_a_rotation_of_the_one_before():
    sets = draw_sets(({"x": Normal(3, 5)}, Labels(7, classes=4)))
    assert len(sets) == inputs.INPUT_SETS
    for (before, labels), (after, later_labels) in pairwise(sets):
        np.testing.assert_array_equal(after["x"], np.roll(before["x"], 1))
        np.testing.assert_array_equal(later_labels, np.roll(labels, 1))
