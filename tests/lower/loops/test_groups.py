"""Group-level and grid-level loops: which loops get those levels, and that their results are right."""

import dataclasses
import re

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import CPU, H100, NVIDIA_OPENCL, kernel_devices
from tests.lower import harness
from tests.lower.harness import check_kernels, graph_of, plan_of
from tests.lower.loops import group_programs as programs
from tests.lower.loops.group_programs import PROGRAMS, dot, normal
from tests.support import assert_close
from zyxf import lax
from zyxf.lower.explain.listings import schedule_lines
from zyxf.lower.explain.report import report_of
from zyxf.lower.loops.groups import launching, timing
from zyxf.lower.plan.steps import Launch, Repeat, RepeatWhile, walk_steps
from zyxf.transforms.saved.needs import needs_of, shortfalls

_QUICK = ("lanes_that_stop_apart", "swapped_and_shifted_carries")


def f32(*shape):
    return zyxf.ShapeDtypeStruct(shape, np.float32)


def group_launches(plan):
    launches = (step for step in walk_steps(plan.steps) if isinstance(step, Launch))
    return [step for step in launches if step.kernel.name.startswith("group_loop")]


def recurrence(w, h, xs):
    return lax.scan(lambda h, x: (jnp.tanh(dot(h, w) + x),) * 2, h, xs)[1]


@pytest.fixture
def gpu(monkeypatch):
    """The one device that kernels are then checked on."""
    device = kernel_devices()[-1]
    if device.backend == "numpy":
        pytest.skip("The evaluator has no kernels.")
    monkeypatch.setattr(harness, "kernel_devices", lambda: [device])
    return device


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in _QUICK else pytest.mark.slow) for name in PROGRAMS]
)
def test_results(name, gpu):
    names = check_kernels(*PROGRAMS[name](), tolerance=2e-4)
    assert any(name.startswith("group_loop") for name in names)


@pytest.mark.slow
@pytest.mark.parametrize("make", [programs.conjugate_gradients, programs.lanes_that_vote])
def test_groups_that_exchange_values(make):
    (launch,) = group_launches(plan := plan_of(*make()))
    assert launch.kernel.is_cooperative and 1 < launch.groups <= H100.compute_units
    assert needs_of(plan, H100).cooperating_groups == launch.groups
    assert not any(kernel.is_cooperative for kernel in plan_of(*make(), target=NVIDIA_OPENCL).kernels)
    check_kernels(*make(), tolerance=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make, tolerance",
    [
        (programs.gated_recurrence, 2e-4),
        (lambda: programs.gated_recurrence(64, 256, "default"), 1e-2),
        (programs.crews_that_stop_apart, 0),
    ],
)
def test_crews_divide_weights_that_no_group_could_keep(make, tolerance, monkeypatch):
    monkeypatch.setattr(launching, "LAUNCH", 8000)
    for launch in (launches := group_launches(plan_of(*make()))):
        crew = int(re.search(r"crews of\W+(\d+)", launch.kernel.definition)[1])
        assert launch.kernel.is_cooperative and 1 < crew < launch.groups <= H100.compute_units
    assert launches
    check_kernels(*make(), tolerance=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: programs.rounded_products(2112, 64, 64),
        lambda: programs.rounded_products(1310, 75, 50),
        lambda: programs.rounded_products(1056, 20, 1000),
        lambda: programs.rounded_products(4224, 72, 40, jnp.bfloat16),
        programs.products_of_each_lane,
        lambda: programs.products_of_each_lane(3, 100),
    ],
)
def test_products_on_the_tensor_cores(make, monkeypatch):
    monkeypatch.setattr(launching, "LAUNCH", 10**6)
    (launch,) = group_launches(plan_of(*make()))
    assert "mma.sync" in launch.kernel.definition
    check_kernels(*make(), tolerance=0)


def test_full_precision_keeps_off_the_tensor_cores():
    (launch,) = group_launches(plan_of(recurrence, f32(70, 70), f32(8192, 70), f32(100, 8192, 70)))
    assert "mma.sync" not in launch.kernel.definition


@pytest.mark.parametrize(
    "name, groups",
    [
        ("hidden_markov_gradient", [6, 6]),
        ("inner_loops_with_records", [4]),
        ("lanes_along_the_last_axis", [6]),
    ],
)
def test_each_lane_has_a_group(name, groups):
    launches = group_launches(plan_of(*PROGRAMS[name]()))
    assert [launch.groups for launch in launches] == groups
    assert not any(launch.kernel.is_cooperative for launch in launches)


