"""Loops over large carries make no copies."""

import numpy as np
import pytest

import zyxf.numpy as jnp
from tests.devices import CPU, H100
from tests.lower.harness import assert_same_bits, check_kernels, plan_of
from zyxf import lax
from zyxf.lower.plan.steps import Branch, Copy, Launch, Repeat, walk_steps

GRID = np.random.default_rng(0).integers(-9, 9, (131, 133), np.int32)

pytestmark = pytest.mark.usefixtures("stepped_loops")


def neighbours(u):
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]


def wave(state, x):
    before, u = state
    return (u, u.at[1:-1, 1:-1].set(neighbours(u) - before[1:-1, 1:-1] + x)), u[5]


def heat(state, x):
    u, total = state
    return (u.at[1:-1, 1:-1].add(neighbours(u) * x), total + u), u.sum()


def swap(state, x):
    return state[::-1], state[0][0] + x


def shared(state, x):
    new = state[0][::-1] + state[1] * x
    return (new, new), None


def scanned(step, length, reverse=False):
    return lambda u: lax.scan(step, (u, u + 1), jnp.arange(length), reverse=reverse)


@pytest.mark.parametrize(
    ("step", "length", "reverse"),
    [(wave, 7, True), (heat, 4, False)]
    + [pytest.param(*case, marks=pytest.mark.slow) for case in [(swap, 5, False), (shared, 6, True)]],
)
def test_results(step, length, reverse):
    check_kernels(scanned(step, length, reverse), GRID, tolerance=0)


@pytest.mark.parametrize("target", [CPU, H100])
@pytest.mark.parametrize("step", [wave, heat, swap])
def test_no_step_copies_a_grid(step, target):
    plan = plan_of(scanned(step, 100), np.zeros((1000, 1000), np.int32), target=target)
    inner = [s for loop in plan.steps if isinstance(loop, Repeat) for s in walk_steps(loop.bodies[0])]
    assert step is swap or any(isinstance(each, Launch) for each in inner)
    assert not [each for each in inner if isinstance(each, Copy) and each.source.nbytes > 4000]


def test_an_update_of_most_of_an_array_is_elementwise_and_leaves_the_rest_alone():
    def program(x, y):
        moved = y[:, None] * x[0, :, :1]
        return x.at[1:, :, :-1].mul(moved), x.at[:, :, 1:].add(0.0), x.at[:-1].max(x[1:])

    x = np.resize(np.float32([-0.0, 1, np.nan, -2, np.inf]), (9, 3, 14))
    names = check_kernels(program, x, np.ones((8, 13), np.float32), compare=assert_same_bits)
    assert not any(name.startswith("scatter") for name in names)


@pytest.mark.parametrize("target", [CPU, H100])
def test_a_costly_matmul_runs_only_if_its_branch_is_taken(target):
    def branches(size):
        x = np.zeros((size, size), np.float32)
        plan = plan_of(lambda p, x: lax.cond(p, lambda: x @ x, lambda: x), True, x, target=target)
        return any(isinstance(step, Branch) for step in plan.steps)

    assert branches(512) and not branches(32)
