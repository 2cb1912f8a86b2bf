"""On a CPU, small steps share a launch."""

import dataclasses
import functools

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import CPU, within_reach
from tests.lower.harness import check_kernels, plan_of
from tests.marks import needs_kernels
from tests.support import assert_trees_close, sample
from zyxf import lax
from zyxf.lower.plan.steps import CallHost, Launch, Repeat, RepeatWhile
from zyxf.runtime.discovery import survey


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


def long_step(x, w):
    """Over 64 kernels, whose results are all needed at the end."""
    states = [x]
    for _ in range(36):
        states.append(jnp.tanh(states[-1] @ w))
        states.append(states[-1] - states[-1].mean(0))
    return functools.reduce(lambda total, state: (total + state) @ w / 4, states[::-4])


def counted_while(step, x, count):
    return lax.while_loop(
        lambda state: state[0] < count, lambda s: (s[0] + 1, step(s[1]) + s[0] / 99), (0, x)
    )


@pytest.mark.slow
@needs_kernels
@pytest.mark.parametrize("count", [0, 131])
def test_a_long_while_loop_needs_no_host_even_with_few_buffers(count):
    from zyxf.runtime.opencl.device import OpenCLDevice

    def program(x, w, count):
        # The inner loop polls the stop flag, which must not be packed with the temporaries.
        halved = zyxf.vmap(zyxf.vmap(lambda x: lax.while_loop(lambda x: x > 9, lambda x: x / 2, x)))
        return counted_while(lambda x: long_step(halved(x), w), x, count)

    few_buffers = dataclasses.replace(within_reach(CPU), argument_bytes=256)
    plan = plan_of(program, X, W, count, target=few_buffers)
    assert not any(isinstance(step, RepeatWhile) for step in plan.steps)
    assert max(kernel.buffer_count for kernel in plan.kernels) <= few_buffers.max_buffers
    with zyxf.config.override("device", "numpy"):
        expected = program(X, W, count)
    device = OpenCLDevice(survey("opencl").devices[0].handle, 99, few_buffers)
    assert_trees_close(zyxf.jit(program, device=device)(X, W, count), expected, 1e-4)


def test_a_scan_around_a_long_while_loop_is_one_launch():
    def program(x, w, counts):
        return lax.scan(lambda x, n: counted_while(lambda x: long_step(x, w), x, n)[::-1], x, counts)

    plan = plan_of(program, X, W, np.arange(50, dtype=np.int32), target=CPU)
    assert not any(isinstance(step, Repeat | RepeatWhile) for step in plan.steps)


def test_a_kernel_that_is_barely_worth_sharing_stays_in_its_while_loop():
    def program(x):
        return lax.while_loop(lambda x: x.max() > 1, lambda x: jnp.tanh(x) + x / 2 - 1, x)

    def is_on_host(x):
        return any(isinstance(step, RepeatWhile) for step in plan_of(program, x, target=CPU).steps)

    x = sample((2**15,)) * 9
    assert not is_on_host(x) and is_on_host(sample((2**22,)))
    check_kernels(program, x)