@pytest.mark.parametrize("dtype, groups", [("int32", 4), ("float32", 1)])
def test_groups_keep_no_totals_of_floats_that_could_cancel(dtype, groups):
    def run(x):
        def step(state, _):
            x, total = state
            return (jnp.roll(x, 1, 1), total + x.sum()), None

        return lax.scan(step, (x, jnp.zeros((), dtype)), length=10**6)[0]

    target = dataclasses.replace(NVIDIA_OPENCL, has_float64=False)
    (launch,) = group_launches(plan_of(run, zyxf.ShapeDtypeStruct((4, 131), dtype), target=target))
    assert launch.groups == groups


def test_many_lanes_share_groups():
    (launch,) = group_launches(plan_of(recurrence, f32(70, 70), f32(8192, 70), f32(100, 8192, 70)))
    assert H100.compute_units // 2 < launch.groups <= 2 * H100.compute_units


@pytest.mark.parametrize("target, batch, width", [(H100, 512, 1024), (H100, 64, 4096), (CPU, 4, 70)])
def test_a_loop_that_launches_suit_better_keeps_them(target, batch, width):
    plan = plan_of(recurrence, f32(width, width), f32(batch, width), f32(100, batch, width), target=target)
    assert not group_launches(plan)


@pytest.mark.parametrize("side, is_resident", [(64, True), (512, False), (1024, False)])
def test_only_a_stencil_that_fits_one_group_is_resident(side, is_resident):
    def smooth(u):
        return lax.fori_loop(0, 200, lambda _, u: (u + jnp.roll(u, 1, 0) + jnp.roll(u, 1, 1)) / 3, u)

    assert bool(group_launches(plan_of(smooth, f32(side, side)))) == is_resident


def test_a_large_carry_is_not_held_twice():
    def fill(x):
        return lax.fori_loop(0, 1000, lambda i, x: x.at[i].set(x[i - 1] + 1), x)

    assert any(isinstance(step, Repeat) for step in plan_of(fill, f32(2**20, 128), donated=(0,)).steps)


def test_a_counter_holds_any_count_of_steps():
    def run(x):
        return lax.scan(lambda x, _: (x / x.sum(), None), x, length=2**33)[0]

    (launch,) = group_launches(plan_of(run, f32(300)))
    assert "long long step0;" in launch.kernel.definition


def test_the_schedule_says_why():
    def lines(step):
        graph = graph_of(lambda x: lax.fori_loop(0, 9, lambda _, x: step(x) / x.sum(), x), f32(300))
        return "\n".join(schedule_lines(report_of(graph, H100, (), None).works))

    assert "level     resident, since a step would take about" in lines(jnp.sin)
    assert "level     steps, since a group cannot run a cumulative product" in lines(jnp.cumprod)


@pytest.mark.parametrize("target", [H100, NVIDIA_OPENCL], ids=["cuda", "opencl"])
def test_only_a_loop_that_may_take_long_comes_back_to_the_host(target):
    def pauses(steps):
        plan = plan_of(recurrence, f32(70, 70), f32(2, 70), f32(steps, 2, 70), target=target)
        assert len(group_launches(plan)) == 1 and not shortfalls(needs_of(plan, target), target)
        return any(isinstance(step, RepeatWhile) and step.is_on_host for step in plan.steps)

    assert pauses(10**6) and not pauses(1000)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make, sizes",
    [
        (programs.lanes_that_stop_apart, (6, 71)),
        (programs.inner_loops_with_records, (3, 71)),
        (programs.branches_with_loops, ()),
        (programs.swapped_and_shifted_carries, ()),
        (programs.lanes_that_vote, (24, 71)),
    ],
)
def test_pausing_at_every_step_changes_no_result(make, sizes, gpu, monkeypatch):
    if make is programs.lanes_that_vote and not gpu.target.has_cooperative_launch:
        pytest.skip("Its groups pause together, which only a cooperative launch has.")
    monkeypatch.setattr(timing, "LONGEST_LAUNCH", 0)
    names = check_kernels(*make(*sizes), tolerance=2e-4)
    assert any(name.startswith("group_progress") for name in names)


@pytest.mark.slow
def test_lanes_and_steps_may_be_symbolic(gpu, monkeypatch):
    monkeypatch.setattr(launching, "LAUNCH", 10**6)
    run = zyxf.jit(recurrence, device=gpu, dynamic_axes=(None, {0: "lanes"}, {0: "steps", 1: "lanes"}))
    for steps, lanes in [(5, 3), (2, 7)]:
        arguments = normal(70, 70, scale=0.1), normal(lanes, 70), normal(steps, lanes, 70)
        assert_close(np.asarray(run(*arguments)), np.asarray(recurrence(*arguments)), 1e-4)
    assert any(kernel.name.startswith("group_loop") for kernel in run.lower(*arguments).compile().kernels)
