"""Random graphs, fused against evaluated."""

import os
from random import Random

import numpy as np
import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

import zyxf
from tests.devices import kernel_devices
from tests.lower import programs
from tests.lower.harness import check_kernels
from tests.support import sample

EXAMPLES = int(os.environ.get("ZYXF_TEST_EXAMPLES", "25"))
SEED = int(os.environ.get("ZYXF_TEST_SEED", "0"))
fuzz = settings(max_examples=EXAMPLES, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def check_program(program_seed, length, steps):
    random = Random(program_seed)
    shapes = [programs.random_shape(random)] * 2 + [programs.random_shape(random)]
    arguments = [
        sample(shape, np.uint8, i).astype(random.choice(programs.DTYPES)) for i, shape in enumerate(shapes)
    ]

    def program(*inputs):
        random = Random(program_seed)
        values = programs.run_steps(random, inputs, length, steps)
        return values[-1], random.choice(values), random.choice(values)

    check_kernels(program, *arguments, tolerance=0)
    if program_seed % 3 == 0:
        donating = zyxf.jit(program, donate_argnums=(0, 1, 2), device=kernel_devices()[-1])
        for actual, expected in zip(donating(*arguments), zyxf.jit(program, backend="numpy")(*arguments)):
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.slow
@seed(SEED)
@fuzz
@given(st.integers(0, 2**32), st.integers(2, 14))
def test_fused_graphs_give_the_evaluators_results(program_seed, length):
    check_program(program_seed, length, programs.STEPS)


@pytest.mark.slow
@seed(SEED)
@fuzz
@given(st.integers(0, 2**32), st.integers(1, 3))
def test_nested_transforms_and_control_flow_give_the_evaluators_results(program_seed, length):
    check_program(program_seed, length, programs.NESTING)
