"""Lowering one tuning task with given picks."""

import numpy as np

import zyxf.numpy as jnp
from tests.devices import H100
from tests.lower.harness import graph_of
from zyxf.lower.attempts import attempt
from zyxf.lower.choices import Choices, KernelTask
from zyxf.lower.pipeline import lower


def test_a_tuner_is_offered_no_vector_longer_than_the_array():
    choices = Choices({})
    lower(graph_of(jnp.flip, np.ones(2, np.float16)), H100, (), choices)
    (task,) = [task for task in choices.asked.values() if isinstance(task, KernelTask)]
    widths = attempt(task, (), H100, False).offered["width"]
    assert widths == ["1", "2"]
    assert all(attempt(task, (("width", width),), H100, False).plan.kernels for width in widths)
