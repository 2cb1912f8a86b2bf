"""What the fuzzer has found, each as the smallest program that shows it."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import CPU, H100, kernel_devices
from tests.lower.harness import graph_of, plan_of
from zyxf import lax
from zyxf.graph.evaluator import evaluate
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


@pytest.mark.parametrize("target", [CPU, H100], ids=["cpu", "cuda"])
def test_a_loop_whose_results_are_all_empty_has_no_kernel(target):
    def doubled(x):
        return lax.fori_loop(0, 3, lambda _, y: y * 2, x)

    assert not plan_of(doubled, np.ones(0, np.float32), target=target).kernels


def _pad_of_a_transposed_reshape(x):
    rows = x[::3]
    rows = rows[rows.shape[0] // 3 : -1]
    return jnp.pad(rows.T.reshape(rows.shape), ((1, 0), (1, 8)), constant_values=-2)


def _roll_of_a_reshaped_slice(x):
    part = x[:, x.shape[1] // 3 :: 3].reshape(-1, 2, 21)
    rolled = jnp.concatenate([part[..., 16:], part[..., :16]], 2)
    return jnp.concatenate([rolled, jnp.ones_like(part[:, :1])], 1)


@pytest.mark.parametrize(
    ("function", "axis"), [(_pad_of_a_transposed_reshape, 0), (_roll_of_a_reshaped_slice, 1)]
)
def test_a_shifted_index_is_divided_by_a_size_that_is_itself_a_quotient(function, axis):
    for device in kernel_devices():
        jitted = zyxf.jit(function, dynamic_axes=({axis: "n"},), device=device)
        for n in (8, 13, 40):
            shape = (42, n) if axis else (n, 42)
            x = np.arange(42 * n, dtype=np.float32).reshape(shape)
            np.testing.assert_array_equal(jitted(x), evaluate(graph_of(function, x), [x])[0])
