"""On a CPU, small steps share a launch."""

import dataclasses

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import CPU
from tests.lower.harness import check_kernels, plan_of
from tests.support import sample
from zyxf import lax
from zyxf.lower.plan.steps import CallHost, Launch, Repeat


def layers(x, w):
    for _ in range(3):
        x = zyxf.nn.softmax(x @ w)
    return x, x.argmax(-1), (x > 0.1).sum(0)


def recurrence(x, w, inputs):
    def step(state, row):
        older, newer = state
        return (newer, jnp.tanh(older @ w + row)), newer.sum(-1)

    def halve(x):
        return lax.cond(x.sum() > 0, lambda: lax.scan(step, (x, -x), inputs[:2])[0][1] * 0.01, lambda: x / 2)

    (_, last), sums = lax.scan(step, (x, x), inputs, reverse=True)
    return sums, lax.while_loop(lambda x: jnp.abs(x).max() > 0.02, halve, last)


X, W = sample((12, 70)), sample((70, 70), seed=1) / 8


def test_dependent_small_kernels_are_one_launch():
    (launch,) = plan_of(layers, X, W, target=CPU).steps
    assert launch.groups == 1
    check_kernels(layers, X, W)


@pytest.mark.slow
def test_loops_branches_and_copies_of_small_steps_are_one_launch():
    inputs = sample((5, 12, 70), seed=2)
    (launch,) = plan_of(recurrence, X, W, inputs, target=CPU).steps
    assert launch.sizes == ()
    check_kernels(recurrence, X, W, inputs)


@pytest.mark.slow
def test_a_large_step_keeps_its_loop_on_the_host_and_its_neighbours_merge():
    def program(x, w, large, inputs):
        def step(state, row):
            return (layers(state[0] + row, w)[0], state[1] @ state[1]), None

        return lax.scan(step, (x, large), inputs)[0]

    arguments = X, W, np.eye(256, dtype=np.float32), sample((3, 12, 70), seed=2)
    (loop,) = (step for step in plan_of(program, *arguments, target=CPU).steps if isinstance(step, Repeat))
    launches = [step for step in loop.bodies[0] if isinstance(step, Launch)]
    assert any(launch.kernel.name.startswith("sequence") and launch.sizes for launch in launches)
    assert sum(launch.groups > 1 for launch in launches) == 1 and len(launches) <= 3
    check_kernels(program, *arguments)


def test_a_callback_ends_a_sequence():
    def program(x, w):
        x = zyxf.pure_callback(np.negative, zyxf.ShapeDtypeStruct(x.shape, x.dtype), layers(x, w)[0])
        return layers(x, w)

    assert list(map(type, plan_of(program, X, W, target=CPU).steps)) == [Launch, CallHost, Launch]


def test_a_sequence_takes_no_more_buffers_than_a_kernel_may():
    def program(x, weights):
        for w in weights:
            x = jnp.tanh(x @ w)
        return x

    target = dataclasses.replace(CPU, argument_bytes=256)
    kernels = plan_of(program, X, [W] * 40, target=target).kernels
    assert len(kernels) < 8 and max(kernel.buffer_count for kernel in kernels) <= target.max_buffers
