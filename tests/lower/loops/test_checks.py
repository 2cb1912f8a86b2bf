"""Run-time checks in loops: they cost no trip to the host, and still fail as written."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import H100
from tests.lower.harness import check_kernels, plan_of
from tests.support import sample
from zyxf import lax
from zyxf.lower.plan.steps import Branch, CallHost, Launch, walk_steps


def refuse(x):
    raise ArithmeticError(f"too large: {x.max():.0f}")


def checked(x, limit, handler=refuse):
    return lax.cond((x > limit).any(), lambda: zyxf.pure_callback(handler, x, x), lambda: x)


def in_scan(x, check):
    return lax.scan(lambda x, _: (check(2 * x), x), x, length=6)


def in_while(x, check):
    return lax.while_loop(lambda c: c[0] < 6, lambda c: (c[0] + 1, check(2 * c[1])), (0, x))


def in_condition(x, check):
    return lax.while_loop(lambda x: check(x).max() < 64, lambda x: 2 * x, x)


def in_branch(x, check):
    def step(x, n):
        return lax.cond(n % 2 == 1, lambda: check(2 * x), lambda: 2 * x), None

    return lax.scan(step, x, jnp.arange(6))[0]


def in_inner_loop(x, check):
    return lax.fori_loop(0, 2, lambda _, x: lax.fori_loop(0, 3, lambda _, x: check(2 * x), x), x)


def before_batched_loop(x, check):
    halve = zyxf.vmap(lambda x: lax.while_loop(lambda x: x > 1, lambda x: x / 2, x))
    return lax.scan(lambda x, _: (2 * x, halve(check(2 * x))), x, length=6)


LOOPS = pytest.mark.parametrize(
    "loop", [in_scan, in_while, in_condition, in_branch, in_inner_loop, before_batched_loop]
)
X = np.array([0.25, 1, 0.5], np.float32)


@LOOPS
def test_the_host_is_called_only_after_the_loop(loop):
    def program(x):
        return loop(x, lambda x: checked(x, 100))

    check_kernels(program, X)
    steps = plan_of(program, X).steps
    (branch,) = [step for step in steps if isinstance(step, Branch)]
    others = walk_steps([step for step in steps if step is not branch])
    assert not any(isinstance(step, CallHost) for step in others)


@LOOPS
@pytest.mark.parametrize("limit", [10, 40])
def test_the_first_failure_is_reported(loop, limit):
    with pytest.raises(Exception, match=f"too large: {16 if limit == 10 else 64}"):
        zyxf.block_until_ready(zyxf.jit(lambda x: loop(x, lambda x: checked(x, limit)))(X))


@pytest.mark.parametrize("loop", [in_scan, in_while, in_branch, in_inner_loop, before_batched_loop])
def test_a_callback_that_returns_gives_its_result(loop):
    check_kernels(lambda x: loop(x, lambda x: checked(x, 10, np.negative)), X)


def test_a_loop_that_only_its_check_would_end():
    def endless(x):
        return lax.while_loop(lambda x: x > 0, lambda x: checked(2 * x, 10), x)

    def guarded(x):
        return lax.scan(lambda x, _: (endless(checked(x, 0.5)), None), x, length=3)

    for program in (endless, guarded):
        with pytest.raises(Exception, match="too large"):
            zyxf.block_until_ready(zyxf.jit(program)(1.0))


def test_a_batch_with_a_check_is_still_one_kernel():
    def program(x):
        return lax.scan(lambda x, _: (checked(jnp.sin(x) + x, 100), None), x, length=50)[0]

    steps = plan_of(program, sample(4096), target=H100).steps
    assert all(isinstance(step, Launch | Branch) for step in steps)


def test_effects_in_a_loop_with_a_check_happen_once():
    seen = []

    def step(x, _):
        zyxf.debug.callback(lambda x: seen.append(float(x)), x, ordered=True)
        return checked(2 * x, 3, np.negative), None

    zyxf.block_until_ready(zyxf.jit(lambda x: lax.scan(step, x, length=3))(1.0))
    assert seen == [1, 2, -4]
