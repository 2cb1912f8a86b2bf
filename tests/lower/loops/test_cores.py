"""On a CPU, each core runs every step of a loop for its own lanes."""

import dataclasses

import pytest

import zyxf.numpy as jnp
from tests.devices import CPU, kernel_devices
from tests.lower import harness
from tests.lower.harness import check_kernels, plan_of
from tests.lower.loops.group_programs import PROGRAMS, normal
from tests.lower.loops.test_groups import f32, recurrence
from zyxf import lax
from zyxf.lower.loops.groups import cores
from zyxf.lower.plan.steps import Launch, walk_steps


def tiles(plan):
    launches = (step for step in walk_steps(plan.steps) if isinstance(step, Launch))
    return [step.groups for step in launches if "tile of a loop's lanes" in step.kernel.source]


@pytest.fixture
def three_cores(monkeypatch):
    """A CPU on which even a short loop is spread."""
    device = kernel_devices()[0]
    if device.backend != "opencl" or device.target.is_gpu:
        pytest.skip("It needs a CPU's kernels.")
    device = type(device)(device.handle, 99, dataclasses.replace(device.target, compute_units=3))
    monkeypatch.setattr(harness, "kernel_devices", lambda: [device])
    monkeypatch.setattr(harness, "compile_cuda", lambda graph: None)
    monkeypatch.setattr(cores, "_LEAST_WORK", 0)
    monkeypatch.setattr(cores, "_COPYING", 0)
    return device


def numbered_lanes():
    """A tile must know its number within a branch within a loop, and all tiles add to one count."""

    def run(x):
        def step(i, state):
            x, count = state
            x = lax.cond(i % 2 == 0, lambda x: x + jnp.arange(6.0)[:, None], lambda x: x / 2, x)
            return x - x.max(1, keepdims=True) + jnp.cumsum(x, 1) / 99, count + 1 + (x > 0).sum()

        return lax.fori_loop(0, 5, step, (x, 7))

    return run, normal(6, 140)


@pytest.mark.parametrize(
    "make",
    [
        numbered_lanes,
        *(
            pytest.param(PROGRAMS[name], marks=pytest.mark.slow)
            for name in (
                "leapfrog_chains",
                "hidden_markov_gradient",
                "lanes_that_stop_apart",
                "inner_loops_with_records",
                "lanes_along_the_last_axis",
            )
        ),
    ],
)
def test_results(make, three_cores):
    assert tiles(plan_of(*make(), target=three_cores.target))
    check_kernels(*make(), tolerance=2e-4)


@pytest.mark.parametrize(
    "steps, lanes, width, expected",
    [
        (500, 64, 128, [8]),
        (500, 6, 128, [6]),
        (3, 8, 128, []),
        (500, 7 * 11, 128, [7]),
        (500, 64, 1024, []),
        (500, 2 * 101, 256, []),
    ],
)
def test_a_loop_is_spread_only_where_that_pays(steps, lanes, width, expected):
    arguments = f32(width, width), f32(lanes, width), f32(steps, lanes, width)
    plan = plan_of(recurrence, *arguments, target=dataclasses.replace(CPU, compute_units=8))
    assert tiles(plan) == expected
