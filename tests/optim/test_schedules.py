"""Schedules against values worked out from their definitions."""

import numpy as np
import pytest

import zyxf
from tests.support import assert_close
from zyxf import optim

CASES = [
    (optim.constant_schedule(3), [3, 3, 3, 3, 3, 3, 3]),
    (optim.linear_schedule(1, 0, 4, 1), [1, 1, 0.75, 0.5, 0.25, 0, 0]),
    (optim.linear_schedule(1, 0, 0), [1, 1, 1, 1, 1, 1, 1]),
    (optim.polynomial_schedule(17, 1, 2, 4), [17, 10, 5, 2, 1, 1, 1]),
    (optim.exponential_decay(8, 2, 0.25, 1), [8, 8, 4, 2, 1, 0.5, 0.25]),
    (optim.exponential_decay(8, 2, 0.5, staircase=True, end_value=1.5), [8, 8, 4, 4, 2, 2, 1.5]),
    (optim.exponential_decay(1, 1, 2, end_value=10), [1, 2, 4, 8, 10, 10, 10]),
    (optim.cosine_decay_schedule(4, 3), [4, 3, 1, 0, 0, 0, 0]),
    (optim.cosine_decay_schedule(32, 3, 0.5, 2), [32, 25, 17, 16, 16, 16, 16]),
    (optim.warmup_cosine_decay_schedule(1, 5, 2, 5, 1), [1, 3, 5, 4, 2, 1, 1]),
    (optim.warmup_cosine_decay_schedule(0, 4, 0, 3), [4, 3, 1, 0, 0, 0, 0]),
    (optim.piecewise_constant_schedule(8, {4: 0.25, 2: 0.5}), [8, 8, 4, 4, 1, 1, 1]),
    (optim.join_schedules([lambda n: n, lambda n: 10 + n, lambda n: -n], [2, 5]), [0, 1, 10, 11, 12, 0, -1]),
]
EXPECTED = np.float32([values for _, values in CASES])


def test_python_steps(host):
    assert_close(np.float32([[schedule(step) for step in range(7)] for schedule, _ in CASES]), EXPECTED)


def test_traced_steps():
    values = zyxf.jit(zyxf.vmap(lambda step: [schedule(step) for schedule, _ in CASES]))(np.arange(7))
    assert_close(np.float32(values), EXPECTED)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: optim.cosine_decay_schedule(1, 0), "must be positive"),
        (lambda: optim.warmup_cosine_decay_schedule(0, 1, 10, 10), "includes the warm-up"),
        (lambda: optim.piecewise_constant_schedule(1, {3: -1}), "negative"),
        (lambda: optim.join_schedules([abs, abs], []), "2 schedules and 0 boundaries"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
