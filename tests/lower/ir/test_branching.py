"""A costly side of a select runs only where it is chosen."""

import numpy as np
import pytest

import zyxf.numpy as jnp
from tests.devices import CPU
from tests.lower.harness import check_kernels, plan_of
from zyxf.lower.plan.steps import program_source


def costly(x):
    return jnp.sin(jnp.log(abs(x) + 1))


def one_side(x):
    return jnp.where(x > 0, costly(x), x)


def shared_by_two_selects(x):
    y, z = costly(x), costly(x - 3)
    return jnp.where(x > 0, y, 2 * z), jnp.where(x > 0, costly(y), z)


def needed_on_both_sides(x):
    y = costly(x)
    return jnp.where(x > 0, y + 1, y * 3)


def needed_outside_too(x):
    y = costly(x)
    return jnp.where(x > 0, y, x), y


def fed_by_an_earlier_select(x):
    y = costly(x)
    first = jnp.where(x > 0, y, x)
    return first, jnp.where(x > 0, costly(first + y), 1)


def nested(x):
    return jnp.where(x > 0, jnp.where(x > 1, costly(x), costly(2 * x)), 0)


def cheap(x):
    return jnp.where(x > 0, x, jnp.expm1(x))


@pytest.mark.parametrize(
    ("function", "branches"),
    [
        (one_side, 1),
        (shared_by_two_selects, 1),
        (needed_on_both_sides, 0),
        (needed_outside_too, 0),
        (fed_by_an_earlier_select, 2),
        (nested, 2),
        (cheap, 0),
    ],
)
def test_only_what_one_side_needs_is_under_a_branch(function, branches):
    x = np.linspace(-3, 3, 101, dtype=np.float32)
    check_kernels(function, x)
    assert program_source(plan_of(function, x).kernels).count("} else {") == branches


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_cpu_skips_a_side_that_no_lane_takes(is_shared):
    def tails(x):
        low, high = (costly(costly(costly(x + shift))) for shift in (0, 1))
        return jnp.where(x > 0, high, low), jnp.where(x > 0, 2 * high, x) if is_shared else x

    x = np.linspace(-3, 3, 101, dtype=np.float32)
    check_kernels(tails, x, tolerance=1e-4)
    assert program_source(plan_of(tails, x, target=CPU).kernels).count("if (any(") == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "function", [nested, shared_by_two_selects, lambda x: nested(x).sum(1), lambda x: nested(x).max(0)]
)
def test_each_lane_of_a_vector_and_each_term_of_a_reduction_has_its_own_branch(function):
    x = np.linspace(-3, 3, 2**20, dtype=np.float32).reshape(512, -1)
    check_kernels(function, x[::8, ::4].copy())
    source = program_source(plan_of(function, x).kernels)
    assert "Vector<float, 4>" in source and source.count("} else {") >= 4


def test_a_kernel_that_memory_bounds_keeps_its_lanes_interleaved():
    assert "} else {" not in program_source(plan_of(one_side, np.zeros(2**20, np.float32)).kernels)


def test_a_long_chain_of_selects_is_nested_to_a_bounded_depth():
    def chained(x):
        y = costly(x)
        for k in range(40):
            y = jnp.where(x > k / 20 - 3, y + 1, k)
        return y

    x = np.linspace(-3, 3, 101, dtype=np.float32)
    check_kernels(chained, x)
    assert 1 < program_source(plan_of(chained, x).kernels).count("} else {") < 10
