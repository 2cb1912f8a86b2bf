"""How collectives across processes are bucketed and ordered."""

import functools

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import CPU, H100
from tests.lower.harness import graph_of, plan_of
from zyxf import lax
from zyxf.graph.digest import graph_digest
from zyxf.lower.explain.listings import schedule_lines
from zyxf.lower.explain.report import report_of
from zyxf.lower.plan.serialise import plan_from_json, plan_to_json
from zyxf.lower.plan.steps import FinishCollective, Launch, Repeat, StartCollective, walk_steps
from zyxf.runtime.process import world
from zyxf.tuning.bench import can_run_on_samples

WEIGHTS = [zyxf.ShapeDtypeStruct((1024, 1024), np.float32)] * 12
X = zyxf.ShapeDtypeStruct((256, 1024), np.float32)


@pytest.fixture(autouse=True)
def four_ranks(monkeypatch):
    monkeypatch.setattr(world, "current", world.World("r", 0, 4, None))


def gradients_of(weights, x):
    return zyxf.grad(lambda weights: functools.reduce(lambda x, w: jnp.tanh(x @ w), weights, x).sum())(
        weights
    )


def whole_tree(weights, x):
    return [w - g for w, g in zip(weights, lax.pmean(gradients_of(weights, x), "r"))]


def leaf_by_leaf(weights, x):
    return [w - lax.pmean(jnp.clip(g, -1, 1), "r") for w, g in zip(weights, gradients_of(weights, x))]


def starts_of(plan):
    return [step for step in walk_steps(plan.steps) if isinstance(step, StartCollective)]


@pytest.mark.parametrize("target", [H100, CPU], ids=["gpu", "cpu"])
@pytest.mark.parametrize("step", [whole_tree, leaf_by_leaf])
def test_gradients_go_in_a_few_buckets_while_the_backward_pass_goes_on(step, target):
    plan = plan_of(step, WEIGHTS, X, target=target)
    assert [(len(start.members), start.sent_bytes) for start in starts_of(plan)] == [(3, 3 * 2**22)] * 4
    letters = {StartCollective: "S", FinishCollective: "F"}
    order = "".join(
        "m" if isinstance(each, Launch) and "matmul" in each.kernel.name else letters.get(type(each), "")
        for each in plan.steps
    )
    first, *between, last = order.split("S")
    assert "F" not in first and all(set(stretch) == {"m"} and len(stretch) >= 5 for stretch in between)
    assert last == "FFFF" and plan_from_json(plan_to_json(plan)) == plan


def test_buckets_do_not_depend_on_a_ranks_batch_or_device():
    def step(weights, x):
        def loss(weights):
            return (functools.reduce(lambda x, w: jnp.tanh(x @ w[0] + w[1]), weights, x) ** 2).mean()

        return lax.pmean(zyxf.value_and_grad(loss)(weights), "r")

    def buckets(rows, target):
        weights = [(zyxf.ShapeDtypeStruct((512, 512), np.float32), np.ones(512, np.float32))] * 3
        plan = plan_of(step, weights, np.ones((rows, 512), np.float32), target=target)
        return tuple(start.members for start in starts_of(plan))

    (common,) = {buckets(rows, target) for rows in (0, 1, 2, 300) for target in (CPU, H100)}
    assert len(common) > 1


def test_a_bucket_holds_one_dtype_and_nothing_that_needs_another_member():
    def program(x):
        first = lax.psum([x, x.astype(jnp.bfloat16), x.astype(jnp.int8)], "r")
        return first, lax.psum(first[0] * x, "r"), lax.psum(x + 1, "r")

    starts = starts_of(plan_of(program, np.ones(8, np.float32)))
    assert [(start.element, [member.dtype for member in start.members]) for start in starts] == [
        ("int32", ["int8"]),
        ("float32", ["float32", "bfloat16", "float32"]),
        ("float32", ["float32"]),
    ]


def test_a_collective_stays_in_its_loop_and_its_branch():
    (loop,) = [
        step
        for step in plan_of(
            lambda x: lax.fori_loop(0, 5, lambda _, x: lax.psum(x, "r"), x), np.float32(1)
        ).steps
        if isinstance(step, Repeat)
    ]
    assert any(isinstance(step, StartCollective) for step in loop.bodies[0])
    plan = plan_of(lambda x: lax.cond(x > 0, lambda: lax.psum(x, "r"), lambda: x), np.float32(1))
    assert starts_of(plan) and not any(isinstance(step, StartCollective) for step in plan.steps)


def test_ranks_trace_one_graph_which_a_tuner_never_runs(monkeypatch):
    def traced():
        return graph_of(lambda x: lax.psum(zyxf.distributed.shard(x) * lax.axis_index("r"), "r"), X)

    first = traced()
    monkeypatch.setattr(world, "current", world.World("r", 3, 4, None))
    assert graph_digest(traced()) == graph_digest(first) and not can_run_on_samples(first)


def test_the_schedule_shows_each_collective():
    lines = list(schedule_lines(report_of(graph_of(whole_tree, WEIGHTS, X), H100, (), None).works))
    assert lines.count("start a sum across 4 ranks: 3 arrays, 12.0 MiB") == 4
