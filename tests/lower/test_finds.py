"""What the fuzzer has found, each as the smallest program that shows it."""

import numpy as np
import pytest

import zyxf.numpy as jnp
from tests.devices import CPU, H100
from tests.lower.harness import graph_of, plan_of
from zyxf import lax
from zyxf.lower.attempts import attempt
from zyxf.lower.choices import Choices, KernelShape
from zyxf.lower.schedule import lower


def test_a_tuner_is_offered_no_vector_longer_than_the_array():
    choices = Choices({})
    lower(graph_of(jnp.flip, np.ones(2, np.float16)), H100, (), choices)
    (question,) = [question for question in choices.asked.values() if isinstance(question, KernelShape)]
    widths = attempt(question, (), H100, False).offered["width"]
    assert widths == ["1", "2"]
    assert all(attempt(question, (("width", width),), H100, False).plan.kernels for width in widths)


@pytest.mark.parametrize("target", [CPU, H100], ids=["cpu", "cuda"])
def test_a_loop_whose_results_are_all_empty_has_no_kernel(target):
    def doubled(x):
        return lax.fori_loop(0, 3, lambda _, y: y * 2, x)

    assert not plan_of(doubled, np.ones(0, np.float32), target=target).kernels
